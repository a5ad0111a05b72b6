"""Passes over a matrix, a block of rows at a time: its gaps and its columns' moments."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpu_kmeans.datasets.source import BATCH_BYTES

_MOST_SCANNERS = 16
_BLOCK_CELLS = 1 << 18
# NumPy's loops are slow along rows shorter than this.
_NARROW = 16


def row_blocks(values: np.ndarray) -> Iterator[slice]:
    """Runs of rows small enough that a float64 copy of one stays in the cache."""
    step = max(1, _BLOCK_CELLS // max(1, values.shape[1]))
    return (slice(start, start + step) for start in range(0, len(values), step))


def scan(values: Any, work: Callable[[slice], Any]) -> Iterator[Any]:
    """`work` on each of the row blocks, in order. A large matrix that can be read anywhere gets several cores."""
    blocks = row_blocks(values)
    if values.nbytes <= BATCH_BYTES or getattr(values, "sequential", False):
        yield from map(work, blocks)
        return

    def quietly(rows: slice) -> Any:
        with np.errstate(over="ignore", invalid="ignore"):  # a thread does not inherit its caller's setting
            return work(rows)

    with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_SCANNERS)) as pool:
        while some := list(islice(blocks, 256)):
            yield from pool.map(quietly, some)


def gaps_by_row(values: np.ndarray) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int32), *scan(values, lambda rows: _count_gaps(np.isfinite(values[rows])))])


def _count_gaps(finite: np.ndarray) -> np.ndarray:
    return np.zeros(len(finite), np.int32) if finite.all() else (~finite).sum(axis=1, dtype=np.int32)


def _weighted_sum(weights: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Not by BLAS, whose order of adding may depend on its number of threads."""
    return np.einsum("i,ij->j", weights, block)


class Survey(NamedTuple):
    """Each row's number of gaps, and each feature's weight, mean and variance over its finite values."""

    gaps: np.ndarray
    masses: np.ndarray
    means: np.ndarray
    variances: np.ndarray


@np.errstate(over="ignore", invalid="ignore")
def survey(values: np.ndarray, weights: np.ndarray | None = None) -> Survey:
    """In one pass: each block is measured about its own mean, and the blocks are joined by Chan's formula."""
    # Measuring from the first row gives a constant column its exact mean.
    first = np.nan_to_num(values[:1][0].astype(np.float64), posinf=0, neginf=0)
    order: Any = "F" if len(first) < _NARROW else "C"

    def measure(rows: slice) -> tuple[np.ndarray, ...]:
        stored = values[rows]
        finite, block = np.isfinite(stored), np.subtract(stored, first, order=order)
        own, gaps = np.ones(len(block)) if weights is None else weights[rows], _count_gaps(finite)
        holes = np.nonzero(~finite) if gaps.any() else slice(0)
        mass = _weighted_sum(own, finite) if gaps.any() else np.full(len(first), own.sum())
        block[holes] = 0
        mean = _weighted_sum(own, block) / np.where(mass > 0, mass, 1)
        block -= mean
        block[holes] = 0
        return gaps, mass, mean, _weighted_sum(own, np.square(block, out=block))

    all_gaps, (masses, means, squares) = [], np.zeros((3, len(first)))
    for gaps, mass, mean, own_squares in scan(values, measure):
        share, apart = mass / np.where(mass > 0, masses + mass, 1), mean - means
        squares += own_squares + apart * share * masses * apart
        means += apart * share
        masses += mass
        all_gaps.append(gaps)
    return Survey(np.concatenate(all_gaps), masses, first + means, squares / np.where(masses > 0, masses, 1))
