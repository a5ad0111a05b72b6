"""Kernels for compressed rows. They read rows where they lie, and add a row's terms in the order of its entries."""

from typing import Any

import numpy as np

from gpu_kmeans.backends.cpu.arguments import FLOAT32, FLOAT64, LANES, LINE_BYTES, UINT8, Int64s, Output, Sums
from gpu_kmeans.backends.cpu.memory import load, load_first, on_stack, prefetch, present, store
from gpu_kmeans.backends.cpu.minibatch_arguments import Batch, Members, Running
from gpu_kmeans.backends.cpu.minibatch_kernels import blend, list_members
from gpu_kmeans.backends.cpu.simd import compiled, compiled_apart, constant, lane_sum, splat, view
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

WIDE = 32  # centres that a row meets at once, if more than half as many are left
PREFETCHED_ENTRIES = 256


@compiled
def _source(entries: Entries, position: int) -> int:
    return entries.index[position] if present(entries.index) else position


@compiled
def _bounds(entries: Entries, source: int) -> tuple[int, int]:
    """Where a stored row's entries start and stop."""
    if entries.start_bytes == 4:
        return np.int64(view(entries.starts, np.int32)[source]), np.int64(view(entries.starts, np.int32)[source + 1])
    return view(entries.starts, np.int64)[source], view(entries.starts, np.int64)[source + 1]


@compiled
def _norm(entries: Entries, source: int) -> float:
    return entries.inverse_norms[source] if present(entries.inverse_norms) else 1.0


@compiled
def _value(entries: Entries, at: int) -> float:
    if entries.stored_type == FLOAT64:
        return view(entries.data, np.float64)[at]
    if entries.stored_type == FLOAT32:
        return np.float64(view(entries.data, np.float32)[at])
    return np.float64(entries.data[at]) if entries.stored_type == UINT8 else np.float64(view(entries.data, np.int8)[at])


@compiled
def _column(entries: Entries, at: int) -> int:
    return entries.columns[at * entries.column_words]


@compiled
def _prefetch(entries: Entries, position: int) -> None:
    """Ask for a row that is to come. Scattered rows are too short for the processor to see a pattern."""
    start, stop = _bounds(entries, _source(entries, position))
    stop = min(stop, start + PREFETCHED_ENTRIES)
    size = 8 if entries.stored_type == FLOAT64 else 4 if entries.stored_type == FLOAT32 else 1
    for byte in range(start * size, stop * size, LINE_BYTES):
        prefetch(entries.data + byte)
    for word in range(start * entries.column_words, stop * entries.column_words, LINE_BYTES // 4):
        prefetch(entries.columns + word)


@compiled
def sparse_dots(task: int, entries: Entries, picks: Picks, vectors: Vectors, out: Output) -> None:
    """Kernel: each row's product with the vector that its number names."""
    for pick in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, picks.count)):
        _prefetch(entries, picks.positions[min(pick + 2, picks.count - 1)])
        source, vector = _source(entries, picks.positions[pick]), vectors.values + picks.numbers[pick] * vectors.width
        (start, stop), norm, total = _bounds(entries, source), _norm(entries, source), 0.0
        for at in range(start, stop):
            total += _value(entries, at) * norm * vector[_column(entries, at)]
        out.values[pick] = total


@compiled
def sparse_scores(task: int, entries: Entries, picks: Picks, table: Table, out: Result) -> None:
    """Kernel: the (k, picks) scores of rows against the table of the segment that their number names."""
    if table.is_float32:
        _score(task, entries, picks, table, view(table.values, np.float32), view(out.values, np.float32), np.float32(0))
    else:
        _score(task, entries, picks, table, view(table.values, np.float64), view(out.values, np.float64), 0.0)


@compiled_apart
def _score(task: int, entries: Entries, picks: Picks, table: Table, values: Any, out: Any, zero: Any) -> None:
    """A vector may reach into the table's next line, and the last line is there for that. Those lanes are dropped."""
    k, products = table.k, on_stack(type(zero), WIDE)
    for pick in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, picks.count)):
        _prefetch(entries, picks.positions[min(pick + 2, picks.count - 1)])
        source, segment = _source(entries, picks.positions[pick]), picks.numbers[pick]
        (start, stop), norm, scale = _bounds(entries, source), _norm(entries, source), table.factors[segment]
        lines, first = values + segment * (table.n_features + 1) * k, 0
        while first < k:
            if k - first > WIDE // 2:
                wide, count = splat(zero, WIDE), min(WIDE, k - first)
                for at in range(start, stop):
                    wide += load(lines + (_column(entries, at) * k + first), WIDE) * (
                        _value(entries, at) * norm * scale
                    )
                store(products, wide)
            else:
                narrow, count = splat(zero, LANES), min(LANES, k - first)
                for at in range(start, stop):
                    line = load(lines + (_column(entries, at) * k + first), LANES)
                    narrow += line * (_value(entries, at) * norm * scale)
                store(products, narrow)
            for lane in range(count):
                out[(first + lane) * picks.count + pick] = products[lane] + lines[table.n_features * k + first + lane]
            first += count


