"""Rows drawn by masses that are counted in whole units, since integers add up alike in any order and on any device."""

from functools import singledispatch

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.resident import Dataset


@singledispatch
def rows_by_units(data: Dataset, units: Array, fractions: np.ndarray) -> np.ndarray:
    """The host positions at which each segment's running sum of int64 `units` passes (segments, draws) `fractions`.

    A segment without any units gives its first row.
    """
    running, totals = running_units(data, units)
    return rows_at_units(data, running, totals, unit_targets(totals, fractions))


def running_units(data: Dataset, units: Array) -> tuple[Array, np.ndarray]:
    """The running sum over all rows, and each segment's total."""
    running = units.cumsum()
    return running, np.diff(data.backend.to_host(running[data.block.xp.asarray(data.block.offsets[1:] - 1)]), prepend=0)


def unit_targets(totals: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    return np.minimum((fractions * totals[:, None]).astype(np.int64), totals[:, None] - 1)


def rows_at_units(data: Dataset, running: Array, totals: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The positions that hold the units `targets`, which are counted from the start of their segment."""
    block, targets = data.block, targets + (totals.cumsum() - totals)[:, None]
    positions = data.backend.to_host(block.xp.searchsorted(running, block.xp.asarray(targets.ravel()), side="right"))
    return np.clip(positions.reshape(targets.shape), block.offsets[:-1, None], block.offsets[1:, None] - 1)
