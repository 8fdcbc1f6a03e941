"""The `relaywatch` fixture and `pytest --relaywatch`. TVM is imported only if one is used."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

from relaywatch.errors import RelayWatchError

if TYPE_CHECKING:
    from relaywatch.watch.suite import SuiteWatch, WatchedTest

_SUITE: pytest.StashKey[SuiteWatch] = pytest.StashKey()
_TEST: pytest.StashKey[WatchedTest] = pytest.StashKey()
_STDERR: pytest.StashKey[int] = pytest.StashKey()
_PROPERTY = "relaywatch"
_MOST_LISTED = 10


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the `--relaywatch` options."""
    group = parser.getgroup("relaywatch", "checking TVM passes with RelayWatch")
    group.addoption(
        "--relaywatch",
        action="store_true",
        help="Watch every test, and fail those in which a TVM pass changes a module's results.",
    )
    group.addoption(
        "--relaywatch-strict",
        action="store_true",
        help="As --relaywatch, and also fail the tests whose passes could not be checked.",
    )
    group.addoption(
        "--relaywatch-effort",
        choices=("quick", "standard", "thorough"),
        default="standard",
        help="How far to search for inputs that show a bug, unless a test says. Default: standard.",
    )
    group.addoption(
        "--relaywatch-out",
        metavar="DIR",
        default="relaywatch-runs",
        help="Where the runs that are not clean are kept. Default: relaywatch-runs.",
    )


def pytest_configure(config: pytest.Config) -> None:
    """Register the markers, and start listening if every test is to be watched."""
    config.addinivalue_line(
        "markers", "relaywatch(**arguments): watch this test, with RelayWatch's arguments"
    )
    config.addinivalue_line("markers", "no_relaywatch: do not watch this test under --relaywatch")
    stderr = config.stash[_STDERR] = os.dup(2)  # now, while pytest is not capturing it
    config.add_cleanup(lambda: os.close(stderr))
    if _watches_all(config):
        try:
            _suite(config)  # before collection, so that contexts made on import are heard too
        except RelayWatchError as error:
            raise pytest.UsageError(str(error)) from None


def _watches_all(config: pytest.Config) -> bool:
    return bool(config.getoption("relaywatch") or config.getoption("relaywatch_strict"))


def _suite(config: pytest.Config) -> SuiteWatch:
    if _SUITE not in config.stash:
        from relaywatch.watch.suite import SuiteWatch

        patches = ExitStack()
        config.add_cleanup(patches.close)
        out = config.invocation_params.dir / config.getoption("relaywatch_out")
        config.stash[_SUITE] = SuiteWatch(out, patches, config.stash[_STDERR])
    return config.stash[_SUITE]


def _begin(item: pytest.Item) -> WatchedTest:
    arguments: dict[str, Any] = {"effort": item.config.getoption("relaywatch_effort")}
    for marker in reversed(list(item.iter_markers("relaywatch"))):
        if marker.args:
            pytest.fail("The relaywatch marker takes keyword arguments only.", pytrace=False)
        arguments.update(marker.kwargs)
    try:
        return _suite(item.config).begin(item.nodeid, arguments)
    except RelayWatchError as error:
        problem = str(error)
    pytest.fail(problem, pytrace=False)


@pytest.fixture
def relaywatch(request: pytest.FixtureRequest) -> Iterator[WatchedTest]:
    """Watches the TVM passes of this test, and fails it unless they are checked and right."""
    test = request.node.stash[_TEST] = _begin(request.node)
    yield test
    test.abandon()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Watch the test if that was asked for, and fail it if one of its passes is wrong."""
    test = item.stash.get(_TEST, None)
    was_asked_for = test is not None or item.get_closest_marker("relaywatch") is not None
    is_watched_by_flag = _watches_all(item.config) and not item.get_closest_marker("no_relaywatch")
    if not was_asked_for and not is_watched_by_flag:
        return (yield)
    test = test or _begin(item)
    try:
        yield
    except (KeyboardInterrupt, pytest.skip.Exception, pytest.exit.Exception):
        test.abandon()
        raise
    except BaseException:
        if failure := _conclude(item, test, is_strict=False):
            item.add_report_section("call", "relaywatch", failure)
        raise
    is_strict = was_asked_for or item.config.getoption("relaywatch_strict")
    if failure := _conclude(item, test, is_strict=is_strict, expects_passes=was_asked_for):
        pytest.fail(failure, pytrace=False)
    return None


def _conclude(
    item: pytest.Item, test: WatchedTest, *, is_strict: bool, expects_passes: bool = False
) -> str | None:
    """Returns why the test should fail. The outcome is stored as a property, for xdist."""
    outcome, detail, failure = test.conclude(is_strict=is_strict, expects_passes=expects_passes)
    item.user_properties.append((_PROPERTY, f"{outcome}: {detail}" if detail else outcome))
    return failure


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Print how many tests had each outcome, and list those that were not clean."""
    found = [
        (report.nodeid, *str(value).partition(": ")[::2])
        for reports in terminalreporter.stats.values()
        for report in reports
        if getattr(report, "when", None) == "call"
        for name, value in getattr(report, "user_properties", ())
        if name == _PROPERTY
    ]
    if not found:
        return
    terminalreporter.section("RelayWatch")
    counts = Counter(outcome for _, outcome, _ in found)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    terminalreporter.line(f"{len(found)} watched: {tally}")
    listed = sorted((outcome, test, detail) for test, outcome, detail in found if detail)
    is_verbose = terminalreporter.verbosity > 0
    for outcome in sorted({outcome for outcome, _, _ in listed}):
        rows = [f"{outcome} {test}: {detail}" for kind, test, detail in listed if kind == outcome]
        for row in rows if is_verbose else rows[:_MOST_LISTED]:
            terminalreporter.line(row)
        if not is_verbose and len(rows) > _MOST_LISTED:
            terminalreporter.line(f"and {len(rows) - _MOST_LISTED} more; -v lists them all")
