"""The assignment step under size bounds, by column generation.

Labels are optimal if, for some prices, each row is in the cluster of its least cost plus price, only full clusters
have a price above 0, and only those at their minimum have one below. A *round* lists each row's best few clusters at
the current prices, on the device, and solves the problem over these candidates on the host. A row's present cluster is
always a candidate, so there is always a solution, and no round raises the cost.
"""

from typing import NamedTuple

import numpy as np

from gpu_kmeans.backends.block import Array, runs_of
from gpu_kmeans.backends.cpu.transport import Candidates, SizeBounds, by_label, count_paths, solve_transport
from gpu_kmeans.datasets.local import LocalDataset

# Clusters of this many rows are large. Their prices move little, so short lists serve, and a sample gives a start.
LARGE_CLUSTER = 1000
N_CANDIDATES, N_CANDIDATES_IF_LARGE = 8, 4
SAMPLE_STEP = 8
# A round moves only misplaced rows and those nearest to a border: so many for each cluster, and for each excess row.
BORDER_ROWS, BORDER_ROWS_PER_PATH = 256, 10
# Short of the optimum, rounds end when the rows left outside their lists would gain less than this share of the cost.
GAIN_SHARE, MAX_ROUNDS = 0.05, 8
# A row is misplaced if a move would gain more than this share of its cost and the two prices. Less is rounding.
TIE = 1e-13
# Rounds that bring no new candidate can only mend rounding.
MAX_STALLS = 2


