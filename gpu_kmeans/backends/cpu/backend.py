"""The array backend on the host, with its hot operations taken over by compiled kernels that give the same bits."""

import numpy as np

from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.arrays.reductions import adds_in_lanes
from gpu_kmeans.backends.batch_steps import BatchSteps, LazyShiftScale
from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cpu.arguments import Centers, Labels, Output, Packed, Tasks
from gpu_kmeans.backends.cpu.assigner import KernelAssigner
from gpu_kmeans.backends.cpu.bisecting import split_at_once, split_samples
from gpu_kmeans.backends.cpu.cluster_sums import KernelClusterSums
from gpu_kmeans.backends.cpu.launch import Launch, rows_of
from gpu_kmeans.backends.cpu.library import Library
from gpu_kmeans.backends.cpu.minibatch import batch_steps
from gpu_kmeans.backends.cpu.ranking import MAX_RANKS, KernelRanker, KernelShortlistAssigner
from gpu_kmeans.backends.cpu.ranking_check import RANKING_KERNELS
from gpu_kmeans.backends.cpu.sampling import cost_sampler
from gpu_kmeans.backends.cpu.seed_distances import KernelTrialDistances
from gpu_kmeans.backends.cpu.workspace import workspace_bytes
from gpu_kmeans.backends.device import HOST, HostDevice
from gpu_kmeans.backends.fixed_point import FixedPointScale, Magnitudes
from gpu_kmeans.backends.protocol import Assigner, ClusterSums, CostSampler, TrialDistances
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.backends.splits import Splits
from gpu_kmeans.backends.work import assignment_work

# The filters' error bounds are derived for rows up to this wide.
MAX_FILTER_FEATURES = 1 << 18


class NumbaBackend(ArrayBackend):
    device: HostDevice
    checks_while_labelling = True

    def __init__(self, library: Library) -> None:
        super().__init__(HOST)
        self.library = library

    def assigner(self, block: Block, shift_scale: ShiftScale, k: int, *, reused: bool) -> Assigner:
        if block.shortlists is not None:
            if block.metric.is_builtin and (library := RANKING_KERNELS.get(_work(block, k))):
                return KernelShortlistAssigner(self, library, self.device.kernel_threads(), block, shift_scale)
        elif self.can_filter(block, k):
            return KernelAssigner(self.device, self.library, block, shift_scale, k, reused=reused)
        return super().assigner(block, shift_scale, k, reused=reused)

    def nearest_centers(
        self, block: Block, shift_scale: ShiftScale, centers: np.ndarray, m: int, prices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        k = centers.shape[1]
        if m <= MAX_RANKS and self.can_filter(block, k) and (library := RANKING_KERNELS.get(_work(block, k))):
            return KernelRanker(self.device, library, block, shift_scale, k, reused=False).rank(centers, m, prices)
        return super().nearest_centers(block, shift_scale, centers, m, prices)

    def cluster_sums(self, block: Block, fixed_point: FixedPointScale, k: int) -> ClusterSums:
        return KernelClusterSums(self.device, self.library, block, fixed_point, k)

    def trial_distances(self, block: Block, shift_scale: ShiftScale) -> TrialDistances:
        if not self._is_narrow(block):
            return super().trial_distances(block, shift_scale)
        return KernelTrialDistances(self.device, self.library, block, shift_scale)

    def batch_steps(
        self, block: Block, shift_scale: LazyShiftScale, fixed_point: FixedPointScale, k: int
    ) -> BatchSteps:
        return batch_steps(self, block, shift_scale, fixed_point, k)

    def split_samples(self, samples: np.ndarray) -> np.ndarray:
        return split_samples(samples)

    def split_at_once(
        self, block: Block, fixed_point: FixedPointScale, seeds: np.ndarray, max_iter: int, cost_tol: np.ndarray
    ) -> Splits | None:
        return split_at_once(self.device, block, fixed_point, seeds, max_iter, cost_tol)

    def span_sums(self, block: Block, values: np.ndarray) -> np.ndarray:
        sampler = cost_sampler(block, self.device.kernel_threads()) if adds_in_lanes(block) else None
        return super().span_sums(block, values) if sampler is None else sampler.span_sums(values)

    def cost_sampler(self, block: Block) -> CostSampler | None:
        return cost_sampler(block, self.device.kernel_threads())

    def magnitudes(self, block: Block) -> Magnitudes:
        found = np.empty((len(block.span_table), 2))
        self._scan("magnitudes", block, Packed(Output(found)))
        return Magnitudes.over(found)

    def _euclidean_distances(self, block: Block, centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        distances = np.empty(block.n_rows)
        packed_centers = Packed(Centers(np.ascontiguousarray(centers, np.float64), 0, None))
        packed_labels = Packed(Labels(np.ascontiguousarray(labels, np.int32)))
        self._scan("own_distances", block, packed_centers, packed_labels, Packed(Output(distances)))
        return distances

    def can_filter(self, block: Block, k: int) -> bool:
        has_room = workspace_bytes(block.n_features, k, self.library.target.tile_rows) <= self.device.spare_bytes / 2
        return block.metric.is_builtin and block.n_features <= MAX_FILTER_FEATURES and k > 1 and has_room

    def _scan(self, kernel: str, block: Block, *arguments: Packed) -> None:
        shared = [Packed(Tasks(block.span_table)), rows_of(block), *arguments]
        cycles = block.n_rows * (block.n_features + 12)
        Launch(self.library, kernel, len(block.span_table), cycles, self.device.kernel_threads()).run(shared)


def _work(block: Block, k: int) -> int:
    return assignment_work(block.n_rows, block.n_features, k)
