"""Rows in groups that are halved again and again, as a tree's nodes are. Only row numbers move."""

from dataclasses import replace
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.shift_scale import ShiftScale, shift_scale_around
from gpu_kmeans.backends.sparse_block import SparseBlock
from gpu_kmeans.datasets.resident import Dataset


class Groups(NamedTuple):
    """Some groups of a `Grouping`, as the segments of a dataset."""

    data: Dataset
    starts: np.ndarray
    slots: Array  # each row's place in the grouping
    positions: Array  # each row's place in the grouping's dataset

    def focused(self, centers: np.ndarray, mean_costs: np.ndarray) -> "Groups":
        """Framed by their known centres and spreads, which spares a sample of each a trip to the host."""
        data, xp = self.data, self.data.block.xp
        if isinstance(data.block, SparseBlock):
            return self  # sparse rows cannot be shifted
        extremes = np.sqrt(mean_costs)[:, None, None] * np.array([[-1.0], [0.0], [1.0]])
        scale = shift_scale_around(extremes, data.magnitudes.largest, data.block.exact_type).scale
        return self._replace(data=data.with_shift_scale(ShiftScale(xp.asarray(centers, np.float64), xp.asarray(scale))))

    def compacted(self) -> "Groups":
        """Made ready for many passes."""
        return self._replace(data=replace(self.data, block=self.data.backend.compacted(self.data.block)))


class Halves(NamedTuple):
    """The first group's two halves, then the second's, and so on. A half may be empty."""

    starts: np.ndarray
    sizes: np.ndarray
    order: Array  # the groups' rows, half by half


class Grouping:
    """An order of the rows in which each group is a run, known by its start and size. At first they are the segments.

    Halving is stable, so the order within a group does not depend on which other groups were halved with it.
    """

    def __init__(self, data: Dataset, order: Array | None = None) -> None:
        self._data, self._xp = data, data.block.xp
        self._order = self._xp.arange(data.block.n_rows, dtype=np.int32) if order is None else order.astype(np.int32)

    def order(self) -> Array:
        """A copy, from which the grouping can be made again."""
        return self._order.copy()

    def take(self, starts: np.ndarray, sizes: np.ndarray) -> Groups:
        """The groups named, none of them empty."""
        slots = self._runs(starts, sizes, step=1)
        positions = self._order.take(slots)
        return Groups(self._data.select(positions, sizes), starts, slots, positions)

    def halve(self, groups: Groups, labels: Array) -> Halves:
        """Split each group by its rows' flat `labels`, two to a segment."""
        xp, n_halves = self._xp, 2 * len(groups.starts)
        keys = labels.astype(np.min_scalar_type(n_halves))  # narrow keys get a radix sort of few rounds
        order = xp.argsort(keys, kind="stable")
        self._order[groups.slots] = groups.positions.take(order)
        ends = xp.searchsorted(keys.take(order), xp.arange(n_halves + 1, dtype=keys.dtype))
        sizes = np.diff(self._data.backend.to_host(ends))
        return Halves(np.column_stack([groups.starts, groups.starts + sizes[::2]]).ravel(), sizes, order)

    def measure(self, groups: Groups, halves: Halves, costs: Array) -> tuple[np.ndarray, np.ndarray]:
        """Each half's weighted sum of its rows' `costs`, and its weight."""
        data, filled = groups.data, halves.sizes > 0
        parts = data.select(halves.order, halves.sizes[filled])
        sse, weights = np.zeros((2, len(filled)))
        sse[filled] = data.backend.weighted_sums(parts.block, costs.take(halves.order))
        weights[filled] = total_weights(parts)
        return sse, weights

    def labels(self, starts: np.ndarray, sizes: np.ndarray, values: np.ndarray) -> Array:
        """Give each row its group's value. The groups hold every row once."""
        used = np.flatnonzero(sizes)
        used = used[np.argsort(starts[used])]
        labels = self._xp.empty(len(self._order), np.int32)
        labels[self._order] = self._runs(values[used], sizes[used], step=0)
        return labels

    def _runs(self, firsts: np.ndarray, sizes: np.ndarray, step: int) -> Array:
        """Runs of `sizes` integers that begin at `firsts` and rise by `step`, end to end."""
        xp, ends = self._xp, sizes.cumsum()
        lasts = firsts + step * (sizes - 1)
        places, jumps = xp.asarray(np.array([ends - sizes, firsts - np.append(0, lasts[:-1])], np.int32))
        steps = xp.full(int(ends[-1]), step, np.int32)
        steps[places] = jumps
        return steps.cumsum(dtype=np.int32)


@singledispatch
def grouped(data: Dataset, order: Array | None = None) -> Grouping:
    """The grouping that suits the kind of dataset."""
    return Grouping(data, order)


def total_weights(data: Dataset) -> np.ndarray:
    """Each segment's weight."""
    if data.block.weights is None:
        return data.sizes.astype(np.float64)
    return data.backend.weighted_sums(data.block, data.full(1, np.float32))


def in_equal_segments(data: Dataset, count: int) -> Dataset:
    """The same rows as `count` segments of one size. Unlike a selection, they are read without an index."""
    return replace(data, block=replace(data.block, offsets=np.arange(count + 1) * (data.block.n_rows // count)))
