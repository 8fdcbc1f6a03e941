"""Rules for the source that the import contracts and ruff cannot express."""

import ast
import re
from pathlib import Path

import relaywatch

PACKAGE = Path(relaywatch.__file__).parent
TREES = {str(f.relative_to(PACKAGE)): ast.parse(f.read_text()) for f in PACKAGE.rglob("*.py")}


def places(is_match):
    return [
        f"{file}:{node.lineno}"
        for file, tree in TREES.items()
        for node in ast.walk(tree)
        if is_match(node)
    ]


def called_name(node):
    function = getattr(node, "func", None)
    return getattr(function, "id", None) or getattr(function, "attr", None)


def test_none_of_our_modules_is_imported_by_a_string_that_the_contracts_cannot_see():
    def is_ours(node):
        is_import = called_name(node) in ("import_module", "__import__")
        return is_import and re.search(r"relaywatch|__name__|__package__", ast.unparse(node))

    def is_in_code_for_a_child(node):
        text = node.value if isinstance(node, ast.Constant) else None
        return isinstance(text, str) and re.search(r"from relaywatch\.[\w.]+ import", text)

    assert places(is_ours) == []
    assert places(is_in_code_for_a_child) == []


def test_only_compat_asks_which_modules_tvm_has():
    found = places(lambda node: called_name(node) in ("has_tirx", "has_module"))
    assert [place for place in found if not place.startswith("ir/compat/")] == []
