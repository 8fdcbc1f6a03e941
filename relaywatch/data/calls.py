"""The calls that a script makes on what it has built, and the objects that link them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from relaywatch.data.tensors import Returned, Value, leaves

RUNTIME_PREFIX = "vm.builtin."
BEGIN_FORWARD = "vm.builtin.kv_state_begin_forward"  # takes a cache, sequences and their lengths
END_FORWARD = "vm.builtin.kv_state_end_forward"
MOST_CALLS_WITH_STATE = 128
_MOST_RUNTIME_CALLS = 16 * MOST_CALLS_WITH_STATE
_FIRST_CALLS, _FIRST_SHAPES, _MOST_CALLS = 32, 16, 64  # of one function, without state
_GROWTH = 1.25


def is_runtime_function(name: str) -> bool:
    """Whether the name is that of one of the VM's own functions, and not of a module's."""
    return name.startswith(RUNTIME_PREFIX)


def mapped(values: tuple[Value, ...], change: Callable[[Value], Value]) -> tuple[Value, ...]:
    """Return nested tuples with each leaf changed."""
    return tuple(mapped(v, change) if isinstance(v, tuple) else change(v) for v in values)


def objects_in(value: Value) -> list[Returned]:
    """Return the leaves that are objects from earlier calls."""
    return [leaf for leaf in leaves(value) if isinstance(leaf, Returned)]


@dataclass(frozen=True)
class RecordedCall:
    """One call of a module's function or of a runtime function, with its arguments as they were.

    A tensor is kept by value, even if an earlier call returned it. So only objects link calls.
    """

    key: int  # by which a later call's `Returned` names it
    function: str
    arguments: tuple[Value, ...]
    number: int = 0  # among the calls of its module's functions, from 1; 0 for the runtime's
    modules: tuple[int, ...] = ()  # those from which the function may have been built
    names: tuple[str, ...] = ()  # of the arguments, if they were given by name

    @property
    def is_runtime(self) -> bool:
        """Whether it is a call of one of the VM's own functions."""
        return is_runtime_function(self.function)

    @property
    def objects(self) -> list[Returned]:
        """The objects that it takes."""
        return objects_in(self.arguments)


@dataclass
class RecordedCalls:
    """The calls that were kept, and what is known of the others."""

    kept: list[RecordedCall] = field(default_factory=list)
    made: Counter[tuple[int, str]] = field(default_factory=Counter)  # by module and function
    problems: dict[tuple[int, str], str] = field(default_factory=dict)  # why one was not kept


def without(calls: Sequence[RecordedCall], keys: Collection[int]) -> list[RecordedCall]:
    """Return the calls without some, and without those that then lack an object.

    A function that takes objects is taken to return them in the same order, as a model does its
    caches. The later calls are then given those that it took.
    """
    passed_on: dict[int, list[Returned]] = {}

    def relinked(value: Value) -> Value:
        if not isinstance(value, Returned):
            return value
        taken = passed_on.get(value.call, ())
        return taken[value.index] if value.index < len(taken) else value

    kept = []
    for original in calls:
        call = replace(original, arguments=mapped(original.arguments, relinked))
        if any(each.call in passed_on for each in call.objects):
            passed_on[call.key] = []
        elif call.key in keys:
            passed_on[call.key] = call.objects
        else:
            kept.append(call)
    return kept


class Sampler:
    """Decides which of the calls on one built module are kept, as they are made."""

    def __init__(self) -> None:
        self._made: Counter[Hashable] = Counter()
        self._kept: Counter[str] = Counter()
        self._shapes: dict[str, set[Hashable]] = {}
        self._largest: dict[str, list[int]] = {}  # the elements of each tensor
        self._has_state = True

    def lose_state(self) -> None:
        """Keep no more calls that take an object, since one that they may depend on is missing."""
        self._has_state = False

    def keeps_with_state(self, function: str) -> bool:
        """Count a call that takes an object. Only the first of those are kept, with no gaps."""
        is_runtime = is_runtime_function(function)
        self._made[is_runtime] += 1
        if self._made[is_runtime] > (_MOST_RUNTIME_CALLS if is_runtime else MOST_CALLS_WITH_STATE):
            self.lose_state()
        return self._has_state

    def keeps(self, function: str, shapes: Hashable, elements: Sequence[int]) -> bool:
        """Count a call that takes no object.

        The first are kept, and then the 64th, the 128th and so on, and new or larger shapes.
        """
        self._made[function] += 1
        count, seen = self._made[function], self._shapes.setdefault(function, set())
        is_new = shapes not in seen and len(seen) < _FIRST_SHAPES
        largest = self._largest.get(function, ())
        pairs = list(zip_longest(elements, largest, fillvalue=0))
        is_larger = any(size > most * _GROWTH for size, most in pairs)
        is_due = count <= _FIRST_CALLS or count.bit_count() == 1
        if not (is_due or is_new or is_larger) or self._kept[function] >= _MOST_CALLS:
            return False
        self._kept[function] += 1
        self._largest[function] = [max(pair) for pair in pairs]
        seen.add(shapes)
        return True
