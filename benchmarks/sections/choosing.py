"""How long `choose_k` takes, and what it suggests where the number of clusters is known."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sklearn.cluster
from sklearn import metrics
from sklearn.datasets import make_blobs

from benchmarks.cases import Bench, Case, Entry
from benchmarks.contenders import SKLEARN
from benchmarks.results import OURS
from benchmarks.workloads import Workload
from gpu_kmeans import choose_k
from gpu_kmeans.algorithms.choosing import MAX_BORDER, MIN_ELBOW

TIMED = [
    Workload("", "blobs", 150, 4, 12, "float64"),
    Workload("", "blobs", 2_000, 2, 12),
    Workload("", "mix", 30_000, 19, 12),
    Workload("", "mix", 200_000, 5, 8),
]
SILHOUETTE_ROWS = 3_000  # as `choose_k` takes for these k
LABELLED = {"s1": 15, "s2": 15, "s4": 15, "a1": 20, "unbalance": 8}


class Known(NamedTuple):
    make: Callable[[np.random.Generator], np.ndarray]
    k: int | None = None


def separated(n_rows: int, n_features: int, k: int, distance: float) -> Known:
    """Unit Gaussians whose centres are all `distance` apart."""
    centers = np.eye(k, n_features) * distance / 2**0.5
    return Known(lambda rng: make_blobs(n_rows, centers=centers, random_state=rng.integers(1 << 31))[0], k)


GENERATED = {
    "uniform-1d": Known(lambda rng: rng.random((2000, 1))),
    "uniform-2d": Known(lambda rng: rng.random((3000, 2))),
    "uniform-2d-small": Known(lambda rng: rng.random((100, 2))),
    "uniform-3d": Known(lambda rng: rng.random((2000, 3))),
    "uniform-50d-small": Known(lambda rng: rng.random((100, 50))),
    "gaussian-2d": Known(lambda rng: rng.normal(size=(2000, 2))),
    "gaussian-long": Known(lambda rng: rng.normal(size=(1000, 10)) * [8, *[1] * 9]),
    "lognormal": Known(lambda rng: rng.lognormal(size=(1000, 3))),
    "two-close": separated(1000, 2, 2, 4),
    "three-small": separated(60, 3, 3, 8),
    "six-wide": separated(1500, 100, 6, 6),
}


def choosing(bench: Bench) -> Iterator[Case]:
    """`choose_k` beside a loop of scikit-learn's fits and scores, and then what it suggests on known data.

    Each seed draws the generated sets anew. Elbow and border are those at the true k or, for noise, at the k that
    came closest to being suggested. `--data` adds Fränti and Sieranoja's sets.
    """
    for workload in map(bench.scaled, TIMED):
        yield _beside_a_loop(bench, workload)
    sets = {"three-small": GENERATED["three-small"]} if bench.quick else dict(GENERATED)
    if folder := bench.labelled_sets:
        sets |= {name: _read(folder / "sipu" / f"{name}.data.gz", k) for name, k in LABELLED.items()}
    for name, known in sets.items():
        yield _on_known_data(bench, name, known)


def _read(path: Path, k: int) -> Known:
    X = np.loadtxt(path)
    return Known(lambda _: X, k)


def _ours(bench: Bench, rows: Callable[[int], np.ndarray], ks: range) -> Entry:
    return Entry(OURS, lambda seed: choose_k(rows(seed), ks, device=bench.device, random_state=seed), peak=bench.peak)


def _beside_a_loop(bench: Bench, workload: Workload) -> Case:
    X, ks = workload.generate(), range(2, workload.clusters + 1)

    def loop(seed: int) -> None:
        for k in ks:
            labels = sklearn.cluster.KMeans(k, random_state=seed).fit_predict(X)
            metrics.silhouette_score(X, labels, sample_size=SILHOUETTE_ROWS, random_state=seed)
            metrics.calinski_harabasz_score(X, labels)
            metrics.davies_bouldin_score(X, labels)

    name = f"{workload.kind}, {len(X):,} x {workload.columns}, k=2 to {ks[-1]}"
    return Case(name, _ours(bench, lambda _: X, ks), [Entry(SKLEARN, loop)])


def _on_known_data(bench: Bench, name: str, known: Known) -> Case:
    def judge(choice: Any) -> dict[str, Any]:
        closeness = np.minimum(choice.elbow / MIN_ELBOW, MAX_BORDER / np.maximum(choice.border, 1e-9))
        at = np.nanargmax(closeness) if known.k is None else np.searchsorted(choice.ks, known.k)
        scores = {"elbow": float(choice.elbow[at]), "border": float(choice.border[at])}
        return {"suggested": str(choice.suggested or "none"), **scores}

    rows = cache(lambda seed: known.make(np.random.default_rng(seed)))
    ours = _ours(bench, rows, range(2, max(12, (known.k or 0) + 5) + 1))
    return Case(f"{name}, true k: {known.k or 'none'}", replace(ours, judge=judge, peak=None))
