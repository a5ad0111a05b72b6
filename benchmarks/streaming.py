"""Time a streamed iteration beside its two bounds and flash-kmeans, at ten times the rows, and under a memory cap."""

import argparse
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from benchmarks.machine import chosen_backend, describe_machine, positive
from benchmarks.timing import timed
from benchmarks.workloads import Workload, write_shards
from gpu_kmeans import KMeans, open_shards
from gpu_kmeans.backends.block import runs_of
from gpu_kmeans.backends.cpu.backend import NumbaBackend
from gpu_kmeans.backends.select import import_cupy
from gpu_kmeans.backends.staging import stream
from gpu_kmeans.datasets import placement
from gpu_kmeans.inputs.exchange import to_numpy

# With few centres the upload is the bound, and with many the arithmetic.
GPU_WORKLOADS = [Workload("few", "mix", 20_000_000, 128, 1024), Workload("many", "mix", 20_000_000, 128, 32768)]
CPU_WORKLOADS = [Workload("few", "mix", 400_000, 128, 16), Workload("many", "mix", 400_000, 128, 256)]
LEGEND = """
No row is kept resident in the streamed fits. Times are for one iteration: a fit of several, less a fit of one. Files
are in the page cache. Share: the slower of the two bounds over this time. On the CPU the resident bound scores
every row, and the other fits skip rows that cannot have moved. On a GPU only the resident one skips any. flash-kmeans
reads the same array in ordinary host memory."""


class Capped(NamedTuple):
    sse: float
    seconds: float
    peak_resident_bytes: int
    refused_whole: bool  # proof that the cap bites: an array as large as the files could not be had


def fit_under_cap(paths: Sequence[Path], cap: int, clusters: int, iterations: int, *, in_all: bool = False) -> Capped:
    """Fit with no `memory_limit` in a process that Linux allows `cap` bytes: in all, or beyond its libraries."""
    job = [str(path.resolve()) for path in paths], cap, clusters, iterations, in_all
    # Each thread's stack and BLAS buffer would count against the cap.
    environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "2" if in_all else "1")
    program = f"from benchmarks.streaming import _capped; _capped(*{job!r})"
    root = Path(__file__).parents[1]
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, cwd=root, stdout=subprocess.PIPE, check=True
    )
    return Capped(*json.loads(done.stdout))


def _capped(paths: list[str], cap: int, clusters: int, iterations: int, in_all: bool) -> None:
    import resource

    def status(name: str) -> int:
        return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    shards = open_shards(paths)
    start = shards.read(0, clusters)
    _fit(shards.read(0, 2000), start, 1, "cpu")
    limit = cap if in_all else cap + status("VmData")
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    try:
        np.empty(shards.nbytes, np.uint8)
        refused = False
    except MemoryError:
        refused = True
    seconds, model = timed(lambda: _fit(paths, start, iterations, "cpu"))
    print(json.dumps(Capped(model.inertia_, seconds, status("VmHWM"), refused)))


def _fit(X: Any, start: np.ndarray, iterations: int, device: str, limit: int | None = None) -> KMeans:
    return KMeans(len(start), init=start, max_iter=iterations, tol=0, device=device, memory_limit=limit).fit(X)


def _seconds(xp: Any, work: Callable[[], object]) -> float:
    return min(timed(work, xp)[0] for _ in range(2))  # the first also compiles, and fills the pools


def _iteration_seconds(xp: Any, fit: Callable[[int], int], iterations: int) -> float:
    """`fit` takes the most iterations to run, and returns how many it ran."""
    counts: list[int] = []
    short, long = _seconds(xp, lambda: fit(1)), _seconds(xp, lambda: counts.append(fit(1 + iterations)))
    return (long - short) / max(1, counts[0] - 1)


def _window_bytes(xp: Any) -> int:
    return placement.HOST_WINDOW_BYTES if xp is np else placement.DEVICE_WINDOW_BYTES


def _resident_seconds(xp: Any, X: Any, start: np.ndarray, iterations: int) -> float:
    return _iteration_seconds(xp, lambda most: _fit(X, start, most, "cpu" if xp is np else "cuda").n_iter_, iterations)


def _unpruned_seconds(X: np.ndarray, start: np.ndarray, iterations: int) -> float:
    """Resident on the CPU, with an assigner that keeps no bounds."""
    assigner = NumbaBackend.assigner
    with mock.patch.object(NumbaBackend, "assigner", lambda *given, reused: assigner(*given, reused=False)):
        return _resident_seconds(np, X, start, iterations)


def _streamed_seconds(xp: Any, X: Any, n_rows: int, start: np.ndarray, iterations: int) -> float:
    """Windows of the usual size, under a limit that leaves no room to keep any."""
    device, limit = "cpu" if xp is np else "cuda", 2 * placement.ROW_STATE_BYTES * n_rows
    with mock.patch.object(placement, "LEAST_WINDOW_BYTES", _window_bytes(xp)):
        return _iteration_seconds(xp, lambda most: _fit(X, start, most, device, limit).n_iter_, iterations)


