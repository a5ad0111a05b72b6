"""The best of several seeded runs."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpu_kmeans.algorithms.lloyd import Clustering, Iteration
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.resident import Dataset

# Runs go side by side, as segments, while together they hold no more values than this.
BATCH_VALUES = 1 << 21


class Run(NamedTuple):
    """One finished clustering of a single segment."""

    centers: Array
    labels: Array
    sse: float
    history: list[Iteration]

    def labelled(self, data: Dataset) -> "Run":
        """A journal keeps no labels of distributed rows."""
        return self if self.labels is not None else self._replace(labels=data.nearest(self.centers[None]))


class RestartState(NamedTuple):
    n_done: int  # batches
    best: Run | None


class Batch(NamedTuple):
    size: int


def best_run(data: Dataset, k: int, n_runs: int, solve: Callable[[Dataset], Clustering]) -> Run:
    """Seed and refine `n_runs` times with `solve`. A later run wins only with a lower SSE and another partition."""
    plan, stage = batches(data, n_runs), data.progress.stage("restarts", RestartState)
    n_done, best = stage.start(RestartState(0, None))
    best = best and best.labelled(data)
    for number in range(n_done, len(plan)):
        for run in _runs(data, k, len(plan[number]), solve):
            if best is None or (run.sse < best.sse and not _same_partition(data, run.labels, best.labels, k)):
                best = run
        stage.reach(RestartState(number + 1, best))
    assert best is not None
    return best


def batches(data: Dataset, n_runs: int) -> list[range]:
    """The runs that go side by side."""
    room = 0 if data.distributed else min(BATCH_VALUES, data.backend.spare_bytes / 64)
    size = max(1, int(room // (int(data.sizes.sum()) * (data.n_features + 8))))
    size = data.progress.once("batch", Batch, lambda: Batch(size)).size  # a fit may go on with other memory
    return [range(done, min(done + size, n_runs)) for done in range(0, n_runs, size)]


def _runs(data: Dataset, k: int, count: int, solve: Callable[[Dataset], Clustering]) -> Iterator[Run]:
    n_rows, found = int(data.sizes[0]), solve(data.repeated(count))._replace(costs=None)
    for run in range(count):
        labels = found.labels if count == 1 else found.labels[run * n_rows : (run + 1) * n_rows] - run * k
        yield Run(found.centers[run], labels, float(found.sse[run]), found.history(run))


def _same_partition(data: Dataset, labels: Array, others: Array, k: int) -> bool:
    found = np.array(data.each(_renaming, labels, others, k))
    return bool((found > -2).all() and ((found == found.max(axis=0)) | (found == -1)).all())


def _renaming(data: Dataset, labels: Array, others: Array, k: int) -> np.ndarray:
    """What `others` calls each cluster, or -1 for an empty one. All are -2 if it splits any."""
    renaming = data.block.xp.full(k, -1, others.dtype)
    data.block.xp.maximum.at(renaming, labels, others)
    return data.backend.to_host(renaming) if (renaming[labels] == others).all() else np.full(k, -2)
