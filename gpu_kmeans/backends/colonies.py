"""Groups of rows so tight, and so far from the others, that one frame cannot tell their centres apart."""

from collections.abc import Iterator

import numpy as np

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.fixed_point import Magnitudes
from gpu_kmeans.backends.frame import TYPICAL_NORM_EXPONENT, Frame
from gpu_kmeans.backends.scoring import Scorer, squared_norms

# Fewer rows * centres than this take less time in float64 than a frame and an assigner take to call.
LEAST_SCORES = 1 << 15
# A frame of their own must shorten the rows this many times.
LEAST_GAIN = 32


def find_colonies(scorer: Scorer, positions: Array, labels: Array, k: int) -> Iterator[tuple[Array, Block, Frame]]:
    """Among rows that are in doubt, each colony's positions, block and frame.

    `labels` are the rows' last candidates. All of a colony's centres are candidates, so its rows have the same one.
    """
    backend, xp, outer = scorer.backend, scorer.xp, scorer.frame
    typical = 2.0**TYPICAL_NORM_EXPONENT / float(outer.scale[0])
    for label in np.flatnonzero(backend.to_host(xp.bincount(labels)) * k >= LEAST_SCORES).tolist():
        members = positions[labels == label]
        block = backend.subset(scorer.block, members)
        frame = backend.frame(block, Magnitudes(typical, typical))
        length = max(typical, float(squared_norms(xp, frame.origin - outer.origin)[0]) ** 0.5)
        if length * float(frame.scale[0]) > LEAST_GAIN * 2**TYPICAL_NORM_EXPONENT:
            yield members, block, frame
