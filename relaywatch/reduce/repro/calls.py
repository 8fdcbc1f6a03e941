"""Writes the part of `repro.py` that makes a sequence of calls on a VM."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from relaywatch.data.calls import RecordedCall
from relaywatch.data.literals import quoted
from relaywatch.data.tensors import Returned, Tensor, Value

HELPERS = """
def leaves(value):
    is_nested = isinstance(value, (tuple, list, tvm.ir.Array))
    return [leaf for member in value for leaf in leaves(member)] if is_nested else [value]

def call(function, *values):
    results = [v for v in leaves(function(*tensors(values))) if v is not None]
    objects = [v for v in results if not (hasattr(v, "numpy") or np.isscalar(v))]
    return [v for v in results if hasattr(v, "numpy")], objects
"""


def calls_source(
    calls: Sequence[RecordedCall], literal: Callable[[Value], str]
) -> tuple[dict[str, str], str]:
    """Return the calls' tensors as source by name, and `make_calls`, which gives the last results.

    A tensor that several calls take, such as a weight, is written once.
    """
    names: dict[Value, str] = {}
    used = dict.fromkeys(each.call for call in calls for each in call.objects)
    objects = {key: f"objects{number}" for number, key in enumerate(used)}

    def source(value: Value) -> str:
        if isinstance(value, Returned):
            return f"{objects[value.call]}[{value.index}]"
        if isinstance(value, tuple):
            return f"({', '.join(map(source, value))},)" if value else "()"
        if isinstance(value, Tensor):
            return names.setdefault(value, f"T{len(names)}")
        return literal(value)

    lines = ["def make_calls(vm):"]
    for call in calls:
        name = quoted(call.function)
        function = f"tvm.get_global_func({name})" if call.is_runtime else f"vm[{name}]"
        text = f"call({', '.join([function, *map(source, call.arguments)])})"
        if call is calls[-1]:
            lines.append(f"    return {text}[0]")
        else:
            lines.append(
                f"    _, {objects[call.key]} = {text}" if call.key in used else f"    {text}"
            )
    return {name: literal(value) for value, name in names.items()}, "\n".join(lines)
