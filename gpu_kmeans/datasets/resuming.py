"""Lloyd's algorithm for a fit that saves its progress."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from gpu_kmeans.backends.block import Array, Positions
from gpu_kmeans.datasets.checksums import digest
from gpu_kmeans.datasets.protocol import Dataset, LloydState, Outcome, Step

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


class MeasuredLloydState(LloydState, Protocol):
    measured_sse: np.ndarray  # all that a state holds and cannot work out again from the centres


class ResumableLloydState:
    """Replays the saved steps without reading a row, and then goes on where they ended, recording each new one."""

    def __init__(self, data: Dataset, new_state: Callable[[list[Pass]], MeasuredLloydState]) -> None:
        self._xp = data.xp
        self._stage = data.progress.stage("lloyd", Iterations)
        self._saved = self._stage.saved
        self._passes = [] if self._saved is None else self._saved.passes
        self._inner = new_state(self._passes)
        self._centers: Array = None  # those last given to `_inner`
        self._n_steps = 0

    def assign(self, centers: Array, active: np.ndarray) -> None:
        saved = self._saved
        if saved is None:
            self._record(centers, centers, [])
        elif self._n_steps < len(saved.steps):
            return
        elif self._centers is None:  # the replay has ended, so rebuild the labels and sums of every segment
            active = np.ones_like(active)
            self._inner.measured_sse = saved.measured_sse
            if saved.steps:
                self._inner.assign(saved.before, active)
        self._inner.assign(centers, active)
        self._centers = centers

    def update(self, active: np.ndarray) -> tuple[Array, Step]:
        saved = self._saved
        assert saved is not None
        self._n_steps += 1
        if self._n_steps <= len(saved.steps):
            return saved.centers, saved.steps[self._n_steps - 1]
        before = self._centers
        if not active.all():
            before = self._xp.where(self._xp.asarray(active)[:, None, None], before, saved.before)
        centers, step = self._inner.update(active)
        self._record(before, centers, [*saved.steps, step])
        return centers, step

    def finish(self) -> Outcome | None:
        outcome = self._inner.finish()
        if outcome is None:
            self._saved, self._centers, self._n_steps = None, None, 0
            self._passes.clear()
        return outcome

    def _record(self, before: Array, centers: Array, steps: list[Step]) -> None:
        self._saved = Iterations(before, centers, steps, self._inner.measured_sse, self._passes)
        self._stage.reach(self._saved)


class LabelCache:
    """Caches labels in `passes`, so that a resumed pass skips the finished rows, however they are cut this time."""

    def __init__(self, data: Dataset, passes: list[Pass], *, runs_ahead: bool) -> None:
        self._data, self._passes = data, passes
        # A backend that runs ahead starts on new centres before their step is recorded.
        self._n_earlier = 2 if runs_ahead else 1
        self._centers: Array = None
        self._resumed = False

    @property
    def labels(self) -> Array:
        """All rows' labels for the centres last asked about."""
        return self._passes[-1].labels

    def get(self, centers: Array, positions: Positions) -> Array | None:
        """The labels of these rows, if all are known."""
        if centers is not self._centers:
            self._open_pass(centers)
        if not self._resumed:  # looking would make the host wait for the device at every window
            return None
        labels = self.labels[positions]
        return labels.copy() if int(labels.min()) != UNKNOWN else None

    def put(self, positions: Positions, labels: Array) -> None:
        self.labels[positions] = labels
        self._data.progress.maybe_save()

    def _open_pass(self, centers: Array) -> None:
        passes, name = self._passes, digest(self._data.xp, centers)
        found = [each for each in passes if each.centers == name]
        others = [each for each in passes if each.centers != name]
        self._centers, self._resumed = centers, bool(found)
        if not found:
            others = others[-self._n_earlier :]
            passes[:] = others  # frees the oldest labels before the new ones are made
            found = [Pass(name, self._data.full(UNKNOWN, np.int32))]
        passes[:] = others + found
