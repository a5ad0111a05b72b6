"""Time `KMeans.fit` beside its peers: the same starting centres, the same iteration limit, warm, in one run."""

import argparse
import importlib.metadata
import importlib.util
import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.audit import audit
from benchmarks.contenders import GPU_PEERS, PEERS, GpuKMeans, ScikitLearn
from benchmarks.machine import chosen_backend, describe_machine, positive
from benchmarks.memory import host_peak
from benchmarks.workloads import CPU_WORKLOADS, GPU_WORKLOADS, WORKLOADS, Workload
from gpu_kmeans.backends.select import import_cupy
from gpu_kmeans.estimators.exchange import to_numpy

COLUMNS = ["Workload", "Library", "ms", "Speed-up", "Iterations", "SSE", "Wrong labels", "Extra MB", "Allowed MB"]
LEGEND = """
Speed-up: the fastest peer's time over this one's. Times are medians, and include the last assignment for gpu_kmeans
and scikit-learn only. SSE and wrong labels are recomputed in float64. Extra MB: peak memory beyond the data, where
the library computes. Allowed MB: half the float32 data plus 32 bytes a row, to which a fixed workspace may be added."""
# Rows x columns x clusters, just above workload D. Beside GPUs, scikit-learn runs on more only if it is named.
MOST_CPU_WORK = 2**37


@dataclass(frozen=True)
class Measurement:
    seconds: float
    iterations: int
    sse: float
    wrong: int
    peak_bytes: int
    on_host: bool


def measure(library: Any, xp: Any, X: Any, clusters: int, iterations: int, repeats: int) -> Measurement:
    contender = library(X, X[:clusters].copy(), iterations)
    outcome = contender.outcome(contender.fit())  # Also the warm-up, which compiles the kernels.
    sse, wrong = audit(xp, X, xp.asarray(to_numpy(outcome.centers)), xp.asarray(to_numpy(outcome.labels)))
    time.sleep(0.5)  # BLAS's threads spin for a while after the audit, and would slow a short fit
    wait = (lambda: None) if xp is np else xp.cuda.runtime.deviceSynchronize
    times = []
    for _ in range(repeats):
        wait()
        started = time.perf_counter()
        contender.fit()
        wait()
        times.append(time.perf_counter() - started)
    peak = contender.peak(contender.fit)
    return Measurement(statistics.median(times), outcome.iterations, sse, wrong, peak, contender.peak is host_peak)


def compare(workload: Workload, xp: Any, peers: Sequence[Any], iterations: int, repeats: int) -> list[list[str]]:
    """One line of the table for each library."""
    job = xp, workload.generate(xp), workload.clusters, iterations, repeats
    measured, failed = {GpuKMeans: measure(GpuKMeans, *job)}, []
    for peer in peers:
        _release_cached_memory(xp)
        try:
            measured[peer] = measure(peer, *job)
        except Exception as error:  # A peer that cannot run a shape is a result, and goes in the table.
            print(f"{peer.name} failed on {workload.name}: {error!r}", file=sys.stderr)
            failed.append(["", peer.name, f"failed: {type(error).__name__}"])
    fastest_peer = min((measured[peer].seconds for peer in peers if peer in measured), default=None)
    allowance = workload.rows * (2 * workload.columns + 32)
    return [
        [
            str(workload) if library is GpuKMeans else "",
            library.name,
            f"{1e3 * result.seconds:,.1f}",
            f"{fastest_peer / result.seconds:.2f}" if fastest_peer else "",
            str(result.iterations),
            f"{result.sse:.8g}",
            f"{result.wrong:,}",
            f"{result.peak_bytes / 1e6:,.1f} {'host' if result.on_host else 'device'}",
            f"{allowance / 1e6:,.1f}" if library is GpuKMeans and not result.on_host else "",
        ]
        for library, result in measured.items()
    ] + failed


def _release_cached_memory(xp: Any) -> None:
    """CuPy and PyTorch each keep freed memory, which the other then cannot have."""
    if xp is not np:
        xp.get_default_memory_pool().free_all_blocks()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()


def _default_peers(workload: Workload, on_gpu: bool) -> list[Any]:
    if not on_gpu:
        return [ScikitLearn]
    peers: list[Any] = [peer for peer in GPU_PEERS if importlib.util.find_spec(peer.module)]
    if workload.rows * workload.columns * workload.clusters <= MOST_CPU_WORK:
        peers.append(ScikitLearn)
    return peers


def _print_line(cells: Sequence[str]) -> None:
    print("|", " | ".join([*cells, *[""] * (len(COLUMNS) - len(cells))]), "|", flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lloyd", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, help="default: A to I on a GPU, else the cpu ones")
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="default: those installed that suit the workload")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--iterations", type=positive, default=20)
    parser.add_argument("--repeats", type=positive, default=3, help="timed runs of each library")
    options = parser.parse_args(arguments)

    info, on_gpu = chosen_backend(parser, options.device)
    if not on_gpu and any(PEERS[name] in GPU_PEERS for name in options.peers or []):
        parser.error("flashlib and flash-kmeans are timed only on a GPU")
    xp = import_cupy() if on_gpu else np
    workloads = [WORKLOADS[name] for name in options.workloads or []] or (GPU_WORKLOADS if on_gpu else CPU_WORKLOADS)

    print(describe_machine(info))
    _print_line(COLUMNS)
    _print_line(["---"] * 2 + ["---:"] * (len(COLUMNS) - 2))
    for workload in workloads:
        peers = _default_peers(workload, on_gpu) if options.peers is None else [PEERS[name] for name in options.peers]
        _release_cached_memory(xp)
        for line in compare(workload, xp, peers, options.iterations, options.repeats):
            _print_line(line)
    print(LEGEND)


if __name__ == "__main__":
    main()
