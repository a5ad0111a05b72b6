"""Bisecting on the CPU kernels: the seeds of splits, and whole splits of leaves that are small or many."""

import numpy as np

from gpu_kmeans.backends.arrays import plane_splits
from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.arrays.running_means import ONE_SEGMENT
from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.copies import keeps_copy
from gpu_kmeans.backends.cpu.arguments import LANES, LINE_BYTES, Means, Packed, Sums, address, padded
from gpu_kmeans.backends.cpu.bisecting_arguments import LEAF_TILE, LeafScratch, Leaves, Samples
from gpu_kmeans.backends.cpu.launch import Launch, rows_of
from gpu_kmeans.backends.cpu.lazy import LazyKernels
from gpu_kmeans.backends.cpu.library import KernelSet, Library
from gpu_kmeans.backends.device import HOST, HostDevice
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.shift_scale import shift_scale_of
from gpu_kmeans.backends.splits import Splits
from gpu_kmeans.backends.work import assignment_work

# These count a leaf's `assignment_work` for one centre, and affect only speed.
SMALL_LEAF = 1 << 20  # up to here, one thread is quicker than Python's steps on several
LARGEST_LEAF = 1 << 23  # Ctrl-C waits for a task
UNEVEN = 1.5  # the largest leaf may be so many times a thread's share
TYPICAL_ITERATIONS = 8
MOST_ITERATIONS = 1 << 62  # fits a kernel's integer


def split_samples(samples: np.ndarray) -> np.ndarray:
    """On the calling thread, since samples are shared out among threads already."""
    library = BISECTING_KERNELS.get(samples.size)
    return plane_splits.split_samples(np, samples) if library is None else _split_samples(library, samples)


def _split_samples(library: Library, samples: np.ndarray) -> np.ndarray:
    n_segments, count, width = samples.shape
    seeds, scratch = np.empty((n_segments, 2, width)), np.empty((width + 2 * count + 1) * plane_splits.PLANES)
    arguments = Samples(np.ascontiguousarray(samples), count, width, seeds, padded(address(scratch), LINE_BYTES))
    Launch(library, "split_sample", n_segments, 16 * samples.size, 1).run((Packed(arguments),))
    return seeds


def split_at_once(
    device: HostDevice,
    block: Block,
    fixed_point: FixedPointScale,
    seeds: np.ndarray,
    max_iter: int,
    cost_tol: np.ndarray,
) -> Splits | None:
    most_rows, width, n_threads = max(block.sizes.tolist()), block.n_features, device.kernel_threads()
    largest, total = assignment_work(most_rows, width, 1), assignment_work(block.n_rows, width, 1)
    if largest > min(LARGEST_LEAF, max(SMALL_LEAF, UNEVEN * total / n_threads)):
        return None
    tile_bytes = 4 * _tile_values(most_rows, width) * min(n_threads, block.n_segments)
    is_small = tile_bytes <= min(device.chunk_bytes, device.spare_bytes / 2)
    if not (is_small or keeps_copy(device, block, tile_bytes)) or not (library := BISECTING_KERNELS.get(2 * total)):
        return None
    return _split_leaves(library, n_threads, block, fixed_point, seeds, max_iter, cost_tol)


def _tile_values(n_rows: int, width: int) -> int:
    return padded(n_rows, LEAF_TILE) * (width + 1) + LANES * LEAF_TILE


def _split_leaves(
    library: Library,
    max_threads: int,
    block: Block,
    fixed_point: FixedPointScale,
    seeds: np.ndarray,
    max_iter: int,
    cost_tol: np.ndarray,
) -> Splits | None:
    """None if a cluster falls empty, as only `lloyd` refills one."""
    (n_segments, k, width), n_rows = seeds.shape, block.n_rows
    cycles = assignment_work(n_rows, width, min(max_iter, TYPICAL_ITERATIONS))
    launch = Launch(library, "split_leaf", n_segments, cycles, max_threads)
    costs, figures = np.empty(n_rows) if k == 1 else None, np.empty((n_segments * k, 3))
    leaves = leaves_of(block, launch.n_threads, seeds, max_iter, cost_tol)
    most_rows = max(block.sizes.tolist()) if k == 2 else 0
    own = [leaf_scratch(block, fixed_point, k, most_rows) for _ in range(launch.n_threads)]
    launch.run((rows_of(block), Packed(leaves._replace(costs=costs, figures=figures))), own)
    if not leaves.n_iter.all():
        return None
    sizes, weights, sse = figures.T.copy()
    return Splits(leaves.centers, leaves.order, costs, sizes.astype(np.int64), weights, sse, leaves.n_iter.repeat(k))


