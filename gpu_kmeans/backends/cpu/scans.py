"""Kernels that read each row once: the range of the values, and distances to a row's centre or to a few points."""

import numpy as np

from gpu_kmeans.backends.cpu.arguments import (
    FLOAT32,
    LANES,
    NARROW_WIDTH,
    Centers,
    Float64s,
    Labels,
    Output,
    Rows,
    Tasks,
    Trials,
)
from gpu_kmeans.backends.cpu.memory import gather, load, load_first, on_stack, present, store, store_first
from gpu_kmeans.backends.cpu.reading import read, read_run, source_of, squared_distance
from gpu_kmeans.backends.cpu.simd import (
    absolute,
    arange,
    compiled,
    compiled_apart,
    convert,
    lane_max,
    lane_min,
    lane_sum,
    maximum,
    minimum,
    splat,
    view,
    where,
)

TRIAL_ROWS = 16
NARROW_VALUES = TRIAL_ROWS * NARROW_WIDTH


@compiled
def magnitudes(task: int, tasks: Tasks, rows: Rows, out: Output) -> None:
    """Kernel: a task's least absolute value that is not zero, and its greatest, which is NaN if any is not finite."""
    smallest, largest, zeros = splat(np.inf, LANES), splat(0.0, LANES), splat(0.0, LANES)
    start, stop = tasks.table[3 * task], tasks.table[3 * task + 1]
    n_runs, length = stop - start, rows.n_features
    if not present(rows.index) and not present(rows.inverse_norms):  # the rows are one run of values
        n_runs, length = 1, n_runs * length
    for position in range(start, start + n_runs):
        source = source_of(rows, position)
        for column in range(0, length, LANES):
            values = absolute(read_run(rows, source, column, length))
            smallest = minimum(where(values > 0, values, np.inf), smallest)
            largest = maximum(values, largest)
            zeros += values - values
    out.values[2 * task], out.values[2 * task + 1] = lane_min(smallest), lane_max(largest) + lane_sum(zeros)


@compiled
def own_distances(task: int, tasks: Tasks, rows: Rows, centers: Centers, labels: Labels, out: Output) -> None:
    """Kernel: each row's squared distance to its centre."""
    start, stop, width = tasks.table[3 * task], tasks.table[3 * task + 1], rows.n_features
    lines = on_stack(np.float64, NARROW_VALUES)
    while width < LANES and start + TRIAL_ROWS <= stop:  # a row would not fill a vector, so rows lie in the lanes
        _read_columns(rows, start, stop, lines)
        firsts = convert(load(labels.values + start, TRIAL_ROWS), np.int64) * width
        for column in range(LANES):
            differences = splat(0.0, TRIAL_ROWS)
            if column < width:
                differences = gather(centers.values + column, firsts) - load(lines + column * TRIAL_ROWS, TRIAL_ROWS)
            store(lines + column * TRIAL_ROWS, differences * differences)
        for line in range(LANES - 1, 0, -1):  # folds the lines in half, as `lane_sum` folds lanes
            into = lines + (line - (4 if line >= 4 else 2 if line >= 2 else 1)) * TRIAL_ROWS
            store(into, load(into, TRIAL_ROWS) + load(lines + line * TRIAL_ROWS, TRIAL_ROWS))
        store(out.values + start, load(lines, TRIAL_ROWS))
        start += TRIAL_ROWS
    for position in range(start, stop):
        center = centers.values + labels.values[position] * width
        out.values[position] = squared_distance(rows, source_of(rows, position), center)


@compiled_apart
def _read_columns(rows: Rows, first: int, stop: int, by_column: Float64s) -> None:
    """TRIAL_ROWS narrow rows from `first` on, as (features, TRIAL_ROWS). The last before `stop` pads them."""
    width = rows.n_features
    is_plain = first + TRIAL_ROWS <= stop and not present(rows.index) and not present(rows.inverse_norms)
    if is_plain and rows.stored_type == FLOAT32:
        for column in range(width):
            line = gather(view(rows.data, np.float32) + (first * width + column), arange(TRIAL_ROWS) * width)
            store(by_column + column * TRIAL_ROWS, convert(line, np.float64))
        return
    by_row = on_stack(np.float64, NARROW_VALUES)
    for lane in range(TRIAL_ROWS):
        source = source_of(rows, min(first + lane, stop - 1))
        for column in range(0, width, LANES):
            store(by_row + (lane * NARROW_WIDTH + column), read(rows, source, column))
    for column in range(width):
        store(by_column + column * TRIAL_ROWS, gather(by_row + column, arange(TRIAL_ROWS) * NARROW_WIDTH))


@compiled
def trial_distances(task: int, tasks: Tasks, rows: Rows, centers: Centers, trials: Trials) -> None:
    """Kernel: `TrialDistances` of a run of rows, which lie in the lanes."""
    start, stop, segment = tasks.table[3 * task], tasks.table[3 * task + 1], tasks.table[3 * task + 2]
    width, scale = rows.n_features, trials.scale[segment]
    by_column = on_stack(np.float64, NARROW_VALUES)
    for first in range(start, stop, TRIAL_ROWS):
        count = stop - first
        _read_columns(rows, first, stop, by_column)
        limit = splat(trials.ceiling, TRIAL_ROWS)
        if present(trials.closest) and trials.is_float32:
            limit = convert(load_first(view(trials.closest, np.float32) + first, count, TRIAL_ROWS), np.float64)
        elif present(trials.closest):
            limit = load_first(view(trials.closest, np.float64) + first, count, TRIAL_ROWS)
        for trial in range(centers.k):
            point, squares = centers.values + (segment * centers.k + trial) * width, splat(0.0, TRIAL_ROWS)
            for column in range(width):
                differences = load(by_column + column * TRIAL_ROWS, TRIAL_ROWS) - point[column]
                squares += differences * differences
            squares, at = minimum(squares * (scale * scale), limit), trial * trials.n_rows + first
            if trials.is_float32:
                store_first(view(trials.out, np.float32) + at, convert(squares, np.float32), count)
            else:
                store_first(view(trials.out, np.float64) + at, squares, count)
