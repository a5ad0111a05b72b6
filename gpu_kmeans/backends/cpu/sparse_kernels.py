"""Kernels for compressed rows. They read rows where they lie, and add a row's terms in the order of its entries."""

from typing import Any

import numpy as np

from gpu_kmeans.backends.cpu.arguments import LANES, Float64s, Int32s, Int64s, Output, Sums
from gpu_kmeans.backends.cpu.memory import load, on_stack, prefetch, present, store, transpose
from gpu_kmeans.backends.cpu.minibatch_arguments import Batch, Members, Running
from gpu_kmeans.backends.cpu.minibatch_kernels import blend, list_members
from gpu_kmeans.backends.cpu.simd import arange, compiled, compiled_apart, convert, splat, view
from gpu_kmeans.backends.cpu.sparse_arguments import (
    TABLE_COLUMNS,
    TASK_ROWS,
    Departures,
    Entries,
    Picks,
    Result,
    Table,
    Vectors,
)
from gpu_kmeans.backends.cpu.sparse_rows import (
    add_row,
    column_at,
    dot,
    entries_until,
    entry_range,
    inverse_norm,
    prefetch_entry,
    squared_length,
    stored_row,
    value_at,
)

WIDE = 32  # centres that a row meets at once, if more than half as many are left
MOST_CENTERS = 1024  # whose sums lie on the stack
BLOCK = LANES * TABLE_COLUMNS
RUN = 64  # entries


@compiled
def sparse_dots(task: int, entries: Entries, picks: Picks, vectors: Vectors, out: Output) -> None:
    """Kernel: each row's product with the vector that its number names."""
    for pick in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, picks.n_rows)):
        position, following = picks.positions[pick], picks.positions[min(pick + 2, picks.n_rows - 1)]
        vector = vectors.values + picks.numbers[pick] * vectors.width
        out.values[pick] = dot(entries, position, following, vector, vectors.in_order)


@compiled
def sparse_scores(task: int, entries: Entries, picks: Picks, table: Table, out: Result) -> None:
    """Kernel: the (k, picks) scores of rows against the table of the segment that their number names."""
    if table.is_float32:
        _score(task, entries, picks, table, view(table.values, np.float32), view(out.values, np.float32), np.float32(0))
    else:
        _score(task, entries, picks, table, view(table.values, np.float64), view(out.values, np.float64), 0.0)


@compiled_apart
def _score(task: int, entries: Entries, picks: Picks, table: Table, values: Any, out: Any, zero: Any) -> None:
    """A row's entries are decoded a run at a time, which keeps the hot loops short and many loads under way."""
    k, sums = table.k, on_stack(type(zero), MOST_CENTERS)
    terms, offsets = on_stack(type(zero), RUN), on_stack(np.int64, RUN)
    for pick in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, picks.n_rows)):
        source, segment = stored_row(entries, picks.positions[pick]), picks.numbers[pick]
        (start, stop), norm, scale = entry_range(entries, source), inverse_norm(entries, source), table.factors[segment]
        ahead = entries_until(entries, picks.positions[min(pick + 1, picks.n_rows - 1)], start)
        for first in range(0, k, MOST_CENTERS):
            lines, n_centers = values + (segment * (table.n_features + 1) * k + first), min(MOST_CENTERS, k - first)
            for j in range(0, n_centers, WIDE):
                store(sums + j, splat(zero, WIDE))
            for run in range(start, stop, RUN):
                count = min(RUN, stop - run)
                for at in range(count):
                    prefetch_entry(entries, run + at + ahead)
                    terms[at], offsets[at] = (
                        value_at(entries, run + at) * norm * scale,
                        column_at(entries, run + at) * k,
                    )
                    prefetch(lines + offsets[at])
                _add_lines(lines, n_centers, terms, offsets, count, sums)
            for j in range(n_centers):
                out[(first + j) * picks.n_rows + pick] = sums[j] + lines[table.n_features * k + j]


@compiled
def _add_lines(lines: Any, n_centers: int, terms: Any, offsets: Int64s, count: int, sums: Any) -> None:
    """A vector may reach into the table's next line, of which there always is one. Those lanes are dropped."""
    j = 0
    while n_centers - j > WIDE // 2:
        wide = load(sums + j, WIDE)
        for at in range(count):
            wide += load(lines + (offsets[at] + j), WIDE) * terms[at]
        store(sums + j, wide)
        j += WIDE
    while j < n_centers:
        narrow = load(sums + j, LANES)
        for at in range(count):
            narrow += load(lines + (offsets[at] + j), LANES) * terms[at]
        store(sums + j, narrow)
        j += LANES


