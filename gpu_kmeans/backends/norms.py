"""Sums along rows, on NumPy or CuPy arrays."""

from typing import Any

import numpy as np

LANES = 8


def ordered_sum(xp: Any, values: Any) -> Any:
    """Along the last axis. On the host the order is that of the CPU kernels, so that both give the same bits.

    Column `c` is added to partial sum `c % LANES`. Those are then folded in half until one is left.
    """
    if xp is not np:
        return values.sum(axis=-1)
    if (width := values.shape[-1]) > LANES:
        whole = width - width % LANES
        lanes = values[..., :whole].reshape(*values.shape[:-1], whole // LANES, LANES).sum(axis=-2)
        lanes[..., : width - whole] += values[..., whole:]
        values = lanes
    sums = [values[..., lane] for lane in range(values.shape[-1])]
    for half in (4, 2, 1):
        sums = [each + sums[at + half] if at + half < len(sums) else each for at, each in enumerate(sums[:half])]
    return sums[0]


def squared_norms(xp: Any, rows: Any) -> Any:
    """Along the last axis."""
    return ordered_sum(xp, rows * rows)
