"""Each centre's nearest other centre. Unless they are few, the assignment step finds it, with no k x k matrix."""

from itertools import pairwise

import numpy as np
from scipy.spatial.distance import cdist

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.work import assignment_work
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Dataset

# Up to this `assignment_work` among the points of a segment, its whole table is quicker than the halves (Zen 5).
SMALL_TABLE = 1 << 21
# The host takes segments one at a time, so a device keeps them if they are more than this.
FEW_SEGMENTS = 16


def nearest_others(data: Dataset, points: Array, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of (count, features) `points`, the nearest other one of its segment and the squared distance to it.

    `segments` is ascending and holds each of its values at least twice. The first of equally near points wins.
    """
    bounds = [0, *(np.flatnonzero(segments[1:] != segments[:-1]) + 1).tolist(), len(segments)]
    most = int(np.diff(bounds).max())
    small = assignment_work(most, data.n_features, most) <= min(SMALL_TABLE, data.spare_bytes)
    values = points.astype(data.precision)
    # A single segment, as in a default fit, does not wait for the ranking kernels to be compiled.
    if not small and data.metric.is_builtin and data.xp is np and len(bounds) > 2:
        return _by_ranking(data, values, segments, bounds)
    if not small or not data.metric.is_builtin or (data.xp is not np and len(bounds) > FEW_SEGMENTS):
        return _by_halves(data, values, segments)
    values = data.to_host(values)
    found, squares = np.empty(len(segments), np.int64), np.empty(len(segments))
    for start, stop in pairwise(bounds):
        table = cdist(values[start:stop], values[start:stop], "sqeuclidean")
        np.fill_diagonal(table, np.inf)
        found[start:stop], squares[start:stop] = start + table.argmin(axis=1), table.min(axis=1)
    return found, squares


def _by_ranking(
    data: Dataset, values: np.ndarray, segments: np.ndarray, bounds: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Of a point's two nearest in its segment, the first that is not itself."""
    found, squares = np.empty(len(segments), np.int64), np.empty(len(segments))
    for start, stop in pairwise(bounds):
        own = np.arange(stop - start)
        points = data.of_points(values, start + own, np.array([0, len(own)]), segments[start : start + 1])
        assert isinstance(points, LocalDataset)
        numbers, costs = points.nearest_centers(values[None, start:stop].astype(np.float64), 2)
        rank = (numbers[:, 0] == own).astype(np.int64)
        found[start:stop], squares[start:stop] = start + numbers[own, rank], costs[own, rank]
    return found, squares


def _by_halves(data: Dataset, values: Array, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An assignment cannot leave out a row's own point.

    So the points are numbered, and halved by each bit of their numbers in turn, and each half is assigned to the other:
    any two points differ in some bit. The halves are segments, and share their launches.
    """
    count = len(segments)
    owners, group, sizes = np.unique(segments, return_inverse=True, return_counts=True)
    ranks = np.arange(count) - (sizes.cumsum() - sizes)[group]
    depths = np.frexp(sizes - 1)[1][group]  # (count,): the bits in the numbers of the point's segment
    # Spread over the whole range, the numbers have each bit set about half the time.
    numbers = (ranks << depths) // sizes[group]
    sides = (numbers >> np.arange(depths.max())[:, None] % depths) & 1  # (bits, count)
    halves = 2 * (np.arange(len(sides))[:, None] * len(owners) + group) + sides  # (bits, count): the half's number
    order = np.argsort(halves.ravel().astype(np.min_scalar_type(halves.max())), kind="stable")
    members = order % count  # the points, half by half
    lengths = np.bincount(halves.ravel())
    offsets = np.concatenate([[0], lengths.cumsum()])

    found, squares = np.empty(sides.size, np.int64), np.empty(sides.size)
    step = data.chunk_rows(8 * data.n_features * int(lengths.max()))
    for start in range(0, len(lengths), step):
        batch = np.arange(start, min(start + step, len(lengths)))
        bounds = offsets[start : batch[-1] + 2]
        rows = slice(bounds[0], bounds[-1])
        opposite = batch ^ 1
        # A shorter half repeats its last point.
        slots = np.minimum(np.arange(lengths[opposite].max()), lengths[opposite, None] - 1)
        choices = members[offsets[opposite, None] + slots]  # (halves, points of the opposite half)
        sources = owners[batch // 2 % len(owners)]
        points = data.of_points(values, members[rows], bounds - bounds[0], sources)
        centers = values[data.xp.asarray(choices)].astype(np.float64, copy=False)
        labels = points.nearest(centers)
        squares[order[rows]] = data.to_host(points.costs(centers, labels))
        found[order[rows]] = choices.ravel()[data.to_host(labels)]
    found, squares = found.reshape(sides.shape), squares.reshape(sides.shape)
    least = squares.min(axis=0)
    return np.where(squares == least, found, count).min(axis=0), least
