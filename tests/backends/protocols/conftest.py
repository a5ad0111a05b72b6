"""Every implementation of the backends' protocols: each device's own backend, and the sparse one on top of it."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cpu.lazy import LARGE_WORK
from gpu_kmeans.backends.fixed_point import FixedPointScale, Magnitudes
from gpu_kmeans.backends.select import select_backend
from gpu_kmeans.backends.shift_scale import shift_scale_of
from gpu_kmeans.backends.sparse.selection import sparse_backend
from gpu_kmeans.backends.sparse_block import Compressed, SparseBlock

SIZES, K = np.array([40, 1, 23]), 3


def manhattan(rows, centers):
    return abs(rows[:, None] - centers).sum(axis=2)


@dataclass
class Problem:
    """A block on a backend, and the same on the host in float64: its rows in order, of unit length for cosine."""

    backend: object
    block: Block
    rows: np.ndarray
    weights: np.ndarray
    centers: np.ndarray
    metric: str

    @property
    def segments(self):
        return np.arange(self.block.n_segments).repeat(self.block.sizes)

    @property
    def everywhere(self):
        return np.ones(self.block.n_segments, bool)

    def shift_scale(self):
        return shift_scale_of(self.block, np.abs(self.rows).max(), self.host)

    def fixed_point(self):
        values = np.abs(self.rows[self.rows != 0])
        weights = None if self.block.weights is None else Magnitudes(self.weights.min(), self.weights.max())
        return FixedPointScale.covering(self.block, Magnitudes(values.min(), values.max()), weights)

    def upload(self, array):
        return self.backend.device.upload(array)

    def host(self, array):
        return self.backend.device.to_host(array).copy()

    def squares(self, centers):
        """(rows, k) squared distances to the centres of each row's segment."""
        name = "cityblock" if self.metric == "function" else "euclidean"
        parts = np.split(self.rows, self.block.offsets[1:-1])
        return np.concatenate([cdist(part, own, name) for part, own in zip(parts, centers, strict=True)]) ** 2

    def labels(self, centers):
        return (self.segments * K + self.squares(centers).argmin(axis=1)).astype(np.int32)


def make_problem(backend, layout, metric, width, dtype, sizes, weighted):
    rng, upload, xp = np.random.default_rng(0), backend.device.upload, backend.device.xp
    X = (rng.normal(size=(70, width)) * (rng.random((70, width)) < 0.7)).astype(dtype)
    X[:, 0] += 3
    index = rng.permutation(70)[: sizes.sum()].astype(np.int32)
    fields = X.dtype, np.append(0, sizes.cumsum()), upload(index)
    if layout == "sparse":
        csr = sparse.csr_array(X)
        values = Compressed(upload(csr.data), upload(csr.indices), upload(csr.indptr), width)
        backend, block = sparse_backend(backend, LARGE_WORK), SparseBlock(xp, values, *fields)
    else:
        block = Block(xp, upload(X), *fields)

    rows, weights = X.astype("f8"), rng.uniform(0.5, 2, 70) if weighted else np.ones(70)
    if weighted:
        block = replace(block, weights=upload(weights))
    if metric == "cosine":
        inverse_norms = 1 / np.linalg.norm(rows, axis=1)
        block, rows = replace(block, inverse_norms=upload(inverse_norms)), rows * inverse_norms[:, None]
    elif metric == "function":
        block = replace(block, distance_function=manhattan)
    centers = rows[index[: len(sizes) * K]].reshape(len(sizes), K, width).astype(dtype).astype("f8")
    return Problem(backend, block, rows[index], weights[index], centers, metric)


@pytest.fixture
def backend(device):
    backend = select_backend(device, data_device=None, work=0)
    with backend.device.activate():
        yield backend


CASES = {
    "narrow": ("euclidean", 3, "f4", SIZES, False),
    "wide": ("euclidean", 27, "f8", SIZES.sum(keepdims=True), True),
    "cosine": ("cosine", 5, "f4", SIZES.sum(keepdims=True), False),
    "function": ("function", 3, "f8", SIZES, True),
}


@pytest.fixture(params=[f"{layout}-{case}" for layout in ("dense", "sparse") for case in CASES])
def problem(backend, request):
    layout, case = request.param.split("-")
    return make_problem(backend, layout, *CASES[case])