def _transfer_seconds(xp: Any, paths: list[Path]) -> float:
    """On a GPU, uploads from pinned memory and nothing else. On the CPU, reading the files and nothing else."""
    shards = open_shards(paths)
    runs = runs_of(len(shards), _window_bytes(xp) // shards.row_bytes)
    if xp is np:
        return _seconds(xp, lambda: sum(1 for _ in stream(np, shards, runs)))
    import cupyx

    shape = runs[0].stop, shards.shape[1]
    pinned, target = cupyx.empty_pinned(shape, shards.dtype), xp.empty(shape, shards.dtype)
    sizes = [run.stop - run.start for run in runs]
    return _seconds(xp, lambda: [target[:size].set(pinned[:size]) for size in sizes])


def _peer_seconds(xp: Any, X: np.ndarray, start: np.ndarray, iterations: int) -> float:
    import torch

    cluster = importlib.import_module("flash_kmeans").kmeans_largeN

    def fit(most: int) -> int:
        # One GPU, as we use. With a tolerance of 0 it runs every iteration.
        centers = torch.from_numpy(start).cuda()
        cluster(torch.from_numpy(X), len(start), max_iters=most, tol=0.0, init_centroids=centers, device=centers.device)
        return most

    xp.get_default_memory_pool().free_all_blocks()
    return _iteration_seconds(xp, fit, iterations)


def compare(workload: Workload, xp: Any, folder: Path, iterations: int) -> None:
    X = to_numpy(workload.generate(xp).astype(np.float16))
    start, paths = X[: workload.clusters].copy(), write_shards(folder, X)
    resident, transfer = _resident_seconds(xp, xp.asarray(X), start, iterations), _transfer_seconds(xp, paths)
    compute = _unpruned_seconds(X, start, iterations) if xp is np else resident
    times = {"bound: resident": compute, f"bound: {'reading' if xp is np else 'upload'}": transfer}
    if xp is np:
        times["resident, with pruning"] = resident
    if xp is not np:
        times["streamed from a host array"] = _streamed_seconds(xp, X, len(X), start, iterations)
    times["streamed from .npy shards"] = _streamed_seconds(xp, paths, len(X), start, iterations)
    if xp is not np and importlib.util.find_spec("flash_kmeans"):
        times["flash-kmeans kmeans_largeN"] = _peer_seconds(xp, X, start, iterations)

    print(f"{replace(workload, dtype='float16')}\n\n| | ms | GB/s | Share |\n|---|---:|---:|---:|")
    for name, seconds in times.items():
        share = "" if name.startswith("bound") else f"{max(compute, transfer) / seconds:.0%}"
        print(f"| {name} | {1e3 * seconds:,.1f} | {X.nbytes / seconds / 1e9:.2f} | {share} |")
    if peer := times.get("flash-kmeans kmeans_largeN"):
        print(f"\nSpeed-up over flash-kmeans: {peer / times['streamed from a host array']:.2f}")
    # The same files over again are ten times the rows, and the same clustering.
    if workload.name == "few":
        tenfold = _streamed_seconds(xp, paths * 10, 10 * len(X), start, iterations)
        print(f"\nTen times the rows: {tenfold / times['streamed from .npy shards']:.1f} times as long an iteration.")
    print(flush=True)


def _report_cap(folder: Path, cap: int) -> None:
    paths = write_shards(folder, Workload("cap", "mix", 2 * cap // 5 // (4 * 512), 512, 16).generate()) * 11
    size, found = open_shards(paths).nbytes, fit_under_cap(paths, cap, 16, 2, in_all=True)
    print(
        f"CPU fit of {size / 1e6:,.0f} MB of shards in a process capped at {cap / 1e6:,.0f} MB "
        f"({size / cap:.1f} times; cap {'enforced' if found.refused_whole else 'NOT enforced'}): "
        f"{found.seconds:.1f} s, peak resident memory {found.peak_resident_bytes / 1e6:,.0f} MB."
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks streaming", description=__doc__)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument(
        "--rows", type=positive, help="default: 20 million on a GPU, else 400,000. Up to two windows are not streamed."
    )
    parser.add_argument("--iterations", type=positive, default=10)
    parser.add_argument("--cap", type=int, default=600, metavar="MB", help="0 skips the capped fit")
    parser.add_argument("--folder", type=Path, help="where to put the temporary shards")
    options = parser.parse_args(arguments)

    info, on_gpu = chosen_backend(parser, options.device)
    xp = import_cupy() if on_gpu else np
    print(describe_machine(info))
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for workload in CPU_WORKLOADS if xp is np else GPU_WORKLOADS:
            compare(replace(workload, rows=options.rows or workload.rows), xp, Path(folder), options.iterations)
        if options.cap and sys.platform == "linux":
            _report_cap(Path(folder), options.cap * 10**6)
    print(LEGEND)
