"""Describes the public interface as data, to be compared with what was released."""

import dataclasses
import enum
import inspect
import json
import typing
from collections.abc import Mapping
from pathlib import Path

import pytest
import typer

import relaywatch
from relaywatch import pytest_plugin
from relaywatch.cli import make_app
from relaywatch.reduce import Reduction


def signature_of(function):
    """Each parameter's name, kind and default, in order."""
    return [
        f"{p.name} {p.kind.name} {'required' if p.default is p.empty else repr(p.default)}"
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]


def class_facts(cls):
    """Its bases, its members, and the signatures of its constructor and methods."""
    if issubclass(cls, enum.Enum):
        facts = {"values": {member.name: member.value for member in cls}}
    else:
        facts = {"__init__": signature_of(cls.__init__)}
    outside = [base for base in cls.__mro__[1:] if base.__module__ == "builtins"]
    public = [base for base in cls.__mro__[1:] if base.__name__ in relaywatch.__all__]
    facts["bases"] = sorted({base.__name__ for base in (*outside, *public)})
    for base in (b for b in cls.__mro__ if b.__module__.startswith("relaywatch")):
        for name, member in vars(base).items():
            if name.startswith("_") and name != "_repr_html_":
                continue
            if inspect.isfunction(member):
                facts[name] = signature_of(member)
            elif isinstance(member, property):
                facts[name] = "property"
    return facts


def _add_with_fields(hint, found):
    """A public class makes the types of its fields public too."""
    for member in typing.get_args(hint):
        _add_with_fields(member, found)
    if getattr(hint, "__module__", "").startswith("relaywatch") and hint.__name__ not in found:
        found[hint.__name__] = class_facts(hint) if inspect.isclass(hint) else signature_of(hint)
        if dataclasses.is_dataclass(hint):
            for field in typing.get_type_hints(hint).values():
                _add_with_fields(field, found)


def python_interface():
    found = {"RelayWatch": class_facts(relaywatch.RelayWatch)}
    for item in (*(getattr(relaywatch, name) for name in relaywatch.__all__), Reduction):
        _add_with_fields(item, found)
    return found


def _flag_facts(parameter):
    default = parameter.default
    return {
        "is_flag": bool(getattr(parameter, "is_flag", False)),
        "repeats": bool(parameter.multiple or parameter.nargs == -1),
        "required": parameter.required,
        "default": None if default is None else str(getattr(default, "value", default)),
    }


def command_interface():
    """The options of each command by their spelling, and its arguments by their position."""
    found = {}
    for name, command in typer.main.get_command(make_app()).commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        found[name] = {f"argument {n}": _flag_facts(p) for n, p in enumerate(arguments)}
        for option in (p for p in command.params if p not in arguments):
            found[name] |= dict.fromkeys(option.opts + option.secondary_opts, _flag_facts(option))
    return found


def plugin_interface():
    """The flags that the pytest plugin adds."""
    parser = pytest.Parser(_ispytest=True)
    pytest_plugin.pytest_addoption(parser)
    return [option.names()[0] for option in parser.getgroup("relaywatch").options]


def key_paths(value, path=""):
    """Every key in a JSON value, such as `.steps[].pass`."""
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if not isinstance(value, Mapping):
        return set()
    paths = ({f"{path}.{key}", *key_paths(item, f"{path}.{key}")} for key, item in value.items())
    return set().union(*paths)


def written_keys(folder):
    """The keys in the JSON files of a folder, by the first part of each file's path."""
    found = {}
    for file in sorted(Path(folder).rglob("*.json*")):
        if file.suffix == ".jsonl":
            for event in map(json.loads, file.read_text().splitlines()):
                found.setdefault(f"{file.name} {event['event']}", set()).update(key_paths(event))
        elif file.suffix == ".json":
            name = "diffs" if file.parent.name == "diffs" else file.name
            found.setdefault(name, set()).update(key_paths(json.loads(file.read_text())))
    return {name: sorted(paths) for name, paths in found.items()}
