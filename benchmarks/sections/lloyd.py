"""Lloyd iterations and assignments from given centres, where every library does the same arithmetic."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.cases import Bench, Case
from benchmarks.contenders import lloyd_case, query_case
from benchmarks.results import Targets
from benchmarks.workloads import CPU_WORKLOADS, GPU_WORKLOADS, Workload, named
from gpu_kmeans.inputs.exchange import to_numpy

GPU_SPEEDUPS = {"A": 8, "B": 2.5, "C": 2.5, "D": 2.5, "E": 2, "F": 2, "G": 3, "H": 3.5, "I": 3}
LARGE_ROWS, LARGE_BYTES = 50_000, 10_000_000  # from which a fit on the CPU must be twice as fast, and no larger


def generated(bench: Bench, on_cpu: Sequence[Workload], on_gpu: Sequence[Workload]) -> Iterator[tuple[Workload, Any]]:
    for workload in map(bench.sized, on_gpu if bench.on_gpu else on_cpu):
        yield workload, workload.generate(bench.xp)


def _case(bench: Bench, workload: Workload, X: Any, targets: Targets, iterations: int = 20) -> Case:
    name = str(workload) if iterations == 20 else f"{workload}, {iterations} iterations"
    return lloyd_case(bench, name, X, X[: workload.clusters].copy(), targets, iterations)


def lloyd(bench: Bench) -> Iterator[Case]:
    """20 Lloyd iterations from the first k rows, with the data on the device.

    Our time and scikit-learn's include a last assignment. Both stop early if no label changes. The GPU peers
    cannot, so they are given only as many iterations as we took.
    """
    for workload, X in generated(bench, CPU_WORKLOADS, GPU_WORKLOADS):
        on_cpu = Targets(2 if workload.rows >= LARGE_ROWS else 1, no_more_memory=X.nbytes >= LARGE_BYTES)
        yield _case(bench, workload, X, Targets(GPU_SPEEDUPS[workload.name]) if bench.on_gpu else on_cpu)


def lloyd100(bench: Bench) -> Iterator[Case]:
    """Up to 100 Lloyd iterations, as in `lloyd`, of which the later ones move few rows."""
    for workload, X in generated(bench, named("cpu2", "cpu3", "cpu6", "cpu7", "cpu8"), GPU_WORKLOADS):
        yield _case(bench, workload, X, Targets(4 if bench.on_gpu and workload.kind != "noise" else None), 100)


def float16(bench: Bench) -> Iterator[Case]:
    """GPU only: float16 rows for every library."""
    for workload, X in generated(bench, [], [replace(each, dtype="float16") for each in GPU_WORKLOADS]):
        yield _case(bench, workload, X, Targets(1.5))
        yield _case(bench, workload, X, Targets(3), 100)


def float64(bench: Bench) -> Iterator[Case]:
    """GPU only: 20 iterations on float64 rows, as a multiple of our time on the same rows in float32."""
    for workload, X in generated(bench, [], [replace(each, dtype="float64") for each in GPU_WORKLOADS]):
        narrow = _case(bench, workload, X.astype(np.float32), Targets())
        yield replace(_case(bench, workload, X, Targets(multiple=2)), peers=[], baseline=narrow.ours)


def upload(bench: Bench) -> Iterator[Case]:
    """GPU only: 20 iterations from a NumPy array in ordinary memory to labels on the host."""
    for workload, X in generated(bench, [], GPU_WORKLOADS):
        yield _case(bench, workload, to_numpy(X), Targets(2))


def predict(bench: Bench) -> Iterator[Case]:
    """`predict` with the same centres. On a GPU the peers run their bare assignment kernels."""
    targets = Targets(1.2 if bench.on_gpu else 1)
    for workload, X in generated(bench, CPU_WORKLOADS, GPU_WORKLOADS):
        yield replace(query_case(bench, str(workload), X, workload.clusters, "predict"), targets=targets)


def score(bench: Bench) -> Iterator[Case]:
    """`score` with the same centres."""
    for workload, X in generated(bench, CPU_WORKLOADS, GPU_WORKLOADS):
        yield replace(query_case(bench, str(workload), X, workload.clusters, "score"), targets=Targets(1))


def queries(bench: Bench) -> Iterator[Case]:
    """`transform`, and a tree's `predict`."""
    for workload in map(bench.scaled, named("cpu2", "cpu6", "cpu8")):
        X, k = workload.generate(bench.xp), workload.clusters
        yield query_case(bench, f"transform, {workload.shape}", X, k, "transform")
        yield query_case(bench, f"bisecting predict, {workload.shape}", X, k, "predict", "BisectingKMeans")
