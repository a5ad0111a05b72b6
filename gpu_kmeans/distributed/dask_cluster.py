"""A Dask array or DataFrame as blocks that stay on their workers."""

import ctypes
import os
import pickle
import platform
import re
import uuid
from asyncio import run_coroutine_threadsafe
from collections.abc import Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
from distributed import Client, get_client, wait

from gpu_kmeans.distributed.cluster import BlockStep, Cluster, ShuffledRowsError
from gpu_kmeans.inputs.checks import check_rows, check_weights
from gpu_kmeans.inputs.exchange import is_dask

# How long a step waits before it looks for lost workers.
PATIENCE_SECONDS = 1.0
# Large results stay on their workers, and are fetched from this many blocks at a time.
RESULTS_AT_ONCE = 4
# Of glibc's allocator. Left alone, it raises its threshold from the default to the largest as it sees need.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
DEFAULT_MMAP_THRESHOLD, LARGEST_MMAP_THRESHOLD = 1 << 17, 1 << 25
# The names of the tasks that deal a table's rows out in a shuffle, sort or merge. A persisted table has none left.
_SHUFFLE_TASK = re.compile(r"shuffle-(transfer|partition)-|hash-join-transfer-|split-(\w+shuffle|stage)-")


def is_shuffled(blocks: list[Any]) -> bool:
    """Whether computing these delayed blocks takes a shuffle of rows."""
    names = {key[0] if isinstance(key, tuple) else key for key in blocks[0].__dask_graph__()}
    return any(_SHUFFLE_TASK.search(str(name)) for name in names)


def check_columns(X: Any, model: Any, *, reset: bool) -> np.dtype:
    """Check what is known without computing, and record or compare the features. Returns the stored type."""
    if getattr(X, "ndim", None) != 2:
        raise ValueError(f"X must be a 2D Dask array or a Dask DataFrame, not a {type(X).__name__} of another shape.")
    if isinstance(X, da.Array):
        if np.isnan(X.shape[1]):
            raise ValueError("The number of columns of X is not known. Call X.compute_chunk_sizes() first.")
        example = np.ones((1, X.shape[1]), X.dtype)
    else:
        for name, dtype in X.dtypes.items():
            if dtype.kind not in "biuf":
                raise ValueError(f"Column {name!r} of X holds {dtype}, not numbers.")
        example = X._meta_nonempty
    return check_rows(example, model, reset=reset).array.dtype


def row_blocks(X: Any) -> tuple[list[Any], tuple[float, ...]]:
    """Delayed blocks of whole rows, and their sizes, which are NaN where not known."""
    if isinstance(X, da.Array):
        X = X.rechunk({1: -1}) if X.ndim == 2 else X
        return X.to_delayed().ravel().tolist(), X.chunks[0]
    # Simplifying tells the reader which columns are needed. Optimising would also join partitions, and a filter can
    # leave some out, so that the labels would no longer line up with the table.
    simplified = X.simplify()
    X = simplified if simplified.npartitions == X.npartitions else X
    return X.to_delayed(optimize_graph=False), (np.nan,) * X.npartitions


class _CacheHolder:
    """Held as a future, so that it goes when the client does. If Dask moves or spills it, it arrives empty."""

    def __init__(self) -> None:
        self.contents: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _CacheHolder, ()


