"""Whole fits, in which each library draws its own starting centres."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sklearn.cluster

import gpu_kmeans
from benchmarks.cases import Bench, Case, Entry
from benchmarks.contenders import (
    FLASH_KMEANS,
    SKLEARN,
    fit_case,
    installed,
    judge_labels,
    judge_model,
    judge_stack,
    lloyd_settings,
    our_fit,
    sklearn_fit,
)
from benchmarks.results import OURS, Targets
from benchmarks.sections.lloyd import generated
from benchmarks.workloads import Workload, distant_clusters, named, share_found
from gpu_kmeans.inputs.exchange import to_numpy

SEEDED = [
    *named("cpu1", "cpu2", "cpu3", "cpu11"),
    Workload("", "mix", 300_000, 3, 16),
    Workload("", "blobs", 50_000, 33, 101),
    Workload("", "mix", 20_000, 128, 257),
    Workload("", "mix", 5_000, 769, 50),
]
CPU_TREES = [
    Workload("", "mix", 100, 4, 3),
    Workload("", "mix", 1_000, 4, 8),
    Workload("", "mix", 5_000, 2, 50, "float64"),
    Workload("", "mix", 10_000, 17, 31, "float64"),
    Workload("", "mix", 1_000_000, 3, 16),
    Workload("", "blobs", 200_000, 16, 64),
    Workload("", "mix", 50_000, 8, 2_000),
    Workload("", "mix", 100_000, 128, 256),
    Workload("", "noise", 50_000, 128, 32),
    Workload("", "mix", 20_000, 769, 50),
]
GPU_TREES = [Workload("", "mix", 1_000_000, 128, 256)]
# Problems, and one of them. Those of k=256 are the training of a product quantiser.
CPU_STACKS = [(8, Workload("", "mix", 10_000, 8, 256)), (1_000, Workload("", "mix", 200, 2, 4))]
GPU_STACKS = [
    (32, Workload("", "mix", 75_600, 128, 1_000, "float16")),
    (16, Workload("", "mix", 262_144, 8, 256)),
    (1_000, Workload("", "mix", 1_000, 16, 8)),
]
CPU_SEEDINGS = [Workload("", "mix", 20_000, 64, 128), Workload("", "blobs", 30_000, 3, 128)]
GPU_SEEDINGS = [*named(*"DEF"), Workload("", "mix", 4_000_000, 128, 65_536)]
INITS = ["k-means++", "k-means||", "bisecting", "random", "uniform"]
MOST_PLUSPLUS_CLUSTERS = 4096  # it makes a pass over the rows for each
BATCH_ROWS, STREAMED_BATCHES = 1024, 50
BATCHED = named("cpu1", "cpu3", "cpu6", "cpu8", "cpu10")
FEW_BATCHES = [Workload("", "mix", 100, 4, 3), Workload("", "mix", 1_000, 4, 8), Workload("", "mix", 3_000, 10, 8)]
NO_LOSS = Targets(1)


def seeded(bench: Bench) -> Iterator[Case]:
    """`KMeans.fit` with each library's defaults, seeding included."""
    targets = Targets() if bench.on_gpu else Targets(2, same_sse=True, no_more_memory=True)
    for workload in map(bench.scaled, SEEDED):
        yield fit_case(bench, str(workload), workload.generate(bench.xp), workload.clusters, targets)


def bisecting(bench: Bench) -> Iterator[Case]:
    """`BisectingKMeans.fit` with each library's defaults."""
    targets = Targets() if bench.on_gpu else Targets(1.5, no_more_memory=True)
    for workload, X in generated(bench, CPU_TREES, GPU_TREES):
        own = NO_LOSS if workload.rows < 1_000 and not bench.on_gpu else targets
        yield fit_case(bench, str(workload), X, workload.clusters, own, estimator="BisectingKMeans")


def many(bench: Bench) -> Iterator[Case]:
    """`fit_many`: 20 iterations on each of a stack of problems, from its first k rows.

    The peer is a loop of scikit-learn's fits, or on a GPU flash-kmeans. The multiple is of a loop of our own fits.
    """
    for count, workload in GPU_STACKS if bench.on_gpu else CPU_STACKS:
        yield _stack_case(bench, bench.at_most(count, 2), bench.sized(workload))


def _stack_case(bench: Bench, count: int, workload: Workload) -> Case:
    xp, k = bench.xp, workload.clusters
    X = xp.stack([workload.generate(xp, seed) for seed in range(count)])
    starts = X[:, :k].copy()
    settings = lloyd_settings(bench, starts)

    def loop(name: str, fit: Callable[..., Entry]) -> Entry:
        fits = [fit(bench, rows, k, **settings | {"init": start}) for rows, start in zip(X, starts, strict=True)]
        return Entry(
            name,
            lambda seed: [each.run(seed) for each in fits],
            lambda models: judge_stack(xp, X, *zip(*((m.cluster_centers_, m.labels_) for m in models), strict=True)),
        )

    ours = Entry(
        OURS,
        lambda _: gpu_kmeans.fit_many(X, k, device=bench.device, **settings),
        lambda fits: judge_stack(xp, X, fits.centers, fits.labels),
        bench.peak,
    )
    if bench.on_gpu:
        peers = [peer.fit(xp, X, starts, settings["max_iter"]) for peer in installed((FLASH_KMEANS,))]
    else:
        peers = [loop(SKLEARN, sklearn_fit)]
    targets = Targets(1.5 if workload.dtype == "float16" else None)
    return Case(f"{count:,} of {workload}", ours, peers, targets, loop(OURS, our_fit))


