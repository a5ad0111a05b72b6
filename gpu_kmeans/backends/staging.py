"""Between the host and the backend's memory, with reading, copying and computing all going on at once."""

import math
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from joblib import cpu_count

from gpu_kmeans.backends.block import Array, runs_of

# On an H100's host, eight threads filled pinned memory at 30 GB/s. An upload from ordinary memory ran at 7.7 GB/s.
READERS = 8
LEAST_READ_BYTES = 1 << 20
UPLOAD_PIECE_BYTES = 1 << 25


class AsyncResult:
    """A small float64 `array` on the device, whose values come to the host while later kernels run."""

    _under_way = False

    def __init__(self, xp: Any, shape: tuple[int, ...]) -> None:
        import cupyx

        self.array, self._pinned = xp.empty(shape), cupyx.empty_pinned(shape, np.float64)
        self._arrived = xp.cuda.Event(disable_timing=True)

    def send(self) -> None:
        self._under_way = True
        self.array.get(out=self._pinned, blocking=False)
        self._arrived.record()

    def receive(self) -> np.ndarray:
        self._arrived.synchronize()
        self._under_way = False
        return self._pinned.copy()

    def __del__(self) -> None:
        # After an interrupt. CuPy would stage its next upload in the freed buffer, and the copy would land on that.
        if self._under_way:
            self._arrived.synchronize()


