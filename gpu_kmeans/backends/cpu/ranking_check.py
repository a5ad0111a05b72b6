"""The set of kernels behind `ranking.py`, and the check that they must pass once compiled."""

from dataclasses import replace

import numpy as np

from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.cpu.check_rows import FILTERS, N_CLUSTERS, near_ties
from gpu_kmeans.backends.cpu.lazy import LazyKernels
from gpu_kmeans.backends.cpu.library import KernelSet, Library
from gpu_kmeans.backends.cpu.ranking import KernelRanker, KernelShortlistAssigner
from gpu_kmeans.backends.device import HOST
from gpu_kmeans.backends.shift_scale import shift_scale_of


def check_ranking(library: Library) -> None:
    (block, points), arrays, active = near_ties(), ArrayBackend(HOST), np.ones(1, bool)
    centers, prices = points[None], np.arange(N_CLUSTERS)[None] % 3 * 20.0
    with HOST.activate():
        shift_scale = shift_scale_of(block, arrays.magnitudes(block).largest, HOST.to_host)
        expected = arrays.nearest_centers(block, shift_scale, centers, 3, prices)
        for name, kind in FILTERS.items():
            ranker = KernelRanker(HOST, library, block, shift_scale, N_CLUSTERS, reused=False, first_filter=kind)
            if not all(map(np.array_equal, ranker.rank(centers, 3, prices), expected)):
                raise RuntimeError(f"the {name} ranking for {library.target.cpu} disagrees with array code")
        listed = replace(block, shortlists=expected[0])
        reference = arrays.assigner(listed, shift_scale, N_CLUSTERS, reused=True)
        assigner = KernelShortlistAssigner(arrays, library, 1, listed, shift_scale)
        for moved in (centers, centers * 1.01, centers + 0.1):
            if not np.array_equal(assigner.assign(moved, active), reference.assign(moved, active)):
                raise RuntimeError(f"the shortlists for {library.target.cpu} disagree with array code")


_PATHS = "backends.cpu.ranking_kernels.rank", "backends.cpu.packing.pack_centers"
RANKING_KERNELS = LazyKernels(KernelSet((*_PATHS, "backends.cpu.ranking_kernels.nearest_listed"), check_ranking))
