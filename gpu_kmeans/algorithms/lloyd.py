"""Lloyd's algorithm, on every segment of a dataset at once."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.protocol import Dataset, LloydState, Step


class Stopping(NamedTuple):
    max_iter: int
    shift_tol: float | np.ndarray = 0.0  # on the centres' summed squared shift; one value, or one a segment
    cost_tol: float | np.ndarray | None = None  # on the change in SSE; likewise

    def repeated(self, times: int) -> "Stopping":
        """For `Dataset.repeated`."""
        if times == 1:
            return self
        by_segment = {name: tol for name, tol in self._asdict().items() if isinstance(tol, np.ndarray)}
        tiled: dict[str, Any] = {name: np.tile(tol, times) for name, tol in by_segment.items()}
        return self._replace(**tiled)


class Iteration(TypedDict):
    """One record of `history_`."""

    sse: float
    moved: int
    shift: float


class Clustering(NamedTuple):
    """A result for each segment. Labels are the flat cluster numbers `segment * k + j`."""

    centers: Array
    labels: Array
    sse: np.ndarray
    n_iter: np.ndarray
    steps: list[Step]
    last_gain: np.ndarray
    costs: Array = None  # each row's, where the dataset has them at hand

    def history(self, segment: int = 0) -> list[Iteration]:
        """SSE is added up backwards from the final one: no pass over the data, and no cancellation."""
        records: list[Iteration] = []
        sse = float(self.sse[segment] + self.last_gain[segment])
        for step in reversed(self.steps[: self.n_iter[segment]]):
            records.append({"sse": sse, "moved": int(step.moved[segment]), "shift": float(step.shift[segment])})
            sse += float(step.gain[segment])
        return records[::-1]


def lloyd(
    data: Dataset,
    centers: Array,
    stop: Stopping,
    on_step: Callable[[Step], None] | None = None,
    *,
    state: LloydState | None = None,
) -> Clustering:
    """Improve (segments, k, features) `centers` until each segment stops. The labels are those of the final centres.

    A `state` brings its own rule for labels, such as bounds on the sizes.
    """
    state = state or data.lloyd_state(centers.shape[1])
    while True:  # a second time only if a kernel went wrong at some step, and array code has taken over
        final, n_iter, steps = _iterate(state, centers, stop, on_step)
        if (outcome := state.finish()) is not None:
            return Clustering(final, outcome.labels, outcome.sse, n_iter, steps, outcome.gain, outcome.costs)


def _iterate(
    state: LloydState, centers: Array, stop: Stopping, on_step: Callable[[Step], None] | None
) -> tuple[Array, np.ndarray, list[Step]]:
    """The final centres, each segment's number of iterations, and the steps.

    The CPU kernels repeat the stop rule, in `replay_kernel.py` and `leaf_update.py`.
    """
    running = np.ones(len(centers), bool)
    n_iter = np.zeros(len(centers), int)
    steps: list[Step] = []
    iterate = None if on_step else getattr(state, "iterate", None)

    state.assign(centers, running)
    while np.count_nonzero(running) and len(steps) < stop.max_iter:
        if iterate and (taken := iterate(running, n_iter, len(steps), *stop)):  # the same, in compiled code
            centers = taken[0]
            steps += taken[1]
            continue
        centers, step = state.update(running)
        state.assign(centers, running)

        settled = (step.moved == 0) | (step.shift <= stop.shift_tol)
        if stop.cost_tol is not None and steps:
            settled |= np.abs(step.gain) < stop.cost_tol
        n_iter += running
        running = running & ~(settled & (step.refilled == 0))
        steps.append(step)
        if on_step is not None:
            on_step(step)
    return centers, n_iter, steps
