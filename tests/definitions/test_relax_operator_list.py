"""Every operator of this TVM is defined or left out on purpose, and the manual says which."""

import re
from fnmatch import fnmatchcase

import tvm
from docs.manual_kit import DOCS, code_spans, sections
from tvm import relax  # noqa: F401 (it registers the operators)

from relaywatch.definitions.registry import DEFINITIONS


def table(heading):
    """What the second column says of each name in the first."""
    rows = re.findall(r"^\| (`.*`) \| (.+) \|$", sections(DOCS / "operators.md")[heading], re.M)
    return {name: text for names, text in rows for name in code_spans(names)}


def test_every_relax_operator_is_either_defined_or_left_out_with_a_reason():
    names = {str(name) for name in tvm.ir.Op.list_op_names() if name.startswith("relax.")}
    patterns = [f"relax.{pattern}" for pattern in table("Left out")]
    left_out = {name for name in names for pattern in patterns if fnmatchcase(name, pattern)}
    assert names - set(DEFINITIONS) == left_out


def test_the_manual_lists_each_definition_with_what_it_leaves_open():
    listed = {f"relax.{name}": text for name, text in table("Relax").items()} | table("Relay")
    assert listed == {name: d.leaves_open or "Nothing more" for name, d in DEFINITIONS.items()}