def seeding(bench: Bench) -> Iterator[Case]:
    """Each `init` followed by 20 iterations, `kmeans_plusplus` alone, and breathing.

    The peer seeds by k-means++, or at random beside "random" and "uniform". The multiple is of our 20 iterations from
    given centres. "Found" is the share of 16 distant clusters, of 5 rows each, that get a centre of their own.
    """
    for workload, X in generated(bench, CPU_SEEDINGS, GPU_SEEDINGS):
        k = workload.clusters
        for init in INITS if k <= MOST_PLUSPLUS_CLUSTERS else INITS[1:]:
            case = _seeding_case(bench, f"{init}, {workload}", X, k, init)
            yield replace(case, peers=[]) if bench.on_gpu else case  # scikit-learn would take minutes

    k = bench.at_most(128, 20)
    for n_features in (2, 32):
        X = distant_clusters(bench.at_most(10_000, 200), n_features)
        for init in INITS[:3]:
            case = _seeding_case(bench, f"{init}, distant clusters, {len(X):,} x {n_features}, k={k}", X, k, init)
            yield replace(case, ours=_counting_found(case.ours), peers=list(map(_counting_found, case.peers)))

    workload = bench.scaled(CPU_SEEDINGS[0])
    X, k = workload.generate(), workload.clusters
    yield Case(
        f"kmeans_plusplus, {workload}",
        Entry(OURS, lambda s: gpu_kmeans.kmeans_plusplus(X, k, random_state=s, device=bench.device), peak=bench.peak),
        [Entry(SKLEARN, lambda seed: sklearn.cluster.kmeans_plusplus(X, k, random_state=seed))],
    )
    yield _breathing_case(bench, bench.scaled(Workload("", "blobs", 20_000, 5, 51)))


def _seeding_case(bench: Bench, name: str, X: Any, k: int, init: str) -> Case:
    peer_init = "random" if init in ("random", "uniform") else "k-means++"
    ours, baseline = (our_fit(bench, X, k, **lloyd_settings(bench, start)) for start in (init, X[-k:].copy()))
    return Case(name, ours, [sklearn_fit(bench, X, k, **lloyd_settings(bench, peer_init))], baseline=baseline)


def _counting_found(entry: Entry) -> Entry:
    return replace(entry, judge=lambda model: entry.judge(model) | {"found": share_found(to_numpy(model.labels_))})


def _breathing_case(bench: Bench, workload: Workload) -> Case:
    """Beside bkmeans if it is installed, or else beside what scikit-learn offers for a lower SSE: ten starts."""
    X, k = workload.generate(), workload.clusters
    peer = replace(sklearn_fit(bench, X, k, n_init=10), name=f"{SKLEARN}, 10 runs")
    if importlib.util.find_spec("bkmeans"):
        breathing = importlib.import_module("bkmeans").BKMeans
        peer = Entry("bkmeans", lambda seed: breathing(n_clusters=k, random_state=seed).fit(X), judge_model(np, X))
    return Case(f"breathing, {workload}", our_fit(bench, X, k, algorithm="breathing"), [peer])


def minibatch(bench: Bench) -> Iterator[Case]:
    """`MiniBatchKMeans.fit` with each library's defaults. Iterations are steps of 1,024 rows."""
    for workload in map(bench.scaled, [*FEW_BATCHES, *BATCHED]):
        targets = Targets() if bench.on_gpu else NO_LOSS
        yield fit_case(
            bench, workload.shape, workload.generate(), workload.clusters, targets, estimator="MiniBatchKMeans"
        )


def partial_fit(bench: Bench) -> Iterator[Case]:
    """`MiniBatchKMeans.partial_fit` on the first 50 batches of 1,024 rows, the seeding included."""
    for workload in map(bench.scaled, BATCHED):
        X, k = workload.generate(), workload.clusters
        ours = _streaming(bench, OURS, partial(gpu_kmeans.MiniBatchKMeans, k, device=bench.device), X)
        peer = _streaming(bench, SKLEARN, partial(sklearn.cluster.MiniBatchKMeans, k), X)
        yield Case(workload.shape, replace(ours, peak=bench.peak), [peer], Targets() if bench.on_gpu else NO_LOSS)


def _streaming(bench: Bench, name: str, estimator: Callable[..., Any], X: np.ndarray) -> Entry:
    def run(seed: int) -> Any:
        model = estimator(random_state=seed)
        for start in range(0, len(X), BATCH_ROWS)[:STREAMED_BATCHES]:
            model.partial_fit(X[start : start + BATCH_ROWS])
        return model

    return Entry(name, run, lambda model: judge_labels(bench.xp, X, model.cluster_centers_, model.predict(X)))
