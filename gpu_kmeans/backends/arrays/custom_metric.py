"""Distances by a user's function.

It need not be thread-safe, so it is called from one thread, on chunks that depend on the shape alone.
"""

import numpy as np

from gpu_kmeans.backends.arrays.scoring import PackedCenters, Scorer, distance_ceiling
from gpu_kmeans.backends.block import Array, Block, Chunk
from gpu_kmeans.backends.protocol import Device


class FunctionAssigner:
    def __init__(self, device: Device, block: Block, k: int) -> None:
        self._block, self._step = block, _chunk_rows(device, block, k)
        self._first_labels = block.first_labels(k)
        self._labels = self._first_labels.copy()
        self._device = device
        self._centers: Array | None = None

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        if self._centers is not None:
            active = active & self._device.to_host((centers != self._centers).any(axis=(1, 2)))
        self._centers = centers
        for chunk in self._block.chunks(self._step, active):
            nearest = _measure(self._block, chunk, centers).argmin(axis=0)
            self._labels[chunk.rows] = self._first_labels[chunk.rows] + nearest
        return self._labels


class FunctionScorer(Scorer):
    """Gives `distances` only."""

    def chunk_rows(self, k: int) -> int:
        return _chunk_rows(self.device, self.block, k)

    def distances(self, chunk: Chunk, packed: PackedCenters, rtol: float) -> Array:
        scaled = _measure(self.block, chunk, packed.centers) * self.block.spread(self.shift_scale.scale, chunk)
        return self.xp.minimum(scaled * scaled, distance_ceiling(self.dtype))


def function_own_distances(device: Device, block: Block, centers: Array, labels: Array) -> Array:
    """`Backend.own_distances`."""
    xp, k = block.xp, centers.shape[1]
    # The labels say whose centres a segment has, since the block may hold only some segments of a larger one.
    centers = centers[labels[xp.asarray(block.offsets[:-1])] // k]
    squares = xp.empty(block.n_rows)
    for chunk in block.chunks(_chunk_rows(device, block, k)):
        squares[chunk.rows] = _measure(block, chunk, centers)[labels[chunk.rows] % k, xp.arange(chunk.size)] ** 2
    return squares


def _chunk_rows(device: Device, block: Block, k: int) -> int:
    # Such functions tend to broadcast to (rows, k, features).
    return device.chunk_rows(8 * k * block.n_features, least=16)


def _measure(block: Block, chunk: Chunk, centers: Array) -> Array:
    """The function's distances, as float64 (k, rows)."""
    xp, function = block.xp, block.metric.function
    assert function is not None
    rows = block.read(chunk.rows, block.precision).copy()  # the function may write to its arguments
    distances = xp.empty((chunk.size, centers.shape[1]))
    for segment, piece in chunk.pieces:
        found = xp.asarray(function(rows[piece], centers[segment].astype(block.precision)))
        expected = (piece.stop - piece.start, centers.shape[1])
        if found.shape != expected:
            raise ValueError(f"metric must return shape (rows, centers) = {expected}, not {found.shape}.")
        distances[piece] = found
    if not (xp.isfinite(distances) & (distances >= 0)).all():
        raise ValueError("metric returned a distance that is negative, NaN or infinite.")
    return distances.T
