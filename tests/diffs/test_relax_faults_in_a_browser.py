"""Each kind of report in a small window of headless Chromium: finding the fault, and reading it."""

from dataclasses import replace
from pathlib import Path

import pytest
import tvm
from support.relax_faults import in_kernel, on_tensor, scaled, store_scaled
from support.relax_networks import deep, tiny
from support.watching import watched
from tvm.relax import transform

import relaywatch
from relaywatch.report.html.page import render_page
from relaywatch.results import Finding, Status, StepKind, Verdict, WrongStore

pytestmark = pytest.mark.browser
WINDOW = {"width": 1280, "height": 720}
SIX_LINES = "\n".join(["a longer header"] * 6)
GRAPH, FUSION, KERNEL = 1, 4, 5  # the steps of `report`
# Whether the top and bottom of an element are in the window, with nothing cutting or covering them.
IS_SEEN = """element => {
    const box = element.getBoundingClientRect();
    const at = (y) => document.elementFromPoint(box.left + box.width / 2, y);
    return [box.top + 8, box.bottom - 8].every((y) => element.contains(at(y)));
}"""


@pytest.fixture(scope="module")
def report(browser):
    """A wrong tensor in a graph that is folded, and later a wrong kernel."""
    passes = [
        on_tensor(25, scaled(2), "WrongGraph"),
        transform.LegalizeOps(),
        transform.AnnotateTIROpPattern(),
        transform.FuseOps(),
        in_kernel("conv2d", "BufferStore", store_scaled(2), "WrongKernel", lambda count: count - 1),
    ]
    return watched(tvm.transform.Sequential(passes, name="Pipeline"), deep(10, (2, 2, 4, 4)))


@pytest.fixture(scope="module")
def html(report):
    return render_page(with_culprit(report, GRAPH, reason=SIX_LINES))


@pytest.fixture(scope="module")
def clean(browser):
    return watched(transform.LegalizeOps(), tiny())


@pytest.fixture
def show(tab):
    def show(report):
        text = report if isinstance(report, str) else render_page(report)
        Path("report.html").write_text(text, encoding="utf-8")
        tab.set_viewport_size(WINDOW)
        tab.goto(Path("report.html").absolute().as_uri())
        return tab

    tab.troubles.clear()
    yield show
    assert tab.troubles == []


def with_culprit(report, step, **fields):
    findings = tuple(replace(f, **fields) if f.step == step else f for f in report.findings)
    return replace(report, findings=tuple(f for f in findings if f.step >= step))


def only_diff(report, step):
    """The report without the other steps' pictures, which take time to draw."""
    return replace(report, diffs={step: report.diffs[step]})


def with_step(report, index, **fields):
    steps = (replace(step, **fields) if step.index == index else step for step in report.steps)
    return replace(report, steps=tuple(steps))


def is_seen(page, selector):
    return page.locator(selector).first.evaluate(IS_SEEN)


def listed(page):
    return page.locator("#tree .name:visible").all_inner_texts()


def test_the_wrong_node_is_on_the_first_screen_and_w_or_the_header_returns_to_it(show, html):
    page = show(html)
    assert is_seen(page, ".first-wrong")
    page.evaluate("scrollTo(0, 9999)")
    assert not is_seen(page, ".first-wrong")
    page.keyboard.press("w")
    assert is_seen(page, ".first-wrong")
    page.keyboard.press("j")
    page.click("header >> text=first wrong tensor")
    assert is_seen(page, ".first-wrong.chosen")


def test_a_fold_opens_with_all_its_members_and_a_search_shows_one(show, html):
    page = show(html)
    page.keyboard.press("0")
    count = int(page.locator(".fold").first.text_content().split()[1])
    page.locator(".fold").first.click()
    assert page.locator(".members li").count() == count > 12
    page.keyboard.press("Escape")
    assert page.is_hidden(".members")
    page.evaluate("scrollTo(0, 9999)")
    page.keyboard.type("slayer4")
    assert page.inner_text(".members [aria-current]").startswith("layer4 = add(layer3, ")
    assert is_seen(page, ".members [aria-current]")
    page.keyboard.press("Escape")
    assert (page.input_value(".search"), page.locator(".match, .searching").count()) == ("", 0)


def test_a_wide_graph_opens_readable_and_no_edge_crosses_a_frames_title(show, html):
    page = show(html)
    page.set_viewport_size({"width": 900, "height": 720})
    page.click(f'#tree a[href="#step-{FUSION}"]')
    assert page.locator(".edge text").first.bounding_box()["height"] >= 9
    crossings = page.evaluate("""() => {
        const texts = [...document.querySelectorAll(".canvas text")];
        const points = [...document.querySelectorAll(".edge path")].flatMap((path) =>
            Array.from({length: path.getTotalLength()}, (_, at) => path.getPointAtLength(at)));
        return texts.filter((text) => text.textContent.startsWith("fused_")).map((title) => {
            const {x, y, width, height} = title.getBBox();
            return points.some((p) => p.x > x && p.x < x + width && p.y > y && p.y < y + height);
        });
    }""")
    assert set(crossings) == {False}


