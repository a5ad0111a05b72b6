"""Conversions between float32 and float64 that keep subnormal numbers, which CuPy's own flush to zero."""

from typing import Any

import numpy as np

SMALLEST_NORMAL, SMALLEST_NORMAL_BITS = 2.0**-126, 1 << 23
SPACING = 2.0**-149  # of the subnormal numbers, whose bits count these steps


def to_float64(xp: Any, values: Any) -> Any:
    bits = values.view(np.int32)
    steps = bits & 0x7FFFFFFF
    return xp.where(
        steps < SMALLEST_NORMAL_BITS, xp.where(bits < 0, -steps, steps) * SPACING, values.astype(np.float64)
    )


def to_float32(xp: Any, values: Any) -> Any:
    sizes = xp.abs(values)
    steps = xp.rint(xp.where(sizes < SMALLEST_NORMAL, sizes, 0.0) / SPACING).astype(np.int32)
    return (values.astype(np.float32).view(np.int32) | steps).view(np.float32)  # a flushed value has kept its sign
