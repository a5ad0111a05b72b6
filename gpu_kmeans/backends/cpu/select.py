"""When a job on the CPU gets the kernels. Array code gives the same bits, so this decides only the time."""

import os

from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.cpu.backend import NumbaBackend
from gpu_kmeans.backends.cpu.library import Loader
from gpu_kmeans.backends.cpu.self_check import check_kernels
from gpu_kmeans.backends.device import HOST

# These count `assignment_work`.
LARGE_WORK = 1 << 23  # a job this large waits for the compiler, once on each machine
CALL_WORK = 1 << 18  # what any job counts as, for its fixed costs
LOADING_WORK = 1 << 20  # until its jobs add up to this, a process is quicker without loading the kernels


class CpuSelector:
    def __init__(self) -> None:
        self.loader, self._work_done = Loader(check_kernels), 0

    def select(self, work: int) -> ArrayBackend:
        """A small job takes the kernels if they are at hand. Many small jobs have them compiled in the background."""
        self._work_done += work + CALL_WORK
        library = self.loader.library
        if library is None and self._work_done >= LOADING_WORK:
            library = self.loader.load(compiles=work >= LARGE_WORK)
        if library is None and self._work_done >= LARGE_WORK and self.loader.failure is None:
            self.loader.compile_in_background()
        return ArrayBackend(HOST) if library is None else NumbaBackend(library)


selector = CpuSelector()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: selector.loader.forget_threads())
