"""Lloyd's algorithm with longer steps, for a fixed and small number of iterations.

A step to the mean is a gradient step. Here it is over-relaxed and has momentum (Polyak, 1964), so the SSE may rise on
the way. The last step goes to the means.
"""

import numpy as np

from gpu_kmeans.algorithms.lloyd import Clustering, Stopping, lloyd
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.protocol import Dataset, Outcome, Step

# Steps are stable while RELAXATION < 2 * (1 + MOMENTUM). On 4 to 48 columns of embeddings and of a Gaussian mixture,
# at k=256, eight steps with about these values gave the SSE of 25 plain ones.
RELAXATION, MOMENTUM = 2.2, 0.4


def lloyd_with_momentum(data: Dataset, centers: Array, n_iter: int) -> Clustering:
    """As `lloyd`. The steps' figures are those of moves to the means, so they make no history."""
    return lloyd(data, centers, Stopping(n_iter), state=_MomentumState(data, centers.shape[1], n_iter))


class _MomentumState:
    """A `LloydState` around the dataset's own."""

    def __init__(self, data: Dataset, k: int, n_iter: int) -> None:
        self._data, self._inner, self._n_iter = data, data.lloyd_state(k), n_iter
        self._n_steps = 0
        self._centers: Array = None
        self._velocity: Array = 0.0

    def assign(self, centers: Array, active: np.ndarray) -> None:
        self._centers = centers
        self._inner.assign(centers, active)

    def update(self, active: np.ndarray) -> tuple[Array, Step]:
        means, step = self._inner.update(active)
        self._n_steps += 1
        # A segment goes to its means if it is about to stop, or if a centre has jumped to refill its cluster.
        hurries = active & (step.moved > 0) & (step.shift > 0) & (step.refilled == 0) & (self._n_steps < self._n_iter)
        if not hurries.any():
            self._velocity = 0.0
            return means, step
        xp = self._data.xp
        flags = xp.asarray(hurries)[:, None, None]
        self._velocity = xp.where(flags, RELAXATION * (means - self._centers) + MOMENTUM * self._velocity, 0.0)
        return xp.where(flags, self._data.as_centers(self._centers + self._velocity), means), step

    def finish(self) -> Outcome | None:
        self._n_steps, self._velocity = 0, 0.0  # in case all steps are taken again
        return self._inner.finish()
