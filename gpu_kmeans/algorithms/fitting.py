"""A whole fit of `KMeans`: restarts, and then breathing. Each rule depends on the shape, never on a device or clock."""

import numpy as np

from gpu_kmeans.algorithms.breathing import breathe, breathe_on_host
from gpu_kmeans.algorithms.restarts import Batch, Restarts, Run, batch_size, best_run
from gpu_kmeans.algorithms.seeding import auto, breathing_seeds, has_breathing_seeds
from gpu_kmeans.algorithms.small_breathing import rows_breathe_on_host
from gpu_kmeans.datasets.protocol import Dataset


def fit_kmeans(
    data: Dataset, plan: Restarts, generator: np.random.RandomState, *, auto_runs: bool, breathes: bool, tol: float
) -> Run:
    """The best run on one segment. With `auto_runs`, one run from better seeds may stand for those of `plan`."""
    batch = data.progress.once("batch", Batch, lambda: Batch(batch_size(data, plan), host_breathing=True))
    if auto_runs and plan.seeding is auto and batch.host_breathing and has_breathing_seeds(data, plan.k):
        plan = plan._replace(seeding=breathing_seeds, n_runs=1)
    best = best_run(data, plan, generator, batch)
    if not breathes:
        return best
    # On the host the error is Euclidean, which is good enough for the seeds of directions but not for their result.
    if batch.host_breathing and rows_breathe_on_host(data, plan.k) and not data.metric.spherical:
        return breathe_on_host(data, best, plan.stop, tol, generator, plan.on_step)
    return breathe(data, best, plan.stop, tol, generator, plan.on_step)
