"""The update step and the stops of `lloyd`, for kernels that take a leaf through all its iterations."""

from gpu_kmeans.backends.cpu.arguments import LANES, Centers, Means, Output, Sums
from gpu_kmeans.backends.cpu.bisecting_arguments import LeafScratch, Leaves
from gpu_kmeans.backends.cpu.memory import store
from gpu_kmeans.backends.cpu.simd import compiled, splat
from gpu_kmeans.backends.cpu.summing import move_centers

# What follows an update: another iteration; a last assignment; nothing, as no row has moved; or giving up.
RUNNING, STOPPED, SETTLED, EMPTY = range(4)


@compiled
def clear_sums(sums: Sums) -> None:
    for cell in range(0, sums.replica_stride, LANES):
        store(sums.cells + cell, splat(0, LANES))


@compiled
def update_leaf(
    segment: int,
    n_iter: int,
    moved: float,
    gain: float,
    leaves: Leaves,
    centers: Centers,
    sums: Sums,
    means: Means,
    scratch: LeafScratch,
) -> int:
    """Move the centres to their means, after an assignment in which rows `moved` with that `gain`."""
    if moved == 0:
        return SETTLED
    k, shift, update_gain = centers.k, 0.0, 0.0
    for cluster in range(k):
        move_centers(cluster, centers, sums, Output(scratch.moved_centers), means)
        shift += means.figures[cluster]
        update_gain += means.figures[k + cluster]
        if means.figures[2 * k + cluster]:
            return EMPTY
    for cell in range(k * means.n_features):
        centers.values[cell] = scratch.moved_centers[cell]
    is_small_gain = n_iter > 1 and abs((gain + update_gain) * leaves.cost_factor) < leaves.cost_tol[segment]
    return STOPPED if shift <= 0 or is_small_gain or n_iter == leaves.max_iter else RUNNING
