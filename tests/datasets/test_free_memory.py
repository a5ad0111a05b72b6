"""The default limit: what the system says is free, and a fit under a cap that the system enforces."""

import math
import sys

import numpy as np
import pytest

from benchmarks.streaming import fit_under_cap
from gpu_kmeans import KMeans
from gpu_kmeans.backends import free_memory
from tests.datasets.conftest import write_shards

MEMINFO = {"proc/meminfo": "MemTotal:  9000 kB\nMemAvailable:    1000 kB\n"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, math.inf),
        (MEMINFO, 1_024_000),
        (
            MEMINFO
            | {"proc/self/limits": "Max data size  5000  unlimited  bytes\nMax address space  unlimited  unlimited\n"}
            | {"proc/self/status": "VmSize:\t 9 kB\nVmData:\t 1 kB\n"},
            5000 - 1024,
        ),
        (
            MEMINFO
            | {"proc/self/cgroup": "0::/pod/job\n", "groups/pod/job/memory.max": "max\n"}
            | {"groups/pod/memory.max": "900\n", "groups/pod/memory.current": "800\n"}
            | {"groups/pod/memory.stat": "anon 500\ninactive_file 200\nactive_file 100\n"},
            400,
        ),
        (
            {"proc/self/cgroup": "5:cpu:/\n4:memory:/outside/the/container\n"}
            | {"groups/memory/memory.limit_in_bytes": "700\n", "groups/memory/memory.usage_in_bytes": "200\n"},
            500,
        ),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(free_memory, "PROC", tmp_path / "proc")
    monkeypatch.setattr(free_memory, "CGROUPS", tmp_path / "groups")
    assert free_memory.free_bytes(np) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_files_four_times_larger_than_an_enforced_cap(tmp_path):
    cap = 48 << 20
    X = np.random.default_rng(0).integers(0, 256, (4 * cap // 1024, 1024), np.uint8)
    paths = write_shards(tmp_path, X, [1000, 90_000])
    capped = fit_under_cap(paths, cap, clusters=2, iterations=1)
    assert capped.sse == KMeans(2, init=X[:2], max_iter=1, tol=0, device="cpu").fit(X).inertia_
    assert capped.refused_whole
