"""The process's pool of threads, and how many of them `threadpoolctl` and the environment allow."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController


class Threads:
    """Takes over BLAS's threads while any call runs: chunks in parallel are faster, and give the same bits."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._libraries = ThreadpoolController().lib_controllers
        self._taken: list[tuple[Any, int]] = []  # each BLAS library, and the threads that it had
        self.n_cores = self.count = cpu_count()
        self.pool = ThreadPoolExecutor(self.n_cores, thread_name_prefix="gpu_kmeans")

    def refresh(self) -> None:
        """Bring `count` up to date, for a call that uses no BLAS."""
        with self._lock:
            if self._users == 0:
                self._read_limits()

    def _read_limits(self) -> list[tuple[Any, int]]:
        """A limit on BLAS or on OpenMP, which scikit-learn's k-means follows, holds for us too."""
        limits = [(library, limit) for library in self._libraries if (limit := library.get_num_threads())]
        self.count = min([self.n_cores, *(limit for _, limit in limits)])
        return limits

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._taken = [(library, limit) for library, limit in self._read_limits() if library.user_api == "blas"]
                for library, _ in self._taken:
                    library.set_num_threads(1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    for library, limit in self._taken:
                        library.set_num_threads(limit)


@cache
def _threads_of(process: int) -> Threads:
    """One for each process, since threads do not survive a fork."""
    return Threads()


def process_threads() -> Threads:
    return _threads_of(os.getpid())
