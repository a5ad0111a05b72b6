"""A sample of rows and a model's centres on one plane, for drawing."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.preprocessing import normalize
from sklearn.utils import _safe_indexing

from gpu_kmeans.datasets.loading import is_compressed
from gpu_kmeans.datasets.source import RowSource
from gpu_kmeans.inputs.exchange import to_numpy, unwrap
from gpu_kmeans.layout import shortened
from gpu_kmeans.text import printable

POWER_ITERATIONS = 12
# Centres whose spread in a direction is under this share of their widest do not span it.
FLAT = 1e-6
# An axis names up to this many columns, of those with over this share of the heaviest one's weight.
NAMED_COLUMNS, LEAST_WEIGHT, LONGEST_NAME, LONGEST_TITLE = 3, 0.25, 40, 60


class Plane(NamedTuple):
    rows: np.ndarray  # (rows, 2)
    centers: np.ndarray
    titles: tuple[str, str]


def sample_rows(X: Any, count: int) -> tuple[Any, int]:
    """Up to `count` rows of `X` in random order, as the same kind of array, and how many `X` has."""
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    positions = np.random.default_rng(0).choice(n_rows, min(count, n_rows), replace=False)
    if isinstance(X, RowSource):
        return X.take(positions), n_rows
    if is_compressed(X):
        X = X.tocsr()
        return X[unwrap(X.data).kind.wrap(positions)], n_rows
    given = unwrap(X)
    if given.kind.library == "numpy":
        return _safe_indexing(X, positions), n_rows
    # `given.array` can be indexed whichever library the rows came from, but holds only the bits of bfloat16.
    indexable = X if given.kind.library == "torch" or given.bfloat16 else given.array
    return indexable[given.kind.wrap(positions)], n_rows


def host_rows(sample: Any, spherical: bool) -> Any:
    """Float64 on the host, sparse if the sample is, and of unit length if the model sees directions."""
    if is_compressed(sample):
        rows = scipy.sparse.csr_array(sample if scipy.sparse.issparse(sample) else sample.get(), dtype=np.float64)
    else:
        rows = to_numpy(sample).astype(np.float64)
    return normalize(rows) if spherical else rows


def along_columns(rows: Any, centers: np.ndarray, columns: Sequence[int], names: Sequence[str]) -> Plane:
    """Two columns as they are, or one with the rows strewn across it."""
    chosen = rows[:, columns]
    chosen, centers = chosen.toarray() if scipy.sparse.issparse(chosen) else chosen, centers[:, columns]
    if len(columns) == 2:
        return Plane(chosen, centers, (printable(names[columns[0]]), printable(names[columns[1]])))
    heights = np.random.default_rng(0).uniform(-1, 1, (len(chosen), 1))
    titles = printable(names[columns[0]]), ""
    return Plane(np.hstack([chosen, heights]), np.hstack([centers, np.zeros_like(centers)]), titles)


def projected(rows: Any, centers: np.ndarray, sizes: np.ndarray, columns: Mapping[str, slice]) -> Plane:
    """The plane in which the clusters lie farthest apart. Where they span less, the rows' own spread fills in.

    `columns` gives the features of each column that may name an axis.
    """
    mean = np.asarray(rows.mean(axis=0)).ravel()
    if scipy.sparse.issparse(rows):
        origin, variance = mean, rows.multiply(rows).sum() / rows.shape[0] - mean @ mean
    else:
        rows, origin, variance = rows - mean, np.zeros_like(mean), rows.var(axis=0).sum()
    weights = sizes + 1.0
    spread = (centers - np.average(centers, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    _, strengths, directions = np.linalg.svd(spread, full_matrices=False)
    basis = directions[: min(2, len(centers) - 1, np.count_nonzero(strengths > FLAT * strengths[0]))]
    while len(basis) < 2:
        basis = np.vstack([basis, _widest_direction(rows, origin, basis)])
    basis = basis * np.sign(basis[[0, 1], np.abs(basis).argmax(axis=1)])[:, None]
    points = rows @ basis.T - basis @ origin
    shares = points.var(axis=0) / (variance or np.inf)
    first, second = (
        f"{_heaviest(basis[axis], columns) or f'direction {axis + 1}'}\n({shares[axis]:.0%} of the variance)"
        for axis in range(2)
    )
    return Plane(points, (centers - mean) @ basis.T, (first, second))


def among_their_rows(plane: Plane, labels: np.ndarray) -> Plane:
    """Move each centre to the mean of its rows. At unit length, a cosine centre would be drawn far outside them."""
    centers = plane.centers.copy()
    sizes = np.bincount(labels, minlength=len(centers))
    sums = np.column_stack([np.bincount(labels, along, len(centers)) for along in plane.rows.T])
    np.divide(sums, sizes[:, None], out=centers, where=sizes[:, None] > 0)
    return plane._replace(centers=centers)


def _heaviest(direction: np.ndarray, columns: Mapping[str, slice]) -> str:
    """The columns that weigh most in a unit vector, and whether those of one number rise or fall along it."""
    weights = {name: float(np.square(direction[run]).sum()) for name, run in columns.items()}
    names = sorted(weights, key=weights.__getitem__, reverse=True)[:NAMED_COLUMNS]
    words = []
    for name in names:
        own = direction[columns[name]]
        if weights[name] > LEAST_WEIGHT * weights[names[0]]:
            trend = "" if len(own) > 1 else "higher " if own[0] > 0 else "lower "
            words.append(trend + shortened(name, LONGEST_NAME))
    while len(", ".join(words)) > LONGEST_TITLE:
        words.pop()
    return ", ".join(words)


def _widest_direction(rows: Any, origin: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """By power iteration, which leaves sparse rows sparse."""
    direction = np.random.default_rng(0).normal(size=len(origin))
    for _ in range(POWER_ITERATIONS):
        along = rows @ direction - origin @ direction
        pulled = rows.T @ (along / (np.abs(along).max() or 1.0))
        direction = np.linalg.qr(np.column_stack([*taken, pulled]))[0][:, -1]
    return direction