@compiled
def pack_table(task: int, centers: Vectors, table: Table) -> None:
    """Kernel: scale and transpose TABLE_COLUMNS columns of one segment's centres."""
    k, width = table.k, table.n_features
    n_runs = (width + TABLE_COLUMNS - 1) // TABLE_COLUMNS
    segment, first = task // n_runs, task % n_runs * TABLE_COLUMNS
    count, start = min(TABLE_COLUMNS, width - first), (segment * (width + 1) + first) * k
    for j in range(k):
        center, factor = centers.values + ((segment * k + j) * width + first), table.factors[segment * k + j]
        for column in range(TABLE_COLUMNS, 2 * TABLE_COLUMNS, LANES):
            prefetch(center + column)
        for column in range(count if table.is_float32 else 0):
            view(table.values, np.float32)[start + column * k + j] = center[column] * factor
        for column in range(0 if table.is_float32 else count):
            view(table.values, np.float64)[start + column * k + j] = center[column] * factor


@compiled
def square_sums(task: int, vectors: Vectors, out: Output) -> None:
    """Kernel: the `ordered_sum` of the squares in one run of a vector's columns."""
    n_runs = (vectors.width + vectors.run - 1) // vectors.run
    first = task % n_runs * vectors.run
    start, count = vectors.values + (task // n_runs * vectors.width + first), min(vectors.run, vectors.width - first)
    squares = splat(0.0, LANES)
    for column in range(0, count, LANES):
        values = load_first(start + column, count - column, LANES)
        squares += values * values
    out.values[task] = lane_sum(squares)


@compiled
def move_entries(task: int, entries: Entries, picks: Picks, departures: Departures, sums: Sums) -> None:
    """Kernel: add rows to the exact sums of the clusters that their numbers name, and take them from the old ones."""
    n_features, n_tasks = departures.n_features, np.uint32(departures.n_tasks)
    width = (n_features // LANES + 1) * LANES
    for side in range(2 if present(departures.old) else 1):
        clusters, sign = departures.old if side else picks.numbers, -1.0 if side else 1.0
        pending = -1  # each row is added one turn after it was asked for
        for pick in range(picks.count + 1):
            if pick < picks.count:
                if np.uint32(clusters[pick]) % n_tasks != task:
                    continue
                _prefetch(entries, picks.positions[pick])
            if pending >= 0:
                source = _source(entries, picks.positions[pending])
                cells = sums.cells + clusters[pending] * sums.n_digits * width
                if sums.n_digits == 2:  # the usual number gets a loop of its own
                    _add_row(entries, source, sign, sums, constant(2), cells, width, n_features)
                else:
                    _add_row(entries, source, sign, sums, sums.n_digits, cells, width, n_features)
            pending = pick


@compiled
def _add_row(
    entries: Entries, source: int, sign: float, sums: Sums, n_digits: int, cells: Int64s, width: int, n_features: int
) -> None:
    (start, stop), norm = _bounds(entries, source), _norm(entries, source)
    share = entries.weights[source] * sums.weight_scale * sign if present(entries.weights) else sign
    for at in range(start, stop):
        scaled = _value(entries, at) * norm * sums.value_scale * share
        _add_digits(scaled, sums.base, n_digits, cells + _column(entries, at), width)
    _add_digits(share * sums.base, sums.base, n_digits, cells + n_features, width)


@compiled
def _add_digits(scaled: float, base: float, n_digits: int, cell: Int64s, width: int) -> None:
    for place in range(n_digits):
        cell[place * width] += np.int64(scaled)
        scaled = (scaled - np.trunc(scaled)) * base


@compiled
def absorb_entries(cluster: int, entries: Entries, batch: Batch, running: Running, members: Members) -> None:
    """Kernel: take a cluster's rows into its running mean."""
    count, total = list_members(cluster, batch, members.positions), 0.0
    for member in range(count):
        _prefetch(entries, members.positions[min(member + 1, count - 1)])
        source = _source(entries, members.positions[member])
        (start, stop), norm = _bounds(entries, source), _norm(entries, source)
        weight = entries.weights[source] if present(entries.weights) else 1.0
        total += weight
        for at in range(start, stop):
            members.sums[_column(entries, at)] += _value(entries, at) * norm * weight
    blend(cluster, total, running, members)
