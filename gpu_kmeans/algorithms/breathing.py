"""Fritzke's breathing k-means: add centres where the error is high, remove the least useful, and keep what is best."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpu_kmeans.algorithms.lloyd import Stopping, lloyd
from gpu_kmeans.algorithms.neighbors import nearest_others
from gpu_kmeans.algorithms.restarts import Run
from gpu_kmeans.algorithms.small_breathing import breathe_on_points, distinct_points, full_effort
from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.work import assignment_work
from gpu_kmeans.datasets.members import utilities
from gpu_kmeans.datasets.protocol import Dataset, Step
from gpu_kmeans.datasets.sampling import rows_by_cost

# The first breath moves this many centres, or one in CENTERS_PER_MOVE if that is more.
LEAST_DEPTH = 5
CENTERS_PER_MOVE = 20
# Draws for each centre. They estimate the clusters' errors, and their noise makes one try differ from the next.
DRAWS = 8
# A new centre starts this far along the way from its parent to one of the parent's rows.
OFFSET = 0.1
# Within a breath, Lloyd stops at an iteration that gains less than these shares of the SSE. On the sets of
# benchmarks/quality.py, three times more or less changed little.
GAIN_AFTER_ADDING, GAIN_AFTER_REMOVING = 3e-3, 3e-4
# Up to this `assignment_work`, a breath takes milliseconds, and each depth may fail TRIES times.
# That doubled the time on pcb3038, and took its SSE from 0.7% to 0.5% above the best known.
CHEAP_BREATH = 1 << 23
TRIES = 3
# A float64 cosine cannot show a cost, 1 - cosine, below this.
COSINE_ROUNDING = 4 * float(np.finfo(np.float64).eps)


class Breaths(NamedTuple):
    best: Run
    latest: Run
    depth: int
    failures: int


def breathe(
    data: Dataset,
    start: Run,
    stop: Stopping,
    tol: float,
    generator: np.random.RandomState,
    on_step: Callable[[Step], None] | None = None,
    *,
    retries: bool = True,
) -> Run:
    """Improve a run on one segment. A breath fails unless it lowers the best SSE by more than the share `tol`."""
    k, n_rows = len(start.centers), data.n_rows
    depth = min(max(LEAST_DEPTH, k // CENTERS_PER_MOVE), k, n_rows - k) if k > 1 else 0
    tries = TRIES if retries and assignment_work(n_rows, data.n_features, k) <= CHEAP_BREATH else 1

    settle = partial(_settle, data, stop.max_iter, on_step)
    stage = data.progress.stage("breathing", Breaths)
    best, run, depth, failures = stage.start(Breaths(start, start, depth, 0))
    best, run = best.labelled(data), run.labelled(data)
    if _is_rounding_noise(data, best.sse):
        return best
    while depth > 0 and not _is_rounding_noise(data, best.sse):
        run = settle(_breathe_in(data, run, depth, generator), GAIN_AFTER_ADDING * best.sse)
        run = settle(_breathe_out(data, run, k), GAIN_AFTER_REMOVING * best.sse)
        if not run.sse < best.sse * (1 - tol):
            failures += 1
            if failures % tries == 0:
                depth -= max(1, depth // 4)
        best = _better(best, run)
        stage.reach(Breaths(best, run, depth, failures))
    return _better(best, settle(best.centers, stop.cost_tol))


def breathe_on_host(
    data: Dataset,
    start: Run,
    stop: Stopping,
    tol: float,
    generator: np.random.RandomState,
    on_step: Callable[[Step], None] | None = None,
) -> Run:
    """As `breathe`, but quicker and more thorough, where `rows_breathe_on_host`."""
    points, k = distinct_points(data), len(start.centers)
    centers = breathe_on_points(points, k, full_effort(points, k, tol), generator, data.to_host(start.centers))
    return _better(start, _settle(data, stop.max_iter, on_step, data.as_centers(centers), stop.cost_tol))


def _settle(
    data: Dataset,
    max_iter: int,
    on_step: Callable[[Step], None] | None,
    centers: Array,
    least_gain: float | np.ndarray | None,
) -> Run:
    found = lloyd(data, centers[None], Stopping(max_iter, 0.0, least_gain), on_step)
    return Run(found.centers[0], found.labels, float(found.sse[0]), found.history())


def _better(best: Run, run: Run) -> Run:
    return run._replace(history=best.history + run.history) if run.sse < best.sse else best


def _is_rounding_noise(data: Dataset, sse: float) -> bool:
    """Whether each cluster's rows have one direction but for rounding, so that no breath is worth its time."""
    if not data.metric.spherical:
        return sse <= 0
    mean_cost = sse / float(data.total_weights()[0])
    if mean_cost <= (4 * float(np.finfo(data.precision).eps)) ** 2:  # the rows' own rounding
        return True
    # Rows that all lie in a narrow cone have tiny costs that do matter, so the limit shrinks with their variance.
    return mean_cost <= COSINE_ROUNDING and mean_cost <= COSINE_ROUNDING * data.n_features * data.tolerance_scale()[0]


def _breathe_in(data: Dataset, run: Run, depth: int, generator: np.random.RandomState) -> Array:
    """The centres, and a new one beside each of the `depth` that have the most error."""
    xp, costs = data.xp, data.costs(run.centers[None], run.labels)
    fractions = generator.random_sample((1, DRAWS * len(run.centers)))
    (positions,) = rows_by_cost(data, costs, np.array([run.sse]), fractions)
    labels = data.to_host(run.labels[xp.asarray(positions)])
    clusters, first, hits = np.unique(labels, return_index=True, return_counts=True)
    worst = np.lexsort((first, -hits))[:depth]
    parents = run.centers[xp.asarray(clusters[worst])]
    added = parents + OFFSET * (data.centers_at(positions[first[worst]]) - parents)
    return xp.concatenate([run.centers, data.as_centers(added)])


def _breathe_out(data: Dataset, run: Run, k: int) -> Array:
    """The `k` most useful centres. Two neighbours each look useless beside the other, so only one of them may go."""
    count = len(run.centers)
    neighbors, _ = nearest_others(data, run.centers, np.zeros(count, int))
    removed: list[int] = []
    frozen: set[int] = set()
    for center in np.argsort(utilities(data, run.centers[None], run.labels), kind="stable").tolist():
        if center not in frozen and len(removed) < count - k:
            removed.append(center)
            frozen.add(int(neighbors[center]))
    return run.centers[data.xp.asarray(np.delete(np.arange(count), removed))]
