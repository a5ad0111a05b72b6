"""The driver's view of distributed rows, and a worker's view of its share of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gpu_kmeans.backends.block import Array, Block, Positions
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.datasets.resident import Dataset
from gpu_kmeans.distributed.lazy import ByBlock, Remote


class Piece(NamedTuple):
    """One block's rows as a resident dataset. It has only the `segments` of which the block holds any row."""

    data: Dataset
    segments: np.ndarray

    @property
    def everywhere(self) -> np.ndarray:
        """The mask that makes all its segments active."""
        return np.ones(len(self.segments), bool)

    def pick(self, by_segment: np.ndarray) -> Array:
        """Its entries of a host array with one for each segment of the whole."""
        return self.data.block.xp.asarray(by_segment[self.segments])

    def centers(self, centers: np.ndarray) -> Array:
        return self.data.block.to_float64(self.pick(centers))

    def with_shift_scale(self, shift_scale: ShiftScale) -> Dataset:
        """Its rows in the frame of the whole, in which distances from different blocks can be compared."""
        return self.data.with_shift_scale(ShiftScale(*map(self.pick, shift_scale)))

    def to_whole(self, labels: Array, k: int) -> Array:
        """A copy of its own flat labels, numbered as in the whole."""
        return labels + self._label_shifts(k)

    def from_whole(self, labels: Array, k: int) -> Array:
        return labels - self._label_shifts(k)

    def _label_shifts(self, k: int) -> Array:
        shifts = ((self.segments - np.arange(len(self.segments))) * k).astype(np.int32)
        if (shifts == shifts[0]).all():
            return int(shifts[0])
        return self.data.backend.by_row(self.data.block, self.data.block.xp.asarray(shifts))


@dataclass(frozen=True)
class DistributedBlock(Block):
    """`values` is the remote pieces. `weights` and `inverse_norms` only say, by not being None, that those have any.

    A segment is its rows in the first block, then those in the second, and so on: the order that they have in memory.
    """

    counts: np.ndarray = field(kw_only=True)  # rows, as (blocks, segments)
    width: int = field(kw_only=True)

    @property
    def n_features(self) -> int:
        return self.width

    def regrouped(self, pieces: Remote, counts: np.ndarray) -> Self:
        return replace(self, values=pieces, counts=counts, offsets=np.append(0, counts.sum(axis=0).cumsum()))

    def derive(self, function: Callable[..., Any], *arguments: Any) -> Remote:
        """`function(piece, *arguments)`, left on the workers."""
        return self.values.session.derive(function, self.values, *arguments)

    def per_row(self, function: Callable[..., Array], *arguments: Any) -> "PerRow":
        """As `derive`, for a function that gives a value a row."""
        return PerRow(self, self.values.session.recipe(function, self.values, *arguments))

    def run(self, function: Callable[..., Any], *arguments: Any) -> dict[int, Any]:
        """`function(piece, *arguments)` from each block that has any of the rows, by the block's number."""
        results = self.values.session.run(function, self.values, *arguments)
        return {number: results[number] for number in np.flatnonzero(self.counts.any(axis=1)).tolist()}

    def iter_results(self, function: Callable[..., Any], *arguments: Any) -> Iterator[tuple[int, Any]]:
        """The items of `run`, a few at a time."""
        results = enumerate(self.values.session.iter_results(function, self.values, *arguments))
        return ((number, result) for number, result in results if self.counts[number].any())

    def by_segment(self, function: Callable[..., np.ndarray], *arguments: Any, absent: Any = 0) -> np.ndarray:
        """As `run`, for a function that gives an entry for each of its piece's segments: (blocks, segments, ...)."""
        results = self.run(function, *arguments)
        first = next(iter(results.values()))
        table = np.full((*self.counts.shape, *first.shape[1:]), absent, first.dtype)
        for number, result in results.items():
            table[number, self.counts[number] > 0] = result
        return table

    @cached_property
    def starts(self) -> np.ndarray:
        """The position in the whole of each block's first row of each segment."""
        return self.offsets[:-1] + self.counts.cumsum(axis=0) - self.counts

    def share_out(self, positions: Positions) -> tuple[ByBlock, np.ndarray]:
        """Each block's own positions for those that it holds, and the order that this puts `positions` in."""
        if not isinstance(positions, np.ndarray):
            _refuse()
        wanted, counts = positions.ravel(), self.counts
        segments, owners = np.divmod(np.searchsorted(counts.T.cumsum(), wanted, side="right"), len(counts))
        own = wanted + (counts.cumsum(axis=1) - counts - self.starts)[owners, segments]
        order = np.argsort(owners, kind="stable")
        return ByBlock(np.split(own[order], np.bincount(owners, minlength=len(counts)).cumsum()[:-1])), order

    def fetch(self, positions: Positions, function: Callable[..., Array], *arguments: Any) -> np.ndarray:
        """`function(piece, its own positions, *arguments)` for a few positions of any shape, in their order."""
        shares, order = self.share_out(positions)
        found = np.concatenate(list(self.run(_fetch, shares, function, *arguments).values()))
        return found[np.argsort(order)].reshape(*positions.shape, *found.shape[1:])

    def read(self, positions: Positions, dtype: Any = np.float64) -> Array:
        return self.fetch(positions, _rows).astype(dtype, copy=False)

    def weights_at(self, positions: Positions) -> Array | None:
        if self.weights is None:
            return None
        weights = self.per_row(_weights)
        return weights if isinstance(positions, slice) and positions == slice(None) else weights[positions]

    def select(self, positions: Array, offsets: np.ndarray) -> NoReturn:
        _refuse()


