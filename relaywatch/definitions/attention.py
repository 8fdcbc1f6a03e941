"""Attention. Tensors are (batch, sequence, head, head dimension)."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from relaywatch.definitions.activations import softmax
from relaywatch.definitions.open_results import require_floats
from relaywatch.definitions.registry import Values, define, require, require_one_of

_OPEN = "Fewer key heads than query heads; a window without a causal mask"


def _visible(queries: int, keys: int, causal_mask: str, window_size: int | None) -> Values:
    diagonal = 0 if causal_mask == "TopLeft" else abs(queries - keys)
    visible = np.tri(queries, keys, diagonal, bool)
    return visible if window_size is None else np.triu(visible, diagonal - window_size + 1)


@define("relax.nn.attention", "relax.nn.attention_bias", leaves_open=_OPEN)
def attention(
    query: Values,
    key: Values,
    value: Values,
    bias: Values = None,
    *,
    scale: float | None,
    causal_mask: str | None,
    window_size: int | None,
) -> Values:
    """Return `softmax(query @ key * scale + bias) @ value` for each head.

    With a window, a query sees only the last `window_size` of the keys that the mask shows it.
    """
    require_floats(query, key, value)
    require_one_of("causal_mask", causal_mask, None, "TopLeft", "BottomRight")
    require(causal_mask or window_size is None, "a window without a causal mask")
    require(query.shape[2] == key.shape[2] == value.shape[2], "fewer key heads than query heads")
    batch, queries, heads, depth = query.shape
    keys = key.shape[1]
    is_hidden = causal_mask and ~_visible(queries, keys, causal_mask, window_size)
    result = np.empty((batch, queries, heads, value.shape[3]), query.dtype)
    for sample, head in np.ndindex(batch, heads):  # the scores of all heads can be very large
        scores = query[sample, :, head] @ key[sample, :, head].T
        scores *= depth**-0.5 if scale is None else scale
        if bias is not None:
            scores += np.broadcast_to(bias, (batch, heads, queries, keys))[sample, head]
        if causal_mask:
            scores[is_hidden] = -np.inf
        result[sample, :, head] = softmax(scores, axis=-1) @ value[sample, :, head]
    return result


@define("relax.nn.attention_var_len", leaves_open=_OPEN)
def attention_var_len(
    query: Values,
    key: Values,
    value: Values,
    query_starts: Values,
    key_starts: Values,
    longest_query: Values,
    longest_key: Values,
    **attributes: Values,
) -> Values:
    """Return the attention of each of several sequences, which are joined along the second axis."""
    for x, starts, longest in (
        (query, query_starts, longest_query),
        (key, key_starts, longest_key),
    ):
        lengths = np.diff(starts)
        covers = len(x) == 1 and starts[0] == 0 and starts[-1] == x.shape[1]
        require(covers and 0 <= lengths.min() <= lengths.max() <= longest, "these sequence starts")
    spans = zip(pairwise(query_starts), pairwise(key_starts), strict=True)
    parts = [
        attention(query[:, a:b], key[:, c:d], value[:, c:d], **attributes)
        for (a, b), (c, d) in spans
    ]
    return np.concatenate(parts, 1)
