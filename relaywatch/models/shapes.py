"""Chooses one concrete shape for each input, from `--shape`, `--batch` and `--inputs`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from relaywatch.data.signature import NamedShape, PartialShape
from relaywatch.errors import UsageError
from relaywatch.models.model import CHANNELS_FIRST, CHANNELS_LAST, Input
from relaywatch.options.shapes import EXAMPLE

Dims = tuple[int, ...]
DEFAULT_BATCH = 2  # with 1, a wrong stride on the batch axis changes nothing
_DEFAULT_LENGTH, _DEFAULT_SIDE = 16, 224


class FixedBatchError(UsageError):
    """`--batch` asks for a size other than the one that the model's file fixes.

    A sweep counts such a run as inapplicable, and shows `reason` without the remedy.
    """

    def __init__(self, batch: int, reason: str) -> None:
        super().__init__(batch, reason)
        self.batch, self.reason = batch, reason

    def __str__(self) -> str:
        return (
            f"Bad --batch {self.batch}: {self.reason} "
            "Export it with a free batch dimension, or leave --batch out."
        )


def input_named(name: str, inputs: Sequence[Input], option: str) -> Input:
    """Find an input by name, with or without TensorFlow's `serving_default_` and `:0`."""
    for spell in (str, lambda text: text.removeprefix("serving_default_").removesuffix(":0")):
        for candidate in inputs:
            if spell(candidate.name) == spell(name):
                return candidate
    near = get_close_matches(name, [candidate.name for candidate in inputs], 1)
    guess = f" Did you mean {near[0]!r}?" if near else ""
    raise UsageError(f"Bad {option}: there is no input {name!r}.{guess} {describe(inputs)}")


def describe(inputs: Sequence[Input]) -> str:
    """Return a sentence that lists the model's inputs, for error messages."""
    return f"The model takes {', '.join(map(str, inputs)) or 'no inputs'}."


def arrangement(shape: PartialShape, wanted: Input) -> tuple[bool, Dims] | None:
    """Return how `shape` fits, if it can: whether to add a batch axis, and the order of axes."""
    adds_batch = wanted.dims is not None and len(shape) == len(wanted.dims) - 1
    full = (None, *shape) if adds_batch else shape
    same = tuple(range(len(full)))
    for order in (same, CHANNELS_LAST, CHANNELS_FIRST) if len(full) == 4 else (same,):
        if _fits(tuple(full[axis] for axis in order), wanted):
            return adds_batch, order
    return None


def _fits(shape: PartialShape, wanted: Input) -> bool:
    if wanted.dims is None:
        return True
    return len(shape) == len(wanted.dims) and all(
        size is None or not isinstance(dim, int) or dim == size
        for size, dim in zip(shape, wanted.dims, strict=True)
    )


def choose(
    inputs: Sequence[Input],
    typed: Sequence[NamedShape],
    supplied: Mapping[str, Dims],
    batch: int | None,
) -> Sizes:
    """Fix the free dimensions that the user has chosen. `supplied` has their arrays' shapes."""
    sizes = Sizes(inputs)
    for name, dims in supplied.items():
        sizes.fix(input_named(name, inputs, "--inputs"), dims, "--inputs")
    for wanted, shape in _assigned(inputs, typed):
        sizes.fix(wanted, _arranged(shape, wanted), "--shape")
    if batch is not None:
        for wanted in _batched(inputs, batch):
            sizes.fix(wanted, (batch,), "--batch")
    return sizes


def _assigned(
    inputs: Sequence[Input], typed: Sequence[NamedShape]
) -> list[tuple[Input, PartialShape]]:
    """Pair shapes with inputs. Unnamed ones go in order, and a single one to all that it fits."""
    pairs = [(input_named(name, inputs, "--shape"), dims) for name, dims in typed if name]
    rest = [wanted for wanted in inputs if all(wanted is not taken for taken, _ in pairs)]
    bare = [dims for name, dims in typed if not name]
    if len(bare) > len(rest):
        raise UsageError(f"There are more --shape options than inputs. {describe(inputs)}")
    if len(bare) == 1:
        fitting = [wanted for wanted in rest if _fits(bare[0], wanted)]
        fitting = fitting or [wanted for wanted in rest if arrangement(bare[0], wanted)]
        return pairs + [(wanted, bare[0]) for wanted in fitting or rest[:1]]
    return pairs + list(zip(rest, bare, strict=False))


