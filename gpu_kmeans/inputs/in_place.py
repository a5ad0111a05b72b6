"""The short way for `predict`: plain host rows go straight to the CPU kernels.

Opening a dataset takes as long as those need for 50,000 narrow rows. Nothing here may call BLAS, whose threads would
then spin beside ours.
"""

import math
from typing import Any

import numpy as np

from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cpu.backend import NumbaBackend
from gpu_kmeans.backends.select import select_backend
from gpu_kmeans.backends.shift_scale import SAMPLE_ROWS, TYPICAL_NORM_EXPONENT, ShiftScale
from gpu_kmeans.backends.threads import process_threads
from gpu_kmeans.backends.work import assignment_work
from gpu_kmeans.datasets.loading import MAX_MAGNITUDE, MAX_ROWS

FLOAT_TYPES = np.dtype(np.float32), np.dtype(np.float64)
# Centres with a spread in this range leave the scale far from overflow.
LEAST_SPREAD, MOST_SPREAD = 2.0**-100, 2.0**100


class _UnusualValuesError(Exception):
    """The rows need the checks of the long way, which name a bad value."""


def nearest_in_place(X: Any, centers: Any, device: Any) -> np.ndarray | None:
    """Each row's nearest centre, or None unless both are plain float arrays that the kernels can label as they lie."""
    if not (_is_plain(X) and _is_plain(centers) and device in ("auto", "cpu")):
        return None
    (n_rows, n_features), k = X.shape, len(centers)
    if n_features != centers.shape[1] or n_rows > MAX_ROWS or k == 1:
        return None
    backend = select_backend(device, data_device=None, work=assignment_work(n_rows, n_features, k))
    points = centers.astype(np.float64)
    if not np.abs(points).max() <= MAX_MAGNITUDE:  # centres that were set by hand may be huge or NaN
        return None
    if type(backend) is not NumbaBackend or (shift_scale := _shift_scale_of(points)) is None:
        return None
    process_threads().refresh()
    precision = np.promote_types(X.dtype, centers.dtype)
    block = Block(np, X, precision, np.array([0, n_rows]), check_values=_give_up)
    try:
        return backend.assigner(block, shift_scale, k, reused=False).assign(points[None], np.ones(1, bool))
    except _UnusualValuesError:
        return None


def _is_plain(array: Any) -> bool:
    is_matrix = type(array) is np.ndarray and array.ndim == 2 and array.size > 0
    return is_matrix and array.dtype in FLOAT_TYPES and array.flags.c_contiguous


def _shift_scale_of(centers: np.ndarray) -> ShiftScale | None:
    """From the medians of some centres, which are at hand and lie where the rows do."""
    sample = centers[:: -(-len(centers) // SAMPLE_ROWS)]
    origin = np.sort(sample, axis=0)[len(sample) // 2]
    spreads = sorted(np.abs(sample - origin).max(axis=1).tolist())
    spread = spreads[len(spreads) // 2]
    if not LEAST_SPREAD < spread < MOST_SPREAD:
        return None
    return ShiftScale(origin[None], np.array([2.0 ** (TYPICAL_NORM_EXPONENT - math.frexp(spread)[1])]))


def _give_up() -> None:
    raise _UnusualValuesError
