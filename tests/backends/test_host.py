"""How the NumPy backend shares a memory limit between chunks and threads."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpu_kmeans.backends import host
from gpu_kmeans.backends.layered import LayeredBackend


@pytest.fixture
def many_cores(monkeypatch):
    threads = host.process_threads()
    with ThreadPoolExecutor(32) as pool:
        monkeypatch.setattr(threads, "count", 32)
        monkeypatch.setattr(threads, "pool", pool)
        yield


def threads_used(backend):
    def identify(_):
        time.sleep(0.005)  # so that no thread takes all the items
        return threading.get_ident()

    return len(set(backend.map(identify, range(64))))


@pytest.mark.usefixtures("many_cores")
@pytest.mark.parametrize("megabytes", [1, 20, 30, 200])
def test_all_threads_chunks_together_leave_room_for_temporaries(megabytes):
    backend = host.NumpyBackend().within(megabytes << 20)
    assert threads_used(backend) * backend.chunk_rows(100) * 100 <= backend.spare_bytes / 4


@pytest.mark.usefixtures("many_cores")
def test_a_tight_limit_takes_threads_before_it_shrinks_chunks():
    tight, free = (LayeredBackend(host.NumpyBackend().within(spare)) for spare in (16 << 20, np.inf))
    assert tight.chunk_rows(1) == host.THREADED_BYTES
    assert threads_used(tight) == 1 < threads_used(free)
