"""The steps of Lloyd's algorithm. Kinds of dataset differ only in how the labels and sums follow the centres."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpu_kmeans.backends.block import Array, runs_of
from gpu_kmeans.backends.protocol import Assigner, Figures, Update
from gpu_kmeans.backends.work import assignment_work
from gpu_kmeans.datasets.base import BaseDataset
from gpu_kmeans.datasets.protocol import Outcome, Step
from gpu_kmeans.datasets.resuming import LabelCache, Pass

# A row this close to its centre, relative to the centre's length, is the centre but for rounding.
ROUNDING = 4 * np.finfo(np.float64).eps
# Under a checkpoint, a pass of more `assignment_work` than this goes in slices of a few seconds at most.
HOST_SLICE_WORK, DEVICE_SLICE_WORK = 1 << 37, 1 << 48
MAX_SLICES = 256


class BaseLloydState(ABC):
    """All of a `LloydState` except `assign`. A subclass's `assign` must keep `_sums` in step with the labels."""

    measured_sse: np.ndarray  # after the last update, under a custom metric
    _runs_ahead = False  # whether `assign` returns before the device has done it

    def __init__(self, data: BaseDataset, k: int) -> None:
        self._data, self._k = data, k
        self._start()

    @abstractmethod
    def assign(self, centers: Array, active: np.ndarray) -> None: ...

    def update(self, active: np.ndarray) -> tuple[Array, Step]:
        data, centers = self._data, self._centers
        update = self._sums.update(centers, active)
        if self._runs_ahead:
            # The next assignment is needed whether or not the run stops, so it is queued before the stop test.
            self.assign(update.centers, active)
        figures = update.figures()
        moved, assignment_gain = self._moves(figures)
        refilled = np.zeros(data.n_segments)
        if np.count_nonzero(figures.empty):
            self.assign(centers, active)
            update, refilled = self._refill(figures.empty, active)
            figures = update.figures()
        gain = (assignment_gain + figures.update_gain) * data.metric.cost_factor
        if not data.metric.is_builtin:
            # Only squared Euclidean error can be followed through the sums.
            sse = np.where(active, data.sse(update.centers, self._current_labels()), self.measured_sse)
            gain = self.measured_sse - sse
            self.measured_sse = sse
        return update.centers, Step(moved, figures.shift, gain, refilled)

    def finish(self) -> Outcome | None:
        if not self._sums.verify():
            self._release()
            self._start()
            return None
        data, labels, last_gain = self._data, self._current_labels(), self._last_gain()
        self._release()
        costs = data.costs(self._centers, labels)
        sse = data.weighted_sums(costs)
        gain = self.measured_sse - sse if not data.metric.is_builtin else last_gain() * data.metric.cost_factor
        return Outcome(labels, costs, sse, gain)

    def _start(self) -> None:
        data = self._data
        self._sums = data.backend.cluster_sums(data.block, data.fixed_point, self._k)
        self._centers: Array = None  # those last assigned
        self.measured_sse = np.zeros(data.n_segments)

    def _release(self) -> None:
        """Free the buffers, to make room for what comes next."""
        del self._sums

    def _current_labels(self) -> Array:
        return self._sums.labels

    def _moves(self, figures: Figures) -> tuple[np.ndarray, np.ndarray]:
        """Each segment's rows moved, and fall in squared error, at the assignment before this update."""
        return figures.moved, figures.assignment_gain

    def _last_gain(self) -> Callable[[], np.ndarray]:
        """It is read after the SSE, so that the host waits for the device only once."""
        moves = self._sums.moves()
        return lambda: moves()[1]

    def _refill(self, n_empty: np.ndarray, active: np.ndarray) -> tuple[Update, np.ndarray]:
        """The update with the costliest rows given to the empty clusters, and how many each segment gave."""
        data, centers, labels = self._data, self._centers, self._current_labels()
        totals = self._sums.totals().copy()
        empty = data.to_host(~(totals[:, :, -1] != 0).any(axis=0)).reshape(centers.shape[:2])
        costs = data.costs(centers, labels)
        if (weights := data.row_weights()) is not None:
            costs *= weights > 0
        rounding = max(ROUNDING, data.metric.rounding(data.precision))
        negligible = (centers * centers).sum(axis=2).reshape(-1) * rounding**2
        rows = self._costliest(costs, n_empty.astype(np.int64))
        rows = rows[costs[rows] > negligible[labels[rows]]]
        segments = data.to_host(labels[rows]) // self._k
        refilled = np.bincount(segments, minlength=data.n_segments).astype(np.float64)
        takers = np.flatnonzero(empty & (empty.cumsum(axis=1) <= refilled[:, None]))
        self._move_rows(totals, rows, data.xp.asarray(takers, np.int32))
        return self._sums.update_from(totals, centers, active), refilled

    def _costliest(self, costs: Array, counts: np.ndarray) -> Array:
        return costliest(self._data, costs, counts)

    def _move_rows(self, totals: Array, rows: Array, takers: Array) -> None:
        """Change `totals` as if the rows at the positions `rows` had the labels `takers`."""
        self._sums.add(totals, rows, takers, self._current_labels()[rows])


