"""The steps of Lloyd's algorithm for a fit that saves its progress."""

from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from gpu_kmeans.backends.base import Assigner
from gpu_kmeans.backends.block import Array, Positions, Window
from gpu_kmeans.datasets.checksums import digest
from gpu_kmeans.datasets.lloyd_state import LloydState, Step
from gpu_kmeans.datasets.resident import Dataset
from gpu_kmeans.datasets.streamed import StreamedAssigner

# A resident pass of more rows * (features + 8) * clusters than this goes in slices, each of a few seconds at most.
HOST_SLICE_WORK, DEVICE_SLICE_WORK = 1 << 37, 1 << 48
MAX_SLICES = 256
UNKNOWN = -1


class Pass(NamedTuple):
    centers: str  # their digest
    labels: Array  # filled in as the pass goes on: each is UNKNOWN or right, at any moment


class Iterations(NamedTuple):
    """Labels and sums follow from the centres, and the rows moved and the gain from those before them."""

    before: Array  # for each segment, the centres before its last update
    centers: Array
    steps: list[Step]
    measured_sse: np.ndarray
    passes: list[Pass]  # the latest few, if they are long


def partition_of(data: Dataset, k: int) -> LloydState:
    return ResumableLloydState(data, k) if data.progress.kept else LloydState(data, k)


class ResumableLloydState(LloydState):
    """Gives out the steps in the journal again without reading a row, and then goes on where they ended."""

    def __init__(self, data: Dataset, k: int) -> None:
        self._stage = data.progress.stage("lloyd", Iterations)
        self._state = self._stage.saved
        self._passes = [] if self._state is None else self._state.passes
        self._n_steps = 0
        super().__init__(data, k)

    def assign(self, centers: Array, active: np.ndarray) -> None:
        state = self._state
        if state is None:
            self._reach(Iterations(centers, centers, [], self._measured_sse, self._passes))
        elif self._n_steps < len(state.steps):
            return
        elif self._centers is None:
            active, self._measured_sse = np.ones_like(active), state.measured_sse
            if state.steps:
                super().assign(state.before, active)
        super().assign(centers, active)

    def update(self, active: np.ndarray) -> tuple[Array, Step]:
        state = self._state
        assert state is not None
        self._n_steps += 1
        if self._n_steps <= len(state.steps):
            return state.centers, state.steps[self._n_steps - 1]
        xp, before = self._data.block.xp, self._centers
        if not active.all():
            before = xp.where(xp.asarray(active)[:, None, None], before, state.before)
        centers, step = super().update(active)
        self._reach(Iterations(before, centers, [*state.steps, step], self._measured_sse, self._passes))
        return centers, step

    def restart(self) -> None:
        self._state, self._passes, self._n_steps = None, [], 0
        super().restart()

    def _reach(self, state: Iterations) -> None:
        self._state = state
        self._stage.reach(state)

    def _make_assigner(self, k: int) -> Assigner:
        data = self._data
        work = data.block.n_rows * (data.n_features + 8) * k
        n_slices = min(-(-work // (HOST_SLICE_WORK if data.block.xp is np else DEVICE_SLICE_WORK)), MAX_SLICES)
        if data.backend.streams(data.block):
            return _WindowAssigner(data, self._passes, cast(StreamedAssigner, super()._make_assigner(k)))
        if n_slices > 1 and data.n_segments == 1 and not data.distributed:
            return _SliceAssigner(data, self._passes, k, n_slices)
        return super()._make_assigner(k)


class _Remembering:
    """Notes labels as they are found, and looks for none twice. What is noted does not depend on how rows are cut."""

    def __init__(self, data: Dataset, passes: list[Pass]) -> None:
        self._data, self._passes, self._xp = data, passes, data.block.xp
        self._centers: Array = None
        self._begun = False

    def _recall(self, centers: Array, positions: Positions) -> Array | None:
        if centers is not self._centers:
            self._turn_to(centers)
        if not self._begun:  # looking would make the host wait for the device at every window
            return None
        labels = self._passes[-1].labels[positions]
        return labels.copy() if int(labels.min()) != UNKNOWN else None

    def _note(self, positions: Positions, labels: Array) -> Array:
        self._passes[-1].labels[positions] = labels
        self._data.progress.maybe_save()
        return labels

    def _turn_to(self, centers: Array) -> None:
        passes, name = self._passes, digest(self._xp, centers)
        found = [each for each in passes if each.centers == name]
        self._centers, self._begun = centers, bool(found)
        others = [each for each in passes if each.centers != name]
        if not found:
            # A backend that runs ahead starts on new centres before their step is recorded.
            passes[:] = others = others[-1 - self._data.backend.runs_ahead :]
            found = [Pass(name, self._xp.full(self._data.block.n_rows, UNKNOWN, np.int32))]
        passes[:] = others + found


class _WindowAssigner(_Remembering):
    """For streamed rows, whose tally asks for one window's labels at a time."""

    def __init__(self, data: Dataset, passes: list[Pass], assigner: StreamedAssigner) -> None:
        super().__init__(data, passes)
        self._assigner = assigner

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        return self._assigner.assign(centers, active)

    def label(self, window: Window, centers: Array) -> Array:
        labels = self._recall(centers, window.positions)
        return self._note(window.positions, self._assigner.label(window, centers)) if labels is None else labels


class _SliceAssigner(_Remembering):
    """For many resident rows. Each slice has an assigner of its own, which keeps what it learns between passes."""

    def __init__(self, data: Dataset, passes: list[Pass], k: int, n_slices: int) -> None:
        super().__init__(data, passes)
        n_rows, step = data.block.n_rows, -(-data.block.n_rows // n_slices)
        self._slices, self._k = [slice(at, min(at + step, n_rows)) for at in range(0, n_rows, step)], k

    @cached_property
    def _assigners(self) -> list[Assigner]:
        data = self._data
        backend = data.backend.within(data.backend.spare_bytes / len(self._slices))
        blocks = (data.backend.subset(data.block, self._xp.arange(rows.start, rows.stop)) for rows in self._slices)
        return [backend.assigner(block, data.shift_scale, self._k, reused=True) for block in blocks]

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        for number, rows in enumerate(self._slices):
            if self._recall(centers, rows) is None:
                labels = self._assigners[number].assign(centers, active)
                int(labels[0])  # a device must not queue more work than a signal can wait for
                self._note(rows, labels)
        return self._passes[-1].labels
