"""Rows drawn in proportion to a mass, with the masses left in the backend's memory."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.sparse_block import SparseBlock
from gpu_kmeans.datasets.resident import Dataset


class StratifiedSampler:
    """Draws positions, one from each of equal stretches of the running mass: unbiased, and steadier than free draws."""

    def __init__(self, xp: Any, n_rows: int, masses: Array | None = None) -> None:
        """`masses` must not all be zero. None gives every row the same."""
        self._xp, self._total, self._running = xp, n_rows, None
        if masses is not None:
            # Whole tickets, since a running sum of floats is not repeatable on a device.
            tickets = xp.ceil(masses / masses.max() * 2.0 ** (62 - n_rows.bit_length())).astype(np.int64)
            self._running = tickets.cumsum()
            self._total = int(self._running[-1])

    def draw(self, count: int, generator: np.random.RandomState) -> Array:
        """Positions in ascending order. A row can come up more than once."""
        points = (np.arange(count) + generator.random_sample(count)) * (self._total / count)
        tickets = self._xp.asarray(np.minimum(points.astype(np.int64), self._total - 1))
        return tickets if self._running is None else self._xp.searchsorted(self._running, tickets, side="right")


class Sampler:
    """Samples of a one-segment dataset. Weights set the odds, so the samples themselves have none."""

    def __init__(self, data: Dataset) -> None:
        block = data.block
        self.positions = StratifiedSampler(block.xp, block.n_rows, block.weights_at(slice(None)))
        plain = replace(block, weights=None)
        self._rows = replace(data, block=plain, fixed_point=FixedPointScale.covering(plain, data.magnitudes, None))

    def draw(self, count: int, generator: np.random.RandomState) -> Dataset:
        """`count` rows, at most as many as the dataset has."""
        sample = self._rows.select(self.positions.draw(count, generator), np.array([count]))
        if isinstance(sample.block, SparseBlock):
            sample.block.keep_gathered(sample.backend.spare_bytes)
        return sample