def row_bytes(n_rows: int, k: int) -> int:
    """About the most memory that an assignment takes for each row: for its candidates, and for the graph's arcs."""
    return 700 + min(800, 40 * k * k // n_rows)


class Pairs(NamedTuple):
    """Some rows, each with one cluster."""

    rows: np.ndarray
    clusters: np.ndarray
    costs: np.ndarray


class Ranking(NamedTuple):
    """Each row's best clusters at the current prices."""

    clusters: Array  # (rows, m), best first
    costs: Array  # (rows, m)
    best: np.ndarray  # (rows,): the first of them
    margins: np.ndarray  # (rows,): how much more the second costs, with its price


class BoundedAssigner:
    """Keeps `labels`, which always meet the bounds, and the (k,) `prices`. Both are on the host."""

    def __init__(self, data: LocalDataset, bounds: SizeBounds) -> None:
        self._data, self._bounds, self._k = data, bounds, len(bounds.size_min)
        self._is_large = data.n_rows >= LARGE_CLUSTER * self._k
        self._generator = np.random.RandomState(0)  # draws only candidates
        self.labels = np.empty(0, np.int32)
        self.prices = np.zeros(self._k)

    def restart_prices(self, centers: Array) -> None:
        """For centres that are far from the last ones: prices of 0, or else those of a sample."""
        data, (size_min, size_max) = self._data, self._bounds
        self.prices = np.zeros(self._k)
        if not self._is_large:
            return
        positions = np.arange(0, data.n_rows - SAMPLE_STEP + 1, SAMPLE_STEP)
        positions += self._generator.randint(SAMPLE_STEP, size=len(positions))
        bounds = SizeBounds(size_min // SAMPLE_STEP, -(-size_max // SAMPLE_STEP))
        sample = BoundedAssigner(data.subset(data.xp.asarray(positions)), bounds)
        sample.restart_prices(centers)
        sample.improve(centers)
        self.prices = sample.prices

    def improve(self, centers: Array, *, to_optimum: bool = False) -> bool:
        """Find labels no worse than the last, and nearly optimal. Return whether they are known to be optimal."""
        kept = extra = np.empty(0, np.int64)  # candidates beyond the lists, as `row * k + cluster`
        n_rounds = n_stalls = 0
        while True:
            ranking = self._rank(centers)
            if not len(self.labels):
                self.labels = _first_labels(ranking.best, self._bounds, self._generator)
            elsewhere = np.flatnonzero(self.labels != ranking.best)
            present = self._measured(centers, elsewhere, self.labels[elsewhere])
            misplaced, gains = self._misplaced(ranking, present)
            if not len(misplaced) and self._prices_fit_sizes():
                return True
            before = self.labels[misplaced]
            if n_rounds:
                # Lists change with the prices. Keeping what each round lacked makes sure that the rounds end.
                n_kept = len(kept)
                kept = _distinct(kept, misplaced * self._k + ranking.best[misplaced], misplaced * self._k + before)
                n_stalls += len(kept) == n_kept
                if n_stalls > MAX_STALLS:
                    return True
                extra = _distinct(kept, *self._drawn(ranking.best, misplaced))
            self._solve(ranking, present, misplaced, self._measured(centers, *np.divmod(extra, self._k)))
            n_rounds += 1
            if not to_optimum:
                stranded = (self.labels[misplaced] == before) & ~self._is_listed(ranking, misplaced, before)
                if n_rounds == MAX_ROUNDS or gains[stranded].sum() <= GAIN_SHARE * self._least_cost(ranking):
                    return False
            del ranking  # makes room for the next

    def _rank(self, centers: Array) -> Ranking:
        data, prices = self._data, self._data.xp.asarray(self.prices)
        m = min(self._k, N_CANDIDATES_IF_LARGE if self._is_large else N_CANDIDATES)
        clusters, costs = data.nearest_centers(centers, m, prices[None])
        best, second = clusters[:, 0].copy(), min(1, m - 1)
        margins = costs[:, second] - costs[:, 0]
        margins += prices.take(clusters[:, second])
        margins -= prices.take(best)
        return Ranking(clusters, costs, data.to_host(best), data.to_host(margins))

    def _least_cost(self, ranking: Ranking) -> float:
        """The summed cost if every row had its best cluster."""
        return float(self._data.weighted_sums(ranking.costs[:, 0].copy())[0])

    def _measured(self, centers: Array, rows: np.ndarray, clusters: np.ndarray) -> Pairs:
        data, xp, costs = self._data, self._data.xp, np.empty(len(rows))
        for run in runs_of(len(rows), data.n_rows):  # a selection may be no larger than the data
            selected = data.select(xp.asarray(rows[run]), np.array([run.stop - run.start]))
            costs[run] = data.to_host(selected.costs(centers, xp.asarray(clusters[run].astype(np.int32))))
        return Pairs(rows, clusters, costs)

    def _at(self, by_row: Array, rows: np.ndarray) -> np.ndarray:
        return self._data.to_host(by_row.take(self._data.xp.asarray(rows), axis=0))

    def _is_listed(self, ranking: Ranking, rows: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        listed = np.zeros(len(rows), bool)
        for column in self._at(ranking.clusters, rows).T:
            listed |= column == clusters
        return listed

    def _misplaced(self, ranking: Ranking, present: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `present` that prefer their best cluster, and by how much."""
        own_prices, best_prices = self.prices[present.clusters], self.prices[ranking.best[present.rows]]
        gains = (present.costs - self._at(ranking.costs, present.rows)[:, 0]) + (own_prices - best_prices)
        matters = gains > TIE * (present.costs + np.abs(own_prices) + np.abs(best_prices))
        return present.rows[matters], gains[matters]

    def _prices_fit_sizes(self) -> bool:
        sizes, (size_min, size_max) = np.bincount(self.labels, minlength=self._k), self._bounds
        return not (((self.prices > 0) & (sizes < size_max)) | ((self.prices < 0) & (sizes > size_min))).any()

    def _drawn(self, best: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
        """Two more candidates for each of `rows`: any cluster, and that of a row with the same best cluster.

        Rows that are much alike have the same list, and could otherwise spread by only that many clusters a round.
        """
        anywhere = self._generator.randint(self._k, size=len(rows))
        alike = by_label(rows, best, self._k)
        peers = by_label(self._generator.permutation(rows), best, self._k)
        return [rows * self._k + anywhere, alike * self._k + self.labels[peers]]

    def _solve(self, ranking: Ranking, present: Pairs, misplaced: np.ndarray, extra: Pairs) -> None:
        """Find the best labels and their prices, given the lists, the `present` clusters and the `extra` candidates."""
        labels = self.labels.copy()
        labels[misplaced] = ranking.best[misplaced]
        sizes = np.bincount(labels, minlength=self._k)
        n_paths = count_paths(sizes, self.prices, self._bounds)
        may_move = _near_borders(ranking, BORDER_ROWS * self._k + BORDER_ROWS_PER_PATH * n_paths)
        may_move[present.rows] = may_move[extra.rows] = True
        rows = np.flatnonzero(may_move)
        unlisted = ~self._is_listed(ranking, present.rows, present.clusters)
        extra = Pairs(*(np.concatenate([own[unlisted], more]) for own, more in zip(present, extra, strict=True)))
        extra = extra._replace(rows=np.searchsorted(rows, extra.rows))
        candidates = _joined(self._at(ranking.clusters, rows), self._at(ranking.costs, rows), extra)

        fixed = sizes - np.bincount(labels[rows], minlength=self._k)
        size_min, size_max = self._bounds
        bounds = SizeBounds(size_min - fixed, size_max - fixed)
        labels[rows], prices = solve_transport(candidates, labels[rows], self.prices, bounds)
        if np.array_equal(size_min, size_max):
            prices -= np.median(prices)  # only their differences count, and they would rise for ever
        else:
            prices[(prices < 0) & (size_min == 0)] = 0  # such a cluster is empty, and needs no discount to stay so
        self.labels, self.prices = labels, prices


def _distinct(*parts: np.ndarray) -> np.ndarray:
    """As `np.unique` of them all, which hashes and is several times slower."""
    values = np.sort(np.concatenate(parts))
    return values[np.diff(values, prepend=-1) > 0]


def _first_labels(best: np.ndarray, bounds: SizeBounds, generator: np.random.RandomState) -> np.ndarray:
    """Labels that meet the bounds: `best`, but with random rows of the large clusters in random small ones."""
    n_rows, k = len(best), len(bounds.size_min)
    sizes = np.bincount(best, minlength=k)
    quotas = np.clip(sizes, *bounds)
    if lacking := n_rows - quotas.sum():  # shared out in proportion to the room that the bounds leave
        room = np.cumsum(bounds.size_max - quotas if lacking > 0 else quotas - bounds.size_min)
        quotas += np.diff(room.astype(object) * int(lacking) // int(room[-1]), prepend=0).astype(np.int64)
    order = by_label(generator.permutation(n_rows), best, k)
    leaving = order[np.arange(n_rows) >= np.repeat(sizes.cumsum() - sizes + quotas, sizes)]
    labels = best.copy()
    labels[leaving] = generator.permutation(np.repeat(np.arange(k), np.maximum(quotas - sizes, 0)))
    return labels


def _near_borders(ranking: Ranking, count: int) -> np.ndarray:
    """A mask of about `count` rows whose margins are least, each against the mean margin in its cluster."""
    if count >= len(ranking.best):
        return np.ones(len(ranking.best), bool)
    best, margins = ranking.best[::SAMPLE_STEP], ranking.margins[::SAMPLE_STEP]
    k = int(ranking.best.max()) + 1
    usual = np.bincount(best, margins, k) / np.maximum(np.bincount(best, minlength=k), 1)
    usual[usual <= 0] = 1
    limit = np.quantile(margins / usual[best], count / len(ranking.best))
    return ranking.margins <= (limit * usual).take(ranking.best)


def _joined(clusters: np.ndarray, costs: np.ndarray, extra: Pairs) -> Candidates:
    """Lists of shape (rows, m), and `extra` candidates for some of those rows."""
    n_rows, m = clusters.shape
    starts = np.concatenate([[0], np.cumsum(m + np.bincount(extra.rows, minlength=n_rows))])
    places = extra.rows * m
    return Candidates(starts, np.insert(clusters, places, extra.clusters), np.insert(costs, places, extra.costs))
