"""The `Grouping` of rows that are in one process. Only row numbers move."""

from typing import NamedTuple, Protocol, cast

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.protocol import Dataset, Groups, Halves


class Selectable(Dataset, Protocol):
    def select(self, positions: Array, sizes: np.ndarray) -> Dataset:
        """The rows at `positions`, in segments of `sizes`."""


class _GroupRows(NamedTuple):
    slots: Array  # each row's place in the grouping
    positions: Array  # each row's place in the grouping's dataset


class LocalGrouping:
    """`Halves.rows` is the positions in the groups' dataset, half by half."""

    def __init__(self, data: Selectable, order: Array | None = None) -> None:
        self._data, self._xp = data, data.xp
        self._order = self._xp.arange(data.n_rows, dtype=np.int32) if order is None else order.astype(np.int32)

    def order(self) -> Array:
        return self._order.copy()

    def take(self, starts: np.ndarray, sizes: np.ndarray) -> Groups:
        slots = self._runs(starts, sizes, step=1)
        positions = self._order.take(slots)
        return Groups(self._data.select(positions, sizes), starts, _GroupRows(slots, positions))

    def split(self, groups: Groups, labels: Array) -> Halves:
        xp, n_halves = self._xp, 2 * len(groups.starts)
        keys = labels.astype(np.min_scalar_type(n_halves))  # narrow keys get a radix sort of few rounds
        order = xp.argsort(keys, kind="stable")
        self._order[groups.rows.slots] = groups.rows.positions.take(order)
        ends = xp.searchsorted(keys.take(order), xp.arange(n_halves + 1, dtype=keys.dtype))
        sizes = np.diff(self._data.to_host(ends))
        return Halves(np.column_stack([groups.starts, groups.starts + sizes[::2]]).ravel(), sizes, order)

    def measure(self, groups: Groups, halves: Halves, costs: Array) -> tuple[np.ndarray, np.ndarray]:
        filled = halves.sizes > 0
        by_half = cast(Selectable, groups.data).select(halves.rows, halves.sizes[filled])
        sse, weights = np.zeros((2, len(filled)))
        sse[filled] = by_half.weighted_sums(costs.take(halves.rows))
        weights[filled] = by_half.total_weights()
        return sse, weights

    def labels(self, starts: np.ndarray, sizes: np.ndarray, values: np.ndarray) -> Array:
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
