"""Find groups of rows so tight, and so far from the others, that from one origin their centres all look alike."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.norms import squared_norms
from gpu_kmeans.backends.shift_scale import TYPICAL_NORM_EXPONENT, ShiftScale, shift_scale_around

TYPICAL_NORM = 2.0**TYPICAL_NORM_EXPONENT
# In float16, it is enough that a row is this many times farther from the origin than from its centre.
REMOTENESS = 8
# A search ends after this many rows in turn have started no group.
PATIENCE = 16


def sample_far_groups(
    sample: np.ndarray, centers: np.ndarray, outer: ShiftScale, exact_type: np.dtype
) -> Iterator[ShiftScale]:
    """A host shift and scale for each far group among a (rows, features) sample of near ties.

    A remote row is a group's origin if other rows lie around it. Its distance to a centre sets the scale.
    """
    misses = 0
    while len(sample) and misses < PATIENCE:
        first, sample = sample[:1], sample[1:]
        length = length_in(np, outer, first)
        distances = np.sqrt(squared_norms(np, centers - first))
        # A row that is itself a centre must go by the next one.
        reach = distances.min() or distances[distances > 0].min(initial=length / REMOTENESS**2)
        around = squared_norms(np, sample - first) ** 0.5 <= min(REMOTENESS * reach, length / 2)
        if REMOTENESS * reach < length and around.any():
            sample, misses = sample[~around], 0
            yield shift_scale_around(first[None], reach, exact_type)
        else:
            misses += 1


def length_in(xp: Any, shift_scale: ShiftScale, points: Array) -> float:
    """How far the farthest point is from the origin, but at least as far as a usual row."""
    return max(
        TYPICAL_NORM / float(shift_scale.scale[0]), float(squared_norms(xp, points - shift_scale.origin).max()) ** 0.5
    )
