"""Kernels for drawing rows by cost. Units are whole numbers that add up to under 2^53, so float64 sums are exact."""

from typing import Any

import numpy as np

from gpu_kmeans.backends.cpu.arguments import LANES, Output, Tasks
from gpu_kmeans.backends.cpu.memory import load_first, present, store_first
from gpu_kmeans.backends.cpu.sampling_arguments import Odds, Offers, Targets, Terms
from gpu_kmeans.backends.cpu.simd import compiled, convert, lane_sum, minimum, splat, trunc, view, where


@compiled
def keep_nearer(task: int, tasks: Tasks, offers: Offers) -> None:
    """Kernel: `CostSampler.keep_nearer` on a span."""
    stop = tasks.table[3 * task + 1]
    for first in range(tasks.table[3 * task], stop, LANES):
        count = stop - first
        offered, costs = (
            load_first(offers.offered + first, count, LANES),
            load_first(offers.costs + first, count, LANES),
        )
        labels = load_first(offers.labels + first, count, LANES) + offers.first_label
        nearest = where(offered < costs, labels, load_first(offers.nearest + first, count, LANES))
        store_first(offers.nearest + first, nearest, count)
        store_first(offers.costs + first, minimum(offered, costs), count)


@compiled
def _units(odds: Odds, first: int, count: int, total: float) -> Any:
    """Those of LANES rows, of which any beyond `count` have none."""
    masses = load_first(odds.costs + first, count, LANES)
    if present(odds.weights):
        masses *= load_first(odds.weights + first, count, LANES)
    return trunc(masses / total * odds.scale)


@compiled
def span_units(task: int, tasks: Tasks, odds: Odds, out: Output) -> None:
    """Kernel: the sum of a span's units."""
    stop, total = tasks.table[3 * task + 1], odds.totals[tasks.table[3 * task + 2]]
    sums = splat(0.0, LANES)
    for first in range(tasks.table[3 * task], stop, LANES):
        sums += _units(odds, first, stop - first, total)
    out.values[task] = lane_sum(sums)


@compiled
def find_row(task: int, tasks: Tasks, odds: Odds, targets: Targets) -> None:
    """Kernel: the row that holds a unit, by steps of LANES rows and then of one."""
    span = tasks.table + 3 * targets.spans[task]
    position, stop, total = span[0], span[1], odds.totals[span[2]]
    left, step = targets.units[task], LANES
    while position < stop - 1:
        passed = lane_sum(_units(odds, position, min(step, stop - 1 - position), total))
        if passed <= left:
            left -= passed
            position = min(position + step, stop - 1)
        elif step > 1:
            step = 1
        else:
            break
    targets.positions[task] = position


@compiled
def span_sums(task: int, tasks: Tasks, terms: Terms) -> None:
    """Kernel: `Backend.span_sums` of a span, in the order of `ordered_sum`."""
    stop = tasks.table[3 * task + 1]
    for line in range(terms.n_lines):
        sums = splat(0.0, LANES)
        for first in range(tasks.table[3 * task], stop, LANES):
            at, count = line * terms.n_rows + first, stop - first
            if terms.is_float32:
                values = convert(load_first(view(terms.values, np.float32) + at, count, LANES), np.float64)
            else:
                values = load_first(view(terms.values, np.float64) + at, count, LANES)
            if present(terms.weights):
                values *= load_first(terms.weights + first, count, LANES)
            sums += values
        terms.sums[task * terms.n_lines + line] = lane_sum(sums)
