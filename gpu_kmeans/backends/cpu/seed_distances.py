"""k-means++'s distances on the CPU kernels."""

import numpy as np

from gpu_kmeans.backends.arrays.backend import NARROW_FEATURES
from gpu_kmeans.backends.arrays.scoring import distance_ceiling
from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cpu.arguments import NARROW_WIDTH, Centers, Packed, Tasks, Trials
from gpu_kmeans.backends.cpu.launch import Launch, rows_of
from gpu_kmeans.backends.cpu.library import Library
from gpu_kmeans.backends.device import HostDevice
from gpu_kmeans.backends.shift_scale import ShiftScale

assert NARROW_FEATURES <= NARROW_WIDTH


class KernelTrialDistances:
    """For narrow rows, with the bits of array code."""

    def __init__(self, device: HostDevice, library: Library, block: Block, shift_scale: ShiftScale) -> None:
        self.block, self.shift_scale = block, shift_scale
        self._library, self._max_threads = library, device.kernel_threads()

    def __call__(self, candidates: np.ndarray, closest: np.ndarray | None, out: np.ndarray) -> None:
        block, n_trials = self.block, candidates.shape[1]
        limits = None if closest is None else np.ascontiguousarray(closest, out.dtype).view(np.uint8)
        scale, ceiling = np.ascontiguousarray(self.shift_scale.scale), distance_ceiling(out.dtype)
        arguments = [
            Packed(Tasks(block.span_table)),
            rows_of(block),
            Packed(Centers(np.ascontiguousarray(candidates), n_trials, None)),
            Packed(Trials(limits, out.view(np.uint8), out.dtype == np.float32, block.n_rows, scale, ceiling)),
        ]
        cycles = block.n_rows * (block.n_features + 4) * (n_trials + 4) / 3
        Launch(self._library, "trial_distances", len(block.span_table), cycles, self._max_threads).run(arguments)