@compiled
def pack_table(task: int, centers: Vectors, table: Table) -> None:
    """Kernel: scale and transpose TABLE_COLUMNS columns of one segment's centres."""
    k, width = table.k, table.n_features
    n_runs = (width + TABLE_COLUMNS - 1) // TABLE_COLUMNS
    segment, first = task // n_runs, task % n_runs * TABLE_COLUMNS
    count, start = min(TABLE_COLUMNS, width - first), (segment * (width + 1) + first) * k
    if table.is_float32 and k >= LANES and count == TABLE_COLUMNS:
        source, out = centers.values + (segment * k * width + first), view(table.values, np.int32) + start
        _transpose_run(source, k, width, table.factors + segment * k, out)
        return
    for j in range(k):
        center, factor = centers.values + ((segment * k + j) * width + first), table.factors[segment * k + j]
        for column in range(TABLE_COLUMNS, 2 * TABLE_COLUMNS, LANES):
            prefetch(center + column)
        for column in range(count if table.is_float32 else 0):
            view(table.values, np.float32)[start + column * k + j] = center[column] * factor
        for column in range(0 if table.is_float32 else count):
            view(table.values, np.float64)[start + column * k + j] = center[column] * factor


@compiled
def _transpose_run(centers: Float64s, k: int, width: int, factors: Float64s, out: Int32s) -> None:
    """To float32, LANES centres at a time. The last ones overlap those before them."""
    block, block_lines, table_lines = on_stack(np.float32, BLOCK), on_stack(np.int64, LANES), on_stack(np.int64, LANES)
    store(block_lines, arange(LANES) * TABLE_COLUMNS)
    store(table_lines, arange(LANES) * k)
    for group in range(0, k, LANES):
        first = min(group, k - LANES)
        for lane in range(LANES):
            center, factor = centers + (first + lane) * width, factors[first + lane]
            for column in range(0, TABLE_COLUMNS, LANES):
                prefetch(center + (TABLE_COLUMNS + column))
                store(
                    block + (lane * TABLE_COLUMNS + column), convert(load(center + column, LANES) * factor, np.float32)
                )
        for column in range(0, TABLE_COLUMNS, LANES):
            transpose(view(block, np.int32) + column, block_lines, out + (column * k + first), table_lines)


@compiled
def center_lengths(center: int, vectors: Vectors, out: Output) -> None:
    """Kernel: a vector's squared length."""
    out.values[center] = squared_length(vectors.values + center * vectors.width, vectors.width)


@compiled
def move_entries(task: int, entries: Entries, picks: Picks, departures: Departures, sums: Sums) -> None:
    """Kernel: add rows to the exact sums of the clusters that their numbers name, and take them from the old ones."""
    n_features, n_tasks = departures.n_features, np.uint32(departures.n_tasks)
    for side in range(2 if present(departures.old) else 1):
        clusters, sign = departures.old if side else picks.numbers, -1.0 if side else 1.0
        pending = -1  # each row is added once the next is known
        for pick in range(picks.n_rows + 1):
            if pick < picks.n_rows and np.uint32(clusters[pick]) % n_tasks != task:
                continue
            if pending >= 0:
                following = picks.positions[min(pick, picks.n_rows - 1)]
                add_row(entries, picks.positions[pending], following, sign, sums, clusters[pending], n_features)
            pending = pick


@compiled
def absorb_entries(cluster: int, entries: Entries, batch: Batch, running: Running, members: Members) -> None:
    """Kernel: take a cluster's rows into its running mean."""
    count, total = list_members(cluster, batch, members.positions), 0.0
    for member in range(count):
        source = stored_row(entries, members.positions[member])
        (start, stop), norm = entry_range(entries, source), inverse_norm(entries, source)
        weight = entries.weights[source] if present(entries.weights) else 1.0
        total += weight
        ahead = entries_until(entries, members.positions[min(member + 1, count - 1)], start)
        for at in range(start, stop):
            prefetch_entry(entries, at + ahead)
            members.sums[column_at(entries, at)] += value_at(entries, at) * norm * weight
    blend(cluster, total, running, members)
