"""Coordinates in which low-precision arithmetic loses least. They affect speed, never a label."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.sparse_block import SparseBlock

SAMPLE_ROWS = 63
SAMPLE_VALUES = 1 << 20
# Golden-ratio steps do not fall into step with periodic rows.
SAMPLE_FRACTIONS = np.arange(SAMPLE_ROWS) * 0.6180339887498949 % 1
# Leaves rows 2,000 times farther out than usual within float16's range.
TYPICAL_NORM_EXPONENT = 3
# Up to here, a flushed difference stays far below the floor of the error bounds, 2^-80.
LARGEST_FLUSHING_SCALE = 2.0**16


class ShiftScale(NamedTuple):
    """A row `x` of segment `s` is worked on as `(x - origin[s]) * scale[s]`. Scales are powers of two."""

    origin: Array  # float64 (segments, features)
    scale: Array  # float64 (segments,)


def shifting_type(block: Block, shift_scale: ShiftScale) -> np.dtype:
    """The type in which array code subtracts the origin from rows.

    CuPy's kernels flush float32 results under 2^-126 to zero, which a large scale would then magnify.
    """
    flushes = block.xp is not np and block.exact_type == np.float32 and shift_scale.scale.max() > LARGEST_FLUSHING_SCALE
    return np.dtype(np.float64) if flushes else block.exact_type


def shift_scale_of(block: Block, largest: float, to_host: Callable[[Array], np.ndarray]) -> ShiftScale:
    """For a block whose `largest` absolute value is known."""
    xp = block.xp
    if isinstance(block, SparseBlock):  # a shift would fill in the zeros
        exponent = min(TYPICAL_NORM_EXPONENT - math.frexp(largest)[1], 500)
        origin = xp.broadcast_to(xp.zeros(1), (block.n_segments, block.n_features))
        return ShiftScale(origin, xp.full(block.n_segments, 2.0**exponent))
    sample = to_host(block.gather(sample_positions(block)))
    return ShiftScale(*map(xp.asarray, shift_scale_around(sample, largest, block.exact_type)))


def sample_positions(block: Block) -> np.ndarray:
    """A few positions from all over each segment, as (segments, count)."""
    count = min(max(SAMPLE_VALUES // (block.n_segments * block.n_features), 3), SAMPLE_ROWS)
    return block.offsets[:-1, None] + (SAMPLE_FRACTIONS[:count] * block.sizes[:, None]).astype(np.int64)


def shift_scale_around(sample: np.ndarray, largest: float, exact_type: np.dtype) -> ShiftScale:
    """A host shift and scale for a (segments, count, features) sample, from order statistics, which ignore outliers."""
    count = sample.shape[1]
    origin = np.sort(sample, axis=1)[:, count // 2]
    shifted = sample - origin[:, None]
    shifted *= shifted
    radius = np.sqrt(np.sort(shifted.sum(axis=2), axis=1)[:, count - 1 - count // 24])
    exponent = TYPICAL_NORM_EXPONENT - np.frexp(np.where(radius > 0, radius, largest))[1]
    # In float64, the upper limit keeps distances whose squares underflow below the floor of the error bounds.
    least, most = (-120, 120) if exact_type == np.float32 else (-500, 450)
    return ShiftScale(origin, np.ldexp(1.0, np.minimum(np.maximum(exponent, least), most)))
