"""Copies the user's own passes and callbacks as source that runs in another script."""

from __future__ import annotations

import ast
import dis
import inspect
import linecache
import sys
import sysconfig
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import tvm

import relaywatch
from relaywatch.data.recipe import Maker
from relaywatch.ir.passes.to_source import NoSource, as_source

_STANDARD_MODULES = {"tvm", "tvm_ffi", "numpy", *sys.stdlib_module_names} - {"__main__"}
_Scope = Mapping[str, Any]


@cache
def _library_folders() -> tuple[str, ...]:
    paths = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    return (*paths, str(Path(tvm.__file__).parent), str(Path(relaywatch.__file__).parent))


def user_scopes() -> list[dict[str, Any]]:
    """Return the globals of each loaded module that is not an installed library."""
    scopes = (vars(m) for m in list(sys.modules.values()) if type(m) is ModuleType)
    folders = _library_folders()
    return [s for s in scopes if not str(s.get("__file__") or folders[0]).startswith(folders)]


def place_of(frame: FrameType) -> str:
    """Return a frame's file and line, as a path from the current folder or from TVM's if it can."""
    file = Path(frame.f_code.co_filename)
    for home in (Path(tvm.__file__).parents[1], Path.cwd(), Path(__file__).parents[3]):
        if file.is_relative_to(home):
            return f"{file.relative_to(home)}:{frame.f_lineno}"
    return f"{file}:{frame.f_lineno}"


def users_place() -> str | None:
    """Return the place of the innermost frame that is not in an installed library."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(
        (*_library_folders(), "<frozen", "python/")
    ):
        frame = frame.f_back
    return place_of(frame) if frame else None


def is_standard_module(module: str | None) -> bool:
    """Whether any script can import the module: it is part of TVM, NumPy or Python."""
    return (module or "").partition(".")[0] in _STANDARD_MODULES


def imported(scope: _Scope, name: str, expression: str) -> Maker:
    """Return a maker that imports `name` from the module whose globals are `scope`."""
    module, file = scope.get("__name__", "__main__"), Path(scope.get("__file__") or "")
    if not file.is_file() or (module == "__main__" and not _has_main_guard(file)):
        raise NoSource(f"{name} cannot be imported")
    if file.stem not in ("__init__", module.rpartition(".")[2]):  # it was run by its path
        module = file.stem
    if not all(map(str.isidentifier, module.split("."))):
        raise NoSource(f"{file.name} cannot be imported")
    depth = module.count(".") + (file.stem == "__init__")
    setup = (f"from {module} import {name}",)
    return Maker(expression, setup, str(file.absolute().parents[depth]))


def _has_main_guard(file: Path) -> bool:
    """Whether a script can be imported without doing its work again."""
    tests = (ast.unparse(n.test) for n in _parsed(str(file))[1].body if isinstance(n, ast.If))
    return "__name__ == '__main__'" in tests


class Excerpt:
    """Collects the statements that an expression needs, each after those that it depends on."""

    def __init__(self) -> None:
        self._statements: dict[str, None] = {}
        self._bound: dict[str, Any] = {}

    def maker(self, expression: str) -> Maker:
        """Return the expression, with the statements collected so far as its setup."""
        return Maker(expression, tuple(self._statements))

    def as_source(self, value: Any) -> str:
        """Return an expression for a value, and collect the definition of any code in it."""
        return as_source(value, self._code)

    def library_name(self, module: str, name: str) -> str:
        """Import a library's object by its shortest path, such as `relax.transform.FuseOps`."""
        parts, value = module.split("."), getattr(sys.modules.get(module), name, None)
        if value is not None and getattr(tvm.transform, name, None) is value:
            return f"tvm.transform.{name}"
        homes = (parts[:count] for count in range(1, len(parts) + 1))
        home = next(
            (h for h in homes if getattr(sys.modules.get(".".join(h)), name, 0) is value), 0
        )
        if value is None or not isinstance(home, list):
            raise NoSource(f"{module}.{name} cannot be imported")
        if home[0] == "tvm" and len(home) > 1:
            self._statements[f"from tvm import {home[1]}"] = None
            return ".".join([*home[1:], name])
        self._statements[f"import {'.'.join(home)}"] = None
        return ".".join([*home, name])

    def _code(self, value: Any) -> str:
        is_code = inspect.isroutine(value) or inspect.isclass(value)
        if is_code and is_standard_module(getattr(value, "__module__", None)):
            return self.library_name(value.__module__, value.__name__)
        if is_code:
            return self.define(value)
        kind = type(value)  # a schedule rule, say
        is_plain = not isinstance(value, tvm.runtime.Object) and kind.__module__.startswith("tvm.")
        if is_plain and getattr(value, "__dict__", None) == {}:
            return f"{self._code(kind)}()"
        return as_source(value)

    def define(self, code: Any, *, decorated: bool = True) -> str:
        """Collect the definition of a function or a class, and return an expression for it."""
        name = code.__name__
        if not name.isidentifier():
            return self._lambda(code)
        if self._claim(name, code):
            try:
                source = _source_of(code)
                node = ast.parse(source).body[0]
            except (OSError, TypeError, SyntaxError) as error:
                raise NoSource(f"the source of {name} cannot be found") from error
            if not decorated:
                source = "\n".join(source.splitlines()[node.lineno - 1 :])
            self._add(source, _scope_of(code))
        return str(name)

    def _lambda(self, code: Any) -> str:
        text, tree = _parsed(code.__code__.co_filename)
        line, names = code.__code__.co_firstlineno, list(inspect.signature(code).parameters)
        nodes = [n for n in ast.walk(tree) if isinstance(n, ast.Lambda) and n.lineno == line]
        nodes = [node for node in nodes if [each.arg for each in node.args.args] == names]
        if len(nodes) != 1:
            raise NoSource("the source of a lambda cannot be found")
        source = f"({ast.get_source_segment(text, nodes[0])})"
        self._need(source, _scope_of(code))
        return source

    def copy_global(self, scope: _Scope, name: str) -> None:
        """Collect the statement that set a global, since a pass does not expose its function."""
        if not self._claim(name, scope[name]):
            return
        text, tree = _parsed(str(scope.get("__file__")))
        nodes = [node for node in tree.body if name in _names_bound(node)]
        if not nodes:
            raise NoSource(f"the source of {name} cannot be found")
        self._add(_statement(text, nodes[-1]), scope)

    def _claim(self, name: str, value: Any) -> bool:
        if name in self._bound and self._bound[name] is not value:
            raise NoSource(f"two things are called {name}")
        is_new = name not in self._bound
        self._bound[name] = value
        return is_new

    def _add(self, source: str, scope: _Scope) -> None:
        self._need(source, scope)
        self._statements[source.rstrip()] = None

    def _need(self, source: str, scope: _Scope) -> None:
        own = _names_bound(ast.parse(source).body[0])
        for name in dict.fromkeys(_globals_used(compile(source, "", "exec", dont_inherit=True))):
            if name in scope and name not in own and not name.startswith("__"):
                self._provide(name, scope)

    def _provide(self, name: str, scope: _Scope) -> None:
        value = scope[name]
        if _holds_a_pass(value):
            return self.copy_global(scope, name)
        if inspect.ismodule(value):
            if not is_standard_module(value.__name__):
                raise NoSource(f"it needs {value.__name__}")
            parent, _, last = value.__name__.rpartition(".")
            statement = f"from {parent} import {last}" if parent else f"import {last}"
            statement += "" if last == name else f" as {name}"
        else:
            source = self.as_source(value)
            statement = "" if source == name else f"{name} = {source}"
        if statement and self._claim(name, value):
            self._statements[statement] = None
        return None


