"""Segments so small that a float64 copy on the host is the quickest way to work on them."""

import numpy as np

from gpu_kmeans.backends.cpu.lazy import LARGE_WORK
from gpu_kmeans.backends.cpu.small_problems import SMALL_KERNELS, KernelSmallProblems
from gpu_kmeans.backends.small_problems import SmallProblems
from gpu_kmeans.backends.work import assignment_work
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Dataset

MANY_ROWS = 10_000  # never few, even with one column
MOST_VALUES = 1 << 17  # as `assignment_work` counts them: under 1 MB as float64
# From this `assignment_work`, array code takes about as long as the compiler (Zen 3).
WAITING_WORK = 1 << 31
WORK_DISCOUNT = 8  # the limits for loading kernels count one of a job's passes, and these jobs count all


def has_few_rows(data: Dataset) -> bool:
    """Whether each segment has."""
    rows = int(data.sizes.max())
    return not data.distributed and rows < MANY_ROWS and assignment_work(rows, data.n_features, 1) <= MOST_VALUES


def rows_on_host(data: Dataset, positions: slice) -> tuple[np.ndarray, np.ndarray]:
    """Dense float64 rows and their weights. They may be views: never write to them."""
    assert isinstance(data, LocalDataset)  # distributed rows are never few
    rows, weights = data.to_host(data.block.read(positions)), data.block.weights_at(positions)
    return rows, np.ones(len(rows)) if weights is None else data.to_host(weights)


def sort_keys(rows: np.ndarray) -> np.ndarray:
    """A number for each row, which different rows all but never share. It sorts many times faster than all columns."""
    return (rows * np.sqrt(np.arange(2.0, rows.shape[1] + 2))).sum(axis=1)


def small_problems(rows: np.ndarray, weights: np.ndarray, work: int) -> SmallProblems:
    """On the kernels if they are at hand, for a job of this `assignment_work` in all its passes."""
    library = SMALL_KERNELS.get(LARGE_WORK if work >= WAITING_WORK else min(work // WORK_DISCOUNT, LARGE_WORK - 1))
    return SmallProblems(rows, weights) if library is None else KernelSmallProblems(library, rows, weights)
