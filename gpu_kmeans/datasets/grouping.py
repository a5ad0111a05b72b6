"""The `Grouping` of rows that are in one process. Only row numbers move."""

from typing import NamedTuple, Protocol, cast

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.protocol import Dataset, Groups, Halves


class Selectable(Dataset, Protocol):
    def select(self, positions: Array, sizes: np.ndarray) -> Dataset:
        """The rows at `positions`, in segments of `sizes`."""


class _GroupRows(NamedTuple):
    slots: Array  # each row's place in the grouping; on the host, a slice for each group
    positions: Array  # each row's place in the grouping's dataset


class _HalfRows(NamedTuple):
    labels: Array  # each row's half
    order: Array  # the positions in the groups' dataset, half by half


class LocalGrouping:
    def __init__(self, data: Selectable, order: Array | None = None) -> None:
        self._data, self._xp = data, data.xp
        self._order = self._xp.arange(data.n_rows, dtype=np.int32) if order is None else order.astype(np.int32)

    def order(self) -> Array:
        return self._order.copy()

    def take(self, starts: np.ndarray, sizes: np.ndarray) -> Groups:
        if self._xp is np:  # where copying runs is several times quicker than an index
            slots = list(map(slice, starts.tolist(), (starts + sizes).tolist()))
            positions = np.concatenate([self._order[run] for run in slots])
        else:
            slots = self._runs(starts, sizes, step=1)
            positions = self._order.take(slots)
        return Groups(self._data.select(positions, sizes), starts, _GroupRows(slots, positions))

    def split(self, groups: Groups, labels: Array) -> Halves:
        xp, n_halves = self._xp, 2 * len(groups.starts)
        keys = labels.astype(np.min_scalar_type(n_halves))  # narrow keys get a radix sort of few rounds
        order = xp.argsort(keys, kind="stable")
        ends = xp.searchsorted(keys.take(order), xp.arange(n_halves + 1, dtype=keys.dtype))
        sizes = np.diff(self._data.to_host(ends))
        return Halves(self.rearrange(groups, order, sizes), sizes, _HalfRows(labels, order))

    def rearrange(self, groups: Groups, order: Array, sizes: np.ndarray) -> np.ndarray:
        """Split the groups into halves of `sizes`, whose positions are in `order`. Returns where each half starts."""
        slots, positions = groups.rows.slots, groups.rows.positions.take(order)
        if self._xp is np:
            for run, first in zip(slots, groups.data.offsets.tolist(), strict=False):
                self._order[run] = positions[first : first + run.stop - run.start]
        else:
            self._order[slots] = positions
        starts = groups.starts.repeat(2)
        starts[1::2] += sizes[::2]
        return starts

    def measure(self, groups: Groups, halves: Halves, costs: Array) -> tuple[np.ndarray, np.ndarray]:
        (labels, order), n_halves = halves.rows, len(halves.sizes)
        if self._xp is np:  # row by row, as `Backend.split_at_once` adds them
            if (row_weights := groups.data.row_weights()) is None:
                return np.bincount(labels, costs, n_halves), halves.sizes.astype(np.float64)
            return np.bincount(labels, costs * row_weights, n_halves), np.bincount(labels, row_weights, n_halves)
        filled = halves.sizes > 0
        by_half = cast(Selectable, groups.data).select(order, halves.sizes[filled])
        sse, weights = np.zeros((2, n_halves))
        sse[filled] = by_half.weighted_sums(costs.take(order))
        weights[filled] = by_half.total_weights()
        return sse, weights

    def labels(self, starts: np.ndarray, sizes: np.ndarray, values: np.ndarray) -> Array:
        used = np.flatnonzero(sizes)
        used = used[np.argsort(starts[used])]
        labels = self._xp.empty(len(self._order), np.int32)
        if self._xp is np:
            labels[self._order] = values[used].astype(np.int32).repeat(sizes[used])
        else:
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
