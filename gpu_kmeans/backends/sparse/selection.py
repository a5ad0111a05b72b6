"""The backend for compressed rows: with CPU kernels if the job is to have them, which must pass a check when new."""

import numpy as np

from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.cpu.backend import NumbaBackend
from gpu_kmeans.backends.cpu.lazy import LazyKernels
from gpu_kmeans.backends.cpu.library import KernelSet, Library
from gpu_kmeans.backends.cpu.minibatch import absorb_twice
from gpu_kmeans.backends.cpu.select import selector
from gpu_kmeans.backends.device import HOST
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.protocol import Backend
from gpu_kmeans.backends.shift_scale import shift_scale_of
from gpu_kmeans.backends.sparse.backend import SparseBackend
from gpu_kmeans.backends.sparse.kernel_backend import KernelSparseBackend
from gpu_kmeans.backends.sparse_block import Compressed, SparseBlock

ROW_KERNELS = "sparse_dots", "sparse_scores", "pack_table", "center_lengths", "move_entries", "absorb_entries"
KERNELS = "backends.cpu.sparse_leaf.split_sparse_leaf", *(f"backends.cpu.sparse_kernels.{name}" for name in ROW_KERNELS)


def sparse_backend(dense: Backend, work: int) -> SparseBackend:
    """On the device of a `dense` backend. `work` is the job's `assignment_work`."""
    if isinstance(dense, NumbaBackend) and (library := SPARSE_KERNELS.get(work)):
        return KernelSparseBackend(dense, library)
    return SparseBackend(dense)


def _check(library: Library) -> None:
    random, n_rows, width = np.random.default_rng(0), 150, 1100
    is_stored = random.random((n_rows, width)) < 0.03
    starts = np.append(0, is_stored.sum(axis=1).cumsum())
    rows = Compressed(random.normal(size=starts[-1]), is_stored.nonzero()[1].copy(), starts, width)
    block = SparseBlock(np, rows, np.dtype(np.float64), np.array([0, n_rows]), weights=random.random(n_rows))
    lloyd_kernels = selector.loader.load(compiles=True)
    assert lloyd_kernels is not None
    backends = SparseBackend(ArrayBackend(HOST)), KernelSparseBackend(NumbaBackend(lloyd_kernels), library)
    with HOST.activate():
        for k in (2, 7, 21):
            expected, found = (_exercise(backend, block, k) for backend in backends)
            if not all(map(np.array_equal, found, expected)):
                raise RuntimeError(f"the kernels for sparse rows on {library.target.cpu} disagree with array code")


def _exercise(backend: SparseBackend, block: SparseBlock, k: int) -> list[np.ndarray | float]:
    """All that two mini-batch steps and two Lloyd iterations give."""
    magnitudes, centers, active = backend.magnitudes(block), block.read(slice(k))[None], np.ones(1, bool)
    shift_scale = shift_scale_of(block, magnitudes.largest, np.asarray)
    fixed_point = FixedPointScale.covering(block, magnitudes, None)
    results = absorb_twice(backend.batch_steps(block, lambda: shift_scale, fixed_point, k), centers[0])
    assigner, sums = backend.assigner(block, shift_scale, k, reused=True), backend.cluster_sums(block, fixed_point, k)
    at_once = backend.split_at_once(block, fixed_point, centers, 2, np.zeros(1)) if k == 2 else None
    for _ in range(2):
        sums.assign_and_record(assigner, centers, active)
        centers = sums.update(centers, active).centers
        results += [centers, sums.moves()()[1].copy()]
    return [*results, centers if at_once is None else at_once.centers]


SPARSE_KERNELS = LazyKernels(KernelSet(KERNELS, _check))
