"""Run a kernel's tasks on several threads."""

import ctypes
import math
import struct
from collections.abc import Callable, Sequence

import numpy as np

from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cpu import arguments
from gpu_kmeans.backends.cpu.arguments import FINISHED, SLOT_WORDS, STOP, Packed, Rows, Schedule
from gpu_kmeans.backends.cpu.library import Library
from gpu_kmeans.backends.cpu.team import own_team

# Work is counted in rough processor cycles. It decides how tasks are shared out, and changes no result.
THREAD_CYCLES = 40_000  # to prepare the work of one more thread
BATCH_CYCLES = 20_000  # between two visits to the shared counter
# The calling thread returns to Python after this much, and then after so many times as much, to see Ctrl-C or a pause.
FIRST_CALL_CYCLES, LATER_CALLS = 500_000, 16

SCHEDULE = struct.Struct(f"={len(Schedule._fields)}q")
STORED_TYPES = {
    "f": arguments.FLOAT32,
    "d": arguments.FLOAT64,
    "e": arguments.FLOAT16,
    "B": arguments.UINT8,
    "b": arguments.INT8,
}


def rows_of(block: Block) -> Packed:
    values = block.values
    stored_type = arguments.BFLOAT16 if block.bfloat16 else STORED_TYPES[values.dtype.char]
    data = values.view(np.uint8) if isinstance(values, np.ndarray) else None  # a streamed launch supplies the rows
    layout = data, math.prod(values.shape), values.dtype.itemsize, stored_type, block.n_features
    return Packed(Rows(*layout, block.index, block.weights, block.inverse_norms))


class Launch:
    """A kernel over tasks whose work is `cycles` in all. It can be run again and again."""

    def __init__(self, library: Library, kernel: str, n_tasks: int, cycles: float, max_threads: int) -> None:
        self._library, self._kernel = library, library.functions[kernel]
        self.n_threads = min(useful_threads(cycles, max_threads), n_tasks)
        task_cycles = cycles / n_tasks + 1
        batch = math.ceil(BATCH_CYCLES / task_cycles)
        quota = math.ceil(FIRST_CALL_CYCLES / (batch * task_cycles))
        self._zeros = bytes(8 * SLOT_WORDS * (1 + self.n_threads))
        self._control = bytearray(self._zeros)
        shared = ctypes.addressof(ctypes.c_char.from_buffer(self._control)), n_tasks, self.n_threads, batch
        self._first_call = SCHEDULE.pack(*shared, 0, quota)
        self._later_call = SCHEDULE.pack(*shared, 0, LATER_CALLS * quota)
        function = struct.pack("=Q", library.addresses[kernel]) if self.n_threads > 1 else b""
        # Helpers stay to the end.
        self._jobs = [function + SCHEDULE.pack(*shared, thread, n_tasks) for thread in range(1, self.n_threads)]

    @property
    def is_finished(self) -> bool:
        """Whether every task has been taken."""
        return self._control[8 * FINISHED] != 0

    def run(self, shared: Sequence[Packed], own: Sequence[Sequence[Packed]] = ()) -> None:
        """The kernel's arguments are the `shared` ones, then each thread's `own`."""
        self.rewind()
        self.resume(shared, own, pause=bool)

    def rewind(self) -> None:
        self._control[:] = self._zeros

    def resume(self, shared: Sequence[Packed], own: Sequence[Sequence[Packed]], pause: Callable[[], bool]) -> None:
        """Run the tasks that are left, until `pause` is true."""
        common = [each.data for each in shared]
        first, *others = [b"".join(common + [each.data for each in groups]) for groups in own or [()] * self.n_threads]
        team = own_team(self._library) if self._jobs else None
        try:
            if team:
                jobs = [job + arguments for job, arguments in zip(self._jobs, others, strict=False)]
                team.offer(jobs, (shared, own, self))
            self._kernel(self._first_call + first)
            while not self.is_finished and not pause():
                self._kernel(self._later_call + first)
        finally:
            if team:
                self._control[8 * STOP] = 1
                team.collect()
                self._control[8 * STOP] = 0


def useful_threads(cycles: float, limit: int) -> int:
    """The number that makes `cycles / threads + threads * THREAD_CYCLES` least."""
    return max(1, min(limit, int(math.sqrt(cycles / THREAD_CYCLES))))