def leaves_of(block: Block, n_threads: int, seeds: np.ndarray, max_iter: int, cost_tol: np.ndarray) -> Leaves:
    """Each thread starts on its share of the largest leaves, so that all end together."""
    turns = (-block.sizes).argsort()
    if n_threads > 1:
        turns = np.concatenate([turns[thread::n_threads] for thread in range(n_threads)][::-1])
    offsets, n_iter = block.offsets.astype(np.int64, copy=False), np.zeros(len(turns), np.int64)
    runs = turns, offsets, seeds.shape[1], min(max_iter, MOST_ITERATIONS), cost_tol, block.metric.cost_factor
    (labels, recorded), order = np.zeros((2, block.n_rows), np.int32), np.empty(block.n_rows, np.int64)
    return Leaves(*runs, np.array(seeds, order="C"), n_iter, labels, recorded, ONE_SEGMENT, order, None, None)


def leaf_scratch(block: Block, fixed_point: FixedPointScale, k: int, tile_rows: int) -> tuple[Packed, ...]:
    """One thread's sums, and its other arguments."""
    width = block.n_features
    line = padded(width + 1, LANES)
    n_cells, n_floats = k * fixed_point.n_digits * line, line + _tile_values(tile_rows, width)
    memory = np.empty(5 * line + n_cells + n_floats // 2 + 2 * LANES)  # one array, as small fits notice each
    start = padded(address(memory), LINE_BYTES)
    figures, mean, vector, moved, cells = (start + 8 * line * number for number in (0, 1, 2, 3, 5))
    normal = cells + 8 * n_cells
    scales = 2.0**fixed_point.bits, fixed_point.value_scale, fixed_point.weight_scale
    return (
        Packed(Sums(cells, 1, n_cells, k, fixed_point.n_digits, *scales), memory),
        Packed(Means(figures, width, block.precision == np.float32, block.spherical, mean)),
        Packed(LeafScratch(normal + 4 * line, vector, normal, moved)),
    )


def _check(library: Library) -> None:
    """Seeds, and two iterations from them, must have array code's bits."""
    rows = np.random.default_rng(0).normal(size=(300, 21)).astype(np.float32)
    block, backend, active = Block(np, rows, rows.dtype, np.array([0, 300])), ArrayBackend(HOST), np.ones(1, bool)
    with HOST.activate():
        seeds = plane_splits.split_samples(np, block.read(slice(170))[None])
        agrees = np.array_equal(_split_samples(library, block.read(slice(170))[None]), seeds)
        magnitudes = backend.magnitudes(block)
        fixed_point = FixedPointScale.covering(block, magnitudes, None)
        found = _split_leaves(library, 1, block, fixed_point, seeds, 2, np.zeros(1))
        assigner = backend.assigner(block, shift_scale_of(block, magnitudes.largest, np.asarray), 2, reused=True)
        sums, centers = backend.cluster_sums(block, fixed_point, 2), seeds
        for _ in range(2):
            sums.assign_and_record(assigner, centers, active)
            centers = sums.update(centers, active).centers
        order = np.argsort(assigner.assign(centers, active), kind="stable")
    if not (agrees and found and np.array_equal(found.centers, centers) and np.array_equal(found.order, order)):
        raise RuntimeError(f"the bisecting kernels for {library.target.cpu} disagree with array code")


BISECTING_KERNELS = LazyKernels(
    KernelSet(("backends.cpu.bisecting_kernels.split_sample", "backends.cpu.bisecting_kernels.split_leaf"), _check)
)
