"""Passes over a matrix, a block of rows at a time: its gaps and its columns' moments."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_kmeans.backends.source import RowSource

_MOST_SCANNERS = 16
_BLOCK_CELLS = 1 << 18


def row_blocks(values: np.ndarray) -> Iterator[slice]:
    """Runs of rows small enough that a float64 copy of one stays in the cache."""
    step = max(1, _BLOCK_CELLS // values.shape[1])
    return (slice(start, start + step) for start in range(0, len(values), step))


def scan(values: Any, work: Callable[[slice], Any]) -> Iterator[Any]:
    """`work` on each of the row blocks, in order. Files that can be read anywhere are scanned on several cores."""
    blocks = row_blocks(values)
    if not isinstance(values, RowSource) or values.sequential:
        yield from map(work, blocks)
        return

    def quietly(rows: slice) -> Any:
        with np.errstate(over="ignore", invalid="ignore"):  # a thread does not inherit its caller's setting
            return work(rows)

    with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_SCANNERS)) as pool:
        while some := list(islice(blocks, 256)):
            yield from pool.map(quietly, some)


def gaps_by_row(values: np.ndarray) -> np.ndarray:
    def count(rows: slice) -> np.ndarray:
        finite = np.isfinite(values[rows])
        return np.zeros(len(finite), np.int32) if finite.all() else (~finite).sum(axis=1, dtype=np.int32)

    return np.concatenate([np.empty(0, np.int32), *scan(values, count)])


def count_gaps(values: np.ndarray) -> int:
    return int(gaps_by_row(values).sum())


def moments(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's weighted mean and variance over its finite values."""
    weights = np.ones(len(values)) if weights is None else weights

    def average(origin: np.ndarray, power: int) -> np.ndarray:
        def add_up(rows: slice) -> np.ndarray:
            block = values[rows] - origin
            finite = np.isfinite(block)
            mass = weights[rows].sum() if finite.all() else weights[rows] @ finite
            block[~finite] = 0
            return np.stack(np.broadcast_arrays(weights[rows] @ block**power, mass))

        total, mass = sum(scan(values, add_up), np.zeros((2, values.shape[1])))
        return total / np.where(mass > 0, mass, 1)

    # Measuring from the first row gives a constant column its exact mean.
    first = np.nan_to_num(values[:1][0].astype(np.float64), posinf=0, neginf=0)
    means = first + average(first, 1)
    return means, average(means, 2)
