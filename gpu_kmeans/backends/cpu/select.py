"""The backend for a job on the CPU: Lloyd's kernels if it is to have them, else array code."""

from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.cpu.backend import NumbaBackend
from gpu_kmeans.backends.cpu.lazy import LazyKernels
from gpu_kmeans.backends.cpu.library import KernelSet
from gpu_kmeans.backends.cpu.self_check import check_kernels
from gpu_kmeans.backends.device import HOST

LLOYD_KERNELS = (
    "backends.cpu.sweep.sweep",
    "backends.cpu.packing.pack_centers",
    "backends.cpu.summing.move_centers",
    "backends.cpu.scans.trial_distances",
    "backends.cpu.replay_kernel.replay",
    "backends.cpu.scans.magnitudes",
    "backends.cpu.scans.own_distances",
)


class CpuSelector(LazyKernels):
    def __init__(self) -> None:
        super().__init__(KernelSet(LLOYD_KERNELS, check_kernels))

    def select(self, work: int) -> ArrayBackend:
        """The caller reports `loader.failure`."""
        library = self._library_for(work)
        return ArrayBackend(HOST) if library is None else NumbaBackend(library)


selector = CpuSelector()
