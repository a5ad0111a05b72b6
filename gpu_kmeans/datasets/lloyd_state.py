"""A dataset's rows split among moving centres: the steps of Lloyd's algorithm."""

from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from gpu_kmeans.backends.arrays.cluster_sums import Update
from gpu_kmeans.backends.base import Assigner
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.resident import Dataset

# A row this close to its centre, relative to the centre's length, is the centre but for rounding.
ROUNDING = 4 * np.finfo(np.float64).eps


def _rounding(data: Dataset) -> float:
    """Unit rows are float64, so even equal ones miss their centre by its rounding to the output."""
    return max(ROUNDING, float(np.finfo(data.block.precision).eps) * data.block.spherical)


class Step(NamedTuple):
    """What one iteration did, by segment."""

    moved: np.ndarray
    shift: np.ndarray
    gain: np.ndarray  # the fall in SSE since the iteration before
    refilled: np.ndarray  # empty clusters that were given a row


class Outcome(NamedTuple):
    labels: Array
    costs: Array
    sse: np.ndarray
    gain: np.ndarray  # the fall in SSE at the last assignment


class LloydState:
    """Labels and sums are exact, so they depend on the current centres alone and not on the way there."""

    def __init__(self, data: Dataset, k: int) -> None:
        self._data = data
        self._start(k)

    def _start(self, k: int) -> None:
        data = self._data
        self._assigner = self._make_assigner(k)
        self._cluster_sums = data.backend.cluster_sums(data.block, data.fixed_point, k)
        self._centers: Array = None
        self._measured_sse = np.zeros(data.n_segments)

    def verify(self) -> bool:
        """Whether the steps so far passed the backend's checks of its kernels."""
        return self._cluster_sums.verify()

    def restart(self) -> None:
        """Forget all steps."""
        k = self._cluster_sums.k
        del self._assigner, self._cluster_sums  # makes room for the new ones
        self._start(k)

    def assign(self, centers: Array, active: np.ndarray) -> None:
        """Give each row of the active segments to its nearest centre."""
        if centers is not self._centers:
            self._cluster_sums.assign_and_record(self._assigner, centers, active)
            self._centers = centers

    def update(self, active: np.ndarray) -> tuple[Array, Step]:
        """The active segments' means. An empty cluster takes the row that is farthest from its centre."""
        data, centers = self._data, self._centers
        update = self._cluster_sums.update(centers, active)
        if data.backend.runs_ahead and data.block.metric is None:
            # The next assignment is needed whether or not the run stops, so the device need not wait for the verdict.
            self.assign(update.centers, active)
        first = figures = update.figures()
        refilled = np.zeros(data.n_segments)
        if figures.empty.any():
            self.assign(centers, active)
            update = self._refill(figures.empty, active, refilled)
            figures = update.figures()
        gain = (first.assignment_gain + figures.update_gain) * data.cost_factor
        if data.block.metric is not None:
            # Only squared Euclidean error can be followed through the sums.
            sse = np.where(active, data.sse(update.centers, self._cluster_sums.labels), self._measured_sse)
            gain, self._measured_sse = self._measured_sse - sse, sse
        return update.centers, Step(first.moved, figures.shift, gain, refilled)

    def finish(self) -> Outcome:
        """The labels and SSE of the centres last assigned. The partition cannot be used afterwards."""
        data, labels, gain = self._data, self._cluster_sums.labels, self._cluster_sums.last_gain()
        del self._assigner, self._cluster_sums  # makes room for the rows' costs
        costs = data.costs(self._centers, labels)
        sse = data.backend.weighted_sums(data.block, costs)
        gain = gain * data.cost_factor if data.block.metric is None else self._measured_sse - sse
        return Outcome(labels, costs, sse, gain)

    def _make_assigner(self, k: int) -> Assigner:
        return self._data.backend.assigner(self._data.block, self._data.shift_scale, k, reused=True)

    def _refill(self, n_empty: np.ndarray, active: np.ndarray, refilled: np.ndarray) -> Update:
        data, cluster_sums, centers = self._data, self._cluster_sums, self._centers
        block, xp, labels = data.block, data.block.xp, cluster_sums.labels
        assert labels is not None
        sums = cluster_sums.totals().copy()
        empty = data.backend.to_host(~(sums[:, :, -1] != 0).any(axis=0)).reshape(centers.shape[:2])
        costs = data.costs(centers, labels)
        if (weights := block.weights_at(slice(None))) is not None:
            costs *= weights > 0
        negligible = (centers * centers).sum(axis=2).reshape(-1) * _rounding(data) ** 2
        rows = costliest(data, costs, n_empty.astype(np.int64))
        rows = rows[costs[rows] > negligible[labels[rows]]]
        segments = data.backend.to_host(labels[rows]) // cluster_sums.k
        refilled += np.bincount(segments, minlength=data.n_segments)
        takers = xp.asarray(np.flatnonzero(empty & (empty.cumsum(axis=1) <= refilled[:, None])), np.int32)
        step = data.backend.sum_rows(block.row_width)
        for part in (slice(at, at + step) for at in range(0, len(rows), step)):
            cluster_sums.add(sums, rows[part], takers[part], labels[rows[part]])
        return cluster_sums.update_from(sums, centers, active)


@singledispatch
def costliest(data: Dataset, costs: Array, counts: np.ndarray) -> Array:
    """The positions of up to `counts` of each segment's highest costs above zero, in the order of `leading`."""
    block, xp = data.block, data.block.xp
    best, offsets, wanted = xp.empty(0, np.int64), xp.asarray(block.offsets), xp.asarray(counts)
    bars = xp.where(wanted > 0, 0.0, np.inf)
    for chunk in block.chunks(data.backend.chunk_rows(64)):
        best = xp.concatenate([best, chunk.positions(xp.flatnonzero(costs[chunk.rows] > block.spread(bars, chunk)))])
        if not len(best):
            continue
        segments = xp.searchsorted(offsets, best, side="right") - 1
        kept, last = leading(xp, best, costs[best], segments, wanted)
        bars[segments[last]] = costs[best[last]]
        best = best[kept]
    return best


def leading(xp: Any, positions: Array, costs: Array, segments: Array, counts: Array) -> tuple[Array, Array]:
    """The entries with each segment's `counts` highest costs, and the last entry of each segment that has that many.

    They come by segment, then highest first. The earlier position wins a tie.
    """
    order = xp.lexsort(xp.stack([positions.astype(np.float64), -costs, segments.astype(np.float64)]))
    segments = segments[order]
    to_go = counts[segments] - (xp.arange(len(order)) - xp.searchsorted(segments, segments))
    return order[to_go > 0], order[to_go == 1]
