"""The state of a resident fit on the CPU kernels, which can take a small job's iterations without Python."""

from typing import Any, cast

import numpy as np

from gpu_kmeans.backends.cpu.replay import can_replay, replay_iterations
from gpu_kmeans.datasets.lloyd_state import ResidentLloydState
from gpu_kmeans.datasets.protocol import Step


class ReplayingLloydState(ResidentLloydState):
    def iterate(
        self, running: np.ndarray, n_iter: np.ndarray, n_earlier: int, max_iter: int, shift_tol: Any, cost_tol: Any
    ) -> tuple[np.ndarray, list[Step]] | None:
        """Some of `lloyd`'s iterations, and the centres after them. None if the next must be taken step by step."""
        if not can_replay(self._assigner, self._sums):
            return None
        tolerances, refilled = np.empty((2, len(running))), np.zeros(len(running))
        tolerances[0], tolerances[1] = shift_tol, 0 if cost_tol is None else cost_tol
        kernels = cast(Any, self._assigner), cast(Any, self._sums)
        centers, steps = replay_iterations(*kernels, self._centers, running, n_iter, n_earlier, max_iter, tolerances)
        if not len(steps):
            return None
        self._centers = centers
        return centers, [Step(step[0], step[1], step[2], refilled) for step in steps]
