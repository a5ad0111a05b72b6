"""k-means||: draw too many candidates in a few passes over the rows, then merge their cells down to k.

The drawing follows Bahmani and others (2012). Their reduction by k-means++ takes k steps, in turn. Merging by
Ward's criterion takes a few, and keeps a small, distant cluster when the SSE would suffer without it.
"""

import numpy as np

from gpu_kmeans.algorithms.neighbors import nearest_others
from gpu_kmeans.algorithms.small_breathing import Points
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.protocol import Dataset, Generators
from gpu_kmeans.datasets.sampling import keep_nearer, rows_by_cost, rows_by_weight

# A round adds k / 2 candidates. After ROUNDS, another follows only if the last halved the cost: rows at very
# different scales are found one scale at a time.
ROUNDS, MAX_ROUNDS = 4, 16
LEAST_BATCH = 16
BATCH_VALUES = 1 << 18  # very wide rows get fewer, or the candidates would take many times the model's memory
# A round draws POOL times too many rows and prefers the far ones. This gives small, distant clusters the extra chances
# that greedy k-means++ gives them by its trials.
POOL = 8
# Merges up to this much dearer than the last one that is surely needed are made along with it. On nine generated sets,
# 1.1 took a round or two more and lowered the final SSE by under 0.1%.
SLACK = 1.5
# Taking in a cell of up to this share of its weight hardly moves a cell. On those sets, 0.25 and 0.9 did much the same.
NUDGE = 0.5


class Cells:
    """The rows nearest to each candidate, as exact sums, so that cells merge without another pass over the rows."""

    def __init__(self, data: Dataset, labels: Array, count: int) -> None:
        self._data = data
        # (digits, cells, features + 1). `take` would copy all of a strided array each time.
        self._totals = data.xp.ascontiguousarray(data.cluster_totals(labels, count))

    def occupied(self) -> np.ndarray:
        """The cells that have any weight."""
        return np.flatnonzero(self._data.to_host(self._totals[:, :, -1].any(axis=0)))

    def means(self, cells: np.ndarray) -> tuple[Array, Array]:
        """The means and the weights of `cells`."""
        return self._data.means_of(self._totals.take(self._data.xp.asarray(cells), axis=1))

    def join(self, leavers: np.ndarray, takers: np.ndarray) -> None:
        """Add each leaver to its taker. No cell may be both."""
        xp = self._data.xp
        sources, targets = xp.asarray(np.stack([leavers, takers]))
        # CuPy adds unsigned integers atomically, and two's complement makes that serve for signed ones.
        for digit in self._totals.view(np.uint64):
            xp.add.at(digit, targets, digit[sources])


