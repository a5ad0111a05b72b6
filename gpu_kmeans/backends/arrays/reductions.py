"""Reductions that are quick on both NumPy and CuPy, and give the same bits on every run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block, Chunk, runs_of
from gpu_kmeans.backends.norms import ordered_sum
from gpu_kmeans.backends.protocol import Device

FOLDED_VALUES = 1 << 13
LANE_ROWS = 1 << 16  # on fewer, NumPy has added them up before a launch is prepared (Zen 3)


def even_chunks(device: Device, block: Block, step: int, active: np.ndarray | None = None) -> list[Chunk]:
    """Chunks of up to `step` rows of the active segments, as many for each thread."""
    n_rows = block.n_rows if active is None or len(active) == 1 else int(block.sizes @ active)
    return block.chunks(device.even_step(n_rows, step), active)


def adds_in_lanes(block: Block) -> bool:
    """Whether the host adds spans as `ordered_sum` does, which a kernel can do on all threads."""
    return block.n_segments == 1 and block.n_rows >= LANE_ROWS


def span_sums(device: Device, block: Block, values: Array) -> np.ndarray:
    """`Backend.span_sums`."""
    xp, spans = block.xp, block.spans
    sums = xp.empty((len(values), len(spans.start)))

    def add_on_host(run: slice) -> None:
        rows = slice(spans.start[run.start], spans.stop[run.stop - 1])
        weights = block.weights_at(rows)
        terms = values[:, rows] if weights is None else values[:, rows] * weights
        if adds_in_lanes(block):
            padded = np.zeros((len(terms), (run.stop - run.start) * SPAN_ROWS))
            padded[:, : terms.shape[1]] = terms
            sums[:, run] = ordered_sum(np, padded.reshape(len(terms), -1, SPAN_ROWS))
        else:
            sums[:, run] = np.add.reduceat(terms, spans.start[run] - rows.start, axis=1)

    def add_on_gpu(run: slice) -> None:
        # CuPy's reduceat goes through a running sum, which is neither precise nor repeatable. So spans are padded.
        start, stop = block.span_table[run, 0:1], block.span_table[run, 1:2]
        positions = start + xp.arange(SPAN_ROWS)  # (spans, SPAN_ROWS)
        weights = (positions < stop).astype(np.float64)
        positions = xp.minimum(positions, stop - 1)
        if block.weights is not None:
            weights *= block.weights_at(positions)
        sums[:, run] = (values.take(positions, axis=1) * weights).sum(axis=2)

    row_bytes = 16 * (len(values) + 1)
    step = device.chunk_rows(SPAN_ROWS * row_bytes, least=1)
    device.map(add_on_host if xp is np else add_on_gpu, runs_of(len(spans.start), step))
    return device.to_host(sums)


def first_true(xp: Any, flags: Array) -> Array:
    """`flags.argmax(axis=0)` where each column has a true entry, in a form that NumPy vectorises."""
    last = len(flags) - 1
    countdown = xp.arange(last, -1, -1).astype(np.min_scalar_type(last))
    return last - (flags.view(np.uint8) * countdown[:, None]).max(axis=0)


def take_least(xp: Any, table: Array, lines: Array, least: Array) -> None:
    """Fill `least` (m, rows) with each column's m least entries of `table` (k, rows), and `lines` with their lines.

    The table is overwritten.
    """
    columns = xp.arange(table.shape[1])
    for rank in range(len(least)):
        found = first_true(xp, table == table.min(axis=0)) if table.flags.c_contiguous else table.argmin(axis=0)
        lines[rank] = found
        least[rank] = table[found, columns]
        table[found, columns] = np.inf


def reduce_columns(xp: Any, extreme: Callable[..., Array], rows: Array) -> Array:
    """`extreme(rows, axis=0)` for `xp.min` or `xp.max`.

    CuPy gives a reduction one thread block for each few results, so narrow rows are first laid side by side.
    """
    n, d = rows.shape
    group = FOLDED_VALUES // d
    if 1 < group < n:
        whole = n - n % group
        rows = xp.concatenate([extreme(rows[:whole].reshape(-1, group * d), axis=0).reshape(group, d), rows[whole:]])
    return extreme(rows, axis=0)
