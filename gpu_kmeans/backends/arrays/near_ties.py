"""The last word on rows that a product could not decide: direct differences to their candidates."""

from typing import Any, NamedTuple

import numpy as np

from gpu_kmeans.backends.arrays.scoring import Scorer
from gpu_kmeans.backends.block import Array


class NearTies(NamedTuple):
    """Rows that a product could not decide, with the centres that could be nearest if those are few."""

    positions: Array
    rows: Array = None  # for each candidate, its row's place in `positions`
    centers: Array = None  # and its number within the segment


def decide(scorer: Scorer, near_ties: list[NearTies], centers: Array, labels: Array) -> None:
    """Give each row its nearest candidate in `labels`, which hold its last one."""
    xp, k = scorer.xp, centers.shape[1]
    positions, rows, numbers = near_ties[0]
    if len(near_ties) > 1:
        firsts = np.cumsum([0, *(len(each.positions) for each in near_ties)]).tolist()
        shifted = (each._replace(rows=each.rows + first) for each, first in zip(near_ties, firsts, strict=False))
        positions, rows, numbers = map(xp.concatenate, zip(*shifted, strict=True))
    chosen = labels.take(positions)
    candidates = ((chosen - chosen % k).take(rows) + numbers).astype(np.int32)
    # CuPy's `minimum.at` rounds float64 to float32. The bits of distances are in the same order as their values.
    distances = scorer.direct(positions.take(rows), candidates, centers).view(np.uint64)
    least = xp.full(len(positions), np.inf).view(np.uint64)
    xp.minimum.at(least, rows, distances)
    nearest = (distances == least.take(rows)).nonzero()[0]
    xp.minimum.at(chosen, rows.take(nearest), candidates.take(nearest))
    labels[positions] = chosen


def first_of_equals(xp: Any, centers: Array) -> Array:
    """False for centres that equal an earlier one of their segment, and so lose every tie. It may miss a few."""
    n_segments, k, n_features = centers.shape
    keys = (centers * xp.sqrt(xp.arange(2.0, n_features + 2))).sum(axis=2)
    order = (xp.argsort(keys, axis=1, kind="stable") + xp.arange(0, n_segments * k, k)[:, None]).reshape(-1)
    ordered, distinct = centers.reshape(-1, n_features).take(order, axis=0), xp.ones(n_segments * k, bool)
    distinct[order[1:]] = (ordered[1:] != ordered[:-1]).any(axis=1) | (xp.arange(1, n_segments * k) % k == 0)
    return distinct.reshape(n_segments, k)
