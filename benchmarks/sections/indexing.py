"""The steps of a vector index: very many centres, and each row's nearest few."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks.cases import Bench, Case, Entry
from benchmarks.contenders import installed, judge_labels, lloyd_settings, our_fit, superkmeans_fit
from benchmarks.results import OURS, Targets
from benchmarks.workloads import Workload
from gpu_kmeans import KMeans
from gpu_kmeans.inputs.exchange import to_numpy

RANKED = [
    Workload("", "mix", 50_000, 128, 4096),
    Workload("", "mix", 20_000, 768, 1000),
    Workload("", "mix", 50_000, 64, 1000),
    Workload("", "noise", 50_000, 96, 500),
    Workload("", "mix", 50_000, 128, 256),
    Workload("", "mix", 100_000, 32, 100),
]
MANY_CENTERS = Workload("", "mix", 200_000, 96, 16_384)
N_QUERIES, N_NEIGHBORS, N_PROBES = 1000, 10, 8


def nearest(bench: Bench) -> Iterator[Case]:
    """`nearest(X, 8)` beside FAISS's flat search of the centres, on the CPU. The baseline is `predict`."""
    for workload in map(bench.scaled, RANKED):
        yield _nearest_case(bench, str(workload), workload.generate(bench.xp), workload.clusters)
    if bench.embeddings:
        X = bench.xp.asarray(np.load(bench.embeddings))
        yield _nearest_case(bench, f"embeddings, {len(X):,} x {X.shape[1]}, k=1024", X, 1024)


def _nearest_case(bench: Bench, name: str, X: Any, k: int) -> Case:
    model, m = our_fit(bench, X, k, **lloyd_settings(bench, X[:k], 2)).run(0), min(8, k)
    rows, centers = to_numpy(X), to_numpy(model.cluster_centers_)

    def search(_: int) -> Any:
        return import_module("faiss").knn(rows, centers, m)

    ours = Entry(OURS, lambda _: model.nearest(X, m), peak=bench.peak)
    baseline = Entry("predict", lambda _: model.predict(X))
    return Case(name, ours, [Entry("FAISS", search, peak=None)], Targets(1, multiple=2), baseline)


def shortlist(bench: Bench) -> Iterator[Case]:
    """`algorithm="shortlist"` beside SuperKMeans on all rows, with its labelling. On a GPU the peers run Lloyd.

    With `--embeddings`, at k=1,024: 20 iterations from drawn rows, beside the flat mode. The baseline is our Lloyd from
    the same rows. Recall is that of the 10 nearest neighbours of 1,000 held-out rows, in the 8 nearest lists.
    At k=16,384: 5 iterations from two levels, beside the hierarchical mode, which takes as many at its fine level.
    It then labels the rows exactly by `assign`, or roughly by `assign_training_points`.
    """
    workload = bench.scaled(MANY_CENTERS)
    sets = [(str(workload), workload.generate(bench.xp))]
    if bench.embeddings and not bench.quick:
        X = np.random.default_rng(0).permutation(np.load(bench.embeddings))
        yield _beside_lloyd(bench, X[N_QUERIES:], X[:N_QUERIES], 1024)
        if len(X) >= 2 * workload.clusters:
            sets.append((f"embeddings, {len(X):,} x {X.shape[1]}, k={workload.clusters}", bench.xp.asarray(X)))
    for name, X in sets:
        k = workload.clusters
        ours = our_fit(bench, X, k, algorithm="shortlist", max_iter=5)
        if bench.on_gpu:
            yield Case(name, ours, [peer.fit(bench.xp, X, X[:k], 5) for peer in installed()])
        elif find_spec("superkmeans") is None:
            yield Case(f"{name}, without SuperKMeans", ours)
        else:
            yield Case(name, ours, [_two_level_peer(X, k, "assign")], Targets(1, sse_ratio=1))
            yield Case(f"{name}, its rough labels", ours, [_two_level_peer(X, k, "assign_training_points")])


def _two_level_peer(X: np.ndarray, k: int, labelling: str) -> Entry:
    def run(seed: int) -> Any:
        options = {"hierarchical": True, "sampling_fraction": 1.0, "seed": seed}
        model = import_module("superkmeans").SuperKMeans(k, X.shape[1], **options)
        centers = model.train(X)
        return centers, getattr(model, labelling)(X, centers).astype(np.int32)

    return Entry("SuperKMeans", run, lambda found: judge_labels(np, X, *found), None)


def _beside_lloyd(bench: Bench, rows: np.ndarray, queries: np.ndarray, k: int) -> Case:
    X = bench.xp.asarray(rows)
    settings = lloyd_settings(bench, X[:k])
    lloyd, ours = our_fit(bench, X, k, **settings), our_fit(bench, X, k, algorithm="shortlist", **settings)
    neighbors = KMeans.from_centers(rows).nearest(queries, N_NEIGHBORS)[0]

    def recall(model: Any) -> float:
        probed, lists = model.nearest(queries, N_PROBES)[0], to_numpy(model.labels_)[neighbors]
        return 100 * float((lists[:, :, None] == probed[:, None]).any(axis=2).mean())

    reference = lloyd.run(0)

    def judge(model: Any) -> dict[str, Any]:
        return ours.judge(model) | {
            "% SSE over Lloyd's": 100 * (model.inertia_ / reference.inertia_ - 1),
            "points of recall lost": recall(reference) - recall(model),
        }

    if bench.on_gpu:
        peers = [peer.fit(bench.xp, X, X[:k], reference.n_iter_) for peer in installed()]
    else:
        peers = [superkmeans_fit(rows, k, reference.n_iter_)]
    targets = Targets(None if bench.on_gpu else 3, most={"% SSE over Lloyd's": 0.3, "points of recall lost": 1})
    return Case(f"embeddings, {len(X):,} x {X.shape[1]}, k={k}", replace(ours, judge=judge), peers, targets, lloyd)
