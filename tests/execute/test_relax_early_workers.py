"""A script's workers are forked from it only while it has done nothing but import TVM."""

import pytest
from support.watching import run_script

SCRIPT = """
import tvm
{before}
from relaywatch import RelayWatch
{after}
import psutil
from support.relax_networks import tiny

own = psutil.Process()
print([child.cmdline() == own.cmdline() for child in own.children()])
with tvm.transform.PassContext(instruments=[watch := RelayWatch(effort="quick", cache=False)]):
    tvm.relax.transform.LegalizeOps()(tiny())
print(watch.report.verdict)
"""
PATCH = "tvm.s_tir.transform.ConvertBlocksToOpaque = tvm.relax.transform.LambdaLift = None"


@pytest.mark.parametrize(
    ("before", "is_forked"),
    [("from tvm import relax", True), (PATCH, False), ("import patches", False)],
    ids=["only imports", "a statement", "the user's own module"],
)
def test_no_patch_of_the_users_reaches_the_workers(before, is_forked, tmp_path):
    (tmp_path / "patches.py").write_text(f"import tvm\n{PATCH}")
    ended = run_script(SCRIPT.format(before=before, after=PATCH))
    assert ended.stdout.splitlines() == [f"[{is_forked}]", "clean"], ended.stderr
