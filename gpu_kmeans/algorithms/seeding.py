"""Starting centres. Each method seeds every segment, drawing from that segment's own generator."""

import math

import numpy as np

from gpu_kmeans.algorithms.bisecting import bisecting_seeds
from gpu_kmeans.algorithms.kmeans_parallel import kmeans_parallel
from gpu_kmeans.algorithms.restarts import Seeding
from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.work import assignment_work
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Dataset, Generators
from gpu_kmeans.datasets.sampling import distinct_rows

# Up to this `assignment_work`, with 8 more clusters for a run's overhead, ten runs take milliseconds.
SMALL_JOB = 1 << 20
MANY_ROWS = 10_000  # never a small job, even with one column and two clusters
# k-means++ makes a pass for each centre. On the CPU, over six sets of 2 to 200 columns and ten seeds, a whole fit from
# k-means|| took 1.03 times as long at 8 centres and 0.89 times at 12, and its SSE was mostly lower.
FEW_CLUSTERS = 10
# k-means|| peaked this many float32 copies of the centres above k-means++, on 50,000 x 50,000 TF-IDF at k=50.
CANDIDATE_COPIES = 14


def plusplus_positions(data: Dataset, k: int, generators: Generators, n_trials: int | None = None) -> np.ndarray:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007), as (segments, k) positions.

    For each centre, of a few rows drawn in proportion to their cost, take the one that lowers the total most.
    """
    n_trials = n_trials or 2 + int(math.log(k))
    draws = np.stack([generator.random_sample(1 + (k - 1) * n_trials) for generator in generators])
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
    assert isinstance(data, LocalDataset)  # a distributed job is never small
    ordered = data.select(data.sorted_order(), data.sizes)
    return ordered.centers_at(np.sort(plusplus_positions(ordered, k, generators), axis=1))


SEEDINGS: dict[str, Seeding] = {
    "auto": auto,
    "k-means++": plusplus,
    "k-means||": kmeans_parallel,
    "bisecting": bisecting_seeds,
    "random": random_rows,
    "uniform": uniform,
}
