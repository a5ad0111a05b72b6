"""Starting centres. Each method seeds every segment, drawing from that segment's own generator."""

import numpy as np

from gpu_kmeans.algorithms.bisecting import bisecting_seeds
from gpu_kmeans.algorithms.kmeans_parallel import ROUNDS, cell_means, kmeans_parallel, round_size
from gpu_kmeans.algorithms.restarts import Seeding
from gpu_kmeans.algorithms.small_breathing import (
    Effort,
    Points,
    breathe_on_points,
    brief_effort,
    can_breathe_on_host,
    distinct_points,
    rows_breathe_on_host,
)
from gpu_kmeans.backends.block import Array, runs_of
from gpu_kmeans.backends.seed_distances import plusplus_draws, usual_trials
from gpu_kmeans.backends.work import assignment_work
from gpu_kmeans.datasets.few_rows import MANY_ROWS, has_few_rows, rows_on_host, small_problems, sort_keys
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Dataset, Generators
from gpu_kmeans.datasets.sampling import distinct_rows

# Up to this `assignment_work`, with 8 more clusters for a run's overhead, ten runs take milliseconds.
SMALL_JOB = 1 << 20
# k-means++ makes a pass for each centre. On the CPU, over six sets of 2 to 200 columns and ten seeds, a whole fit from
# k-means|| took 1.03 times as long at 8 centres and 0.89 times at 12, and its SSE was mostly lower.
FEW_CLUSTERS = 10
# k-means|| peaked this many float32 copies of the centres above k-means++, on 50,000 x 50,000 TF-IDF at k=50.
CANDIDATE_COPIES = 14


def plusplus_positions(data: Dataset, k: int, generators: Generators, n_trials: int | None = None) -> np.ndarray:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007), as (segments, k) positions.

    For each centre, of a few rows drawn in proportion to their cost, take the one that lowers the total most.
    """
    n_trials = n_trials or usual_trials(k)
    draws = plusplus_draws(generators, k, n_trials)
    if _has_few_dense_rows(data):
        return _plusplus_on_few_rows(data, k, draws, n_trials)
    seed_distances = data.seed_distances()
    chosen = np.empty((data.n_segments, k), np.int64)
    for center, fractions in enumerate(np.split(draws, np.arange(1, draws.shape[1], n_trials), axis=1)):
        candidates = seed_distances.sample(fractions)
        if center:
            # Once every row that counts is a centre, repeat one rather than take a row without weight.
            candidates = np.where(seed_distances.total()[:, None] > 0, candidates, chosen[:, :1])
        winners = seed_distances.trial(data.centers_at(candidates)).argmin(axis=1)
        seed_distances.keep(winners)
        chosen[:, center] = candidates[np.arange(data.n_segments), winners]
    return chosen


def _has_few_dense_rows(data: Dataset) -> bool:
    """Whether they are on the host, in segments of one size."""
    is_plain = data.xp is np and data.metric.is_builtin and data.row_width >= data.n_features
    return is_plain and has_few_rows(data) and (data.n_segments == 1 or not np.ptp(data.sizes))


def _plusplus_on_few_rows(
    data: Dataset, k: int, draws: np.ndarray, n_trials: int, *, sorts: bool = False
) -> np.ndarray:
    """The same draws, with all the steps of a segment in one call. With `sorts`, rows and results go by `sort_keys`."""
    size, width = int(data.sizes[0]), data.n_features
    chosen = np.empty((data.n_segments, k), np.int64)
    for run in runs_of(data.n_segments, data.chunk_rows(32 * size * (width + 1))):
        rows, weights = rows_on_host(data, slice(run.start * size, run.stop * size))
        starts = data.offsets[run, None] - run.start * size
        if sorts:
            order = sort_keys(rows).reshape(-1, size).argsort(axis=1, kind="stable") + starts
            rows, weights = rows.take(order, axis=0), weights.take(order)
        work = assignment_work(weights.size, width, k * n_trials)
        problems = small_problems(rows.reshape(-1, size, width), weights.reshape(-1, size), work)
        found = problems.plusplus(draws[run], k, n_trials) + starts
        chosen[run] = run.start * size + (order.take(np.sort(found, axis=1)) if sorts else found)
    return chosen


def plusplus(data: Dataset, k: int, generators: Generators) -> Array:
    return data.centers_at(plusplus_positions(data, k, generators))


def random_rows(data: Dataset, k: int, generators: Generators) -> Array:
    """k different rows, drawn in proportion to their weight. Too few rows with any weight are repeated."""
    return data.centers_at(distinct_rows(data, k, generators))


def uniform(data: Dataset, k: int, generators: Generators) -> Array:
    """Points drawn evenly within each column's range."""
    ranges = zip(generators, *data.column_ranges(), strict=True)
    points = [generator.uniform(low, high, (k, data.n_features)) for generator, low, high in ranges]
    return data.as_centers(np.stack(points))


