"""The operations that read rows, for streamed rows: the ordinary operations, run on one window after another."""

from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from gpu_kmeans.backends.arrays.cluster_sums import ClusterSums, Update
from gpu_kmeans.backends.base import Assigner, Backend
from gpu_kmeans.backends.block import Array, Block, Window, runs_of
from gpu_kmeans.backends.fixed_point import FixedPointScale, Magnitudes
from gpu_kmeans.backends.layered import LayeredBackend
from gpu_kmeans.backends.seed_distances import SeedDistances
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.datasets.streamed_block import StreamedBlock


def _resident(block: Block) -> Block | None:
    return block.gathered if isinstance(block, StreamedBlock) else block


class StreamedBackend(LayeredBackend):
    def __init__(self, inner: Backend, window_rows: int) -> None:
        super().__init__(inner)
        self._window_rows = window_rows

    def streams(self, block: Block) -> bool:
        return _resident(block) is None

    def windows(self, block: Block, active: np.ndarray | None = None) -> Iterator[Window]:
        """Every pass over streamed rows goes through here."""
        if resident := _resident(block):
            return super().windows(resident)
        return cast(StreamedBlock, block).windows(active)

    def map_samples(self, work: Callable[[slice, Array], None], block: Block, positions: Array, step: int) -> None:
        """A window's worth at a time, since each gathering is a sweep through the files."""

        def gather(run: slice) -> None:
            def shifted(lines: slice, rows: Array) -> None:
                work(slice(run.start + lines.start, run.start + lines.stop), rows)

            wanted = positions[run]
            sample = block.select(wanted.ravel(), np.array([0, wanted.size]))
            places = self.xp.arange(wanted.size).reshape(wanted.shape)
            self.inner.map_samples(shifted, _resident(sample) or sample, places, step)

        for run in runs_of(len(positions), max(1, self._window_rows // positions.shape[1])):
            gather(run)

    def keeps_copy(self, block: Block, copy_bytes: int) -> bool:
        return False

    def assigner(self, block: Block, shift_scale: ShiftScale, k: int, *, reused: bool) -> Assigner:
        if resident := _resident(block):
            return self.inner.assigner(resident, shift_scale, k, reused=reused)
        return StreamedAssigner(self, block, shift_scale)

    def cluster_sums(self, block: Block, fixed_point: FixedPointScale, k: int) -> ClusterSums:
        if resident := _resident(block):
            return self.inner.cluster_sums(resident, fixed_point, k)
        return StreamedTally(self, block, fixed_point, k)

    def seed_distances(self, block: Block, shift_scale: ShiftScale) -> SeedDistances:
        if resident := _resident(block):
            return self.inner.seed_distances(resident, shift_scale)
        return StreamedCoverage(self, block, shift_scale)

    def magnitudes(self, block: Block) -> Magnitudes:
        parts = [self.inner.magnitudes(window.block) for window in self.windows(block)]
        return Magnitudes.over(np.array([(smallest or np.inf, largest) for smallest, largest in parts]))

    def own_distances(self, block: Block, centers: Array, labels: Array) -> Array:
        distances = self.xp.empty(block.n_rows)
        for part, positions, _ in self.windows(block):
            distances[positions] = self.inner.own_distances(part, centers, labels[positions])
        return distances

    def moments(self, block: Block, origin: Array, fixed_point: FixedPointScale) -> tuple[np.ndarray, Array]:
        sums, squares = np.zeros(origin.shape), self.xp.empty(block.n_rows)
        for window in self.windows(block):
            part, squares[window.positions] = self.inner.moments(window.block, window.pick(origin), fixed_point)
            sums[window.segments] += part
        return sums, squares


class StreamedAssigner:
    def __init__(self, backend: StreamedBackend, block: Block, shift_scale: ShiftScale) -> None:
        self._backend, self._block, self._shift_scale = backend, block, shift_scale
        self._labels: Array | None = None

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        if self._labels is None:
            self._labels = self._block.xp.empty(self._block.n_rows, np.int32)
        for window in self._backend.windows(self._block, active):
            self._labels[window.positions] = self.label(window, centers)
        return self._labels

    def label(self, window: Window, centers: Array) -> Array:
        """The flat labels of a window's rows, as the whole block counts them."""
        inner, part, k = self._backend.inner, window.block, centers.shape[1]
        assigner = inner.assigner(part, self._shift_scale.within(window), k, reused=False)
        labels = assigner.assign(window.pick(centers), np.ones(part.n_segments, bool))
        skipped = (window.segments - np.arange(part.n_segments)) * k
        return labels + inner.by_row(part, part.xp.asarray(skipped, np.int32)) if skipped.any() else labels


class StreamedTally(ClusterSums):
    """The sums are those of one ordinary tally, to which each window's rows are added."""

    def __init__(self, backend: StreamedBackend, block: Block, fixed_point: FixedPointScale, k: int) -> None:
        self._whole = backend.inner.cluster_sums(block, fixed_point, k)
        self._centers: Array | None = None
        super().__init__(backend, block, fixed_point, k)

    def totals(self) -> Array:
        return self._whole.totals()

    def verify(self) -> bool:
        return self._whole.verify()

    def assign_and_record(self, assigner: Assigner, centers: Array, active: np.ndarray) -> None:
        """Both steps on one reading of each window, and none for segments whose centres have not moved."""
        changed = active
        if self._centers is not None:
            changed = active & self.backend.to_host((centers != self._centers).any(axis=(1, 2)))
        self._centers = centers
        self._moved[active] = self._gain[active] = 0
        self._pass(lambda window: cast(StreamedAssigner, assigner).label(window, centers), centers, changed)

    def record(self, labels: Array, centers: Array, active: np.ndarray) -> None:
        self._moved[active] = self._gain[active] = 0
        self._pass(lambda window: labels[window.positions], centers, active)

    def update(self, centers: Array, active: np.ndarray) -> Update:
        update, moved, gain = self._whole.update(centers, active), self._moved.copy(), self._gain.copy()
        return Update(update.centers, lambda: update.figures()._replace(moved=moved, assignment_gain=gain))

    def _pass(self, label: Callable[[Window], Array], centers: Array, active: np.ndarray) -> None:
        """The long loop of an iteration. Between windows, the sums and the labels agree on the rows done so far."""
        before, outcomes = self.labels, []
        labels = self.block.xp.empty(self.block.n_rows, np.int32) if before is None else before
        for window in self.backend.windows(self.block, None if before is None else active):
            part = self._whole.over(window.block, None if before is None else before[window.positions])
            part.record(label(window), centers, np.ones(window.block.n_segments, bool))
            labels[window.positions] = part.labels
            outcomes.append((window.segments, part.moves()))
        self.labels = labels
        for segments, moves in outcomes:  # only now, so that a device is not waited for at every window
            moved, gain = moves()
            self._moved[segments] += moved
            self._gain[segments] += gain

    def _allocate(self) -> Array:
        return None


class StreamedCoverage(SeedDistances):
    backend: StreamedBackend

    def _prepare(self) -> None:
        """Each window is prepared as it comes."""

    def measure(self, candidates: Array, closest: Array | None, out: Array) -> None:
        for window in self.backend.windows(self.block):
            part, found = window.block, self.block.xp.empty((len(out), window.block.n_rows), out.dtype)
            seed_distances = self.backend.inner.seed_distances(part, self.shift_scale.within(window))
            seed_distances.measure(
                window.pick(candidates), None if closest is None else closest[window.positions], found
            )
            out[:, window.positions] = found