class PerRow(Remote, NDArrayOperatorsMixin):
    """One value a row, left on the workers. Elementwise NumPy code works on it lazily, and indexing fetches."""

    def __init__(self, block: DistributedBlock, recipe: Any) -> None:
        super().__init__(block.values.session, recipe)
        self.block = block

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.signature:
            return NotImplemented
        result = self._apply(ufunc.__name__, *inputs)
        if out is None:
            return result
        out[0].recipe = result.recipe
        return out[0]

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return self._apply("where", *arguments) if function is np.where and len(arguments) == 3 else NotImplemented

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        _refuse()

    def __bool__(self) -> NoReturn:
        _refuse()

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        return self.block.fetch(positions, _entries, self)

    def __setitem__(self, positions: np.ndarray, value: float) -> None:
        self.recipe = self.block.per_row(_altered, self, self.block.share_out(positions)[0], value).recipe

    def astype(self, dtype: Any) -> "PerRow":
        return self.block.per_row(_converted, self, dtype)

    def _apply(self, name: str, *inputs: Any) -> "PerRow":
        return self.block.per_row(_elementwise, name, *inputs)


def _refuse() -> NoReturn:
    raise TypeError("This needs all the rows in one process, and distributed data is never collected.")


def _fetch(piece: Piece, positions: np.ndarray, function: Callable[..., Array], *arguments: Any) -> np.ndarray:
    # One row more, since sparse blocks cannot read none.
    found = function(piece, piece.data.block.xp.asarray(np.append(positions, 0)), *arguments)
    return piece.data.backend.to_host(found)[:-1]


def _rows(piece: Piece, positions: Array) -> Array:
    return piece.data.block.read(positions, piece.data.block.exact_type)


def _weights(piece: Piece) -> Array:
    return piece.data.block.weights_at(slice(None))


def _entries(piece: Piece, positions: Array, values: Array) -> Array:
    return values[positions]


def _altered(piece: Piece, values: Array, positions: np.ndarray, value: float) -> Array:
    values = values.copy()
    values[piece.data.block.xp.asarray(positions)] = value
    return values


def _converted(piece: Piece, values: Array, dtype: Any) -> Array:
    return values.astype(dtype)


def _elementwise(piece: Piece, name: str, *inputs: Any) -> Array:
    return getattr(piece.data.block.xp, name)(*inputs)
