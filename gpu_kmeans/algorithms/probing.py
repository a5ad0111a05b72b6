"""Shortlists without a full pass. As in an inverted file, the centres are grouped, and a row probes a few groups."""

import math

import numpy as np

from gpu_kmeans.algorithms.lloyd import Stopping, lloyd
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.local import LocalDataset

N_PROBES, KEPT_PER_PROBE = 4, 4
GROUPING_ITERATIONS = 3
RUN_BYTES = 1 << 28


def probed_shortlists(data: LocalDataset, centers: Array, m: int) -> Array:
    """(rows, m) centres of one segment, nearest first, which are nearly each row's best. One may be listed twice."""
    xp, k = data.xp, centers.shape[1]
    points = data.of_points(centers[0], np.arange(k), np.array([0, k]), np.zeros(1, int))
    grouping = lloyd(points, xp.ascontiguousarray(centers[:, :: math.isqrt(k)]), Stopping(GROUPING_ITERATIONS))
    groups = data.to_host(grouping.labels)
    used = np.unique(groups)
    members = [xp.asarray(np.flatnonzero(groups == group), np.int32) for group in used]
    means = grouping.centers[:, xp.asarray(used)]
    shortlists = xp.empty((data.n_rows, m), np.int32)
    for run, rows in data.in_runs(RUN_BYTES, row_bytes=32 * N_PROBES * KEPT_PER_PROBE):
        numbers, costs = _probe(rows, centers, means, members)
        order = xp.argsort(costs, axis=1, kind="stable")[:, :m]
        best = xp.take_along_axis(numbers, order, axis=1)
        shortlists[run] = xp.where(best < 0, best[:, :1], best)
    return shortlists


def _probe(rows: LocalDataset, centers: Array, means: Array, members: list[Array]) -> tuple[Array, Array]:
    """The best few centres of each row's nearest groups, and their costs. A place that is left over has -1 and inf."""
    xp, n_probes = rows.xp, min(N_PROBES, len(members))
    shape = rows.n_rows, N_PROBES, KEPT_PER_PROBE
    numbers, costs = xp.full(shape, -1, np.int32), xp.full(shape, np.inf)
    probed = rows.nearest_centers(means, n_probes)[0].ravel()
    order = xp.argsort(probed, kind="stable")
    edges = rows.to_host(xp.searchsorted(probed[order], xp.arange(len(members) + 1, dtype=np.int32))).tolist()
    for own, start, stop in zip(members, edges, edges[1:], strict=False):
        if start < stop:
            row, probe, kept = order[start:stop] // n_probes, order[start:stop] % n_probes, min(len(own), shape[2])
            visitors = rows.subset(row).with_shift_scale(rows.shift_scale)
            found, costs[row, probe, :kept] = visitors.nearest_centers(centers[:, own], kept)
            numbers[row, probe, :kept] = own[found]
    return numbers.reshape(rows.n_rows, -1), costs.reshape(rows.n_rows, -1)
