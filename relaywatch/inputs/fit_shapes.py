"""Turns the user's `shape` into sizes for a function's symbols."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from relaywatch.data.signature import NamedShape, PartialShape, Signature, Type
from relaywatch.errors import UsageError
from relaywatch.inputs.fit import match_dims


def fit_shapes(shapes: Sequence[NamedShape], signature: Signature) -> dict[str, int]:
    """Return the sizes that the shapes give. Raises `UsageError`.

    Shapes without names go to the inputs in order. Names that the function lacks are ignored here,
    and left for `require_known_shapes`.
    """
    named = {name for name, _ in shapes}
    types = {p.name: p.type for p in signature.parameters if p.type.kind in ("tensor", "shape")}
    rest = iter(name for name in types if name not in named)
    sizes: dict[str, int] = {}
    for given_name, shape in shapes:
        if (name := given_name or next(rest, None)) is None:
            raise _misfit("there are more shapes than inputs", signature)
        is_symbol = name in signature.symbols and (name not in types or len(shape) == 1)
        if kind := Type("shape", dims=(name,)) if is_symbol else types.get(name):
            _match(name, shape, kind, sizes, signature)
    for symbol, size in sizes.items():
        if not signature.allows(symbol, size):
            least, most = signature.lower_bounds.get(symbol, 1), signature.upper_bounds.get(symbol)
            bound = f"at least {least}" if size < least else f"at most {most}"
            raise _misfit(f"the module promises that {symbol} is {bound}, not {size}", signature)
    return sizes


def require_known_shapes(shapes: Sequence[NamedShape], signatures: Sequence[Signature]) -> None:
    """Raise `UsageError` if a shape's name is no input or symbol of any of the functions."""
    known = {name for s in signatures for name in (*s.symbols, *(p.name for p in s.parameters))}
    for name, _ in shapes if signatures else ():
        if name is not None and name not in known:
            raise _misfit(f"there is no input or symbolic size named {name!r}", signatures[0])


def _match(
    name: str, shape: PartialShape, kind: Type, sizes: dict[str, int], signature: Signature
) -> None:
    what = f"{name} is given as {'x'.join(str(size or '?') for size in shape)}"
    if kind.dims is None or len(shape) != len(kind.dims):
        raise _misfit(f"{what}, and is {kind}", signature)
    pairs = [(dim, size) for dim, size in zip(kind.dims, shape, strict=True) if size is not None]
    chosen = replace(kind, dims=tuple(dim for dim, _ in pairs))
    try:
        match_dims(tuple(size for _, size in pairs), chosen, sizes, what)
    except ValueError as error:
        raise _misfit(str(error), signature) from None


def _misfit(problem: str, signature: Signature) -> UsageError:
    return UsageError(f"Bad `shape`: {problem}. It must fit {signature}")
