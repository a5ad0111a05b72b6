"""The same fits on other kinds of data: each input type and metric, awkward values, and real data."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_sample_image
from sklearn.preprocessing import normalize

from benchmarks.cases import Bench, Case, Entry
from benchmarks.contenders import (
    SKLEARN,
    fit_case,
    lloyd_case,
    lloyd_settings,
    our_fit,
    query_case,
    sklearn_fit,
    superkmeans_fit,
)
from benchmarks.results import Targets
from benchmarks.workloads import AWKWARD, Workload, tfidf, tied, write_shards
from gpu_kmeans.datasets.placement import ROW_STATE_BYTES

INPUTS = Workload("", "mix", 100_000, 31, 37)
AWKWARD_SHAPES = [Workload("", "mix", 100_000, 5, 33), Workload("", "mix", 30_000, 67, 129)]
NO_CLIFF = Targets(multiple=4)


def _count_iterations(entry: Entry) -> Entry:
    """For fits whose costs are not comparable."""
    return replace(entry, judge=lambda model: {"iterations": int(model.n_iter_)})


def inputs(bench: Bench) -> Iterator[Case]:
    """20 iterations on each input type, with weights, and under each metric. The rows start on the host.

    The multiple is of our time on a plain float32 array. scikit-learn's time includes joining the shards, and for
    cosine normalising the rows.
    """
    workload = bench.scaled(INPUTS)
    X, k = workload.generate(), workload.clusters
    settings = lloyd_settings(bench, X[:k].copy())
    plain = fit_case(bench, f"float32, {workload.shape}", X, k, **settings)
    yield plain

    def variant(name: str, ours: Entry, *peers: Entry) -> Case:
        return Case(f"{name}, {workload.shape}", ours, peers, baseline=plain.ours)

    def on(name: str, rows: Any, **changes: Any) -> Case:
        return variant(name, *(fit(bench, rows, k, **settings | changes) for fit in (our_fit, sklearn_fit)))

    yield on("float64", X.astype(np.float64))
    yield on("float16", X.astype(np.float16))
    levels = (X * 24 + 128).clip(0, 255).astype(np.uint8)
    yield on("uint8", levels, init=levels[:k].astype(np.float32))
    yield on("Fortran order", np.asfortranarray(X))
    yield on("DataFrame", pd.DataFrame(X).add_prefix("x"))
    yield on("weights", X, weights=np.random.default_rng(0).lognormal(size=len(X)).astype(np.float32))

    paths = write_shards(bench.folder, X)
    joined = Entry(
        SKLEARN,
        lambda seed: sklearn_fit(bench, np.concatenate(list(map(np.load, paths))), k, **settings).run(seed),
        plain.ours.judge,
    )
    from_shards = replace(our_fit(bench, paths, k, **settings), judge=plain.ours.judge)
    yield variant(f"{len(paths)} .npy shards", from_shards, joined)
    streamed = our_fit(bench, paths, k, memory_limit=2 * ROW_STATE_BYTES * len(X), **settings)
    yield variant("shards under the least memory_limit", replace(streamed, judge=plain.ours.judge), joined)

    on_sphere = settings | {"init": normalize(X[:k])}
    normalised = Entry(SKLEARN, lambda seed: sklearn_fit(bench, normalize(X), k, **on_sphere).run(seed))
    yield variant("cosine", *map(_count_iterations, (our_fit(bench, X, k, metric="cosine", **settings), normalised)))
    yield variant("callable metric", _count_iterations(our_fit(bench, X, k, metric=_euclidean, **settings)))


def _euclidean(rows: Any, centers: Any) -> Any:
    """As cheap as a user's metric can be, so that the library's own cost shows."""
    return abs((rows**2).sum(axis=1)[:, None] - 2 * rows @ centers.T + (centers**2).sum(axis=1)) ** 0.5


def _documents(bench: Bench) -> Iterator[tuple[str, Any, int]]:
    for documents, terms, k in [(60, 300, 3)] if bench.quick else [(20_000, 20_000, 30), (100_000, 50_000, 50)]:
        yield f"{documents:,} x {terms:,}, k={k}", tfidf(documents, terms), k


def sparse(bench: Bench) -> Iterator[Case]:
    """`KMeans` on generated TF-IDF rows in a CSR matrix, with 160 words a document: from given centres, and seeded."""
    for shape, X, k in _documents(bench):
        yield fit_case(bench, f"up to 10 iterations, {shape}", X, k, **lloyd_settings(bench, X[:k].toarray(), 10))
        yield fit_case(bench, f"KMeans, {shape}", X, k)


def sparse_others(bench: Bench) -> Iterator[Case]:
    """`BisectingKMeans` and `MiniBatchKMeans` on the rows of `sparse`, with each library's defaults."""
    targets = Targets() if bench.on_gpu else Targets(1)
    for shape, X, k in _documents(bench):
        for estimator in ("BisectingKMeans", "MiniBatchKMeans"):
            yield fit_case(bench, f"{estimator}, {shape}", X, k, targets, estimator=estimator)


