"""Fair timing of calls that share a process."""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Clock = Callable[[], float]
_IDLE_PROBE_SECONDS = 0.02
_MOST_IDLE_PROBES = 50


def processor_time() -> float:
    """Of this process and its finished children. With one thread, it is what the clock would say on a quiet machine."""
    used = os.times()
    return time.process_time() + used.children_user + used.children_system


def timed(work: Callable[[], Any], xp: Any = np, clock: Clock = time.perf_counter) -> tuple[float, Any]:
    """The seconds until `work` has returned and the device has finished, and its result."""
    wait = (lambda: None) if xp is np else xp.cuda.runtime.deviceSynchronize
    wait()
    started = clock()
    result = work()
    wait()
    return clock() - started, result


def wait_until_idle() -> None:
    """BLAS and OpenMP threads spin for a while after a call, and would take cores from whatever is timed next."""
    for _ in range(_MOST_IDLE_PROBES):
        used = time.process_time()
        time.sleep(_IDLE_PROBE_SECONDS)
        if time.process_time() - used < _IDLE_PROBE_SECONDS / 10:
            return


def take_turn(work: Callable[[], Any], xp: Any, clock: Clock, least_seconds: float) -> tuple[float, Any]:
    """The median time of as many calls as fill `least_seconds`, and the last result. With 0, one call at once."""
    if least_seconds:
        wait_until_idle()
    times: list[float] = []
    while not times or sum(times) < least_seconds:
        result = None  # Freed before the clock starts, so that the call can use its memory again.
        seconds, result = timed(work, xp, clock)
        times.append(seconds)
    return statistics.median(times), result
