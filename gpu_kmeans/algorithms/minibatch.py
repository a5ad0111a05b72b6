"""Mini-batch k-means (Sculley, 2010): each centre is the running mean of all the rows that it was ever given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpu_kmeans.algorithms.lloyd import Iteration
from gpu_kmeans.algorithms.seeding import Seeding
from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.frame import Frame
from gpu_kmeans.backends.scoring import squared_norms
from gpu_kmeans.datasets.grouping import total_weights
from gpu_kmeans.datasets.members import cluster_means, may_round, rounded_means
from gpu_kmeans.datasets.partition import Step
from gpu_kmeans.datasets.resident import Dataset
from gpu_kmeans.datasets.sampling import Lottery, Sampler

# A centre is judged starved only after this many rows for each cluster, as in scikit-learn.
ROWS_BETWEEN_REVIVALS = 10


class Schedule(NamedTuple):
    batch_size: int
    max_steps: int
    shift_tol: float  # on the centres' summed squared shift; 0 for no such test
    patience: int | None  # steps without a new low in the smoothed SSE
    reassignment_ratio: float


@dataclass
class RunningMeans:
    """All that is carried from one batch to the next."""

    means: Array  # (k, features), not rounded: late steps are smaller than a float32 centre's last bit
    counts: np.ndarray  # the weight behind each mean
    rows_since_revival: int = 0

    def centers(self, data: Dataset) -> Array:
        return data.as_centers(self.means[None])

    def absorb(self, batch: Dataset, frame: Frame) -> tuple[Iteration, Array]:
        """Take one step. Returns its record and the rows' costs, both under the centres before the step."""
        backend, xp, centers = batch.backend, batch.block.xp, self.centers(batch)
        labels = backend.assigner(batch.block, frame, len(self.means), reused=False).assign(centers, np.ones(1, bool))
        # A first mean is exact, and taken as it is: the seed may be so far away that a difference would lose it.
        unused = self.counts == 0
        if may_round(batch) and not (unused.any() and unused[labels].any()):
            means, weights, costs = rounded_means(batch, centers, labels)
        else:
            (means, weights), costs = cluster_means(batch, centers, labels), batch.costs(centers, labels)
        weights = backend.to_host(weights)
        self.counts = self.counts + weights
        share = weights / np.where(self.counts > 0, self.counts, 1.0)

        first = xp.asarray(np.flatnonzero(share == 1))
        taken, before = means[first], self.means
        means -= before
        means *= xp.asarray(share)[:, None]
        shift = float(squared_norms(xp, means).sum())
        means += before
        means[first] = taken
        if batch.block.spherical:  # rows that cancel out give no direction
            aimless = xp.flatnonzero(~means.any(axis=1))
            means[aimless] = before[aimless]
        self.means = means
        self.rows_since_revival += batch.block.n_rows
        sse = float(backend.weighted_sums(batch.block, costs)[0])
        return {"sse": sse, "moved": batch.block.n_rows, "shift": shift}, costs

    def revive(self, batch: Dataset, costs: Array, ratio: float, generator: np.random.RandomState) -> None:
        """Now and then, move the centres with under `ratio` of the largest count to rows drawn by their cost."""
        if not ratio:
            return
        xp, n_rows, counts = batch.block.xp, batch.block.n_rows, self.counts
        if counts.all() and self.rows_since_revival < ROWS_BETWEEN_REVIVALS * len(counts):
            return
        self.rows_since_revival = 0
        n_starved = min(int((counts < ratio * counts.max()).sum()), n_rows // 2, len(counts) - 1)
        if not n_starved:
            return
        masses = costs if batch.block.weights is None else costs * batch.block.weights_at(slice(None))
        if not masses.any():
            return
        drawn = batch.backend.to_host(Lottery(xp, n_rows, masses).draw(n_starved, generator))
        rows, order = np.unique(drawn), np.argsort(counts, kind="stable")
        starved = order[: len(rows)]
        self.means[xp.asarray(starved)] = batch.centers_at(rows)
        # With the least count of the others, they are not taken for starved again at once.
        self.counts[starved] = float(counts[order[n_starved]])


def seeded(data: Dataset, k: int, seed: Seeding, n_runs: int, size: int, rng: np.random.RandomState) -> RunningMeans:
    """The best of `n_runs` seedings, each from `size` rows, judged on one further sample."""
    sampler = Sampler(data) if size < data.block.n_rows else None

    def sample() -> Dataset:
        return data if sampler is None else sampler.draw(size, rng)

    starts = (seed(sample(), k, [rng]) for _ in range(n_runs))
    if n_runs == 1:
        best = next(starts)
    else:
        judge = sample()
        best = min(starts, key=lambda centers: judge.sse(centers, judge.nearest(centers))[0])
    return RunningMeans(best[0], np.zeros(k))


def minibatch(
    data: Dataset,
    state: RunningMeans,
    plan: Schedule,
    generator: np.random.RandomState,
    on_step: Callable[[Step], None] | None = None,
) -> list[Iteration]:
    """Step `state` through random batches. A record's SSE is a smoothed estimate for all of `data`."""
    sampler, history = Sampler(data), list[Iteration]()
    to_whole = float(total_weights(data)[0]) / plan.batch_size
    smoothing = min(1.0, 2 * plan.batch_size / (data.block.n_rows + 1))
    smoothed, lowest, idle = 0.0, np.inf, 0
    while True:
        batch = sampler.draw(plan.batch_size, generator)
        record, costs = state.absorb(batch, data.frame)
        # The first batch measures the seeds, which would weigh on the average for long.
        smoothed += (record["sse"] * to_whole - smoothed) * (smoothing if len(history) > 1 else 1.0)
        if history:
            lowest, idle = (smoothed, 0) if smoothed < lowest else (lowest, idle + 1)
        history.append({**record, "sse": smoothed})
        if on_step is not None:
            on_step(Step(np.array([record["moved"]]), np.array([record["shift"]]), np.zeros(1), np.zeros(1)))
        still = len(history) > 1 and plan.shift_tol > 0 and record["shift"] <= plan.shift_tol
        stalled = len(history) > 1 and plan.patience is not None and idle >= plan.patience
        if still or stalled or len(history) >= plan.max_steps:
            return history
        state.revive(batch, costs, plan.reassignment_ratio, generator)
