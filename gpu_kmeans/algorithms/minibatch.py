"""Mini-batch k-means (Sculley, 2010): each centre is the running mean of all the rows that it was ever given."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist

from gpu_kmeans.algorithms.lloyd import Iteration, Stopping, lloyd
from gpu_kmeans.algorithms.neighbors import nearest_others
from gpu_kmeans.algorithms.restarts import Seeding
from gpu_kmeans.algorithms.seeding import SEEDINGS
from gpu_kmeans.backends.batch_steps import Averages, BatchSteps
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.batches import steps_on
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Step
from gpu_kmeans.datasets.read_ahead import ReadAhead
from gpu_kmeans.datasets.sampling import StratifiedSampler

# A centre is judged starved only after this many rows for each cluster, as in scikit-learn.
ROWS_BETWEEN_REVIVALS = 10
# The neighbours of up to so many centres are found sooner one by one than with those of all (Zen 3).
FEW_STARVING = 16
# Samples may have missed a small cluster if rows of over FAR_COST times the mean cost hold FAR_SHARE of the SSE.
FAR_COST, FAR_SHARE = 20.0, 0.05


class Schedule(NamedTuple):
    batch_size: int
    max_steps: int
    shift_tol: float  # on the centres' summed squared shift; 0 for no such test
    patience: int | None  # steps without a new low in the smoothed SSE
    reassignment_ratio: float


class Sampler:
    """Batches of a one-segment dataset. Weights set the odds, so the batches themselves have none."""

    def __init__(self, data: LocalDataset) -> None:
        self._positions = StratifiedSampler(data.xp, data.n_rows, data.row_weights())
        self._batches = ReadAhead(data.unweighted())

    def draw(self, count: int, generator: np.random.RandomState) -> LocalDataset:
        """`count` rows, at most as many as the dataset has."""
        return self._batches.select(self._positions.draw(count, generator), self._forecast(count, generator))

    def _forecast(self, count: int, generator: np.random.RandomState) -> Iterator[Array]:
        """The next draws, if nothing else takes from the generator."""
        generator = deepcopy(generator)
        while True:
            yield self._positions.draw(count, generator)


@dataclass
class RunningMeans:
    """All that is carried from one batch to the next."""

    averages: Averages
    rows_since_revival: int = 0

    @classmethod
    def at(cls, data: LocalDataset, means: Array, counts: np.ndarray, rows_since_revival: int = 0) -> Self:
        """From copies of (k, features) `means` and their `counts`, since steps overwrite both."""
        means = data.xp.asarray(means).astype(np.float64, order="C")
        return cls(Averages(means, data.as_centers(means[None]), counts.astype(np.float64)), rows_since_revival)

    @property
    def centers(self) -> Array:
        return self.averages.centers

    @property
    def k(self) -> int:
        return len(self.averages.counts)

    def absorb(self, steps: BatchSteps) -> tuple[Iteration, Array]:
        """Take one step. Returns its record and the rows' costs, both under the centres before the step."""
        self.averages, costs, sse, shift = steps.absorb(steps.nearest(self.centers), self.averages)
        self.rows_since_revival += len(costs)
        return {"sse": sse, "moved": len(costs), "shift": shift}, costs

    def revive(self, batch: LocalDataset, costs: Array, ratio: float, generator: np.random.RandomState) -> None:
        """Now and then, move the centres with under `ratio` of the largest count to rows drawn by their cost.

        One stays if merging it with its neighbour would add more than a mean cluster's SSE.
        """
        if not ratio:
            return
        xp, n_rows, (means, centers, counts) = batch.xp, batch.n_rows, self.averages
        least = counts.min()
        if least and self.rows_since_revival < ROWS_BETWEEN_REVIVALS * len(counts):
            return
        self.rows_since_revival = 0
        enough = ratio * counts.max()
        if least >= enough:
            return
        starving = counts < enough
        odds = costs * batch.row_weights() if batch.weighted else costs
        if not odds.any():
            return
        if counts[starving].any():
            squares = _to_neighbors(batch, centers[0], np.flatnonzero(starving & (counts > 0)))
            mean_cost = batch.weighted_sums(costs)[0] / batch.total_weights()[0]
            starving &= counts * squares * batch.metric.cost_factor <= counts.mean() * mean_cost
        order = np.lexsort((counts, ~starving))  # the starving ones first, each group by its counts
        n_starved = min(int(starving.sum()), n_rows // 2, len(counts) - 1)
        if not n_starved:
            return
        rows = np.unique(batch.to_host(StratifiedSampler(xp, n_rows, odds).draw(n_starved, generator)))
        starved = order[: len(rows)]
        moved, points = xp.asarray(starved), batch.centers_at(rows)
        means[moved] = points
        centers = centers.copy()  # a backend may know the old array by its identity
        centers[0, moved] = batch.as_centers(points)
        # With the least count of those that have enough, they are not taken for starved again at once.
        counts[starved] = float(counts[counts >= min(ratio, 1) * counts.max()].min())
        self.averages = Averages(means, centers, counts)

    def reorder(self, order: np.ndarray, xp: Any) -> None:
        if (order != np.arange(self.k)).any():
            (means, centers, counts), moved = self.averages, xp.asarray(order)
            self.averages = Averages(means[moved], centers.take(moved, axis=1), counts[order])


def _to_neighbors(data: LocalDataset, centers: Array, wanted: np.ndarray) -> np.ndarray:
    """(k,): each centre's squared distance to the nearest other one. Those not `wanted` may get 0."""
    if len(wanted) > FEW_STARVING or data.xp is not np or not data.metric.is_builtin:
        return nearest_others(data, centers, np.zeros(len(centers), int))[1]
    table, squares = cdist(centers[wanted], centers, "sqeuclidean"), np.zeros(len(centers))
    table[np.arange(len(wanted)), wanted] = np.inf
    squares[wanted] = table.min(axis=1)
    return squares


class Labelled(NamedTuple):
    """A run's result on all rows."""

    state: RunningMeans
    history: list[Iteration]
    labels: Array
    sse: float


def seeded(
    data: LocalDataset, k: int, seed: Seeding, n_runs: int, size: int, rng: np.random.RandomState
) -> RunningMeans:
    """The best of `n_runs` seedings, each from `size` rows, judged on one further sample."""
    sampler = Sampler(data) if size < data.n_rows else None

    def sample() -> LocalDataset:
        return data if sampler is None else sampler.draw(size, rng)

    starts = (seed(sample(), k, [rng]) for _ in range(n_runs))
    if n_runs == 1:
        best = next(starts)
    else:
        judge = sample()
        best = min(starts, key=lambda centers: judge.sse(centers, judge.nearest(centers))[0])
    return RunningMeans.at(data, best[0], np.zeros(k))


def checked_on_all_rows(
    data: LocalDataset,
    state: RunningMeans,
    history: list[Iteration],
    plan: Schedule,
    generator: np.random.RandomState,
    on_step: Callable[[Step], None] | None = None,
) -> Labelled:
    """Label all rows. If a few far ones hold much of the SSE, run again from seeds of all rows, and keep the better."""
    centers = state.centers
    labels = data.nearest(centers)
    costs = data.costs(centers, labels)
    first = Labelled(state, history, labels, float(data.weighted_sums(costs)[0]))
    costs *= costs > FAR_COST * first.sse / float(data.total_weights()[0])
    if data.weighted_sums(costs)[0] <= FAR_SHARE * first.sse:
        return first
    del costs
    k = state.k
    # One exact iteration first, since a seed that is a single wide row can lose all its rows to the others' means.
    start = lloyd(data, SEEDINGS["auto"](data, k, [generator]), Stopping(max_iter=1)).centers
    state = RunningMeans.at(data, start[0], np.zeros(k))
    # A small cluster may have no row in the first batches, and must not lose its centre for that.
    history = minibatch(data, state, plan._replace(reassignment_ratio=0.0), generator, on_step)
    centers = state.centers
    labels = data.nearest(centers)
    second = Labelled(state, history, labels, float(data.sse(centers, labels)[0]))
    return second if second.sse < first.sse else first


def minibatch(
    data: LocalDataset,
    state: RunningMeans,
    plan: Schedule,
    generator: np.random.RandomState,
    on_step: Callable[[Step], None] | None = None,
) -> list[Iteration]:
    """Step `state` through random batches. A record's SSE is a smoothed estimate for all of `data`."""
    sampler, history = Sampler(data), list[Iteration]()
    to_whole = float(data.total_weights()[0]) / plan.batch_size
    smoothing = min(1.0, 2 * plan.batch_size / (data.n_rows + 1))
    smoothed, lowest, idle = 0.0, np.inf, 0
    steps = None
    while True:
        batch = sampler.draw(plan.batch_size, generator)
        steps = steps_on(batch, lambda: data.shift_scale, state.k, steps)
        record, costs = state.absorb(steps)
        # The first batch measures the seeds, which would weigh on the average for long.
        smoothed += (record["sse"] * to_whole - smoothed) * (smoothing if len(history) > 1 else 1.0)
        if history and smoothed < lowest:
            lowest, idle = smoothed, 0
        elif history:
            idle += 1
        history.append({**record, "sse": smoothed})
        if on_step is not None:
            on_step(Step(np.array([record["moved"]]), np.array([record["shift"]]), np.zeros(1), np.zeros(1)))
        still = len(history) > 1 and plan.shift_tol > 0 and record["shift"] <= plan.shift_tol
        stalled = len(history) > 1 and plan.patience is not None and idle >= plan.patience
        if still or stalled or len(history) >= plan.max_steps:
            return history
        state.revive(batch, costs, plan.reassignment_ratio, generator)