def round_size(data: Dataset, k: int) -> int:
    """The candidates that each round adds."""
    return max(min(LEAST_BATCH, BATCH_VALUES // data.row_width), -(-k // 2))


def cell_means(data: Dataset, batch: int, generator: np.random.RandomState) -> Points:
    """One segment in brief: the means and weights of its cells, after rounds of `batch` candidates."""
    candidates, labels = _oversample(data, batch, [generator])
    cells = Cells(data, labels, candidates.shape[1])
    return Points(*map(data.to_host, cells.means(cells.occupied())))


def kmeans_parallel(data: Dataset, k: int, generators: Generators) -> Array:
    candidates, labels = _oversample(data, round_size(data, k), generators)
    count = candidates.shape[1]
    cells = Cells(data, labels, count)
    del labels

    alive = cells.occupied()
    while True:
        excess = np.bincount(alive // count) - k  # (segments,)
        if excess.max() <= 0:
            break
        crowded = alive[excess[alive // count] > 0]
        means, weights = cells.means(crowded)
        neighbors, squares = nearest_others(data, means, crowded // count)
        takers = crowded[_merge(crowded // count, data.to_host(weights), neighbors, squares, excess)]
        leaving = takers != crowded
        cells.join(crowded[leaving], takers[leaving])
        alive = np.delete(alive, alive.searchsorted(crowded[leaving]))

    # Where there are too few cells the last is repeated, and Lloyd's algorithm refills what is then empty.
    sizes = (excess + k)[:, None]
    chosen = alive[sizes.cumsum(axis=0) - sizes + np.minimum(np.arange(k), sizes - 1)]  # (segments, k)
    means = cells.means(chosen.ravel())[0].reshape(*chosen.shape, -1)
    if data.metric.spherical and not (usable := data.metric.has_center(data.xp, means)).all():
        means = data.xp.where(usable[..., None], means, data.centers_at(candidates.take(chosen)))
    return data.as_centers(means)


def _oversample(data: Dataset, batch: int, generators: Generators) -> tuple[np.ndarray, Array]:
    """The candidates' positions as (segments, count), and each row's nearest candidate as a flat label."""
    xp = data.xp
    # One draw from each generator, so that a segment's seeds do not depend on the segments beside it.
    streams = [np.random.default_rng(each.randint(2**31 - 1)) for each in generators]
    drawn: list[np.ndarray] = []

    def offer(positions: np.ndarray) -> tuple[Array, Array]:
        """Each row's cost at the nearest of these candidates, and which of its segment's that is."""
        drawn.append(positions)
        centers = data.centers_at(positions)
        labels = data.nearest(centers)
        return data.costs(centers, labels), labels % batch if data.n_segments > 1 else labels

    costs, nearest = offer(rows_by_weight(data, np.stack([stream.random(batch) for stream in streams])))
    active, before = np.ones(data.n_segments, bool), np.zeros(data.n_segments)
    while len(drawn) < MAX_ROUNDS:
        totals = data.weighted_sums(costs)
        active &= (totals > 0) & ((len(drawn) < ROUNDS) | (totals < before / 2))
        if not active.any():
            break
        pool = rows_by_cost(data, costs, totals, np.stack([stream.random(POOL * batch) for stream in streams]))
        picked = _pick(pool, data.to_host(costs[xp.asarray(pool)]), batch)
        first_label = len(drawn) * batch
        # A segment that has finished repeats a candidate, which then takes no row.
        keep_nearer(data, *offer(np.where(active[:, None], picked, drawn[0][:, :1])), first_label, costs, nearest)
        before = totals
    if data.n_segments > 1:
        nearest += data.by_row(xp.arange(data.n_segments, dtype=np.int32) * (len(drawn) * batch))
    return np.concatenate(drawn, axis=1), nearest


def _pick(pool: np.ndarray, costs: np.ndarray, count: int) -> np.ndarray:
    """`count` of each segment's pool, favouring high costs. The pool's random order supplies the randomness."""
    priorities = costs / np.arange(1, pool.shape[1] + 1)
    return np.take_along_axis(pool, np.argsort(-priorities, axis=1, kind="stable")[:, :count], axis=1)


def _merge(
    segments: np.ndarray, weights: np.ndarray, neighbors: np.ndarray, squares: np.ndarray, excess: np.ndarray
) -> np.ndarray:
    """The cell that each cell ends up in, once the links to nearest neighbours that raise the SSE least are closed.

    However the cells fall into k distant groups, half of a segment's `excess` can be merged by links inside groups.
    So that many links are safe to close, and further ones only if they cost about the same.
    """
    cells = np.arange(len(segments))
    rises = squares * weights * (weights[neighbors] / (weights + weights[neighbors]))
    links = cells[(neighbors[neighbors] != cells) | (neighbors < cells)]  # a mutual pair has one link
    links = links[np.lexsort((rises[links], segments[links]))]
    owners = segments[links]
    first, wanted = np.searchsorted(owners, owners), excess[owners]
    bar = SLACK * rises[links[first + (wanted - 1) // 2]]
    links = links[(np.arange(len(links)) - first < wanted) & (rises[links] <= bar)]
    # Drop a link if a cheaper one moves either of its cells, as its rise in SSE is then out of date.
    ends, turns = np.stack([links, neighbors[links]]), np.arange(len(links))
    moved_at = np.full(len(cells), len(links))
    np.minimum.at(moved_at, ends, np.where(weights[ends[::-1]] > NUDGE * weights[ends], turns, len(links)))
    links = links[turns <= moved_at[ends].min(axis=0)]
    # Following links leads to a root or, under a lopsided metric, round a loop, whose lowest cell then names the group.
    ahead, lowest = cells.copy(), cells
    ahead[links] = neighbors[links]
    for _ in range(len(links).bit_length()):
        lowest, ahead = np.minimum(lowest, lowest[ahead]), ahead[ahead]
    groups, takers = lowest[ahead], cells.copy()
    np.minimum.at(takers, groups, cells)
    return takers[groups]