def test_a_second_finding_links_to_its_fault_whose_map_gives_indices(show, html):
    page = show(html)
    page.click(".also summary a")
    assert page.inner_text("#panel h2") == "WrongKernel"
    assert is_seen(page, ".whole .added")
    assert page.text_content(".plane title") == "axis 2: 0, axis 3: 0; 100% wrong"


@pytest.mark.parametrize("has_store", [True, False])
def test_a_wrong_kernel_is_whole_with_its_fault_on_the_first_screen(show, report, has_store):
    lines = [line for line in report.diff(KERNEL).kernel.lines if line[0] != "-"]
    number = next(at for at, line in enumerate(lines, 1) if line[0] == "+")
    store = WrongStore("<out>", (0, 1), "1.5", "nan", "", number) if has_store else None
    page = show(with_culprit(only_diff(report, KERNEL), KERNEL, reason=SIX_LINES, store=store))
    fault = f'.wrong-line[data-line="{number}"]' if has_store else ".whole .added"
    assert page.locator(".whole [data-line]").all_text_contents() == lines
    assert is_seen(page, fault)
    if has_store:
        assert is_seen(page, ".wrong-line + .store")
        assert page.inner_text(".store") == "✗ <out>[0, 1] is nan, and should be 1.5"
    page.evaluate("document.querySelector('.whole').scrollTop = 0; scrollTo(0, 9999)")
    page.keyboard.press("w")
    assert is_seen(page, fault)


def test_a_crash_shows_its_traceback_its_module_and_its_whole_name(show, clean):
    name, traceback = "VeryLong" * 14, 'Traceback:\n  File "<pass>", line 3\nValueError: no'
    finding = Finding(name, 1, Status.CRASH, "raised ValueError: no", traceback=traceback)
    crash = with_step(clean, 1, pass_name=name, status=Status.CRASH, changes=None)
    diffs = {1: replace(clean.diffs[0], step=1)}
    page = show(replace(crash, verdict=Verdict.CRASH, findings=(finding,), diffs=diffs))
    assert page.inner_text(".traceback") == traceback
    assert is_seen(page, ".traceback")
    assert "R.tanh(x)" in page.inner_text(".given")
    assert page.locator(".crash .name").evaluate("e => e.scrollWidth <= e.clientWidth")
    label, plot = (page.locator(s).bounding_box() for s in ("#plot .culprit", "#plot"))
    assert plot["x"] < label["x"] < plot["x"] + plot["width"] - label["width"]


def test_a_clean_report_shows_its_coverage_its_plot_and_the_first_module(show, report, clean):
    outputs = report.steps[GRAPH].outputs
    page = show(with_step(clean, 0, outputs=outputs))
    assert page.inner_text("h1").startswith("✓ clean")
    assert "1 of 1 kernel ran" in page.inner_text("header")
    assert is_seen(page, "#plot")
    assert page.inner_text("nav label").strip() == "Show 1 unchanged step"
    page.keyboard.type("wuk")
    assert "R.tanh(x)" in page.inner_text(".given")
    assert "Outputs against the reference" in page.inner_text("#panel")


def test_a_lossy_report_opens_at_the_lossy_step(show, clean):
    call = "split(i, [4, 8]), at <script>.py:7"
    page = show(with_step(clean, 1, status=Status.LOSSY, error=0.01, instruction=call))
    assert "LegalizeOps (step 1) loses accuracy" in page.inner_text("header")
    assert (page.inner_text(".badge"), page.inner_text(".instruction")) == ("! lossy", call)


def test_an_inconclusive_report_says_why_even_with_no_step(show):
    page = show(watched(lambda: None))
    page.keyboard.type("jkwcus/")
    assert page.inner_text("h1").startswith("? inconclusive: no pass ran")


def test_the_chosen_row_stays_in_view_and_the_filter_knows_parents_and_numbers(show, clean):
    steps = [
        replace(clean.steps[1], index=at, pass_name=f"Pass{chr(65 + at % 26)}", module=at // 50)
        for at in range(60)
    ]
    steps[:40] = [replace(step, status=Status.UNCHANGED, kind=StepKind.PASS) for step in steps[:40]]
    steps[52] = replace(steps[52], parents=("Outer", "Inner"))
    names = ("module 0 (main, from a.py:5)", "module 1 (decode, from a.py:9)")
    page = show(replace(clean, steps=tuple(steps), diffs={}, module_names=names))
    for keys in ("j" * 19, "u", "u"):
        page.keyboard.type(keys)
        assert is_seen(page, "#tree [aria-current]")
    for query, count in (("outer", 1), ("step 17", 1), ("17", 1), ("decode", 10)):
        page.fill("#filter", query)
        assert len(listed(page)) == count
    page.keyboard.press("Escape")
    assert (page.input_value("#filter"), len(listed(page))) == ("", 20)


def test_a_run_saved_in_format_1_still_shows_its_culprit(show):
    saved = relaywatch.open_run(Path(__file__).parents[1] / "saved_runs" / "format-1")
    page = show(saved)
    page.keyboard.press("w")
    assert page.inner_text("#panel h2") == saved.culprit.pass_name
    assert is_seen(page, ".first-wrong")
