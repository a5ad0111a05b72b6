"""Seed, then run Lloyd's algorithm, several times over, and keep the best.

`best_run` serves one segment, with scikit-learn's rule for ties. `best_runs` picks for each segment on its own.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from gpu_kmeans.algorithms.lloyd import Clustering, Iteration, Stopping, lloyd
from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.work import assignment_work
from gpu_kmeans.datasets.members import same_partition
from gpu_kmeans.datasets.protocol import Dataset, Generators, Step

Seeding: TypeAlias = Callable[[Dataset, int, Generators], Array]
"""Gives (segments, k, features) starting centres."""

# Runs go side by side, as segments, while together they hold no more values than this.
BATCH_VALUES = 1 << 21
# In `best_runs`, a run that wins by less than this, the rounding of a float64 sum, is the same clustering reordered.
MARGIN = 1e-12


class Restarts(NamedTuple):
    """What each run does, and how many there are."""

    k: int
    seeding: Seeding
    n_runs: int
    stop: Stopping
    on_step: Callable[[Step], None] | None = None
    refine: Callable[[Dataset, Array, Stopping, Callable[[Step], None] | None], Clustering] = lloyd


class Run(NamedTuple):
    """One finished clustering of a single segment."""

    centers: Array  # (k, features)
    labels: Array
    sse: float
    history: list[Iteration]

    def labelled(self, data: Dataset) -> "Run":
        """With its labels found again if they are missing: a checkpoint keeps none of distributed rows."""
        return self if self.labels is not None else self._replace(labels=data.nearest(self.centers[None]))


class Best(NamedTuple):
    """A result for each segment."""

    centers: Array  # (segments, k, features)
    labels: Array
    sse: np.ndarray
    n_iter: np.ndarray
    costs: Array = None  # each row's, if there was only one run


class RestartState(NamedTuple):
    n_done: int  # batches
    best: Run | None


class SegmentRestartState(NamedTuple):
    n_done: int  # batches
    best: Best | None


class Batch(NamedTuple):
    """What a fit decided at its start, and keeps to when it resumes with other memory or under another release."""

    size: int  # of runs that go side by side
    host_breathing: bool = False  # whether `small_breathing.py` may be used


class Seeds(NamedTuple):
    centers: Array


def best_run(data: Dataset, plan: Restarts, generator: np.random.RandomState, batch: Batch | None = None) -> Run:
    """The best run on one segment. A later run wins only with a lower SSE and another partition."""
    batches = _batches(data, plan, batch)
    stage = data.progress.stage("restarts", RestartState)
    n_done, best = stage.start(RestartState(0, None))
    if best is not None:
        best = best.labelled(data)
    for number in range(n_done, len(batches)):
        count = len(batches[number])
        found = _seed_and_refine(data, plan, [generator] * count, "seeds")._replace(costs=None)
        for copy in range(count):
            sse = float(found.sse[copy])
            if best is None or sse < best.sse:
                labels = _labels_of_copy(data, found, copy)
                if best is None or not same_partition(data, labels, best.labels, plan.k):
                    best = Run(found.centers[copy], labels, sse, found.history(copy))
                del labels
        del found  # makes room for the next batch
        stage.reach(RestartState(number + 1, best))
    assert best is not None
    return best


def best_runs(data: Dataset, plan: Restarts, generators_of: Callable[[int], Generators]) -> Best:
    """Each segment's best run. `generators_of(run)` gives the segments' generators for that run."""
    batches = _batches(data, plan)
    stage = data.progress.stage("restarts by segment", SegmentRestartState)
    n_done, best = stage.start(SegmentRestartState(0, None))
    if best is not None and best.labels is None:  # a checkpoint keeps no labels of distributed rows
        best = best._replace(labels=data.nearest(best.centers))
    for number in range(n_done, len(batches)):
        generators = [generator for run in batches[number] for generator in generators_of(run)]
        found = _seed_and_refine(data, plan, generators, "seeds of splits")
        if plan.n_runs == 1:
            return Best(found.centers, found.labels, found.sse, found.n_iter, found.costs)
        for copy in range(len(batches[number])):
            own = slice(copy * data.n_segments, (copy + 1) * data.n_segments)
            run = Best(found.centers[own], _labels_of_copy(data, found, copy), found.sse[own], found.n_iter[own])
            best = run if best is None else _better(data, best, run)
        stage.reach(SegmentRestartState(number + 1, best))
    assert best is not None
    return best


def batch_size(data: Dataset, plan: Restarts) -> int:
    room = 0 if data.distributed or plan.refine is not lloyd else min(BATCH_VALUES, data.spare_bytes / 64)
    return max(1, int(room // assignment_work(data.n_rows, data.n_features, 1)))


def _batches(data: Dataset, plan: Restarts, batch: Batch | None = None) -> list[range]:
    """The runs that go side by side."""
    size = (batch or data.progress.once("batch", Batch, lambda: Batch(batch_size(data, plan)))).size
    return [range(done, min(done + size, plan.n_runs)) for done in range(0, plan.n_runs, size)]


def _seed_and_refine(data: Dataset, plan: Restarts, generators: Generators, stage_name: str) -> Clustering:
    """One run on each copy of the segments. There are as many copies as `generators` has entries for."""
    count = len(generators) // data.n_segments
    copies = data.repeated(count)
    stage = data.progress.stage(stage_name, Seeds)
    seeds = stage.saved
    if seeds is None:
        seeds = Seeds(plan.seeding(copies, plan.k, generators))
        stage.reach(seeds)
    data.progress.milestone(stage_name)  # the first seeds of a fit are saved at once
    return plan.refine(copies, seeds.centers, plan.stop.repeated(count), plan.on_step)


def _labels_of_copy(data: Dataset, found: Clustering, copy: int) -> Array:
    """One copy's labels, numbered as in `data`."""
    if len(found.sse) == data.n_segments:
        return found.labels
    first_label = copy * data.n_segments * found.centers.shape[1]
    return found.labels[copy * data.n_rows : (copy + 1) * data.n_rows] - first_label


def _better(data: Dataset, best: Best, run: Best) -> Best:
    wins = run.sse < best.sse * (1 - MARGIN)
    if not wins.any():
        return best
    xp = data.xp
    flags = xp.asarray(wins)
    return Best(
        xp.where(flags[:, None, None], run.centers, best.centers),
        xp.where(data.by_row(flags), run.labels, best.labels),
        np.where(wins, run.sse, best.sse),
        np.where(wins, run.n_iter, best.n_iter),
    )
