"""Newly compiled kernels must agree with array code before they are used, since no CI has every processor."""

import numpy as np

from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cpu.assigner import KernelAssigner
from gpu_kmeans.backends.cpu.backend import NumbaBackend
from gpu_kmeans.backends.cpu.check_rows import FILTERS, N_CLUSTERS, near_ties
from gpu_kmeans.backends.cpu.library import Library
from gpu_kmeans.backends.device import HOST
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.protocol import Assigner, Backend
from gpu_kmeans.backends.shift_scale import shift_scale_of


def check_kernels(library: Library) -> None:
    """Raise unless each filter gives array code's bits."""
    block, centers = near_ties()
    arrays, kernels = ArrayBackend(HOST), NumbaBackend(library)
    with HOST.activate():
        shift_scale = shift_scale_of(block, arrays.magnitudes(block).largest, HOST.to_host)
        expected = _iterate(arrays, arrays.assigner(block, shift_scale, N_CLUSTERS, reused=True), block, centers[None])
        for name, kind in FILTERS.items():
            assigner = KernelAssigner(HOST, library, block, shift_scale, N_CLUSTERS, reused=True, first_filter=kind)
            if not all(map(np.array_equal, _iterate(kernels, assigner, block, centers[None]), expected)):
                raise RuntimeError(f"the {name} filter for {library.target.cpu} disagrees with array code")


def _iterate(backend: Backend, assigner: Assigner, block: Block, centers: np.ndarray) -> list[np.ndarray]:
    """The labels, distances and next centres of a few iterations."""
    cluster_sums = backend.cluster_sums(
        block, FixedPointScale.covering(block, backend.magnitudes(block), None), N_CLUSTERS
    )
    active, results = np.ones(1, bool), []
    for _ in range(3):
        cluster_sums.assign_and_record(assigner, centers, active)
        labels = np.array(cluster_sums.labels)
        distances = backend.own_distances(block, centers, labels)
        centers = cluster_sums.update(centers, active).centers
        results += [labels, distances, centers]
    return results
