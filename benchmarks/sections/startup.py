"""What a first fit costs, and what later shapes compile."""

import importlib
import importlib.util
import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.cases import Bench
from benchmarks.results import OURS, Measurement, Row, Targets
from benchmarks.sections import commands
from benchmarks.timing import timed
from benchmarks.workloads import WORKLOADS, Workload
from gpu_kmeans import KMeans
from gpu_kmeans.backends.select import import_cupy

CACHES = "TRITON_CACHE_DIR", "CUPY_CACHE_DIR", "NUMBA_CACHE_DIR"
# Factors on the first fit's rows and clusters. The near ones should be in its size classes; the far ones may not be.
NEAR = {"a new n": (0.900001, 1), "a new k": (1, 0.97)}
FAR = {"a far smaller n and k": (0.01, 0.01), "a far larger k": (1, 9)}


def _compiled() -> int:
    return sum(1 for cache in CACHES for _ in Path(os.environ[cache]).rglob("*.cubin"))


def fit_in_turn(device: str, workloads: list[Workload]) -> None:
    """Runs in the new process. Prints each fit's seconds, and the kernels that it added to the caches."""
    xp = np if device == "cpu" else import_cupy()
    if xp is not np and importlib.util.find_spec("triton"):
        importlib.import_module("triton")
    figures = []
    for workload in workloads:
        X = xp.asarray(workload.generate())  # Made on the host, so that this compiles nothing.
        model = KMeans(workload.clusters, max_iter=20, device=device, random_state=0)
        before = _compiled()
        figures.append((timed(partial(model.fit, X), xp)[0], _compiled() - before))
    print(json.dumps(figures))


def startup(bench: Bench) -> Iterator[Row]:
    """A first seeded fit of 20 iterations in a new process, imports aside. One run each, by the clock.

    On a GPU, starting CUDA and uploading the rows are off the clock too. The first process starts with
    empty kernel caches, and goes on to other shapes.
    """
    first = bench.sized(WORKLOADS["D" if bench.on_gpu else "cpu6"])

    def new_process(caches: str, jobs: dict[str, tuple[Workload, Targets]]) -> Iterator[Row]:
        workloads = [workload for workload, _ in jobs.values()]
        program = f"from {__name__} import Workload, fit_in_turn\nfit_in_turn({bench.device!r}, {workloads!r})"
        printed, _ = commands.run_python(program, bench.folder, **{name: str(Path(caches, name)) for name in CACHES})
        for name, (seconds, count) in zip(jobs, json.loads(printed.splitlines()[-1]), strict=True):
            figures = {"compilations": [count]} if bench.on_gpu else {}
            workload, targets = jobs[name]
            yield Row(f"{name}, {workload.shape}", Measurement(OURS, seconds, figures=figures), targets=targets)

    caches = tempfile.mkdtemp(dir=bench.folder)
    if not bench.on_gpu:
        yield from new_process(caches, {"first fit, cold cache": (first, Targets(seconds=10))})
        jobs = {"first fit, warm cache": (first, Targets()), "then the same again": (first, Targets())}
        yield from new_process(caches, jobs)
        return
    jobs = {"first fit, cold caches": (first, Targets(seconds=6))}
    for name, (rows, clusters) in (NEAR | FAR).items():
        k = max(2, int(first.clusters * clusters))
        other = replace(first, rows=max(10 * k, int(first.rows * rows) | 1), clusters=k)
        jobs[f"then {name}"] = other, Targets(compilations=0 if name in NEAR else None)
    yield from new_process(caches, jobs)
    yield from new_process(caches, {"first fit, warm caches": (first, Targets(seconds=1.5))})
