"""A dataset's rows split among moving centres: the steps of Lloyd's algorithm."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np

from gpu_kmeans.backends.base import Labeller
from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.tally import Update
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


class Partition:
    """Labels and sums are exact, so they depend on the current centres alone and not on the way there."""

    def __init__(self, data: Dataset, k: int) -> None:
        self._data = data
        self._assigner = self._make_assigner(k)
        self._tally = data.backend.tally(data.block, data.grid, k)
        self._centers: Array = None
        self._measured_sse = np.zeros(data.n_segments)

    def assign(self, centers: Array, active: np.ndarray) -> None:
        """Give each row of the active segments to its nearest centre."""
        if centers is not self._centers:
            self._tally.follow(self._assigner, centers, active)
            self._centers = centers

    def update(self, active: np.ndarray) -> tuple[Array, Step]:
        """The active segments' means. An empty cluster takes the row that is farthest from its centre."""
        data, centers = self._data, self._centers
        update = self._tally.update(centers, active)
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
            sse = np.where(active, data.sse(update.centers, self._tally.labels), self._measured_sse)
            gain, self._measured_sse = self._measured_sse - sse, sse
        return update.centers, Step(first.moved, figures.shift, gain, refilled)

    def finish(self) -> Outcome:
        """The labels and SSE of the centres last assigned. The partition cannot be used afterwards."""
        data, labels, gain = self._data, self._tally.labels, self._tally.last_gain()
        del self._assigner, self._tally  # makes room for the rows' costs
        costs = data.costs(self._centers, labels)
        sse = data.backend.weighted_sums(data.block, costs)
        gain = gain * data.cost_factor if data.block.metric is None else self._measured_sse - sse
        return Outcome(labels, costs, sse, gain)

    def _make_assigner(self, k: int) -> Labeller:
        return self._data.backend.assigner(self._data.block, self._data.frame, k, reused=True)

    def _refill(self, n_empty: np.ndarray, active: np.ndarray, refilled: np.ndarray) -> Update:
        data, tally, centers = self._data, self._tally, self._centers
        block, xp, labels = data.block, data.block.xp, tally.labels
        assert labels is not None
        sums = tally.totals().copy()
        empty = data.backend.to_host(~(sums[:, :, -1] != 0).any(axis=0)).reshape(centers.shape[:2])
        costs = data.costs(centers, labels)
        if (weights := block.weights_at(slice(None))) is not None:
            costs *= weights > 0
        negligible = (centers * centers).sum(axis=2).reshape(-1) * _rounding(data) ** 2
        step = data.backend.sum_rows(block.row_width)
        for segment in np.flatnonzero(n_empty).tolist():
            rows = costliest(data, costs, segment, int(n_empty[segment]))
            rows = rows[costs[rows] > negligible[labels[rows]]]
            takers = xp.asarray(np.flatnonzero(empty[segment])[: len(rows)] + segment * tally.k, np.int32)
            for part in (slice(at, at + step) for at in range(0, len(rows), step)):
                tally.add(sums, rows[part], takers[part], labels[rows[part]])
            refilled[segment] = len(rows)
        return tally.update_from(sums, centers, active)


@singledispatch
def costliest(data: Dataset, costs: Array, segment: int, count: int) -> Array:
    """The positions of a segment's `count` highest costs, highest first. The earlier row wins a tie."""
    xp, step = data.block.xp, data.backend.chunk_rows(32)
    start, stop = data.block.offsets[segment : segment + 2].tolist()
    best = xp.empty(0, np.int64)
    for at in range(start, stop, step):
        part = costs[at : min(at + step, stop)]
        bar = costs[best[-1]] if len(best) == count else 0.0
        best = xp.concatenate([best, xp.flatnonzero(part > bar) + at])
        best = best[xp.argsort(-costs[best], kind="stable")[:count]]
    return best
