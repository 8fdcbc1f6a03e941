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


def test_only_compat_asks_which_modules_or_version_tvm_has():
    def is_probe(node):
        text = ast.unparse(node) if isinstance(node, ast.Call | ast.Compare) else ""
        return re.match(r"[\w.]*find_spec\(.*tvm|hasattr\(tvm\b|[\w.()]*__version__ [<>=]", text)

    assert [place for place in places(is_probe) if not place.startswith("ir/compat/")] == []


def test_every_module_and_every_public_class_and_function_has_a_docstring():
    def undocumented(node):
        if ast.get_docstring(node) is None:
            yield getattr(node, "name", "the module")
        for member in [] if isinstance(node, ast.FunctionDef) else node.body:
            if isinstance(member, ast.ClassDef | ast.FunctionDef) and member.name[0] != "_":
                yield from undocumented(member)

    assert [(file, name) for file, tree in TREES.items() for name in undocumented(tree)] == []
