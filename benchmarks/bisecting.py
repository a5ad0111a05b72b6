"""Time `BisectingKMeans.fit` beside scikit-learn's, and `fit_many` beside a loop of fits: warm, in one run."""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sklearn.cluster

from benchmarks.audit import audit
from benchmarks.machine import chosen_backend, describe_machine, positive
from benchmarks.workloads import Workload
from gpu_kmeans import BisectingKMeans, KMeans, fit_many
from gpu_kmeans.backends.select import import_cupy
from gpu_kmeans.estimators.exchange import to_numpy

CPU_TREES = [
    Workload("small", "mix", 1_000, 4, 8),
    Workload("small", "mix", 5_000, 2, 50, "float64"),
    Workload("small", "mix", 10_000, 17, 31, "float64"),
    Workload("narrow", "mix", 1_000_000, 3, 16),
    Workload("narrow", "blobs", 200_000, 16, 64),
    Workload("many leaves", "mix", 50_000, 8, 2_000),
    Workload("wide", "mix", 100_000, 128, 256),
    Workload("wide", "noise", 50_000, 128, 32),
    Workload("wide", "mix", 20_000, 769, 50),
]
GPU_TREES = [Workload("large", "mix", 1_000_000, 128, 256)]
# Problems, and one of them. The first of each list is the training of a product quantiser.
CPU_STACKS = [(8, Workload("codebooks", "mix", 10_000, 8, 256)), (1_000, Workload("tiny", "mix", 200, 2, 4))]
GPU_STACKS = [(16, Workload("codebooks", "mix", 262_144, 8, 256)), (1_000, Workload("tiny", "mix", 1_000, 16, 8))]
STACK_SETTINGS: dict[str, Any] = {"init": "random", "n_init": 1, "max_iter": 20}
LEGEND = """
Times are medians and SSEs are means, over the seeds. Speed-up: the other's time over ours. SSE ratio: ours over the
other's. Trees are grown with each library's defaults, and scikit-learn always runs on the CPU."""


def measure(fit: Callable[[int], Any], judge: Callable[[Any], float], xp: Any, seeds: int) -> tuple[float, float]:
    """The median time of `fit(seed)`, and the mean SSE that `judge` finds in its results."""
    fit(0)  # compiles the kernels
    times, errors = [], []
    for seed in range(seeds):
        started = time.perf_counter()
        result = fit(seed)
        if xp is not np:
            xp.cuda.runtime.deviceSynchronize()
        times.append(time.perf_counter() - started)
        errors.append(judge(result))
    return statistics.median(times), statistics.mean(errors)


def compare_trees(workload: Workload, xp: Any, seeds: int) -> None:
    X, k, device = workload.generate(xp), workload.clusters, "cpu" if xp is np else "cuda"
    on_host = to_numpy(X)

    def judge(model: Any) -> float:
        # scikit-learn's own inertia_ is a float32 sum. A tree's labels need not be the nearest, so none is wrong.
        return audit(xp, X, xp.asarray(model.cluster_centers_), xp.asarray(model.labels_))[0]

    ours = measure(lambda seed: BisectingKMeans(k, device=device, random_state=seed).fit(X), judge, xp, seeds)
    peer = measure(lambda seed: sklearn.cluster.BisectingKMeans(k, random_state=seed).fit(on_host), judge, xp, seeds)
    _print_line(str(workload), ours, peer)


def compare_stacks(count: int, workload: Workload, xp: Any, seeds: int) -> None:
    X, k = xp.stack([workload.generate(xp, seed) for seed in range(count)]), workload.clusters
    settings = {**STACK_SETTINGS, "device": "cpu" if xp is np else "cuda"}

    def together(seed: int) -> float:
        return fit_many(X, k, random_state=seed, **settings).inertia.sum()

    def in_turn(seed: int) -> float:
        return sum(KMeans(k, random_state=seed, **settings).fit(rows).inertia_ for rows in X)

    _print_line(f"{count:,} x {workload}", *(measure(fit, float, xp, seeds) for fit in (together, in_turn)))


def _print_head(ours: str, other: str) -> None:
    print(f"\n| Workload | {ours} ms | {other} ms | Speed-up | SSE ratio |\n| --- |{' ---: |' * 4}")


def _print_line(name: str, ours: tuple[float, float], other: tuple[float, float]) -> None:
    times = f"{1e3 * ours[0]:,.1f} | {1e3 * other[0]:,.1f} | {other[0] / ours[0]:.2f}"
    print(f"| {name} | {times} | {ours[1] / other[1]:.4f} |", flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bisecting", description=__doc__)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--seeds", type=positive, default=3, help="timed runs of each library")
    options = parser.parse_args(arguments)

    info, on_gpu = chosen_backend(parser, options.device)
    xp = import_cupy() if on_gpu else np

    print(describe_machine(info))
    _print_head("BisectingKMeans", "scikit-learn")
    for workload in GPU_TREES if on_gpu else CPU_TREES:
        compare_trees(workload, xp, options.seeds)
    _print_head("fit_many", "Loop of KMeans")
    for count, workload in GPU_STACKS if on_gpu else CPU_STACKS:
        compare_stacks(count, workload, xp, options.seeds)
    print(LEGEND)


if __name__ == "__main__":
    main()
