"""Scores of the clusterings at several k, and the rule that says whether one of them stands out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from gpu_kmeans.algorithms.breathing import breathe
from gpu_kmeans.algorithms.lloyd import lloyd
from gpu_kmeans.algorithms.restarts import Restarts, best_run
from gpu_kmeans.algorithms.seeding import has_breathing_seeds, points_for_breathing, seeds_from_points
from gpu_kmeans.algorithms.small_breathing import brief_effort
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.members import cluster_means, cluster_sums
from gpu_kmeans.datasets.score_sample import ScoreSample

# Rows count as at a border, or level with their centre, within a band this wide, in units of `ScoreSample.depths`.
BAND = 0.4
# Set on the data of `python -m benchmarks choosing`, where noise passes one limit or the other but not both.
MAX_BORDER = 0.6
MIN_ELBOW = 3.0
MIN_STANDARD_ERRORS = 3.0
CENTERS_AT_ONCE = 256
# A poor minimum makes a false elbow, so breathing gets more cells and runs here than for the seeds of one fit.
LEAST_CELLS, LEAST_RUNS = 400, 2


@dataclass(frozen=True, eq=False)
class Scores:
    """Each field has an entry for each k."""

    ks: np.ndarray
    sse: np.ndarray
    silhouette: np.ndarray
    calinski_harabasz: np.ndarray
    davies_bouldin: np.ndarray
    elbow: np.ndarray
    border: np.ndarray
    distinct: np.ndarray
    centers: dict[int, np.ndarray]


class Scatter(NamedTuple):
    within: float  # squared Euclidean error about the means
    n_clusters: int  # that hold any row
    davies_bouldin: float


Solver = Callable[[int], tuple[Array, Array]]
"""From k to (1, k, features) centres and their labels."""


def solver(
    data: LocalDataset, plan: Restarts, generator: np.random.RandomState, *, breathes: bool, tol: float
) -> Solver:
    """For any k up to `plan.k` + 1. If it can, breathing works on points that are found once for all k."""
    most = plan.k + 1
    points = None
    if breathes and has_breathing_seeds(data, most):
        points = points_for_breathing(data, most, generator, LEAST_CELLS)

    def solve(k: int) -> tuple[Array, Array]:
        if points is not None and k > 1:
            effort = brief_effort(points, k)
            effort = effort._replace(n_runs=max(effort.n_runs, plan.n_runs, LEAST_RUNS))
            found = lloyd(data, seeds_from_points(data, points, k, effort, generator), plan.stop, plan.on_step)
            return found.centers, found.labels
        best = best_run(data, plan._replace(k=k), generator)
        if breathes:
            # Retries double the time, and changed no suggestion on the sets of `python -m benchmarks choosing`.
            best = breathe(data, best, plan.stop, tol, generator, plan.on_step, retries=False)
        return best.centers[None], best.labels

    return solve


def _with_neighbours(ks: Sequence[int], n_rows: int) -> list[int]:
    """The k to fit for the ascending `ks`: an elbow at either end shows only against the k beyond it."""
    return sorted({1, max(1, ks[0] - 1), *ks, min(n_rows, ks[-1] + 1)})


def score_ks(data: LocalDataset, ks: Sequence[int], solve: Solver, sample: ScoreSample) -> Scores:
    """Cluster at each of the ascending `ks`. Only the sample's labels are kept, so memory does not grow with `ks`."""
    n_rows = data.n_rows
    fitted = _with_neighbours(ks, n_rows)
    sse, scatters, labellings, borders, kept = [], [], [], [], []
    for k in fitted:
        centers, labels = solve(k)
        sse.append(float(data.sse(centers, labels)[0]))
        scatters.append(_scatter(data, centers, labels))
        labellings.append(sample.labels_among(labels))
        borders.append(_border(sample.depths(centers, labels), sample.weights) if k > 1 else (np.nan, np.nan))
        kept.append(data.to_host(centers[0]).astype(data.precision))

    asked = np.searchsorted(fitted, ks)
    within, used, davies_bouldin = np.array(scatters)[asked].T
    border, standard_errors = np.array(borders)[asked].T
    with np.errstate(divide="ignore", invalid="ignore"):
        calinski_harabasz = (scatters[0].within - within) / within * (n_rows - used) / (used - 1)
        gains = np.maximum(-np.diff(sse), 0) / np.diff(fitted)
        elbow = (np.append(np.nan, gains) / np.append(gains, np.nan))[asked]
    distinct = (elbow >= MIN_ELBOW) & (border <= MAX_BORDER) & (standard_errors >= MIN_STANDARD_ERRORS) & (used == ks)
    return Scores(
        ks=np.array(ks),
        sse=np.array(sse)[asked],
        silhouette=sample.silhouettes([labellings[at] for at in asked]),
        calinski_harabasz=np.where(used > 1, calinski_harabasz, np.nan),
        davies_bouldin=davies_bouldin,
        elbow=elbow,
        border=border,
        distinct=distinct,
        centers={fitted[at]: kept[at] for at in asked},
    )


def suggest(scores: Scores) -> int | None:
    """Of the k whose clusters are distinct, the one with the best Calinski-Harabasz score.

    The silhouette would prefer a few far-apart groups to the distinct clusters within them.
    """
    candidates = np.flatnonzero(scores.distinct)
    if not len(candidates):
        return None
    best = candidates[scores.calinski_harabasz[candidates].argmax()]
    return int(scores.ks[best])


def best_candidate(scores: Scores) -> int:
    """The suggested k or, if there is none, the k that comes closest to both limits. Failing that, the least k."""
    if (suggested := suggest(scores)) is not None:
        return suggested
    with np.errstate(divide="ignore"):
        closeness = np.minimum(scores.elbow / MIN_ELBOW, MAX_BORDER / scores.border)
    return int(scores.ks[np.nan_to_num(closeness, nan=-1.0).argmax()])


def _border(depths: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The ratio of the rows' weight near borders to that near centres, and their difference in standard errors.

    Cuts through one even cloud run where rows are as dense as anywhere. Cuts between real clusters run in valleys.
    """
    edge, core = weights[depths < BAND], weights[np.abs(depths - 1) < BAND / 2]
    if not len(core):
        return np.inf, 0.0
    return edge.sum() / core.sum(), (core.sum() - edge.sum()) / np.sqrt(edge @ edge + core @ core)


def _scatter(data: LocalDataset, centers: Array, labels: Array) -> Scatter:
    """Euclidean scatter about the clusters' means. Centres can differ from those: before convergence, or by cosine."""
    means, weights = cluster_means(data, labels, centers.shape[1])
    squares = data.squared_distances(means[None], labels)
    within = float(data.weighted_sums(squares)[0])
    radii = cluster_sums(data, labels, data.xp.sqrt(squares), len(means))
    means, weights = data.to_host(means), data.to_host(weights)
    used = weights > 0
    return Scatter(within, int(used.sum()), _davies_bouldin(means[used], radii[used] / weights[used]))


def _davies_bouldin(means: np.ndarray, radii: np.ndarray) -> float:
    if len(means) < 2:
        return np.nan
    worst = np.empty(len(means))
    for at in range(0, len(means), CENTERS_AT_ONCE):
        part = slice(at, at + CENTERS_AT_ONCE)
        apart = cdist(means[part], means)
        worst[part] = ((radii[part, None] + radii) / np.where(apart > 0, apart, np.inf)).max(axis=1)
    return float(worst.mean())
