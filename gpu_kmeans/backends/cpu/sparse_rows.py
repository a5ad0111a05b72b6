"""What kernels do with one compressed row: read it, multiply it by a vector, and add it to exact sums."""

import numpy as np

from gpu_kmeans.backends.cpu.arguments import FLOAT32, FLOAT64, LANES, UINT8, Float64s, Int64s, Sums
from gpu_kmeans.backends.cpu.memory import gather, load, load_as_float64, load_first, on_stack, prefetch, present, store
from gpu_kmeans.backends.cpu.simd import bitmask, compiled, compiled_apart, convert, lane_sum, splat, trunc, view
from gpu_kmeans.backends.cpu.sparse_arguments import LENGTH_RUN, Entries
from gpu_kmeans.backends.cpu.summing import ROUNDER, ROUNDER_BITS


@compiled
def stored_row(entries: Entries, position: int) -> int:
    return entries.index[position] if present(entries.index) else position


@compiled
def entry_range(entries: Entries, source: int) -> tuple[int, int]:
    """Where a stored row's entries start and stop."""
    if entries.start_bytes == 4:
        narrow = view(entries.starts, np.int32)
        return narrow[source], narrow[source + 1]
    return view(entries.starts, np.int64)[source], view(entries.starts, np.int64)[source + 1]


@compiled
def inverse_norm(entries: Entries, source: int) -> float:
    return entries.inverse_norms[source] if present(entries.inverse_norms) else 1.0


@compiled
def value_at(entries: Entries, at: int) -> float:
    if entries.stored_type == FLOAT64:
        return view(entries.data, np.float64)[at]
    if entries.stored_type == FLOAT32:
        return np.float64(view(entries.data, np.float32)[at])
    return np.float64(entries.data[at]) if entries.stored_type == UINT8 else np.float64(view(entries.data, np.int8)[at])


@compiled
def column_at(entries: Entries, at: int) -> int:
    return entries.columns[at * entries.column_words]


@compiled
def entries_until(entries: Entries, position: int, start: int) -> int:
    """From entry `start` to the first of a row that is to come."""
    return entry_range(entries, stored_row(entries, position))[0] - start


@compiled
def prefetch_entry(entries: Entries, at: int) -> None:
    """Scattered rows are too short for the processor to see a pattern. So each entry asks for one of the next row."""
    prefetch(entries.data + at * entries.item_size)
    prefetch(entries.columns + at * entries.column_words)


@compiled_apart
def dot(entries: Entries, position: int, following: int, vector: Float64s, in_order: int) -> float:
    """A row's product with a vector. Added `in_order`, it has SciPy's bits. The `following` row is asked for."""
    source = stored_row(entries, position)
    (start, stop), norm, total = entry_range(entries, source), inverse_norm(entries, source), 0.0
    ahead, whole = entries_until(entries, following, start), _end_of_vectors(entries, start, stop)
    lanes, terms = splat(0.0, LANES), on_stack(np.float64, LANES)
    for at in range(start, whole, LANES):
        prefetch_entry(entries, at + ahead)
        met = gather(vector, convert(load(entries.columns + at, LANES), np.int64))
        products = load_as_float64(entries.data, entries.stored_type, at) * norm * met
        if in_order:
            store(terms, products)
            total = total + terms[0] + terms[1] + terms[2] + terms[3] + terms[4] + terms[5] + terms[6] + terms[7]
        else:
            lanes += products
    for at in range(whole, stop):
        prefetch_entry(entries, at + ahead)
        total += value_at(entries, at) * norm * vector[column_at(entries, at)]
    return total + lane_sum(lanes)


@compiled
def _end_of_vectors(entries: Entries, start: int, stop: int) -> int:
    """Up to where a row's entries can be taken LANES at a time."""
    return start + (stop - start) // LANES * LANES if entries.column_words == 1 else start


@compiled_apart
def add_row(
    entries: Entries, position: int, following: int, sign: float, sums: Sums, cluster: int, n_features: int
) -> None:
    """Add a row to a cluster's sums, or take it out if `sign` is -1. The `following` row is asked for."""
    width = (n_features // LANES + 1) * LANES
    cells = sums.cells + cluster * sums.n_digits * width
    source = stored_row(entries, position)
    (start, stop), norm = entry_range(entries, source), inverse_norm(entries, source)
    ahead, digits = entries_until(entries, following, start), on_stack(np.int64, LANES)
    share = entries.weights[source] * sums.weight_scale * sign if present(entries.weights) else sign
    whole = _end_of_vectors(entries, start, stop)
    for at in range(start, whole, LANES):
        prefetch_entry(entries, at + ahead)
        scaled = load_as_float64(entries.data, entries.stored_type, at) * norm * sums.value_scale * share
        for place in range(sums.n_digits):
            digit, line, to = trunc(scaled), cells + place * width, entries.columns + at
            store(digits, view(digit + ROUNDER, np.int64) - ROUNDER_BITS)
            for lane in range(0, LANES, 4):
                line[to[lane]] += digits[lane]
                line[to[lane + 1]] += digits[lane + 1]
                line[to[lane + 2]] += digits[lane + 2]
                line[to[lane + 3]] += digits[lane + 3]
            if not bitmask(scaled != digit):
                break
            scaled = (scaled - digit) * sums.base
    for at in range(whole, stop):
        prefetch_entry(entries, at + ahead)
        value = value_at(entries, at) * norm * sums.value_scale * share
        _add_digits(value, sums.base, sums.n_digits, cells + column_at(entries, at), width)
    _add_digits(share * sums.base, sums.base, sums.n_digits, cells + n_features, width)


@compiled
def _add_digits(scaled: float, base: float, n_digits: int, cell: Int64s, width: int) -> None:
    for place in range(n_digits):
        cell[place * width] += np.int64(scaled)
        scaled = (scaled - np.trunc(scaled)) * base


@compiled_apart
def squared_length(vector: Float64s, width: int) -> float:
    """Of a dense vector, in the order of `SparseDistances._lengths`."""
    by_run = on_stack(np.float64, LANES)
    store(by_run, splat(0.0, LANES))
    for first in range(0, width, LENGTH_RUN):
        squares = splat(0.0, LANES)
        for column in range(first, min(first + LENGTH_RUN, width), LANES):
            values = load_first(vector + column, width - column, LANES)
            squares += values * values
        by_run[first // LENGTH_RUN % LANES] += lane_sum(squares)
    return lane_sum(load(by_run, LANES))
