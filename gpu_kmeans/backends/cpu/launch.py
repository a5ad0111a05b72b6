"""Run a kernel's tasks on several threads."""

import ctypes
import math
import struct
from collections.abc import Callable, Sequence

import numpy as np

from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cpu import arguments
from gpu_kmeans.backends.cpu.arguments import NEXT_TASK, STOP, Packed, Rows, Schedule
from gpu_kmeans.backends.cpu.library import Library
from gpu_kmeans.backends.cpu.team import own_team

# Work is counted in rough processor cycles. It decides how tasks are shared out, and changes no result.
THREAD_CYCLES = 40_000  # to prepare the work of one more thread
BATCH_CYCLES = 20_000  # between two visits to the shared counter
# The calling thread returns to Python after this much, and then after so many times as much, to see Ctrl-C or a pause.
FIRST_CALL_CYCLES, LATER_CALLS = 500_000, 16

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
    layout = values.view(np.uint8), values.size, values.itemsize, stored_type, block.n_features
    return Packed(Rows(*layout, block.index, block.weights, block.inverse_norms))


class Launch:
    """A kernel over tasks whose work is `cycles` in all. It can be run again and again."""

    def __init__(self, library: Library, kernel: str, n_tasks: int, cycles: float, max_threads: int) -> None:
        self._library, self._kernel, self._n_tasks = library, library.functions[kernel], n_tasks
        self.n_threads = min(useful_threads(cycles, max_threads), n_tasks)
        task_cycles = cycles / n_tasks + 1
        batch = math.ceil(BATCH_CYCLES / task_cycles)
        self._control = (ctypes.c_int64 * 2)()
        schedule = Schedule(ctypes.addressof(self._control), n_tasks, batch, 0)
        self._schedule = Packed(schedule).data[:-8]  # each call adds its quota
        self._quota = math.ceil(FIRST_CALL_CYCLES / (batch * task_cycles))
        self._job = _word(library.addresses[kernel]) + self._schedule + _word(n_tasks)  # helpers stay to the end

    @property
    def is_finished(self) -> bool:
        return self._control[NEXT_TASK] >= self._n_tasks

    def run(self, arguments_of: Callable[[int], Sequence[Packed]], pause: Callable[[], bool] = bool) -> None:
        """`arguments_of` a thread's number are the kernel's, with that thread's scratch.

        Once `pause` is true, threads take no more tasks, and `resume` goes on from there.
        """
        self._control[NEXT_TASK] = 0
        self.resume(arguments_of, pause)

    def resume(self, arguments_of: Callable[[int], Sequence[Packed]], pause: Callable[[], bool]) -> None:
        self._control[STOP] = 0
        groups = list(map(arguments_of, range(self.n_threads)))
        own, *others = (b"".join([each.data for each in thread]) for thread in groups)
        team = own_team(self._library) if others else None
        try:
            if team:
                team.offer([self._job + arguments for arguments in others], (groups, self._control))
            self._kernel(self._schedule + _word(self._quota) + own)
            while not self.is_finished and not pause():
                self._kernel(self._schedule + _word(LATER_CALLS * self._quota) + own)
        finally:
            if team:
                self._control[STOP] = 1
                team.collect()


def _word(number: int) -> bytes:
    return struct.pack("=Q", number)


def useful_threads(cycles: float, limit: int) -> int:
    """The number that makes `cycles / threads + threads * THREAD_CYCLES` least."""
    return max(1, min(limit, int(math.sqrt(cycles / THREAD_CYCLES))))