def is_small(data: Dataset, k: int) -> bool:
    rows = int(data.sizes.max())
    return not data.distributed and rows < MANY_ROWS and assignment_work(rows, data.n_features, k + 8) <= SMALL_JOB


def _has_room_for_candidates(data: Dataset, k: int) -> bool:
    """Candidates are dense. Beside sparse rows they may take about as much memory as the rows, and no more."""
    width = data.row_width
    return width >= data.n_features or CANDIDATE_COPIES * k * data.n_features <= width * int(data.sizes.max())


def auto(data: Dataset, k: int, generators: Generators) -> Array:
    """The default. The choice depends on the shape alone, except that distributed data never gets k passes."""
    if not is_small(data, k):
        if data.distributed or (k > FEW_CLUSTERS and _has_room_for_candidates(data, k)):
            return kmeans_parallel(data, k, generators)
        return plusplus(data, k, generators)
    # Drawn and numbered in sorted order, seeds ignore the order of the rows, and a weight of 2 acts like two rows.
    if _has_few_dense_rows(data):
        draws = plusplus_draws(generators, k, usual_trials(k))
        return data.centers_at(_plusplus_on_few_rows(data, k, draws, usual_trials(k), sorts=True))
    assert isinstance(data, LocalDataset)  # a distributed job is never small
    keys = sort_keys(rows_on_host(data, slice(0, data.n_rows))[0])
    ordered = data.select(np.lexsort((keys, np.arange(data.n_segments).repeat(data.sizes))), data.sizes)
    return ordered.centers_at(np.sort(plusplus_positions(ordered, k, generators), axis=1))


def _fine_round_size(data: Dataset, k: int) -> int:
    """Twice the usual, so that few cells straddle two clusters. On a3 twice over, 30 runs in 30 found all, not 25."""
    return round_size(data, 2 * k)


def has_breathing_seeds(data: Dataset, k: int) -> bool:
    if rows_breathe_on_host(data, k):
        return True
    return _has_room_for_candidates(data, 2 * k) and can_breathe_on_host(data, ROUNDS * _fine_round_size(data, k), k)


def points_for_breathing(data: Dataset, k: int, generator: np.random.RandomState, least_cells: int = 0) -> Points:
    """One segment's rows if they are few, else the cells of k-means||. They serve for up to k centres."""
    if rows_breathe_on_host(data, k):
        return distinct_points(data)
    batch = _fine_round_size(data, k)
    if can_breathe_on_host(data, least_cells, k) and _has_room_for_candidates(data, least_cells // 2):
        batch = max(batch, least_cells // ROUNDS)
    return cell_means(data, batch, generator)


def seeds_from_points(data: Dataset, points: Points, k: int, effort: Effort, generator: np.random.RandomState) -> Array:
    means = data.xp.asarray(breathe_on_points(points, k, effort, generator)[None])
    if data.metric.spherical and not (usable := data.metric.has_center(data.xp, means)).all():
        means = data.xp.where(usable[..., None], means, random_rows(data, k, [generator]))
    return data.as_centers(means)


def breathing_seeds(data: Dataset, k: int, generators: Generators) -> Array:
    """For one segment that `has_breathing_seeds`: the best of a few breaths on the host."""
    (generator,) = generators
    points = points_for_breathing(data, k, generator)
    return seeds_from_points(data, points, k, brief_effort(points, k), generator)


SEEDINGS: dict[str, Seeding] = {
    "auto": auto,
    "k-means++": plusplus,
    "k-means||": kmeans_parallel,
    "bisecting": bisecting_seeds,
    "random": random_rows,
    "uniform": uniform,
}
