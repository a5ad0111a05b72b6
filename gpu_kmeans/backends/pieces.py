"""Threads that each fetch a piece of the rows and compute on it. Reading is then shared out as computing is."""

import threading
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from gpu_kmeans.backends.device import HOST, HostDevice

PieceWork: TypeAlias = Callable[[int, slice, np.ndarray, Callable[[], bool]], None]
"""Takes the thread's number, the piece's run and its rows, and a test that says when to give up."""


class PiecePlan(NamedTuple):
    """Which rows a pass takes, and how they may be cut."""

    start: int = 0  # or the row at which the pass was paused
    windows: Container[int] | None = None  # those to read, if not all
    whole_windows: bool = False  # otherwise a piece is whole spans
    pause: Callable[[], bool] = bool  # never, by default


class SingleThreadDevice(HostDevice):
    """For the work on one piece, while the other cores have their own."""

    def n_threads(self) -> int:
        return 1

    def kernel_threads(self) -> int:
        return 1


def map_pieces(
    work: PieceWork,
    runs: Iterator[slice],
    fetch: Callable[[int, slice], np.ndarray],
    n_threads: int,
    pause: Callable[[], bool],
) -> None:
    """Take `runs` until none is left, or `pause` is true after a piece of the calling thread's. All taken are done."""
    caller, lock, paused, cancelled = threading.get_ident(), threading.Lock(), threading.Event(), threading.Event()

    def drain(thread: int) -> None:
        try:
            while not paused.is_set():
                with lock:
                    run = next(runs, None)
                if run is None:
                    return
                work(thread, run, fetch(thread, run), cancelled.is_set)
                if threading.get_ident() == caller and pause():
                    paused.set()
        except BaseException:
            paused.set()
            cancelled.set()
            raise

    HOST.map(drain, range(n_threads))
