"""Test data on which an arithmetic fault shows as a wrong label, and the float64 verdict on labels."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

# Two tied centres make a pair, and three or more send a row through every tier.
GROUP_SIZES = (2, 3, 6)
SPREAD = 20  # leaves room in 8-bit integers
TIE = 1e-12  # of squared distances


def near_ties(n: int, d: int, k: int, dtype: Any, *, spherical: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """(n, d) rows of `dtype` and (k, d) float64 centres, the same on every call.

    Centres lie in groups on spheres, and three rows in four near the middle of one, at offsets spread over seven
    orders of magnitude. So whatever the size of an error, some rows are closer to a tie. The radii differ slightly
    too, for types too coarse to hold such offsets. If `spherical`, the ties are those of the rows' directions.
    """
    rng = np.random.default_rng(0)
    group = rng.permutation(np.arange(k).repeat(np.resize(GROUP_SIZES, k))[:k])
    n_groups = group.max() + 1
    middles = _stored(rng.normal(0, SPREAD, (n_groups, d)), dtype).astype(np.float64)
    radii = SPREAD * 10 ** rng.uniform(-2, 0, (n_groups, 1))

    near = rng.integers(n_groups, size=n)
    offsets = radii[near] * 10 ** rng.uniform(-7, 0, (n, 1))
    offsets[::4] = SPREAD
    rows = _stored(middles[near] + offsets * rng.normal(size=(n, d)), dtype)

    spokes = _directions(rng.normal(size=(k, d))) * np.sqrt(d) * radii[group]
    spokes *= 1 + rng.normal(size=(k, 1)) * 10 ** rng.uniform(-9, -3, (n_groups, 1))[group]
    centers = middles[group] + spokes
    if spherical:
        centers /= np.linalg.norm(middles, axis=1, keepdims=True)[group]
    return rows, centers


def count_wrong_labels(rows: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> int:
    """How many `labels` name no nearest centre, by float64 differences."""
    distances = cdist(rows, centers, "sqeuclidean")
    own = distances[np.arange(len(rows)), labels.clip(0, len(centers) - 1)]
    right = (labels >= 0) & (labels < len(centers)) & (own <= distances.min(axis=1) * (1 + TIE))
    return int((~right).sum())


def _stored(values: np.ndarray, dtype: Any) -> np.ndarray:
    """No value is zero, so that every row has a direction."""
    if np.dtype(dtype).kind == "f":
        return values.astype(dtype)
    whole = (np.abs(values) if np.dtype(dtype).kind == "u" else values).round().clip(-127, 127)
    return np.where(whole == 0, 1, whole).astype(dtype)


def _directions(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
