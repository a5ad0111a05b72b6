"""k-means with bounds on the sizes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks.cases import Bench, Case, Entry
from benchmarks.contenders import judge_labels, lloyd_settings, our_fit
from benchmarks.memory import host_peak
from benchmarks.results import OURS, Targets
from benchmarks.workloads import Workload
from gpu_kmeans import BalancedKMeans, kmeans_plusplus
from gpu_kmeans.inputs.exchange import to_numpy

MANY_ROWS = Workload("", "mix", 1_000_000, 32, 100)
MANY_CLUSTERS = Workload("", "mix", 200_000, 64, 4096)
BESIDE_PEER = Workload("", "mix", 20_000, 32, 100)
N_SMALL_CASES = 100
EXCESS, OUTSIDE, PEAK = "relative excess over SciPy", "clusters out of bounds", "MB on the host"


def balanced(bench: Bench) -> Iterator[Case]:
    """`BalancedKMeans`: small random bounds against SciPy's optimum, and equal sizes against our own Lloyd.

    The small fits stop after 3 iterations, and their worst excess is shown. The others take 20 from the first k rows.
    """
    yield _small_cases(bench, bench.at_most(N_SMALL_CASES, 2))
    yield _beside_lloyd(bench, bench.sized(MANY_ROWS), multiple=10)


def balanced_many(bench: Bench) -> Iterator[Case]:
    """`BalancedKMeans` with thousands of equal clusters: 20 iterations from the first k rows, against our own Lloyd."""
    yield _beside_lloyd(bench, bench.sized(MANY_CLUSTERS), multiple=20, most={PEAK: 1000})


def balanced_peer(bench: Bench) -> Iterator[Case]:
    """`BalancedKMeans` with equal sizes, beside k-means-constrained if that is installed, which takes minutes.

    In each round both have the same k-means++ start.
    """
    workload = bench.sized(BESIDE_PEER)
    rows, k = workload.generate(), workload.clusters
    X = bench.xp.asarray(rows)

    @cache
    def start(seed: int) -> np.ndarray:
        return kmeans_plusplus(rows, k, random_state=seed)[0]

    def ours(seed: int) -> Any:
        return BalancedKMeans(k, init=start(seed), device=bench.device).fit(X)

    def theirs(seed: int) -> Any:
        bounds = {"size_min": len(rows) // k, "size_max": -(-len(rows) // k)}
        estimator = import_module("k_means_constrained").KMeansConstrained
        return estimator(k, init=start(seed).copy(), n_init=1, **bounds).fit(rows)

    def judge(model: Any) -> dict[str, Any]:
        return _judge_equal_sizes(bench, X, model)

    case = Case(str(workload), Entry(OURS, ours, judge, bench.peak), targets=Targets(most={OUTSIDE: 0}))
    if find_spec("k_means_constrained"):
        peer = Entry("k-means-constrained", theirs, judge, peak=None)
        case = replace(case, peers=[peer], targets=replace(case.targets, speedup=30, sse_ratio=1.003))
    yield case


def _judge_equal_sizes(bench: Bench, X: Any, model: Any) -> dict[str, Any]:
    k = len(model.cluster_centers_)
    sizes = np.bincount(to_numpy(model.labels_), minlength=k)
    sse = judge_labels(bench.xp, X, model.cluster_centers_, model.labels_)["sse"]
    return {"sse": sse, "iterations": int(model.n_iter_), OUTSIDE: int((np.abs(sizes - len(X) / k) >= 1).sum())}


def _beside_lloyd(bench: Bench, workload: Workload, multiple: float, most: dict[str, float] | None = None) -> Case:
    X, k = workload.generate(bench.xp), workload.clusters
    settings = lloyd_settings(bench, X[:k].copy())

    def run(_: int) -> tuple[Any, int]:
        """Memory is traced on the clock, which spares a further fit."""
        model = BalancedKMeans(k, device=bench.device, **settings)
        return model, host_peak(lambda: model.fit(X))

    def judge(result: tuple[Any, int]) -> dict[str, Any]:
        return _judge_equal_sizes(bench, X, result[0]) | {PEAK: result[1] / 1e6}

    targets = Targets(multiple=multiple, most={OUTSIDE: 0} | (most or {}))
    return Case(str(workload), Entry(OURS, run, judge, None), [], targets, our_fit(bench, X, k, **settings))


def _small_cases(bench: Bench, count: int) -> Case:
    random, problems = np.random.default_rng(0), []
    for _ in range(count):
        k = int(random.integers(2, 16))
        sizes = random.integers(1, 12, size=k)
        X = random.normal(size=(sizes.sum(), 2)).round(random.choice([0, 8]))  # half have duplicates and ties
        below, above = random.integers(3, size=(2, k))
        problems.append((X, {"n_clusters": k, "size_min": np.maximum(sizes - below, 1), "size_max": sizes + above}))

    def run(seed: int) -> list[Any]:
        settings = {"n_init": 1, "max_iter": 3, "device": bench.device, "random_state": seed}
        return [BalancedKMeans(**bounds, **settings).fit(X) for X, bounds in problems]

    def judge(models: list[Any]) -> dict[str, Any]:
        excess, outside = 0.0, 0
        for (X, _), model in zip(problems, models, strict=True):
            costs, sizes = cdist(X, model.cluster_centers_, "sqeuclidean"), np.bincount(model.labels_)
            found = costs[np.arange(len(X)), model.labels_].sum()
            excess = max(excess, (found - _optimum(costs, model.size_min, model.size_max)) / max(found, 1))
            outside += int(((sizes < model.size_min) | (sizes > model.size_max)).sum())
        return {EXCESS: excess, OUTSIDE: outside}

    targets = Targets(most={EXCESS: 1e-12, OUTSIDE: 0})
    return Case(f"{count} small random cases", Entry(OURS, run, judge, None), targets=targets)


def _optimum(costs: np.ndarray, size_min: np.ndarray, size_max: np.ndarray) -> float:
    """Each cluster has `size_max` places. Rows of no cost take up the spare ones, but never its first `size_min`."""
    places = np.repeat(np.arange(len(size_max)), size_max)
    is_spare = np.concatenate([np.arange(high) >= low for low, high in zip(size_min, size_max, strict=True)])
    fillers = np.tile(np.where(is_spare, 0, np.inf), (len(places) - len(costs), 1))
    table = np.concatenate([costs[:, places], fillers])
    return float(table[linear_sum_assignment(table)].sum())
