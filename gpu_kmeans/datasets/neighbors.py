"""Each centre's nearest other centre. Unless they are few, the assignment step finds it, with no k x k matrix."""

from itertools import pairwise

import numpy as np
from scipy.spatial.distance import cdist

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.layered import LayeredBackend
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.datasets.resident import Dataset

# Up to this points^2 * (features + 8) in a segment, its whole table is quicker than the halves (Zen 5).
SMALL_TABLE = 1 << 21
# The host takes segments one at a time, so a device keeps them if they are more than this.
FEW_SEGMENTS = 16


def nearest_others(data: Dataset, points: Array, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of (count, features) `points`, the nearest other one of its segment and the squared distance to it.

    `segments` is ascending and holds each of its values at least twice. The first of equally near points wins.
    """
    bounds = [0, *(np.flatnonzero(segments[1:] != segments[:-1]) + 1).tolist(), len(segments)]
    small = int(np.diff(bounds).max()) ** 2 * (data.n_features + 8) <= min(SMALL_TABLE, data.backend.spare_bytes)
    values = points.astype(data.block.precision)
    if not small or data.block.metric is not None or (data.block.xp is not np and len(bounds) > FEW_SEGMENTS):
        return _by_halves(data, values, segments)
    values, found, squares = data.backend.to_host(values), np.empty(len(segments), np.int64), np.empty(len(segments))
    for start, stop in pairwise(bounds):
        table = cdist(values[start:stop], values[start:stop], "sqeuclidean")
        np.fill_diagonal(table, np.inf)
        found[start:stop], squares[start:stop] = start + table.argmin(axis=1), table.min(axis=1)
    return found, squares


def _by_halves(data: Dataset, values: Array, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An assignment cannot leave out a row's own point.

    So the points are numbered, and halved by each bit of their numbers in turn, and each half is assigned to the other:
    any two points differ in some bit. The halves are segments, and share their launches.
    """
    count = len(segments)
    owners, group, sizes = np.unique(segments, return_inverse=True, return_counts=True)
    ranks = np.arange(count) - (sizes.cumsum() - sizes)[group]
    depths = np.frexp(sizes - 1)[1][group]
    # Spread over the whole range, the numbers have each bit set about half the time.
    numbers = (ranks << depths) // sizes[group]
    sides = (numbers >> np.arange(depths.max())[:, None] % depths) & 1
    halves = 2 * (np.arange(len(sides))[:, None] * len(owners) + group) + sides
    order = np.argsort(halves.ravel().astype(np.min_scalar_type(halves.max())), kind="stable")
    members, lengths = order % count, np.bincount(halves.ravel())
    offsets = np.concatenate([[0], lengths.cumsum()])

    found, squares = np.empty(sides.size, np.int64), np.empty(sides.size)
    step = data.backend.chunk_rows(8 * data.n_features * int(lengths.max()), least=1)
    for start in range(0, len(lengths), step):
        batch = np.arange(start, min(start + step, len(lengths)))
        rows, bounds, opposite = slice(offsets[start], offsets[batch[-1] + 1]), offsets[start:], batch ^ 1
        # A shorter half repeats its last point.
        slots = np.minimum(np.arange(lengths[opposite].max()), lengths[opposite, None] - 1)
        choices = members[offsets[opposite, None] + slots]
        sources = owners[batch // 2 % len(owners)]
        labels, squares[order[rows]] = _assign(
            data, values, members[rows], bounds[: len(batch) + 1] - bounds[0], choices, sources
        )
        found[order[rows]] = choices.ravel()[labels]
    least = squares.reshape(sides.shape).min(axis=0)
    return np.where(squares.reshape(sides.shape) == least, found.reshape(sides.shape), count).min(axis=0), least


def _assign(
    data: Dataset, values: Array, rows: np.ndarray, offsets: np.ndarray, choices: np.ndarray, sources: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Labels and costs of `values[rows]` among `values[choices]`, in the frames of `data`'s segments `sources`."""
    xp = data.block.xp
    backend = data.backend.inner if isinstance(data.backend, LayeredBackend) else data.backend  # centres are plain
    block = Block(xp, values, data.block.precision, offsets, xp.asarray(rows, np.int32), metric=data.block.metric)
    centers, picked = values[xp.asarray(choices)].astype(np.float64, copy=False), xp.asarray(sources)
    shift_scale = ShiftScale(data.shift_scale.origin[picked], data.shift_scale.scale[picked])
    labels = backend.assigner(block, shift_scale, choices.shape[1], reused=False).assign(
        centers, np.ones(len(sources), bool)
    )
    costs = Dataset(backend, block, data.magnitudes, data.fixed_point).costs(centers, labels)
    return backend.to_host(labels), backend.to_host(costs)
