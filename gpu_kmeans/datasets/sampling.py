"""Random rows. Odds are counted in whole *units*, since integers add up alike in any order and on any device.

k-means++ alone draws otherwise, in `SeedDistances`, as it follows scikit-learn's draws.
"""

from typing import Any

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.protocol import CostSampler
from gpu_kmeans.backends.seed_distances import COST_UNITS
from gpu_kmeans.datasets.base import BaseDataset
from gpu_kmeans.datasets.protocol import Dataset, Generators

# Weights are rounded up, so that every row that has any can be drawn.
WEIGHT_UNITS = 2.0**36


def rows_by_cost(data: Dataset, costs: Array, totals: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Positions drawn in proportion to weight times cost, one for each of the (segments, draws) `fractions`.

    `totals` holds each segment's sum of those products. Where it is 0, the first row is drawn.
    """
    totals = np.where(totals > 0, totals, 1.0)
    if sampler := _cost_sampler(data):
        return sampler.rows_by_cost(costs, totals, fractions)
    units = costs * data.row_weights() if data.weighted else costs
    units = units / data.by_row(data.xp.asarray(totals))
    units *= COST_UNITS
    units = units.astype(np.int64)  # frees the floats before the running sum is made
    return data.rows_by_units(units, fractions)


def keep_nearer(data: Dataset, offered: Array, labels: Array, first_label: int, costs: Array, nearest: Array) -> None:
    """Where `offered` is below `costs`, it replaces that, and `first_label + labels` replaces `nearest`.

    `first_label` must exceed all of `nearest`. `labels` may be overwritten.
    """
    if sampler := _cost_sampler(data):
        sampler.keep_nearer(offered, labels, first_label, costs, nearest)
        return
    # The new labels are the higher ones, so a maximum chooses, which is several times quicker than `where`.
    labels += first_label
    labels *= offered < costs
    data.xp.maximum(nearest, labels, out=nearest)
    data.xp.minimum(costs, offered, out=costs)


def _cost_sampler(data: Dataset) -> CostSampler | None:
    assert isinstance(data, BaseDataset)
    return None if data.distributed else data.backend.cost_sampler(data.block)


def rows_by_weight(data: Dataset, fractions: np.ndarray) -> np.ndarray:
    """Positions drawn in proportion to weight, one for each of the (segments, draws) `fractions`."""
    if not data.weighted:
        within = np.minimum(fractions * data.sizes[:, None], data.sizes[:, None] - 1)
        return data.offsets[:-1, None] + within.astype(np.int64)
    shares = data.row_weights() / data.by_row(data.xp.asarray(data.total_weights()))
    return data.rows_by_units(data.xp.ceil(shares * WEIGHT_UNITS).astype(np.int64), fractions)


def distinct_rows(data: Dataset, k: int, generators: Generators) -> np.ndarray:
    """(segments, k) different positions, drawn in proportion to weight. Too few rows with any weight are repeated."""
    if data.weighted:
        drawn = data.distinct_by_weight(k, generators)
    else:
        drawn = [_distinct(size, min(k, size), rng) for size, rng in zip(data.sizes, generators, strict=True)]
    return data.offsets[:-1, None] + np.stack([np.resize(rows, k) for rows in drawn])


def _distinct(size: int, count: int, generator: np.random.RandomState) -> np.ndarray:
    """What `generator.choice` draws without replacement at equal odds, without its arrays of `size` entries."""
    chosen = np.empty(0, np.int64)
    while len(chosen) < count:
        ranks = (generator.random_sample(count - len(chosen)) * (size - len(chosen))).astype(np.int64)
        ranks = without_repeats(ranks)  # among the rows that are still free
        free_before = np.sort(chosen) - np.arange(len(chosen))
        chosen = np.concatenate([chosen, ranks + np.searchsorted(free_before, ranks, side="right")])
    return chosen


def without_repeats(values: np.ndarray) -> np.ndarray:
    """The first of each value, in their order."""
    return values[np.sort(np.unique(values, return_index=True)[1])]


def running_units(data: Dataset, units: Array) -> tuple[Array, np.ndarray]:
    """The running sum over all rows of one process, and each segment's total."""
    running = units.cumsum()
    ends = data.to_host(running[data.xp.asarray(data.offsets[1:] - 1)])
    return running, np.diff(ends, prepend=0)


def rows_at_units(data: Dataset, running: Array, totals: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The positions that hold the units `targets`, counted within their segment. One without any gives its first."""
    targets = targets + (totals.cumsum() - totals)[:, None]
    positions = data.to_host(data.xp.searchsorted(running, data.xp.asarray(targets.ravel()), side="right"))
    return np.clip(positions.reshape(targets.shape), data.offsets[:-1, None], data.offsets[1:, None] - 1)


class StratifiedSampler:
    """Draws one position from each of equal stretches of the running weight: unbiased, and steadier than free draws.

    It keeps the running sum, and its draws stay on the device, since mini-batches draw at every step.
    """

    def __init__(self, xp: Any, n_rows: int, weights: Array | None = None) -> None:
        """`weights` must not all be zero. None gives every row the same."""
        self._xp, self._total, self._running = xp, n_rows, None
        if weights is not None:
            units = xp.ceil(weights / weights.max() * 2.0 ** (62 - n_rows.bit_length())).astype(np.int64)
            self._running = units.cumsum()
            self._total = int(self._running[-1])

    def draw(self, count: int, generator: np.random.RandomState) -> Array:
        """Positions in ascending order. A row can come up more than once."""
        points = (np.arange(count) + generator.random_sample(count)) * (self._total / count)
        targets = self._xp.asarray(np.minimum(points.astype(np.int64), self._total - 1))
        return targets if self._running is None else self._xp.searchsorted(self._running, targets, side="right")
