"""How the host shares a memory limit between chunks and threads."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpu_kmeans.backends.device import HOST, THREADED_BYTES
from gpu_kmeans.backends.threads import process_threads


@pytest.fixture
def many_cores(monkeypatch):
    threads = process_threads()
    with ThreadPoolExecutor(32) as pool:
        monkeypatch.setattr(threads, "count", 32)
        monkeypatch.setattr(threads, "pool", pool)
        yield


def threads_used(device):
    def identify(_):
        time.sleep(0.005)  # so that no thread takes all the items
        return threading.get_ident()

    return len(set(device.map(identify, range(64))))


@pytest.mark.usefixtures("many_cores")
@pytest.mark.parametrize("megabytes", [1, 20, 30, 200])
def test_all_threads_chunks_together_leave_room_for_temporaries(megabytes):
    device = HOST.within(megabytes << 20)
    assert threads_used(device) * device.chunk_rows(100) * 100 <= device.spare_bytes / 4


@pytest.mark.usefixtures("many_cores")
def test_a_tight_limit_takes_threads_before_it_shrinks_chunks():
    tight, free = (HOST.within(spare) for spare in (16 << 20, np.inf))
    assert tight.chunk_rows(1) == THREADED_BYTES
    assert threads_used(tight) == 1 < threads_used(free)
