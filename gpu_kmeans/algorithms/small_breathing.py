"""Breathing on the host for few points: the rows of a small job, or the cells that k-means|| makes of a large one.

Several runs breathe side by side, and Hartigan's method takes the place of Lloyd's. See `breathing.py` for the idea.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from gpu_kmeans.backends.seed_distances import plusplus_draws, usual_trials
from gpu_kmeans.backends.small_problems import SmallProblems, Solutions
from gpu_kmeans.backends.work import assignment_work
from gpu_kmeans.datasets.few_rows import has_few_rows, rows_on_host, small_problems, sort_keys
from gpu_kmeans.datasets.protocol import Dataset

# Up to this `assignment_work`, a pass over the points takes under half a millisecond (Zen 3).
MOST_WORK = 1 << 22
LEAST_COUNTED_CENTERS = 16  # which keeps the points under 2 MB
# The rest were set on the data of benchmarks/quality.py, with other seeds than its own.
# Hartigan's method stops at a pass that gains less than these shares of the SSE.
GAIN_AFTER_ADDING, GAIN_AFTER_REMOVING, LAST_GAIN = 1e-2, 2e-3, 1e-4
# Breaths move one in so many centres, in turn.
CENTERS_PER_MOVE = (4, 8)
# Errors are multiplied by up to 1 + NOISE, so that one try differs from the next.
NOISE = 3.0
# A new centre starts within about this share of a cluster's radius from its parent.
OFFSET = 0.1
# Runs go side by side until their `assignment_work` adds up to this, and a breath takes some tenths of a millisecond.
RUNS_WORK = 1 << 17
FEW_CENTERS = 10  # beyond these, seeds get a third breath
PASSES_PER_BREATH = 12  # roughly


class Effort(NamedTuple):
    n_runs: int
    max_breaths: int
    patience: int  # breaths in a row that may fail
    tol: float  # a breath fails unless it lowers the best SSE by more than this share


class Points(NamedTuple):
    rows: np.ndarray  # float64 (count, features)
    weights: np.ndarray  # (count,), none zero

    def work(self, k: int) -> int:
        return assignment_work(len(self.rows), self.rows.shape[1], k)


def can_breathe_on_host(data: Dataset, n_points: int, k: int) -> bool:
    work = assignment_work(n_points, data.n_features, max(k, LEAST_COUNTED_CENTERS))
    return k > 1 and data.metric.is_builtin and work <= MOST_WORK


def rows_breathe_on_host(data: Dataset, k: int) -> bool:
    return has_few_rows(data) and can_breathe_on_host(data, data.n_rows, k)


def distinct_points(data: Dataset) -> Points:
    """Sorted, with equal rows joined, so that their order does not matter and a weight of 2 acts like two rows."""
    rows, weights = rows_on_host(data, slice(0, data.n_rows))
    order = sort_keys(rows).argsort(kind="stable")
    order = order[weights[order] > 0]
    rows = rows.take(order, axis=0)
    firsts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(axis=1)))
    return Points(rows.take(firsts, axis=0), np.add.reduceat(weights.take(order), firsts))


def brief_effort(points: Points, k: int) -> Effort:
    """Enough to find well separated clusters, in about the time of k-means++ and Lloyd's algorithm in array code."""
    n_runs = max(1, min(RUNS_WORK // points.work(k), 2 * k))
    breaths = 2 if k <= FEW_CENTERS else 3
    if n_runs == 2 * k:  # so many runs leave a second breath nothing to find
        breaths = 1
    return Effort(n_runs, max_breaths=breaths, patience=breaths, tol=0.0)


def full_effort(points: Points, k: int, tol: float) -> Effort:
    patience = 2 + k // 5
    return Effort(n_runs=2 * brief_effort(points, k).n_runs, max_breaths=4 * patience, patience=patience, tol=tol)


def breathe_on_points(
    points: Points, k: int, effort: Effort, generator: np.random.RandomState, start: np.ndarray | None = None
) -> np.ndarray:
    """The best (k, features) centres found, in sorted order. Runs begin by k-means++, but for one from `start`."""
    count = len(points.rows)
    if count <= k:  # the last is repeated, and Lloyd's algorithm leaves those clusters empty
        return points.rows[np.minimum(np.arange(k), count - 1)]
    work = points.work(k) * effort.n_runs * (effort.patience + 1) * PASSES_PER_BREATH
    problem = small_problems(points.rows[None], points.weights[None], work)
    scale, n_trials = problem.scale[0], usual_trials(k)
    draws = plusplus_draws([generator] * effort.n_runs, k, n_trials)
    starts = problem.rows[0][problem.plusplus(draws, k, n_trials)]
    if start is not None:
        starts[0] = start * scale
    runs = problem.hartigan(starts, GAIN_AFTER_ADDING)
    best, least_sse = _best_of(runs)
    failures = 0
    for breath in range(effort.max_breaths):
        depth = min(max(2, k // CENTERS_PER_MOVE[breath % len(CENTERS_PER_MOVE)]), count - k)
        runs = problem.hartigan(_breathe_in(problem, runs, depth, generator), GAIN_AFTER_ADDING)
        runs = problem.hartigan(_breathe_out(runs, depth), GAIN_AFTER_REMOVING)
        centers, sse = _best_of(runs)
        failures = 0 if sse < least_sse * (1 - effort.tol) else failures + 1
        if sse < least_sse:
            best, least_sse = centers, sse
        if failures == effort.patience:
            break
    best = problem.hartigan(best[None], LAST_GAIN).centers[0] / scale
    return best[best[:, 0].argsort(kind="stable")]


def _best_of(runs: Solutions) -> tuple[np.ndarray, float]:
    sse = runs.errors.sum(axis=1)
    return runs.centers[sse.argmin()], float(sse.min())


def _breathe_in(problem: SmallProblems, runs: Solutions, depth: int, generator: np.random.RandomState) -> np.ndarray:
    """Each run's centres, and a new one beside each of `depth` that have much error."""
    n_runs, k, width = runs.centers.shape
    priorities = runs.errors * (1 + NOISE * generator.random_sample((n_runs, k)))
    parents = np.arange(n_runs)[:, None], np.argsort(-priorities, axis=1, kind="stable")[:, :depth]
    spreads = np.sqrt(runs.errors[parents] * (k / width / problem.weights.sum()))  # as if clusters were of one size
    offsets = OFFSET * spreads[..., None] * (2 * generator.random_sample((n_runs, depth, width)) - 1)
    return np.concatenate([runs.centers, runs.centers[parents] + offsets], axis=1)


def _breathe_out(runs: Solutions, depth: int) -> np.ndarray:
    """Each run's centres without the `depth` least useful. One is spared if its nearest neighbour is less useful."""
    n_runs, k, _ = runs.centers.shape
    tables = np.array([cdist(centers, centers, "sqeuclidean") for centers in runs.centers])
    tables[:, np.arange(k), np.arange(k)] = np.inf
    each = np.arange(n_runs)[:, None]
    spared = runs.utilities[each, tables.argmin(axis=2)] < runs.utilities
    return runs.centers[each, np.lexsort((runs.utilities, spared), axis=1)[:, depth:]]
