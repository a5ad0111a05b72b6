"""The short way for `predict`, `assign` and `score`: plain host rows go straight to the CPU kernels.

Opening a dataset takes as long as those need for 50,000 narrow rows. Nothing here may call BLAS, whose threads would
then spin beside ours.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cpu.backend import NumbaBackend
from gpu_kmeans.backends.protocol import weighted_sums
from gpu_kmeans.backends.select import select_backend
from gpu_kmeans.backends.shift_scale import SAMPLE_ROWS, TYPICAL_NORM_EXPONENT, ShiftScale
from gpu_kmeans.backends.threads import process_threads
from gpu_kmeans.backends.work import assignment_work
from gpu_kmeans.datasets.loading import MAX_MAGNITUDE, MAX_ROWS
from gpu_kmeans.inputs.checks import can_be_squared

FLOAT_TYPES = np.dtype(np.float32), np.dtype(np.float64)
# Centres with a spread in this range leave the scale far from overflow.
LEAST_SPREAD, MOST_SPREAD = 2.0**-100, 2.0**100
# Measuring every pair beats packing the centres for so few rows, and setting up a filter for so little work (Zen 3).
FEW_ROWS, LITTLE_WORK = 12, 1 << 15
# Sorting the sample of centres must stay short beside the job.
LEAST_SAMPLE, WORK_PER_SORTED_VALUE = 7, 1 << 14


class _UnusualValuesError(Exception):
    """The rows need the checks of the long way, which name a bad value."""


class Labelled(NamedTuple):
    backend: NumbaBackend
    block: Block
    centers: np.ndarray  # (k, features)
    labels: np.ndarray
    known_costs: np.ndarray | None = None

    def costs(self) -> np.ndarray:
        if self.known_costs is not None:
            return self.known_costs
        return self.backend.own_distances(self.block, self.centers, self.labels)

    def sse(self) -> float:
        return float(weighted_sums(self.backend, self.block, self.costs())[0])


def label_in_place(X: Any, centers: Any, device: Any) -> Labelled | None:
    """Each row's nearest centre, or None unless both are plain float arrays that the kernels can label as they lie."""
    if not (_is_plain(X) and _is_plain(centers) and device in ("auto", "cpu")):
        return None
    (n_rows, n_features), k = X.shape, len(centers)
    if n_features != centers.shape[1] or n_rows > MAX_ROWS or k == 1:
        return None
    work = assignment_work(n_rows, n_features, k)
    backend = select_backend(device, data_device=None, work=work)
    if type(backend) is not NumbaBackend:
        return None
    process_threads().refresh()
    block = Block(np, X, np.promote_types(X.dtype, centers.dtype), np.array([0, n_rows]), check_values=_give_up)
    if n_rows <= FEW_ROWS or work <= LITTLE_WORK:
        return _by_every_pair(backend, block, centers)
    if not can_be_squared(centers) or (shift_scale := _shift_scale_of(centers, work)) is None:
        return None
    points = centers.astype(np.float64)
    try:
        labels = backend.assigner(block, shift_scale, k, reused=False).assign(points[None], np.ones(1, bool))
    except _UnusualValuesError:
        return None
    return Labelled(backend, block, points, labels)


def _by_every_pair(backend: NumbaBackend, block: Block, centers: np.ndarray) -> Labelled | None:
    """The centres are read where they lie, as rows, and each row of `block` is a centre to them."""
    n_rows, k = block.n_rows, len(centers)
    rows, numbers = np.divmod(np.arange(n_rows * k, dtype=np.int32), k)
    pairs = Block(np, centers, centers.dtype, np.array([0, n_rows * k]), numbers)
    squares = backend.own_distances(pairs, block.values, rows).reshape(n_rows, k)
    if not (can_be_squared(block.values) and squares.max() <= MAX_MAGNITUDE):
        return None
    return Labelled(backend, block, centers, squares.argmin(axis=1).astype(np.int32), squares.min(axis=1))


def _is_plain(array: Any) -> bool:
    is_matrix = type(array) is np.ndarray and array.ndim == 2 and array.size > 0
    return is_matrix and array.dtype in FLOAT_TYPES and array.flags.c_contiguous


def _shift_scale_of(centers: np.ndarray, work: int) -> ShiftScale | None:
    """From the medians of some centres, which are at hand and lie where the rows do."""
    count = min(SAMPLE_ROWS, max(LEAST_SAMPLE, work // (centers.shape[1] * WORK_PER_SORTED_VALUE)))
    sample = centers[:: -(-len(centers) // count)].astype(np.float64)
    origin = np.sort(sample, axis=0)[len(sample) // 2]
    spreads = sorted(np.abs(sample - origin).max(axis=1).tolist())
    spread = spreads[len(spreads) // 2]
    if not LEAST_SPREAD < spread < MOST_SPREAD:
        return None
    return ShiftScale(origin[None], np.array([2.0 ** (TYPICAL_NORM_EXPONENT - math.frexp(spread)[1])]))


def _give_up() -> None:
    raise _UnusualValuesError
