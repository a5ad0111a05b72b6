"""k-means++ and Hartigan's method on problems so small that a NumPy call for each step would take most of the time.

This is the reference, in array code. `cpu/small_problems.py` runs kernels that give the same bits.
"""

from typing import NamedTuple

import numpy as np

from gpu_kmeans.backends.block import runs_of
from gpu_kmeans.backends.norms import ordered_sum

# The largest value is scaled to about 2**LARGEST_EXPONENT: sums of squares stay finite, and small rows keep theirs.
LARGEST_EXPONENT = 400
TABLE_VALUES = 1 << 15  # of distances at once
MAX_PASSES = 100
# A row stays unless the rest of its cluster has more than this share of the weight. Less could be rounding.
LEAST_REST = 1e-9


class Solutions(NamedTuple):
    """One for each run, in the scaled units of its problem."""

    centers: np.ndarray  # (runs, k, features)
    errors: np.ndarray  # (runs, k): each cluster's SSE
    utilities: np.ndarray  # (runs, k): about what the SSE would rise by without that centre


class SmallProblems:
    """Float64 (problems, rows, features) `rows` on the host, with their (problems, rows) `weights`.

    Both are scaled by powers of two. Runs are shared out evenly among the problems, in their order.
    """

    def __init__(self, rows: np.ndarray, weights: np.ndarray) -> None:
        exponents = np.frexp(np.abs(rows).max(axis=(1, 2), keepdims=True))[1]
        self.scale = np.ldexp(1.0, np.minimum(LARGEST_EXPONENT - exponents, 1000))  # (problems, 1, 1)
        self.rows = rows * self.scale
        self.weights = np.ldexp(weights, -np.frexp(weights.max(axis=1, keepdims=True))[1])

    def plusplus(self, fractions: np.ndarray, k: int, n_trials: int) -> np.ndarray:
        """The (runs, k) rows that greedy k-means++ picks, given (runs, 1 + (k - 1) * n_trials) uniform draws."""
        return np.array(
            [_plusplus(*self._problem(run, len(fractions)), own, k, n_trials) for run, own in enumerate(fractions)]
        )

    def hartigan(self, starts: np.ndarray, least_gain: float) -> Solutions:
        """From (runs, k, features) centres, until a pass gains no more than the share `least_gain` of their SSE.

        Rows must all have weight, and k must be from 2 to their number.
        """
        found = [_hartigan(*self._problem(run, len(starts)), own, least_gain) for run, own in enumerate(starts)]
        return Solutions(*map(np.array, zip(*found, strict=True)))

    def _problem(self, run: int, n_runs: int) -> tuple[np.ndarray, np.ndarray]:
        """Its (features, rows) values, and its weights."""
        problem = run * len(self.rows) // n_runs
        return np.ascontiguousarray(self.rows[problem].T), self.weights[problem]


def _squares(columns: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(points, rows) squared distances, added column by column."""
    squares = np.zeros((len(points), columns.shape[1]))
    for values, coordinates in zip(columns, points.T, strict=True):
        differences = values - coordinates[:, None]
        differences *= differences
        squares += differences
    return squares


def _sum_in_turn(values: np.ndarray) -> np.ndarray:
    """Along the first axis, one after another, where `sum` might add in pairs."""
    return values.cumsum(axis=0)[-1]


def _plusplus(columns: np.ndarray, weights: np.ndarray, fractions: np.ndarray, k: int, n_trials: int) -> list[int]:
    closest = np.full(len(weights), np.inf)
    chosen: list[int] = []
    for draws in np.split(fractions, 1 + n_trials * np.arange(k - 1)):
        running = (weights * closest if chosen else weights).cumsum()
        # Once every row that counts is a centre, repeat one rather than take a row without weight.
        candidates = running[:-1].searchsorted(draws * running[-1], side="right") if running[-1] > 0 else chosen[:1]
        trials = np.minimum(_squares(columns, columns.T[candidates]), closest)
        winner = ordered_sum(np, trials * weights).argmin()
        closest = trials[winner]
        chosen.append(int(candidates[winner]))
    return chosen


def _measure(columns: np.ndarray, centers: np.ndarray, labels: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """Each row's nearest centre other than its own, and its squared distances to its own and to that one."""
    n_rows = columns.shape[1]
    others, own_squares, other_squares = np.empty(n_rows, np.int64), np.zeros(n_rows), np.empty(n_rows)
    for run in runs_of(n_rows, max(1, TABLE_VALUES // len(centers))):
        table = _squares(columns[:, run], centers)
        if labels is not None:
            own = labels[run], np.arange(table.shape[1])
            own_squares[run] = table[own]
            table[own] = np.inf
        others[run], other_squares[run] = table.argmin(axis=0), table.min(axis=0)
    return others, own_squares, other_squares


def _hartigan(columns: np.ndarray, weights: np.ndarray, start: np.ndarray, least_gain: float) -> tuple[np.ndarray, ...]:
    """Hartigan and Wong (1979): move one row at a time if that lowers the SSE, counting the shift of both means.

    That leaves many of the minima that hold Lloyd's algorithm, whose own moves are among these.
    """
    k = len(start)
    labels, _, squares = _measure(columns, start, None)
    sse, sizes = _sum_in_turn(weights * squares), np.bincount(labels, weights, k)
    shares = weights / sizes[labels]
    means = np.stack([np.bincount(labels, shares * values, k) for values in columns], axis=1)
    centers = np.where(sizes[:, None] > 0, means, start)
    for _ in range(MAX_PASSES):
        others, own_squares, other_squares = _measure(columns, centers, labels)
        own, other = sizes[labels], sizes[others]
        favoured = own_squares * own * (other + weights) > other_squares * other * (own - weights)
        gain = 0.0
        for row in np.flatnonzero(favoured).tolist():
            if row_gain := _transfer(columns[:, row], weights[row], labels[row], others[row], centers, sizes):
                labels[row] = others[row]
                gain += weights[row] * row_gain
        if gain <= least_gain * sse:
            break
    costs = _sum_in_turn((columns - centers[labels].T) ** 2)
    margins = np.abs(other_squares - own_squares)
    return centers, np.bincount(labels, weights * costs, k), np.bincount(labels, weights * margins, k)


def _transfer(point: np.ndarray, weight: float, own: int, other: int, centers: np.ndarray, sizes: np.ndarray) -> float:
    """Move a row between clusters if that gains. Returns the gain for each unit of its weight, or else 0."""
    rest, joined = sizes[own] - weight, sizes[other] + weight
    if not rest > LEAST_REST * sizes[own]:
        return 0.0
    from_own, from_other = point - centers[own], point - centers[other]
    gain = _sum_in_turn(from_own * from_own) * (sizes[own] / rest)
    gain -= _sum_in_turn(from_other * from_other) * (sizes[other] / joined)
    if not gain > 0:
        return 0.0
    centers[own] -= from_own * (weight / rest)
    centers[other] += from_other * (weight / joined)
    sizes[own], sizes[other] = rest, joined
    return float(gain)
