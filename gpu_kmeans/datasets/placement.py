"""How a memory limit is shared out, and so whether rows are resident or streamed. See docs/reference/scale.md."""

from typing import Any

import numpy as np

from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block
from gpu_kmeans.backends.free_memory import free_bytes
from gpu_kmeans.backends.protocol import Backend
from gpu_kmeans.backends.staging import load
from gpu_kmeans.datasets.source import ArraySource, RowSource
from gpu_kmeans.datasets.windows import StreamedRows

# What Lloyd's algorithm holds for each row. Twice as much is left free, for seeding and bisecting.
ROW_STATE_BYTES = 32
# For each value of a centre: its sums, two generations of it in float64, and packed and temporary copies.
CENTER_VALUE_BYTES = 96
# Of the free memory, the rest is left for the allocator's waste and for other users.
FREE_SHARE = 0.8
# Less data than this is not worth asking the system about.
SMALL_BYTES = 1 << 24
# A device's window takes a few milliseconds to upload, which is long beside the launches that it needs.
DEVICE_WINDOW_BYTES, HOST_WINDOW_BYTES, LEAST_WINDOW_BYTES = 1 << 27, 1 << 25, 1 << 20
# Two buffers, a window's packed copy, a gathered sample, and the chunks' scratch.
WORKING_WINDOWS = 8
# Small data gets no limit, so there must be room for it and for the temporaries of a whole chunk.
SCRATCH_CHUNKS = 4


def default_limit(backend: Backend, shape: tuple[int, int], n_values: int, k: int) -> int | None:
    """What is free beside the model, or None for small data or if that is not known."""
    if 4 * n_values < SMALL_BYTES or (free := free_bytes(backend.device.xp)) == np.inf:
        return None
    # The per-row allowance is generous, so a fit that is short of it is tried and not refused.
    return max(int(FREE_SHARE * free) - CENTER_VALUE_BYTES * k * shape[1], 2 * ROW_STATE_BYTES * shape[0])


def has_room(backend: Backend, shape: tuple[int, int], k: int, resident_bytes: int) -> bool:
    """Whether the free memory holds a job whose rows are streamed, but for `resident_bytes`."""
    needed = 2 * ROW_STATE_BYTES * shape[0] + CENTER_VALUE_BYTES * k * shape[1] + resident_bytes
    return needed + SCRATCH_CHUNKS * backend.device.chunk_bytes <= FREE_SHARE * free_bytes(backend.device.xp)


def limited(backend: Backend, n_rows: int, limit: int | None) -> Backend:
    """The backend, told what the limit leaves beside the per-row state."""
    if limit is None:
        return backend
    if limit < (needed := 2 * ROW_STATE_BYTES * n_rows):
        raise ValueError(f"memory_limit is {limit:,} bytes, but {n_rows:,} rows need at least {needed:,}.")
    return backend.within(limit - ROW_STATE_BYTES * n_rows)


def place(backend: Backend, values: Array | RowSource, precision: np.dtype, **fields: Any) -> tuple[Backend, Block]:
    """Dense rows as a block of one segment, and the backend for it. Rows that do not fit become `StreamedRows`."""
    xp, offsets = backend.device.xp, np.array([0, len(values)])
    source = ArraySource(values) if isinstance(values, np.ndarray) else values
    if not isinstance(source, RowSource):
        return backend, Block(xp, backend.device.upload(values), precision, offsets, **fields)
    is_in_memory = xp is np and isinstance(source, ArraySource) and not source.mapped
    if is_in_memory and source.in_place() is not None:
        return backend, Block(xp, source.in_place(), precision, offsets, **fields)

    spare = backend.device.spare_bytes
    largest = HOST_WINDOW_BYTES if xp is np else DEVICE_WINDOW_BYTES
    window_bytes = int(max(LEAST_WINDOW_BYTES, min(largest, spare / 2 / WORKING_WINDOWS)))
    room = spare - ROW_STATE_BYTES * len(source) - WORKING_WINDOWS * window_bytes  # for rows that stay resident
    if source.nbytes <= max(room, 0) + 2 * window_bytes:  # resident rows need no buffers
        rest = backend.within(max(spare - source.nbytes, spare / 2 if room < 0 else 0))
        return rest, Block(xp, load(xp, source), precision, offsets, duplicate=is_in_memory, **fields)

    window_rows = max(1, window_bytes // (source.row_bytes + ROW_STATE_BYTES))
    if window_rows > SPAN_ROWS:
        window_rows -= window_rows % SPAN_ROWS
    n_kept = int(max(room, 0) // (window_rows * source.row_bytes))
    inner = backend.within((WORKING_WINDOWS - 2) * window_bytes)
    rows = StreamedRows(inner, source, window_rows, min(n_kept, len(source) // window_rows))
    return inner, Block(xp, rows, precision, offsets, **fields)
