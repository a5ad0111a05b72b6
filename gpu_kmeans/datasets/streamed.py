"""Rows that pass through the backend's memory a window at a time. Their per-row values stay there."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpu_kmeans.backends.block import Array, Block, Positions, runs_of
from gpu_kmeans.backends.cpu.backend import NumbaBackend
from gpu_kmeans.backends.cpu.streamed import StreamedAssigner
from gpu_kmeans.backends.fixed_point import Magnitudes
from gpu_kmeans.backends.pieces import PiecePlan, SingleThreadDevice
from gpu_kmeans.backends.protocol import Assigner
from gpu_kmeans.backends.seed_distances import SeedDistances
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.part import Part, PartedLloydState, joined_magnitudes
from gpu_kmeans.datasets.resuming import LabelCache, Pass
from gpu_kmeans.datasets.windows import BUFFER_WINDOWS, Windows, gathered, piece_of

# With fewer rows of a segment in a window, the tasks of a `StreamedAssigner` would take too much memory.
LEAST_GROUP_ROWS = 16


class StreamedDataset(LocalDataset):
    """Each pass is the resident pass on one window after another.

    `block.values` is `StreamedRows`, which reads from the source whenever it is indexed, so only a few rows are read
    that way.
    """

    @cached_property
    def _windows(self) -> Windows:
        return Windows(self.backend, self.block)

    def parts(self, active: np.ndarray | None = None) -> Iterator[tuple[Part, Positions]]:
        """Each window's rows of the active segments, and their positions. A part is valid until the next comes."""
        for block, positions, segments in self._windows.sweep(active):
            yield Part(super()._of_block(block), segments), positions

    @property
    def _is_plain(self) -> bool:
        """Whether these are the source's rows, in order, as one segment."""
        return self.block.index is None and self.n_segments == 1

    def _for_each_part(self, work: Callable[[LocalDataset, Positions], None]) -> None:
        """For a kernel's pass whose result does not depend on how rows are cut. Calls may come from several threads."""
        backend = self.backend
        if not (isinstance(backend, NumbaBackend) and self._is_plain and self.metric.is_builtin):
            for part, positions in self.parts():
                work(part.data, positions)
            return
        single = copy(backend)
        single.device = SingleThreadDevice().within(self.spare_bytes)

        def on_piece(thread: int, run: slice, rows: Array, is_cancelled: object) -> None:
            work(LocalDataset(single, piece_of(self.block, run, rows), self.magnitudes, self.fixed_point), run)

        self.block.values.map_pieces(on_piece, backend.device.kernel_threads(), PiecePlan())

    def _of_block(self, block: Block) -> LocalDataset:
        """Rows that fit one window are read once, and are then resident: a sample, or a few leaves of a tree."""
        if block.n_rows <= block.values.window_rows:
            return super()._of_block(gathered(block))
        return replace(self, block=block)

    def centered_on(self, centers: np.ndarray, mean_costs: np.ndarray, *, reused: bool) -> Self:
        return super().centered_on(centers, mean_costs, reused=False)  # there is no room for a compact copy

    def nearest(self, centers: Array, shift_scale: ShiftScale | None = None) -> Array:
        data = self if shift_scale is None else self.with_shift_scale(shift_scale)
        return data._assigner(centers.shape[1], reused=False).assign(centers, np.ones(self.n_segments, bool))

    def assigner(self, k: int) -> Assigner:
        return self._assigner(k, reused=True)

    def _assigner(self, k: int, *, reused: bool) -> Assigner:
        return (self._is_plain and self.whole_assigner(k, reused=reused)) or _Relabeller(self)

    def whole_assigner(self, k: int, *, reused: bool) -> StreamedAssigner | None:
        """On the CPU kernels, one that goes through all the rows by itself, and so can keep bounds for them."""
        backend, block = self.backend, self.block
        if not isinstance(backend, NumbaBackend) or block.shortlists is not None or not backend.can_filter(block, k):
            return None
        if not self._is_plain:
            # Each thread then needs a whole window. A few threads are enough for a split, which reading bounds.
            has_threads = k == 2 or (
                backend.device.kernel_threads() <= BUFFER_WINDOWS and not block.values.source.sequential
            )
            n_groups = self.n_segments * len(block.values.runs)
            if block.index is None or not has_threads or LEAST_GROUP_ROWS * n_groups > block.values.shape[0]:
                return None
        rows = self._windows.in_source_order()
        return StreamedAssigner(backend.device, backend.library, rows, self.shift_scale, k, reused=reused)

    def own_distances(self, centers: Array, labels: Array) -> Array:
        distances = self.xp.empty(self.n_rows)

        def measure(rows: LocalDataset, positions: Positions) -> None:
            distances[positions] = rows.own_distances(centers, labels[positions])

        self._for_each_part(measure)
        return distances

    def pairwise(self, centers: Array, out: Array | None = None) -> Array:
        out = self.xp.empty((self.n_rows, centers.shape[1]), self.precision) if out is None else out
        shift_scale = self.shift_scale
        for part, positions in self.parts():
            rows = part.scaled_like(shift_scale)
            if isinstance(positions, slice):  # in place, since even one window's distances may be large
                rows.pairwise(part.pick(centers), out[positions])
            else:
                out[positions] = rows.pairwise(part.pick(centers))
        return out

    def two_nearest(self, centers: Array, dtype: Any) -> tuple[Array, Array]:
        numbers, squares = self.xp.empty((2, self.n_rows), np.int32), self.xp.empty((2, self.n_rows), dtype)
        shift_scale = self.shift_scale
        for part, positions in self.parts():
            rows = part.scaled_like(shift_scale)
            numbers[:, positions], squares[:, positions] = rows.two_nearest(part.pick(centers), dtype)
        return numbers, squares

    def nearest_centers(self, centers: Array, m: int, prices: Array | None = None) -> tuple[Array, Array]:
        numbers, costs = self.xp.empty((self.n_rows, m), np.int32), self.xp.empty((self.n_rows, m))
        shift_scale = self.shift_scale
        for part, positions in self.parts():
            own = part.pick(centers), m, None if prices is None else part.pick(prices)
            numbers[positions], costs[positions] = part.scaled_like(shift_scale).nearest_centers(*own)
        return numbers, costs

    def cluster_totals(self, labels: Array, k: int) -> Array:
        sums = self.backend.cluster_sums(self.block, self.fixed_point, k)
        for part, positions in self.parts():
            sums.over(part.data.block, None).record(labels[positions], None, part.all_active)
        return sums.totals()

    def changes_in_totals(self, labels: Array, before: Array, centers: Array) -> tuple[Array, np.ndarray]:
        sums, gain = self.backend.cluster_sums(self.block, self.fixed_point, centers.shape[1]), np.zeros(len(centers))
        for part, positions in self.parts():
            own = sums.over(part.data.block, before[positions])
            own.record(labels[positions], centers, part.all_active)
            gain[part.segments] += own.moves()()[1]
        return sums.totals(), gain

    def moments(self, origin: Array) -> tuple[np.ndarray, Array]:
        sums, squares = np.zeros(origin.shape), self.xp.empty(self.n_rows)
        for part, positions in self.parts():
            own_sums, squares[positions] = part.data.moments(part.pick(origin))
            sums[part.segments] += own_sums
        return sums, squares

    def measure_magnitudes(self) -> Magnitudes:
        found: list[Magnitudes] = []
        self._for_each_part(lambda rows, _: found.append(rows.measure_magnitudes()))
        return joined_magnitudes(found)

    def ranges_of_all_rows(self) -> tuple[np.ndarray, np.ndarray]:
        low = np.full((self.n_segments, self.n_features), np.inf)
        high = -low
        for part, _ in self.parts():
            own_low, own_high = part.data.ranges_of_all_rows()
            low[part.segments] = np.minimum(low[part.segments], own_low)
            high[part.segments] = np.maximum(high[part.segments], own_high)
        return low, high

    def map_samples(self, work: Callable[[slice, Array], None], positions: Array) -> None:
        """A window's worth at a time, since each gathering is a sweep through the files."""

        def gather(run: slice) -> None:
            wanted = positions[run]
            sample = self._of_block(self.block.select(wanted.ravel(), np.array([0, wanted.size])))
            places = self.xp.arange(wanted.size).reshape(wanted.shape)
            LocalDataset.map_samples(sample, lambda lines, rows: work(_within(run, lines), rows), places)

        for run in runs_of(len(positions), max(1, self.block.values.window_rows // positions.shape[1])):
            gather(run)

    def seed_distances(self) -> SeedDistances:
        return SeedDistances(self.backend, self.block, self._measure_candidates)

    def _measure_candidates(self, candidates: Array, closest: Array | None, out: Array) -> None:
        for part, positions in self.parts():
            found = self.xp.empty((len(out), part.data.n_rows), out.dtype)
            own_closest = None if closest is None else closest[positions]
            part.scaled_like(self.shift_scale).seed_distances().measure(part.pick(candidates), own_closest, found)
            out[:, positions] = found

    def _new_lloyd_state(self, k: int, passes: list[Pass] | None) -> "StreamedLloydState":
        # A checkpoint's labels are by position, which only plain rows keep in a sweep.
        if (passes is None or self._is_plain) and (assigner := self.whole_assigner(k, reused=True)):
            return SweptLloydState(self, k, passes, assigner)
        return StreamedLloydState(self, k, passes)


class _Relabeller:
    """Keeps only the labels between calls, so that windows without an active segment are not read."""

    def __init__(self, data: StreamedDataset) -> None:
        self._data, self._shift_scale = data, data.shift_scale
        self._labels = data.xp.empty(data.n_rows, np.int32)

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        for part, positions in self._data.parts(active):
            self._labels[positions] = part.nearest(centers, self._shift_scale)
        return self._labels


class StreamedLloydState(PartedLloydState):
    """Both steps on one reading of each window, and none for segments whose centres have not moved."""

    _data: StreamedDataset

    def __init__(self, data: StreamedDataset, k: int, passes: list[Pass] | None) -> None:
        self._passes = passes
        super().__init__(data, k)

    def _start(self) -> None:
        super()._start()
        self._shift_scale = self._data.shift_scale  # its sample is read before any pass is under way
        self._cache = None if self._passes is None else LabelCache(self._data, self._passes, runs_ahead=False)

    def assign(self, centers: Array, active: np.ndarray) -> None:
        data, changed = self._data, None
        if centers is self._centers:
            return
        if self._labels is not None:
            changed = active & data.to_host((centers != self._centers).any(axis=(1, 2)))
        self._begin_pass(active)
        self._relabel(centers, changed)
        self._centers = centers

    def _relabel(self, centers: Array, changed: np.ndarray | None) -> None:
        """Bring the labels and sums of the `changed` segments up to date. At first, that is None for all."""
        data, before = self._data, self._labels
        labels = data.xp.empty(data.n_rows, np.int32) if before is None else before
        pending = []
        for part, positions in data.parts(changed):
            sums = self._sums.over(part.data.block, None if before is None else before[positions])
            sums.record(self._label(part, positions, centers), centers, part.all_active)
            labels[positions] = sums.labels
            pending.append((part.segments, sums.moves()))
        self._labels = labels
        for segments, moves in pending:  # only now, so that a device is not waited for at every window
            self._add_moves(segments, *moves())

    def _label(self, part: Part, positions: Positions, centers: Array) -> Array:
        labels = None if self._cache is None else self._cache.get(centers, positions)
        if labels is None:
            labels = part.nearest(centers, self._shift_scale)
            if self._cache is not None:
                self._cache.put(positions, labels)
        return labels


class SweptLloydState(StreamedLloydState):
    """On a `StreamedAssigner`. Its labels are in the source's order until they are asked for."""

    def __init__(self, data: StreamedDataset, k: int, passes: list[Pass] | None, assigner: StreamedAssigner) -> None:
        self._assigner = assigner
        super().__init__(data, k, passes)

    def _release(self) -> None:
        del self._assigner, self._sums

    def _relabel(self, centers: Array, changed: np.ndarray | None) -> None:
        assigner, cache = self._assigner, self._cache
        if cache is not None:
            if cache.get(centers, slice(0, 1)) is not None:  # a resumed pass, whose finished windows are skipped
                return super()._relabel(centers, changed)
            labels = assigner.labels
            assigner.launch.on_finished = lambda run: cache.put(run, labels[run])
        segments = np.arange(self._data.n_segments)
        sums = self._sums.over(assigner.block, self._labels)
        sums.assign_and_record(assigner, centers, np.ones(len(segments), bool) if changed is None else changed)
        self._labels = sums.labels
        self._add_moves(segments, *assigner.moves())

    def _current_labels(self) -> Array:
        if (order := self._assigner.ordered.order) is None:
            return self._labels
        labels: Array = np.empty(len(order), np.int32)
        labels[order] = self._labels
        return labels


def _within(outer: Positions, inner: slice) -> Positions:
    """`outer[inner]`, also where `outer` is a slice."""
    if isinstance(outer, slice):
        return slice(outer.start + inner.start, outer.start + inner.stop)
    return outer[inner]
