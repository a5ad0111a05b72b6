"""What a backend offers for mini-batch k-means."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.shift_scale import ShiftScale

LazyShiftScale: TypeAlias = Callable[[], ShiftScale]
"""Working one out takes as long as labelling a small batch, which can do without."""


class Averages(NamedTuple):
    """Each cluster's mean of all the rows that it was ever given."""

    means: Array  # (k, features), not rounded: late steps are smaller than a float32 centre's last bit
    centers: Array  # (1, k, features): `Block.round_centers` of the means; if that changes nothing, maybe their view
    counts: np.ndarray  # (k,): the weight behind each mean


class Absorbed(NamedTuple):
    """The result of a step. The rows' costs and their SSE are those under the centres before it."""

    averages: Averages
    costs: Array
    sse: float
    shift: float  # of the means, squared and summed


class BatchSteps(Protocol):
    """Steps on one batch, a block of one segment. It may keep buffers between calls, which affect only its speed."""

    def over(self, block: Block) -> "BatchSteps":
        """The same for another batch of the same rows. This one is then spent."""

    def nearest(self, centers: Array) -> Array:
        """As `Assigner.assign`."""

    def sse(self, centers: Array, labels: Array) -> float:
        """The weighted sum of the rows' costs. `labels` are the `nearest` of these centres."""

    def absorb(self, labels: Array, before: Averages) -> Absorbed:
        """Move each mean to take in the rows that have its label. `before` may be overwritten."""