class DaskCluster(Cluster):
    """Steps are pinned to their block's worker, since Dask would otherwise copy blocks to whichever is idle."""

    def __init__(self, X: Any, sample_weight: Any = None) -> None:
        try:
            self._client = _current_client()
        except ValueError:
            raise RuntimeError("Dask data needs a running client: start one with distributed.Client(...).") from None
        blocks = row_blocks(X)[0]
        if sample_weight is not None and not np.isscalar(sample_weight) and is_shuffled(blocks):
            raise ShuffledRowsError("X", "weights")
        if is_dask(sample_weight) and is_shuffled(row_blocks(sample_weight)[0]):
            raise ShuffledRowsError("sample_weight", "weights")
        self._values = self._client.compute(blocks)
        self._weights = [None] * len(self._values) if sample_weight is None else self._aligned(sample_weight)
        self._homes: dict[int, tuple[str, Any]] = {}  # each block's worker and cache

    def sweep(self, step: BlockStep) -> list[Any]:
        return list(self._results(step, len(self._values)))

    def iter_results(self, step: BlockStep) -> Iterator[Any]:
        return self._results(step, RESULTS_AT_ONCE)

    def _results(self, step: BlockStep, at_once: int) -> Iterator[Any]:
        client, numbers = self._client, range(len(self._values))
        # As a task and not scattered, the step outlives any worker. It goes to each of them once.
        payload = client.submit(bytes, cloudpickle.dumps(step), key=f"kmeans-send-{uuid.uuid4().hex}")
        tasks: dict[int, Any] = {}
        while numbers:
            self._find_homes(numbers)
            for number in numbers:
                if number not in tasks:
                    (worker, cache), block = self._homes[number], (self._values[number], self._weights[number])
                    tasks[number] = self._submit(worker, _run_step, payload, number, *block, cache)
            # A task pinned to a lost worker would be waited for for ever, so the waiting is done in the background.
            turn = numbers[:at_once]
            results = run_coroutine_threadsafe(self._gather([tasks[at] for at in turn]), client.loop.asyncio_loop)
            try:
                if not (lost := self._watch(results)):
                    numbers = numbers[at_once:]
                    yield from results.result()
            finally:
                results.cancel()
            for number in lost:
                del self._homes[number]
            for number in lost or turn:
                tasks.pop(number, None)

    def close(self) -> None:
        self._values, self._weights, self._homes = [], [], {}

    async def _gather(self, tasks: list[Any]) -> list[Any]:
        return await self._client.gather(tasks, asynchronous=True)

    def _watch(self, results: futures.Future[Any]) -> list[int]:
        """Wait until the results are here, or return the blocks whose worker was lost before that."""
        while not futures.wait([results], PATIENCE_SECONDS).done:
            alive = self._client.nthreads()
            if lost := [number for number, (worker, _) in self._homes.items() if worker not in alive]:
                return lost
        return []

    def _find_homes(self, numbers: Sequence[int]) -> None:
        """Wait for these blocks, which Dask computes again if they were lost, and put a cache beside each."""
        while numbers := [number for number in numbers if number not in self._homes]:
            blocks = [self._values[number] for number in numbers]
            wait(blocks)
            holders = self._client.who_has(blocks)
            for number, block in zip(numbers, blocks, strict=True):
                if block.status != "finished" and block.done():
                    block.result()  # raises its error
                if workers := holders.get(block.key):
                    self._homes[number] = workers[0], self._submit(workers[0], _CacheHolder)

    def _submit(self, worker: str, function: Any, *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, workers=[worker], key=f"kmeans-step-{uuid.uuid4().hex}")

    def _aligned(self, weights: Any) -> list[Any]:
        """The weights in blocks of the same rows as the values."""
        sizes = self._client.gather(self._client.map(_count_rows, self._values))
        if not is_dask(weights):
            weights = da.from_array(check_weights(weights, sum(sizes), on_host=True))
        elif not isinstance(weights, da.Array):
            weights = weights.to_dask_array()  # `lengths=True` miscounts where Dask joins small files
        if np.isnan(weights.size):
            weights = weights.copy().compute_chunk_sizes()
        if weights.shape != (sum(sizes),):
            raise ValueError(f"sample_weight has shape {weights.shape}, expected one for each row: {(sum(sizes),)}.")
        bounds = np.append(0, np.cumsum(sizes)).tolist()
        return self._client.compute([weights[bounds[at] : bounds[at + 1]] for at in range(len(sizes))])


def _current_client() -> Any:
    try:
        return Client.current()
    except ValueError:
        return get_client()  # which also serves a fit inside a task


def _count_rows(values: Any) -> int:
    return int(values.shape[0])


@contextmanager
def _reusing_memory() -> Iterator[None]:
    """Override `MALLOC_TRIM_THRESHOLD_` for one step.

    Dask sets it so low that glibc maps every chunk's scratch anew. Those page faults took half of the workers' time.
    """
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdigit() or platform.libc_ver()[0] != "glibc":
        yield
        return
    set_option = ctypes.CDLL(None).mallopt
    set_option(M_TRIM_THRESHOLD, 2 * LARGEST_MMAP_THRESHOLD)
    set_option(M_MMAP_THRESHOLD, LARGEST_MMAP_THRESHOLD)
    try:
        yield
    finally:
        set_option(M_TRIM_THRESHOLD, int(trim))
        set_option(M_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", DEFAULT_MMAP_THRESHOLD)))


def _run_step(payload: bytes, number: int, values: Any, weights: Any, cache: _CacheHolder) -> Any:
    with _reusing_memory():
        return pickle.loads(payload)(number, (values, weights), cache.contents)
