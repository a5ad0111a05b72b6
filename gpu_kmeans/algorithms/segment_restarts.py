"""The best of several seeded runs, for each segment on its own."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpu_kmeans.algorithms.lloyd import Clustering
from gpu_kmeans.algorithms.restarts import batches
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.resident import Dataset

# A later run must win by more than the rounding of a float64 sum, or it is the same clustering in another order.
MARGIN = 1e-12


class Best(NamedTuple):
    """A result for each segment. Labels are the flat cluster numbers `segment * k + j`."""

    centers: Array
    labels: Array
    sse: np.ndarray
    n_iter: np.ndarray
    costs: Array = None  # each row's, if there was only one run


class SegmentRestartState(NamedTuple):
    n_done: int  # batches
    best: Best | None


def best_runs(data: Dataset, n_runs: int, solve: Callable[[Dataset, range], Clustering]) -> Best:
    """`solve(copies, runs)` clusters all segments for the first of `runs`, then all for the next, and so on."""
    plan, stage = batches(data, n_runs), data.progress.stage("restarts by segment", SegmentRestartState)
    n_done, best = stage.start(SegmentRestartState(0, None))
    if best is not None and best.labels is None:  # a journal keeps no labels of distributed rows
        best = best._replace(labels=data.nearest(best.centers))
    for number, runs in enumerate(plan[n_done:], n_done):
        found = solve(data.repeated(len(runs)), runs)
        if n_runs == 1:
            return Best(found.centers, found.labels, found.sse, found.n_iter, found.costs)
        for copy in range(len(runs)):
            run = _one_copy(data, found, copy)
            best = run if best is None else _better(data, best, run)
        stage.reach(SegmentRestartState(number + 1, best))
    assert best is not None
    return best


def _one_copy(data: Dataset, found: Clustering, copy: int) -> Best:
    segments = slice(copy * data.n_segments, (copy + 1) * data.n_segments)
    labels, n_rows = found.labels, data.block.n_rows
    if len(found.sse) > data.n_segments:
        labels = labels[copy * n_rows : (copy + 1) * n_rows]
    if copy:
        labels = labels - segments.start * found.centers.shape[1]
    return Best(found.centers[segments], labels, found.sse[segments], found.n_iter[segments])


def _better(data: Dataset, best: Best, run: Best) -> Best:
    wins = run.sse < best.sse * (1 - MARGIN)
    if not wins.any():
        return best
    xp = data.block.xp
    flags = xp.asarray(wins)
    return Best(
        xp.where(flags[:, None, None], run.centers, best.centers),
        xp.where(data.backend.by_row(data.block, flags), run.labels, best.labels),
        np.where(wins, run.sse, best.sse),
        np.where(wins, run.n_iter, best.n_iter),
    )
