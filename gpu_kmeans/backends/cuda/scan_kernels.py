"""Kernels that read each row once. Their float sums have a fixed order, so they repeat to the bit."""

import triton
import triton.language as tl

from gpu_kmeans.backends.cuda.rows import SPAN, direct_distances, load_values, locate, source_rows


@triton.jit
def magnitudes(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    spans: tl.tensor,
    out: tl.tensor,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TYPE: tl.constexpr,
) -> None:
    """One span's least non-zero and greatest absolute value, in tiles of (ROWS, COLUMNS). NaN counts as infinite."""
    span = tl.program_id(0)
    start, stop, _segment = locate(spans, span, SPAN)
    smallest = tl.full([ROWS, COLUMNS], float("inf"), TYPE)
    largest = tl.zeros([ROWS, COLUMNS], TYPE)
    for at in range(start, stop, ROWS):
        sources = source_rows(index, tl.minimum(at + tl.arange(0, ROWS), stop - 1))
        for first in range(0, D, COLUMNS):
            columns = first + tl.arange(0, COLUMNS)[None, :]
            size = tl.abs(load_values(values, inverse_norms, sources[:, None], columns, D, TYPE))
            smallest = tl.where((size > 0) & (size < smallest), size, smallest)
            largest = tl.maximum(largest, tl.where(size == size, size, float("inf")))
    tl.store(out + 2 * span, tl.min(tl.min(smallest, 1), 0))
    tl.store(out + 2 * span + 1, tl.max(tl.max(largest, 1), 0))


@triton.jit
def column_sums(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    spans: tl.tensor,
    origin: tl.tensor,
    out: tl.tensor,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """One span's column sums of `row - origin`, in float64 tiles of (ROWS, COLUMNS)."""
    span = tl.program_id(0).to(tl.int64)
    start, stop, segment = locate(spans, span, SPAN)
    for first in range(0, D, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        offset = tl.load(origin + segment * D + columns, columns < D, 0)
        total = tl.zeros([ROWS, COLUMNS], tl.float64)
        for at in range(start, stop, ROWS):
            positions = at + tl.arange(0, ROWS)
            sources = source_rows(index, tl.minimum(positions, stop - 1))
            rows = load_values(values, inverse_norms, sources[:, None], columns[None, :], D, tl.float64)
            total += tl.where(positions[:, None] < stop, rows - offset[None, :], 0)
        tl.store(out + span * D + columns, tl.sum(total, 0), columns < D)


@triton.jit
def own_distances(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    spans: tl.tensor,
    centers: tl.tensor,
    labels: tl.tensor,
    out: tl.tensor,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """ROWS rows' squared distances to their own centres. Without labels, each segment has one centre."""
    start, stop, segment = locate(spans, tl.program_id(0), ROWS)
    if start < stop:
        positions = start + tl.arange(0, ROWS)
        inside = tl.minimum(positions, stop - 1)
        own = tl.zeros_like(positions) + segment
        if labels is not None:
            own = tl.load(labels + inside).to(tl.int64)
        distances = direct_distances(values, inverse_norms, source_rows(index, inside), centers, own, D, COLUMNS)
        tl.store(out + positions, distances, positions < stop)


@triton.jit(do_not_specialize=["n_rows", "n_spans"])
def span_sums(
    lines: tl.tensor, index: tl.tensor, weights: tl.tensor, spans: tl.tensor, out: tl.tensor, n_rows: int, n_spans: int
) -> None:
    """The weighted float64 sum of one line of values over one span."""
    program = tl.program_id(0).to(tl.int64)
    start, stop, _segment = locate(spans, program % n_spans, SPAN)
    positions = start + tl.arange(0, SPAN)
    terms = tl.load(lines + program // n_spans * n_rows + positions, positions < stop, 0).to(tl.float64)
    if weights is not None:
        terms *= tl.load(weights + source_rows(index, tl.minimum(positions, stop - 1)))
    tl.store(out + program, tl.sum(terms, 0))


@triton.jit(do_not_specialize=["n_rows", "n_trials"])
def trial_distances(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    spans: tl.tensor,
    candidates: tl.tensor,
    scales: tl.tensor,
    closest: tl.tensor,
    out: tl.tensor,
    n_rows: int,
    n_trials: int,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TYPE: tl.constexpr,
) -> None:
    """For ROWS rows and each candidate, the lesser of `closest` and the squared distance in scaled units.

    Direct differences need no packed copy, and a handful of candidates would not fill a tensor-core tile.
    """
    start, stop, segment = locate(spans, tl.program_id(0), ROWS)
    if start < stop:
        positions = start + tl.arange(0, ROWS)
        inside = tl.minimum(positions, stop - 1)
        sources = source_rows(index, inside)
        scale = tl.load(scales + segment).to(TYPE)
        known = tl.load(closest + inside)
        line = out + positions
        for trial in range(n_trials):
            squares = tl.zeros([ROWS, COLUMNS], TYPE)
            for first in range(0, D, COLUMNS):
                columns = first + tl.arange(0, COLUMNS)[None, :]
                difference = load_values(values, inverse_norms, sources[:, None], columns, D, TYPE)
                difference -= tl.load(candidates + (segment * n_trials + trial) * D + columns, columns < D, 0)
                difference *= scale
                squares = tl.fma(difference, difference, squares)
            tl.store(line, tl.minimum(tl.sum(squares, 1), known), positions < stop)
            line += n_rows