def _holds_a_pass(value: Any) -> bool:
    items = value if type(value) in (list, tuple) else [value]
    return any(isinstance(item, tvm.transform.Pass) for item in items)


def _globals_used(code: Any) -> list[str]:
    loads = ("LOAD_GLOBAL", "LOAD_NAME")
    names = [step.argval for step in dis.get_instructions(code) if step.opname in loads]
    return names + [
        n for inner in code.co_consts if inspect.iscode(inner) for n in _globals_used(inner)
    ]


def _source_of(code: Any) -> str:
    """A class is found by its name, since TVM's decorators put another in its place."""
    if not inspect.isclass(code):
        return textwrap.dedent(inspect.getsource(code))
    files = (function.__code__.co_filename for function in _functions_of(code))
    text, tree = _parsed(next(files, None) or inspect.getfile(code))
    nodes = [n for n in ast.walk(tree) if isinstance(n, ast.ClassDef) and n.name == code.__name__]
    lines = {function.__code__.co_firstlineno for function in _functions_of(code)}
    nodes.sort(key=lambda n: not any(n.lineno <= line <= (n.end_lineno or 0) for line in lines))
    if not nodes:
        raise OSError(code.__name__)
    return _statement(text, nodes[0])


def _statement(text: str, node: ast.stmt) -> str:
    first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
    return textwrap.dedent("\n".join(text.split("\n")[first - 1 : node.end_lineno]))


def _functions_of(code: Any) -> list[Any]:
    """Return the user's own functions in a function or a class.

    A decorator's class holds the user's class in the closure of its `__init__`.
    """
    if not inspect.isclass(code):
        return [code]
    inner = _closure(vars(code).get("__init__")).values()
    classes = [code, *(c for c in inner if inspect.isclass(c) and c.__name__ == code.__name__)]
    functions = (m for each in classes for m in vars(each).values() if inspect.isfunction(m))
    return [f for f in functions if not is_standard_module(f.__globals__.get("__name__"))]


def _closure(function: Any) -> dict[str, Any]:
    found = {}
    for index, cell in enumerate(getattr(function, "__closure__", None) or ()):
        with suppress(ValueError):  # not assigned yet
            found[function.__code__.co_freevars[index]] = cell.cell_contents
    return found


def _scope_of(code: Any) -> _Scope:
    """Its globals, and what it or its methods have closed over."""
    scope = dict(getattr(sys.modules.get(code.__module__), "__dict__", {}))
    for function in _functions_of(code):
        scope |= function.__globals__
    for function in _functions_of(code):
        scope |= _closure(function)
    return scope


def _parsed(file: str) -> tuple[str, ast.Module]:
    text = "".join(linecache.getlines(file))
    return text, ast.parse(text)


def _names_bound(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
    is_assignment = isinstance(node, ast.Assign | ast.AnnAssign)
    return [target.id for target in targets if is_assignment and isinstance(target, ast.Name)]
