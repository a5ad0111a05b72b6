"""The threads that help one calling thread with its kernels.

Waking a thread and passing it Python's lock takes as long as a small pass over the rows, and threads would queue for
that lock. So a helper stays in compiled code between launches, and goes back to the pool only when none comes.
"""

import contextlib
import ctypes
import os
import threading
import time

import numpy as np

from gpu_kmeans.backends.cpu.arguments import BUSY, SLOT_WORDS, address
from gpu_kmeans.backends.cpu.library import Library
from gpu_kmeans.backends.threads import process_threads

_local = threading.local()


class Team:
    def __init__(self, library: Library) -> None:
        self.library, self.process, self._threads = library, os.getpid(), process_threads()
        self._mailboxes = np.zeros((self._threads.n_cores, SLOT_WORDS), np.int64)
        self._address = address(self._mailboxes)
        self._awake = [False] * len(self._mailboxes)
        self._jobs: object = None
        self._n_offered = 0

    def offer(self, jobs: list[bytes], arrays: object) -> None:
        """Let helpers start on jobs of one size. Their `arrays` are kept alive until `collect`."""
        if self._n_offered:  # an interrupt came before the last launch could collect
            self.collect()
        assert len(jobs) <= len(self._mailboxes)
        buffer = bytearray().join(jobs)
        self._jobs, self._n_offered = (buffer, arrays), len(jobs)
        self.library.functions["offer"](
            self._address, len(jobs), ctypes.addressof(ctypes.c_char.from_buffer(buffer)), len(jobs[0])
        )
        for helper in range(len(jobs)):
            if not self._awake[helper]:
                with contextlib.suppress(RuntimeError):  # Python is shutting down, so the caller does all the tasks
                    self._threads.pool.submit(self._serve, helper)
                    self._awake[helper] = True

    def collect(self) -> None:
        """Return once no helper works on a job."""
        while self._n_offered:
            self.library.functions["collect"](self._address, self._n_offered)
            if any(self._mailboxes[: self._n_offered, BUSY].tolist()):
                time.sleep(0)  # a helper that has lost its core may need this one
            else:
                self.library.functions["collect"](self._address, self._n_offered)  # orders its last writes before ours
                self._jobs, self._n_offered = None, 0

    def _serve(self, helper: int) -> None:
        while True:
            self._awake[helper] = True
            self.library.functions["serve"](address(self._mailboxes[helper]))
            self._awake[helper] = False
            if not self._mailboxes[helper, 0]:  # a job that came just now was counted on this thread
                return


def own_team(library: Library) -> Team:
    """The calling thread's, which serves every library. A forked child has none of its parent's helpers."""
    team = getattr(_local, "team", None)
    if team is None or team.process != os.getpid():
        team = _local.team = Team(library)
    return team