def _arranged(shape: PartialShape, wanted: Input) -> PartialShape:
    if (way := arrangement(shape, wanted)) is None:
        spelled = "x".join(str(size or "?") for size in shape)
        raise UsageError(
            f"Bad --shape: {spelled} does not fit {wanted}. Only the free dimensions can be "
            "chosen; export the model again to change the others."
        )
    full = (None, *shape) if way[0] else shape
    return tuple(full[axis] for axis in way[1])


def _batched(inputs: Sequence[Input], batch: int) -> list[Input]:
    free = [wanted for wanted in inputs if wanted.dims and not isinstance(wanted.dims[0], int)]
    if not free and not any(w.dims is None or w.dims[:1] == (batch,) for w in inputs):
        raise FixedBatchError(batch, f"the batch size is fixed in the file. {describe(inputs)}")
    return free


class Sizes:
    """The free dimensions chosen so far, and the option that chose each."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self._inputs = inputs
        self._chosen: dict[object, tuple[int, str]] = {}
        self._ranks: dict[str, int] = {}
        self._batch = DEFAULT_BATCH

    def fix(self, wanted: Input, shape: PartialShape, option: str) -> None:
        """Record the sizes that `option` gives an input. Raises `UsageError` on a contradiction."""
        self._ranks.setdefault(wanted.name, len(shape))
        for axis, size in enumerate(shape):
            if size is None or isinstance(key := _key(wanted, axis), int):
                continue
            known, source = self._chosen.setdefault(key, (size, option))
            if known != size:
                raise UsageError(
                    f"{option} makes axis {axis} of {wanted} {size}, but {source} makes it "
                    f"{known}. Make them agree, or leave one out."
                )
            self._batch = size if axis == 0 else self._batch

    def shapes(self) -> dict[str, Dims]:
        """Return each input's shape, with a default for every dimension that is still free."""
        return {wanted.name: self._complete(wanted) for wanted in self._inputs}

    def symbols(self) -> dict[str, int]:
        """Return the chosen symbolic sizes and the batch. A watch picks the rest better."""
        sizes = {key: size for key, (size, _) in self._chosen.items() if isinstance(key, str)}
        first = self._inputs[0].dims if self._inputs else None
        if first and len(first) > 1 and isinstance(first[0], str):
            sizes.setdefault(first[0], DEFAULT_BATCH)
        return sizes

    def chosen_symbols(self) -> set[str]:
        """Return the symbols whose sizes the user chose."""
        return {key for key in self._chosen if isinstance(key, str)}

    def _complete(self, wanted: Input) -> Dims:
        if wanted.dims is None and wanted.name not in self._ranks:
            raise UsageError(
                f"The model does not say what shape {wanted.name} has. Give --shape or --inputs."
            )
        rank = self._ranks[wanted.name] if wanted.dims is None else len(wanted.dims)
        return tuple(self._size(wanted, axis, rank) for axis in range(rank))

    def _size(self, wanted: Input, axis: int, rank: int) -> int:
        if isinstance(key := _key(wanted, axis), int):
            return key
        default = self._batch if axis == 0 else _DEFAULT_SIDE if rank == 4 else _DEFAULT_LENGTH
        if key not in self._chosen and axis and rank >= 4 and not _is_image(wanted):
            raise UsageError(f"{wanted} has free dimensions. Give them with --shape. {EXAMPLE}")
        return self._chosen.setdefault(key, (default, "the default"))[0]


def _is_image(wanted: Input) -> bool:
    dims = wanted.dims or ()
    return len(dims) == 4 and bool({dims[1], dims[3]} & {1, 3})


def _key(wanted: Input, axis: int) -> object:
    dim = None if wanted.dims is None else wanted.dims[axis]
    return (wanted.name, axis) if dim is None else dim