class HostRows(Protocol):
    """What staging needs of a `RowSource`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    sequential: bool

    def read_into(self, start: int, out: np.ndarray) -> None: ...

    def in_place(self) -> np.ndarray | None: ...


class _ArrayRows:
    sequential = False

    def __init__(self, array: np.ndarray) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def read_into(self, start: int, out: np.ndarray) -> None:
        out[:] = self._array[start : start + len(out)]

    def in_place(self) -> np.ndarray:
        return np.ascontiguousarray(self._array)


class _Reader:
    """Fills host buffers in the background. Leaving its context waits for the reads that have begun."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._pool = ThreadPoolExecutor(self._threads, thread_name_prefix="gpu_kmeans_reader")
        self._reads: list[list[Future[None]]] = []

    def __enter__(self) -> "_Reader":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def begin(self, source: HostRows, start: int, out: np.ndarray) -> None:
        count = max(1, min(self._threads, len(out), out.nbytes // LEAST_READ_BYTES))
        cuts = pairwise(len(out) * part // count for part in range(count + 1))
        self._reads.append([self._pool.submit(source.read_into, start + a, out[a:b]) for a, b in cuts])

    def finish_oldest(self) -> None:
        for read in self._reads.pop(0):
            read.result()


def stream(xp: Any, source: HostRows, runs: Sequence[slice], whole: Array = None) -> Generator[Array, None, None]:
    """Each run of rows in turn, valid until the next is asked for. On a device they can land in `whole` instead."""
    if not runs:
        return
    if xp is np:
        yield from _on_host(source, runs, _alternating(np.empty, source, runs))
    else:
        import cupyx

        targets = _alternating(xp.empty, source, runs) if whole is None else [whole[run] for run in runs]
        yield from _on_device(xp, source, runs, _alternating(cupyx.empty_pinned, source, runs), targets)


def load(xp: Any, source: HostRows) -> Array:
    """All the rows. NumPy gets the caller's own array where it can: never write to it."""
    if xp is np:
        array = source.in_place()
        if array is None:
            array = np.empty(source.shape, source.dtype)
            source.read_into(0, array)
        return array
    whole = xp.empty(source.shape, source.dtype)
    runs = _pieces(whole.nbytes, len(whole))
    if runs:
        for _ in stream(xp, source, runs, whole):
            pass
    else:
        whole.set(load(np, source))
    return whole


def to_device(xp: Any, array: Array) -> Array:
    """A NumPy or CuPy array on CuPy's current device, ready to read on its stream. One that is there is not copied."""
    if isinstance(array, np.ndarray):
        # `cupy.asarray` would pin, and keep, a host buffer as large as the array.
        rows = array.reshape(math.prod(array.shape[:1]), math.prod(array.shape[1:]))
        return load(xp, _ArrayRows(rows)).reshape(array.shape)
    if array.device.id == xp.cuda.runtime.getDevice():
        return array
    # Nothing orders one device's stream with another's: neither the work on the original, nor the reuse of its memory.
    with array.device:
        array, theirs = xp.ascontiguousarray(array), xp.cuda.get_current_stream()
        ready = theirs.record()
    ours = xp.cuda.get_current_stream()
    ours.wait_event(ready)
    copied, done = array.copy(), ours.record()
    with array.device:
        theirs.wait_event(done)
    return copied


def fetch(array: Array) -> np.ndarray:
    """A CuPy array on the host. While a piece of a large one comes, several threads put away the piece before."""
    runs = _pieces(array.nbytes, array.size)
    with array.device:
        if not (runs and array.flags.c_contiguous):
            return array.get()
        import cupyx

        values, out = array.reshape(-1, 1), np.empty((array.size, 1), array.dtype)
        with _Reader(min(READERS, cpu_count())) as reader:
            for run, pinned in zip(runs, _alternating(cupyx.empty_pinned, out, runs), strict=True):
                values[run].get(out=pinned)
                if run.start:
                    reader.finish_oldest()
                reader.begin(_ArrayRows(pinned), 0, out[run])
            reader.finish_oldest()
    return out.reshape(array.shape)


def _pieces(nbytes: int, n_rows: int) -> list[slice]:
    """The runs in which rows pass through pinned memory: none if they are too few to repay starting the threads.

    Pinning is slow, so the two buffers never take more than half the data. CuPy's pool keeps them for the next copy.
    """
    if 2 * nbytes < UPLOAD_PIECE_BYTES:
        return []
    return runs_of(n_rows, max(1, min(UPLOAD_PIECE_BYTES * n_rows // nbytes, n_rows // 4)))


def _alternating(allocate: Any, rows: HostRows | np.ndarray, runs: Sequence[slice]) -> list[Array]:
    """Room for each run of `rows`, in two buffers that take turns."""
    shape = max(run.stop - run.start for run in runs), rows.shape[1]
    buffers = [allocate(shape, rows.dtype) for _ in runs[:2]]
    return [buffers[turn % 2][: run.stop - run.start] for turn, run in enumerate(runs)]


def _on_host(source: HostRows, runs: Sequence[slice], buffers: list[np.ndarray]) -> Iterator[np.ndarray]:
    with _Reader(threads=1) as reader:  # the other cores are computing
        reader.begin(source, runs[0].start, buffers[0])
        for turn, rows in enumerate(buffers):
            reader.finish_oldest()
            if turn + 1 < len(runs):
                reader.begin(source, runs[turn + 1].start, buffers[turn + 1])
            yield rows


def _on_device(
    xp: Any, source: HostRows, runs: Sequence[slice], pinned: list[np.ndarray], targets: list[Array]
) -> Iterator[Array]:
    """While run `i` is computed on, run `i + 1` is uploaded and run `i + 2` is read."""
    computing, copying = xp.cuda.get_current_stream(), xp.cuda.Stream(non_blocking=True)

    def read(turn: int) -> None:
        if turn < len(runs):
            reader.begin(source, runs[turn].start, pinned[turn])

    def send(turn: int) -> Any:
        reader.finish_oldest()
        copying.wait_event(computing.record())  # queued kernels may still read what the target held before
        targets[turn].set(pinned[turn], stream=copying)
        return copying.record()

    with _Reader(1 if source.sequential else min(READERS, cpu_count())) as reader:
        try:
            read(0)
            read(1)
            sent = send(0)
            for turn, rows in enumerate(targets):
                arrived, sent = sent, send(turn + 1) if turn + 1 < len(runs) else None
                arrived.synchronize()  # which also frees its pinned buffer
                read(turn + 2)
                yield rows
        finally:
            copying.synchronize()  # the buffers go back to pools that know nothing of this stream
