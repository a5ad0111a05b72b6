"""A prepared table's rows on a Dask cluster, for `segment`, `predict_table` and `--scheduler`."""

import pickle
from typing import Any

import dask
import dask.array as da
import numpy as np

from gpu_kmeans.backends.block import runs_of
from gpu_kmeans.datasets.source import RowSource

BLOCK_BYTES = 1 << 28


def as_blocks(matrix: np.ndarray | RowSource, client: Any) -> da.Array:
    """At least a block for each thread of the cluster. Workers read shards themselves."""
    n_threads = sum(client.nthreads().values())
    if not n_threads:
        raise RuntimeError(f"the Dask scheduler at {client.scheduler.address} has no workers")
    step = -(-len(matrix) // max(n_threads, -(-matrix.nbytes // BLOCK_BYTES)))
    if not isinstance(matrix, RowSource):
        return da.from_array(matrix, (step, -1), name=False)
    source = dask.delayed(pickle.dumps(matrix))  # each task opens its own, so that none waits for another's file
    runs = runs_of(len(matrix), step)
    shapes = [(run.stop - run.start, matrix.shape[1]) for run in runs]
    reads = [dask.delayed(_read)(source, run.start, run.stop) for run in runs]
    return da.concatenate([da.from_delayed(*block, dtype=matrix.dtype) for block in zip(reads, shapes, strict=True)])


def _read(source: bytes, start: int, stop: int) -> np.ndarray:
    return pickle.loads(source).read(start, stop)
