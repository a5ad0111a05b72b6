"""Kernels that read each row once: the range of the values, and each row's distance to its centre."""

import numpy as np

from gpu_kmeans.backends.cpu.arguments import LANES, Centers, Labels, Output, Rows, Tasks
from gpu_kmeans.backends.cpu.reading import read, source_of, squared_distance
from gpu_kmeans.backends.cpu.simd import (
    absolute,
    compiled,
    lane_max,
    lane_min,
    lane_sum,
    maximum,
    minimum,
    splat,
    where,
)


@compiled
def magnitudes(task: int, tasks: Tasks, rows: Rows, out: Output) -> None:
    """Kernel: a task's least absolute value that is not zero, and its greatest, which is NaN if any is not finite."""
    smallest, largest, zeros = splat(np.inf, LANES), splat(0.0, LANES), splat(0.0, LANES)
    for position in range(tasks.table[3 * task], tasks.table[3 * task + 1]):
        source = source_of(rows, position)
        for column in range(0, rows.n_features, LANES):
            values = absolute(read(rows, source, column))
            smallest = minimum(where(values > 0, values, np.inf), smallest)
            largest = maximum(values, largest)
            zeros += values - values
    out.values[2 * task], out.values[2 * task + 1] = lane_min(smallest), lane_max(largest) + lane_sum(zeros)


@compiled
def own_distances(task: int, tasks: Tasks, rows: Rows, centers: Centers, labels: Labels, out: Output) -> None:
    """Kernel: each row's squared distance to its centre."""
    for position in range(tasks.table[3 * task], tasks.table[3 * task + 1]):
        center = centers.values + labels.values[position] * rows.n_features
        out.values[position] = squared_distance(rows, source_of(rows, position), center)
