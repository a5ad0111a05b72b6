"""Whole bisecting splits of compressed rows on the CPU kernels, a leaf to a thread."""

import numpy as np

from gpu_kmeans.backends.cpu.arguments import Packed
from gpu_kmeans.backends.cpu.bisecting import TYPICAL_ITERATIONS, leaf_scratch, leaves_of
from gpu_kmeans.backends.cpu.launch import Launch
from gpu_kmeans.backends.cpu.library import Library
from gpu_kmeans.backends.cpu.sparse_arguments import Margins, length_depth
from gpu_kmeans.backends.device import HostDevice
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.protocol import Backend
from gpu_kmeans.backends.sparse.launches import entries_of
from gpu_kmeans.backends.sparse_block import SparseBlock
from gpu_kmeans.backends.splits import Splits

# These count a leaf's rows times their `row_width`, and affect only speed.
SMALL_LEAF = 1 << 22  # up to here, one thread is quicker than Python's steps on several
LARGEST_LEAF = 1 << 26  # Ctrl-C waits for a task
UNEVEN = 2  # the largest leaf may be so many times a thread's share


def suits_threads(device: HostDevice, block: SparseBlock) -> bool:
    largest, total = int(block.sizes.max()) * block.row_width, block.n_rows * block.row_width
    return largest <= min(LARGEST_LEAF, max(SMALL_LEAF, UNEVEN * total / device.n_threads()))


def split_leaves(
    backend: Backend,
    library: Library,
    max_threads: int,
    block: SparseBlock,
    squares: np.ndarray,
    fixed_point: FixedPointScale,
    seeds: np.ndarray,
    max_iter: int,
    cost_tol: np.ndarray,
) -> Splits | None:
    """`Backend.split_at_once` for two seeds a segment. `squares` are the rows' squared lengths."""
    n_rows, n_halves, width = block.n_rows, 2 * block.n_segments, block.n_features
    cycles = TYPICAL_ITERATIONS * (n_rows * block.row_width + n_halves * width)
    launch = Launch(library, "split_sparse_leaf", block.n_segments, cycles, max_threads)
    leaves = leaves_of(block, launch.n_threads, seeds, max_iter, cost_tol)
    margins = Margins(np.ascontiguousarray(squares), np.empty(n_rows), width, length_depth(width))
    own = [leaf_scratch(block, fixed_point, 2, 0) for _ in range(launch.n_threads)]
    launch.run((entries_of(block), Packed(margins), Packed(leaves)), own)
    if not leaves.n_iter.all():
        return None

    labels = leaves.labels + block.first_labels(2)
    costs = block.metric.costs(backend.own_distances(block, leaves.centers, labels))
    sizes, row_weights = np.bincount(labels, minlength=n_halves), block.weights_at(slice(None))
    weights = np.bincount(labels, row_weights, n_halves).astype(np.float64)
    sse = np.bincount(labels, costs if row_weights is None else costs * row_weights, n_halves)
    order = np.argsort(labels.astype(np.min_scalar_type(n_halves)), kind="stable")
    return Splits(leaves.centers, order, None, sizes, weights, sse, leaves.n_iter.repeat(2))
