"""Time `MiniBatchKMeans` beside scikit-learn's, and compare the SSE that each reaches.

    python -m benchmarks.minibatch [--workloads cpu3 cpu6] [--seeds 3] [--device cpu] [--cpu-time]

`fit` runs with the defaults, so each library stops when it sees fit. `partial_fit` is fed the first batches in order.
"""

import argparse
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import sklearn.cluster

import gpu_kmeans
from benchmarks.audit import audit
from benchmarks.workloads import CPU_WORKLOADS, WORKLOADS

STREAMED_BATCHES = 50


def stream(model: Any, X: np.ndarray) -> None:
    for start in range(0, len(X), model.batch_size)[:STREAMED_BATCHES]:
        model.partial_fit(X[start : start + model.batch_size])


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=[each.name for each in CPU_WORKLOADS])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for a busy machine")
    options = parser.parse_args(argv)
    clock = time.process_time if options.cpu_time else time.perf_counter
    libraries = [partial(gpu_kmeans.MiniBatchKMeans, device=options.device), sklearn.cluster.MiniBatchKMeans]
    methods = {"fit": lambda model, X: model.fit(X), "partial_fit": stream}

    print("| Workload | Method | ms | scikit-learn ms | Speed-up | Steps | scikit-learn steps | SSE ratio |")
    print("|---" * 8 + "|")
    for workload in map(WORKLOADS.__getitem__, options.workloads):
        X = workload.generate()
        for library in libraries:  # imports and compilation
            library(workload.clusters, batch_size=options.batch_size).partial_fit(X[: 3 * workload.clusters])
        for name, method in methods.items():
            figures = np.empty((options.seeds, len(libraries), 3))
            for seed, which in np.ndindex(figures.shape[:2]):
                model = libraries[which](workload.clusters, batch_size=options.batch_size, random_state=seed)
                start = clock()
                method(model, X)
                elapsed = 1000 * (clock() - start)
                sse = audit(np, X, model.cluster_centers_, model.predict(X))[0]
                figures[seed, which] = elapsed, model.n_steps_, sse
            (ms, steps, sse), (peer_ms, peer_steps, peer_sse) = figures.mean(axis=0)
            times = f"{ms:.0f} | {peer_ms:.0f} | {peer_ms / ms:.2f}"
            print(f"| {workload} | {name} | {times} | {steps:.0f} | {peer_steps:.0f} | {sse / peer_sse:.3f} |")


if __name__ == "__main__":
    main()
