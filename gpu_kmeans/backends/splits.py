"""What a backend's operations for bisecting take and give."""

from typing import NamedTuple

import numpy as np

SAMPLE_VALUES = 1 << 16  # the most in one sample for `Backend.split_samples`


class Splits(NamedTuple):
    """What Lloyd's algorithm gave on each segment, for one or two centres each."""

    centers: np.ndarray  # float64 (segments, k, features)
    order: np.ndarray  # (rows,): the positions, cluster by cluster
    costs: np.ndarray | None  # (rows,), for one centre
    sizes: np.ndarray  # (segments * k,), as are the others
    weights: np.ndarray
    sse: np.ndarray
    n_iter: np.ndarray
