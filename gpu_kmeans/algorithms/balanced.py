"""k-means with bounds on the clusters' sizes."""

from typing import NamedTuple

import numpy as np

from gpu_kmeans.algorithms.lloyd import lloyd
from gpu_kmeans.algorithms.restarts import MARGIN, Restarts, Run
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.bounded_state import BoundedLloydState, SizeBounds
from gpu_kmeans.datasets.local import LocalDataset


class PricedRun(NamedTuple):
    run: Run
    prices: np.ndarray  # (k,)


def best_bounded_run(
    data: LocalDataset, plan: Restarts, bounds: SizeBounds, generator: np.random.RandomState, *, reorders: bool
) -> PricedRun:
    """The best of the plan's runs on one segment. With `reorders`, any seed may take any cluster's bounds."""
    best = None
    for _ in range(plan.n_runs):
        seeds = plan.seeding(data, plan.k, [generator])
        if reorders:
            seeds = _matched_to_bounds(data, seeds, bounds)
        state = BoundedLloydState(data, bounds)
        found = lloyd(data, seeds, plan.stop, plan.on_step, state=state)
        if best is None or found.sse[0] < best.run.sse * (1 - MARGIN):
            best = PricedRun(Run(found.centers[0], found.labels, float(found.sse[0]), found.history()), state.prices)
    assert best is not None
    return best


def _matched_to_bounds(data: LocalDataset, seeds: Array, bounds: SizeBounds) -> Array:
    """The seeds in such an order that those nearest to the most rows get the highest bounds."""
    middles = bounds.size_min + bounds.size_max
    if middles.min() == middles.max():
        return seeds
    sizes = np.bincount(data.to_host(data.nearest(seeds)), minlength=len(middles))
    order = np.empty(len(middles), int)
    order[np.argsort(middles, kind="stable")] = np.argsort(sizes, kind="stable")
    return data.xp.ascontiguousarray(seeds[:, data.xp.asarray(order)])