def _from_drawn_rows(bench: Bench, name: str, X: np.ndarray, k: int, iterations: int = 20) -> Case:
    """Lloyd from k distinct rows: the first k of sorted rows, or of a photo, would all be alike."""
    drawn = X[np.random.default_rng(0).permutation(len(X))[: 50 * k]]
    start = drawn[np.sort(np.unique(drawn, axis=0, return_index=True)[1])[:k]]
    return lloyd_case(bench, name, bench.xp.asarray(X), bench.xp.asarray(start), iterations=iterations)


def awkward(bench: Bench) -> Iterator[Case]:
    """20 iterations on awkward values.

    The multiple is of our time for as many iterations on `mix` data of the same shape. On far groups, float32 cannot
    tell any row's nearest centre from the next. A lattice has exact ties in its first iteration, and in the `predict`
    case every row ties.
    """
    for workload in map(bench.scaled, AWKWARD_SHAPES):
        usual, k = workload.generate(), workload.clusters
        for name, spoil in AWKWARD.items():
            case = _from_drawn_rows(bench, f"{name}, {workload.shape}", spoil(usual, k, np.random.default_rng(1)), k)
            baseline = _from_drawn_rows(bench, "", usual, k, iterations=case.ours.run(0).n_iter_).ours
            yield replace(case, baseline=baseline, targets=NO_CLIFF)
        X, centers = map(bench.xp.asarray, tied(usual, k))
        case = query_case(bench, f"predict, all tied, {workload.shape}", X, k, "predict", centers=centers)
        baseline = query_case(bench, "", bench.xp.asarray(usual), k, "predict").ours
        yield replace(case, baseline=baseline, targets=NO_CLIFF)


def real(bench: Bench) -> Iterator[Case]:
    """A photo's pixels and, with `--embeddings`, sentence embeddings: 20 iterations, a seeded fit and bisecting.

    On the CPU the embeddings also get many centres, beside SuperKMeans, which is given as many iterations as we took.
    """
    sets = [("photo", load_sample_image("china.jpg").reshape(-1, 3).astype(np.float32), 64)]
    if bench.embeddings:
        sets.append(("sentences", np.load(bench.embeddings), 100))
    for name, rows, clusters in sets:
        X, k = np.ascontiguousarray(rows[:: len(rows) // bench.at_most(len(rows), 200)]), bench.at_most(clusters, 3)
        title = f"{name}, {len(X):,} x {X.shape[1]}, k={k}"
        yield _from_drawn_rows(bench, f"20 iterations, {title}", X, k)
        for estimator in ("KMeans", "BisectingKMeans"):
            yield fit_case(bench, f"{estimator}, {title}", X, k, estimator=estimator)
    if bench.embeddings and not bench.on_gpu and not bench.quick:
        X = np.load(bench.embeddings)
        case = _from_drawn_rows(bench, f"20 iterations, sentences, {len(X):,} x {X.shape[1]}, k=1024", X, 1024)
        yield replace(case, peers=[superkmeans_fit(X, 1024, case.ours.run(0).n_iter_)], targets=Targets(1.5))
