"""When a job gets a set of kernels. Array code gives the same bits, so this decides only the time."""

import os
import warnings

from gpu_kmeans.backends.cpu.library import KernelSet, Library, Loader
from gpu_kmeans.backends.slow_path import NUMBA_CURE, SlowPathWarning, reported_failures

# These count `assignment_work`.
LARGE_WORK = 1 << 23  # a job this large waits for the compiler, once on each machine
CALL_WORK = 1 << 18  # what any job counts as, for its fixed costs
LOADING_WORK = 1 << 20  # until its jobs add up to this, a process is quicker without loading the kernels


class LazyKernels:
    """A small job takes the kernels if they are at hand. Many small jobs have them compiled in the background."""

    def __init__(self, kernel_set: KernelSet) -> None:
        self.kernel_set, self.loader = kernel_set, Loader(kernel_set)
        self._work_done = 0
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.loader.forget_threads)

    def get(self, work: int) -> Library | None:
        """None if the job is to run on array code. If a fault is the reason, that gives one warning."""
        library = self._library_for(work)
        if self.loader.failure and str(self.loader.failure) not in reported_failures:
            reported_failures.add(str(self.loader.failure))
            message = f"gpu_kmeans is running without some CPU kernels: {self.loader.failure}. {NUMBA_CURE}"
            warnings.warn(message, SlowPathWarning, stacklevel=2)
        return library

    def _library_for(self, work: int) -> Library | None:
        self._work_done += work + CALL_WORK
        library = self.loader.library
        if library is None and self._work_done >= LOADING_WORK:
            library = self.loader.load(compiles=work >= LARGE_WORK)
        if library is None and self._work_done >= LARGE_WORK and self.loader.failure is None:
            self.loader.compile_in_background()
        return library
