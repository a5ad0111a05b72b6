"""The driver's handles on rows and per-row values that stay on the workers."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.part import Part
from gpu_kmeans.distributed.lazy import ByBlock, Remote


class RemoteRows:
    """Each block's `Part`, or None where it has none of the rows.

    A segment is its rows in the first block, then those in the second, and so on: the order that they have in memory.
    """

    def __init__(self, parts: Remote, counts: np.ndarray) -> None:
        self.parts, self.session = parts, parts.session
        self.counts = counts  # rows, as (blocks, segments)
        self.offsets = np.append(0, counts.sum(axis=0).cumsum())

    def derive(self, function: Callable[..., Any], *arguments: Any) -> Remote:
        """`function(part, *arguments)`, left on the workers."""
        return self.session.derive(function, self.parts, *arguments)

    def per_row(self, function: Callable[..., Array], *arguments: Any) -> "PerRow":
        """As `derive`, for a function that gives a value a row."""
        return PerRow(self, self.session.recipe(function, self.parts, *arguments))

    def run(self, function: Callable[..., Any], *arguments: Any) -> dict[int, Any]:
        """`function(part, *arguments)` from each block that has any of the rows, by the block's number."""
        results = self.session.run(function, self.parts, *arguments)
        return {number: results[number] for number in np.flatnonzero(self.counts.any(axis=1)).tolist()}

    def iter_results(self, function: Callable[..., Any], *arguments: Any) -> Iterator[tuple[int, Any]]:
        """The items of `run`, a few at a time."""
        results = enumerate(self.session.iter_results(function, self.parts, *arguments))
        return ((number, result) for number, result in results if self.counts[number].any())

    def by_segment(self, function: Callable[..., np.ndarray], *arguments: Any, absent: Any = 0) -> np.ndarray:
        """As `run`, for a function that gives an entry for each of its part's segments: (blocks, segments, ...)."""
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

    def positions(self, owners: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """The rows drawn, from their (segments, draws) blocks and every block's (segments, draws) ranks."""
        segments = np.arange(len(owners))[:, None]
        return self.starts[owners, segments] + np.take_along_axis(ranks, owners[None], axis=0)[0]

    def share_out(self, positions: np.ndarray) -> tuple[ByBlock, list[np.ndarray]]:
        """For each block, its own positions for those of `positions` that it holds, and their flat places there."""
        if not isinstance(positions, np.ndarray):
            refuse_to_collect()
        wanted, counts = positions.ravel(), self.counts
        segments, owners = np.divmod(np.searchsorted(counts.T.cumsum(), wanted, side="right"), len(counts))
        own = wanted + (counts.cumsum(axis=1) - counts - self.starts)[owners, segments]
        ends = np.bincount(owners, minlength=len(counts)).cumsum()
        places = np.split(np.argsort(owners, kind="stable"), ends[:-1])
        return ByBlock([own[each] for each in places]), places

    def fetch(self, positions: np.ndarray, function: Callable[..., Array], *arguments: Any) -> np.ndarray:
        """`function(part, its own positions, *arguments)` for a few positions of any shape, in their order."""
        shares, places = self.share_out(positions)
        found = np.concatenate(list(self.run(_fetch, shares, function, *arguments).values()))
        return found[np.argsort(np.concatenate(places))].reshape(*positions.shape, *found.shape[1:])


class PerRow(Remote, NDArrayOperatorsMixin):
    """One value a row, left on the workers. Elementwise NumPy code works on it lazily, and indexing fetches."""

    def __init__(self, rows: RemoteRows, recipe: Any) -> None:
        super().__init__(rows.session, recipe)
        self.rows = rows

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
        refuse_to_collect()

    def __bool__(self) -> NoReturn:
        refuse_to_collect()

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        return self.rows.fetch(positions, _entries, self)

    def replaced(self, positions: np.ndarray, values: np.ndarray) -> "PerRow":
        """A copy with `values` at a few `positions`."""
        shares, places = self.rows.share_out(positions)
        return self.rows.per_row(_replaced, self, shares, ByBlock([values[each] for each in places]))

    def astype(self, dtype: Any) -> "PerRow":
        return self.rows.per_row(_converted, self, dtype)

    def _apply(self, name: str, *inputs: Any) -> "PerRow":
        return self.rows.per_row(_elementwise, name, *inputs)


def own_centers(part: Part, centers: np.ndarray) -> Array:
    """A part's share of the driver's centres, which may travel in the output's precision."""
    return part.data.block.to_float64(part.pick(centers))


def refuse_to_collect() -> NoReturn:
    raise TypeError("This needs all the rows in one process, and distributed data is never collected.")


def _fetch(part: Part, positions: np.ndarray, function: Callable[..., Array], *arguments: Any) -> np.ndarray:
    # One row more, since sparse blocks cannot read none.
    found = function(part, part.data.xp.asarray(np.append(positions, 0)), *arguments)
    return part.data.to_host(found)[:-1]


def _entries(part: Part, positions: Array, values: Array) -> Array:
    return values[positions]


def _replaced(part: Part, values: Array, positions: np.ndarray, entries: np.ndarray) -> Array:
    xp, values = part.data.xp, values.copy()
    values[xp.asarray(positions)] = xp.asarray(entries)
    return values


def _converted(part: Part, values: Array, dtype: Any) -> Array:
    return values.astype(dtype)


def _elementwise(part: Part, name: str, *inputs: Any) -> Array:
    return getattr(part.data.xp, name)(*inputs)