class ResidentLloydState(BaseLloydState):
    def __init__(self, data: BaseDataset, k: int, passes: list[Pass] | None) -> None:
        self._passes = passes
        self._runs_ahead = data.backend.runs_ahead and data.metric.is_builtin
        super().__init__(data, k)

    def assign(self, centers: Array, active: np.ndarray) -> None:
        if centers is not self._centers:
            self._sums.assign_and_record(self._assigner, centers, active)
            self._centers = centers

    def _start(self) -> None:
        self._assigner = self._new_assigner()
        super()._start()

    def _release(self) -> None:
        del self._assigner, self._sums

    def _new_assigner(self) -> Assigner:
        data, k = self._data, self._k
        if self._passes is not None and data.n_segments == 1:
            work = assignment_work(data.n_rows, data.n_features, k)
            n_slices = min(-(-work // (HOST_SLICE_WORK if data.xp is np else DEVICE_SLICE_WORK)), MAX_SLICES)
            if n_slices > 1:
                return _SlicedAssigner(data, k, n_slices, self._passes)
        return data.backend.assigner(data.block, data.shift_scale, k, reused=True)


class _SlicedAssigner:
    """Lets a checkpoint be saved within a pass. Each slice's own assigner keeps what it learns between passes."""

    def __init__(self, data: BaseDataset, k: int, n_slices: int, passes: list[Pass]) -> None:
        self._data, self._k = data, k
        self._slices = runs_of(data.n_rows, -(-data.n_rows // n_slices))
        self._cache = LabelCache(data, passes, runs_ahead=data.backend.runs_ahead)

    @cached_property
    def _assigners(self) -> list[Assigner]:
        data = self._data
        backend = data.backend.within(data.spare_bytes / len(self._slices))
        blocks = (data.block.subset(data.xp.arange(rows.start, rows.stop)) for rows in self._slices)
        return [backend.assigner(block, data.shift_scale, self._k, reused=True) for block in blocks]

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        for number, rows in enumerate(self._slices):
            if self._cache.get(centers, rows) is None:
                labels = self._assigners[number].assign(centers, active)
                int(labels[0])  # waits: a device must not queue more work than a signal can wait for
                self._cache.put(rows, labels)
        return self._cache.labels


def costliest(data: BaseDataset, costs: Array, counts: np.ndarray) -> Array:
    """The positions of up to `counts` of each segment's highest costs above zero, in the order of `leading`."""
    block, xp = data.block, data.xp
    best, offsets, wanted = xp.empty(0, np.int64), xp.asarray(data.offsets), xp.asarray(counts)
    bars = xp.where(wanted > 0, 0.0, np.inf)  # what a cost must exceed to join its segment's best
    for chunk in block.chunks(data.backend.device.chunk_rows(64)):
        above = xp.flatnonzero(costs[chunk.rows] > block.spread(bars, chunk))
        best = xp.concatenate([best, chunk.positions(above)])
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
