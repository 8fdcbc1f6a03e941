"""Names one call of a sequence, with the earlier calls that made its state."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from relaywatch.data.calls import BEGIN_FORWARD, RecordedCall
from relaywatch.data.signature import Sizes
from relaywatch.data.tensors import Shape
from relaywatch.data.text import counted

_MOST_NAMED = 4


def describe_call(calls: Sequence[RecordedCall], sizes: Mapping[int, Sizes]) -> str:
    """Return words for the last call, such as "decode, call 3, after prefill of 5 tokens"."""
    *earlier, last = calls
    text = last.function if last.is_runtime else f"{last.function}, call {last.number}"
    if not last.objects:
        return text + (f", with {_listed(own)}" if (own := sizes.get(last.key)) else "")
    runs = [(words, len(list(run))) for words, run in groupby(_described(earlier, sizes))]
    parts = [words + (f" ({count} times)" if count > 1 else "") for words, count in runs]
    if len(parts) > _MOST_NAMED:
        hidden = sum(count for _, count in runs[1 : 1 - _MOST_NAMED])
        parts[1 : 1 - _MOST_NAMED] = [counted(hidden, "other call")]
    return text + (f", after {', then '.join(parts)}" if parts else "")


def _described(calls: Sequence[RecordedCall], sizes: Mapping[int, Sizes]) -> Iterator[str]:
    tokens = None
    for call in calls:
        if call.function == BEGIN_FORWARD:
            lengths = [each for each in call.arguments[2:3] if isinstance(each, Shape)]
            tokens = sum(lengths[0].dims) if lengths else None
        elif call.objects and not call.is_runtime:
            if tokens is not None:
                yield f"{call.function} of {counted(tokens, 'token')}"
            else:
                yield call.function + (f" with {_listed(own)}" if (own := sizes[call.key]) else "")


def _listed(sizes: Sizes) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())
