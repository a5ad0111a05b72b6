"""Groups of rows so tight, and so far from the others, that one frame cannot tell their centres apart."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpu_kmeans.backends.arrays.scoring import Scorer, squared_norms
from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.fixed_point import Magnitudes
from gpu_kmeans.backends.shift_scale import TYPICAL_NORM_EXPONENT, ShiftScale, shift_scale_around

# Fewer rows * centres than this take less time in float64 than a frame and an assigner take to call.
LEAST_SCORES = 1 << 15
# A frame of their own must shorten the rows this many times.
LEAST_GAIN = 32
TYPICAL_NORM = 2.0**TYPICAL_NORM_EXPONENT
# In float16, it is enough that a row is this many times farther from the origin than from its centre.
REMOTENESS = 8
# A search ends after this many rows in turn have founded no group.
PATIENCE = 16


def find_far_groups(
    scorer: Scorer, positions: Array, labels: Array, k: int
) -> Iterator[tuple[Array, Block, ShiftScale]]:
    """Among rows that are in doubt, each group's positions, block and frame.

    `labels` are the rows' last candidates. All of a group's centres are candidates, so its rows have the same one.
    """
    backend, xp, outer = scorer.backend, scorer.xp, scorer.shift_scale
    typical = TYPICAL_NORM / float(outer.scale[0])
    for label in np.flatnonzero(backend.to_host(xp.bincount(labels)) * k >= LEAST_SCORES).tolist():
        members = positions[labels == label]
        block = backend.subset(scorer.block, members)
        shift_scale = backend.shift_scale(block, Magnitudes(typical, typical))
        if length_in(xp, outer, shift_scale.origin) * float(shift_scale.scale[0]) > LEAST_GAIN * TYPICAL_NORM:
            yield members, block, shift_scale


def sample_far_groups(
    sample: np.ndarray, centers: np.ndarray, outer: ShiftScale, exact_type: np.dtype
) -> Iterator[ShiftScale]:
    """Host origins for the far groups among a sample of rows in doubt, where their candidates are not known.

    A remote row is a group's origin if other rows lie around it. Its distance to a centre sets the scale.
    """
    misses = 0
    while len(sample) and misses < PATIENCE:
        founder, sample = sample[:1], sample[1:]
        length = length_in(np, outer, founder)
        distances = np.sqrt(squared_norms(np, centers - founder))
        # A row that is itself a centre must go by the next one.
        reach = distances.min() or distances[distances > 0].min(initial=length / REMOTENESS**2)
        around = squared_norms(np, sample - founder) ** 0.5 <= min(REMOTENESS * reach, length / 2)
        if REMOTENESS * reach < length and around.any():
            sample, misses = sample[~around], 0
            yield shift_scale_around(founder[None], reach, exact_type)
        else:
            misses += 1


def length_in(xp: Any, shift_scale: ShiftScale, points: Array) -> float:
    """How far the farthest point is from the origin, but at least as far as a usual row."""
    return max(
        TYPICAL_NORM / float(shift_scale.scale[0]), float(squared_norms(xp, points - shift_scale.origin).max()) ** 0.5
    )
