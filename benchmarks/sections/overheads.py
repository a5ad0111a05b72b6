"""Where fixed costs show: small jobs, and the part of a large one that a second thread cannot share."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from threadpoolctl import ThreadpoolController

from benchmarks.cases import Bench, Case, Entry
from benchmarks.contenders import fit_case, lloyd_settings, our_fit, query_case
from benchmarks.results import Targets
from benchmarks.workloads import Workload

SMALL_FITS = [
    Workload("", "mix", 100, 2, 3, "float64"),
    Workload("", "blobs", 150, 4, 3, "float64"),
    Workload("", "mix", 500, 20, 8),
    Workload("", "mix", 1000, 4, 8),
    Workload("", "mix", 2000, 100, 5, "float64"),
    Workload("", "mix", 10_000, 8, 8),
]
FEW_ROWS = [
    Workload("", "mix", 1, 4, 3, "float64"),
    Workload("", "mix", 1, 768, 1024),
    Workload("", "mix", 10, 128, 256),
    Workload("", "mix", 30, 384, 100),
    Workload("", "mix", 100, 16, 8),
    Workload("", "mix", 100, 768, 1024),
]
THREADED = [
    Workload("", "mix", 100_000, 2, 100, "float64"),
    Workload("", "mix", 100_000, 50, 4),
    Workload("", "noise", 100_000, 128, 257),
    Workload("", "mix", 300_000, 16, 64),
    Workload("", "mix", 1_000_000, 3, 16),
]


def small(bench: Bench) -> Iterator[Case]:
    """Fits of 100 to 10,000 rows with the same `n_init`, each library with its own default seeding."""
    for workload in map(bench.sized, SMALL_FITS):
        X = workload.generate(bench.xp)
        for n_init in 1, 10:
            yield fit_case(bench, f"{workload}, n_init={n_init}", X, workload.clusters, Targets(1), n_init=n_init)


def few_rows(bench: Bench) -> Iterator[Case]:
    """`predict` on 1 to 100 rows."""
    for workload in map(bench.sized, FEW_ROWS):
        k = workload.clusters
        X = replace(workload, rows=workload.rows + 2 * k).generate(bench.xp)
        case = query_case(bench, str(workload), X[: workload.rows], k, "predict", centers=X[workload.rows :])
        yield replace(case, targets=Targets(1))


def threads(bench: Bench) -> Iterator[Case]:
    """On the CPU: our time on two threads, with our time on one as the peer's."""
    for workload in [] if bench.on_gpu else map(bench.sized, THREADED):
        X, k = workload.generate(), workload.clusters
        for name, settings in ("20 iterations", lloyd_settings(bench, X[:k])), ("default fit", {}):
            fit = our_fit(bench, X, k, **settings)
            yield Case(f"{name}, {workload}", _on(2, fit), [replace(_on(1, fit), name="one thread")], Targets(1.8))


def _on(n_threads: int, entry: Entry) -> Entry:
    controller = ThreadpoolController()  # finding the libraries takes milliseconds, so it is done once

    def run(seed: int) -> Any:
        with controller.limit(limits=n_threads):
            return entry.run(seed)

    return Entry(entry.name, run, peak=None)
