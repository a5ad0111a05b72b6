"""The result of a backend that splits a bisecting fit's leaves in one go."""

from typing import NamedTuple

import numpy as np


class Splits(NamedTuple):
    """What Lloyd's algorithm gave on each segment, for one or two centres each."""

    centers: np.ndarray  # float64 (segments, k, features)
    order: np.ndarray  # (rows,): the positions, cluster by cluster
    sizes: np.ndarray  # (segments * k,), as are the others
    weights: np.ndarray
    sse: np.ndarray
    n_iter: np.ndarray
