"""A `Scorer` that spares passes over the rows, for `transform` and k-means++ on wide rows, which have no CPU kernel.

The scale goes on the centres instead of the rows. Rows near zero are not shifted, so they are read where they lie.
"""

from typing import Any

import numpy as np

from gpu_kmeans.backends.arrays.scoring import PackedCenters, Scorer
from gpu_kmeans.backends.block import Array, Block, Chunk
from gpu_kmeans.backends.copies import keeps_copy
from gpu_kmeans.backends.norms import squared_norms
from gpu_kmeans.backends.protocol import Device
from gpu_kmeans.backends.shift_scale import TYPICAL_NORM_EXPONENT, ShiftScale

# Rows whose scaled origin is this near zero, two to four times their spread, lose little by staying unshifted.
NEAR_ZERO = 2.0 ** (TYPICAL_NORM_EXPONENT + 1)
# A factor within this range of 1 can go on the centres instead of the rows, with no risk of overflow or underflow.
MODERATE = 2.0**16
# From here on, NumPy is faster with a row's scores side by side (Zen 5).
ROW_MAJOR_CLUSTERS = 400
# Up to here, a product with ones sums squares faster than a call of BLAS for each row (Zen 5).
SHORT_ROW_FEATURES = 64


def is_moderate(factors: Array, limit: float = MODERATE) -> bool:
    return bool(factors.min() >= 1 / limit and factors.max() <= limit)


class InPlaceScorer(Scorer):
    """For a scale that `is_moderate`. If it is `reused`, it keeps the rows' lengths, and any copy that has room."""

    def __init__(self, device: Device, block: Block, shift_scale: ShiftScale, dtype: Any, *, reused: bool) -> None:
        origin, scale = shift_scale
        self._shifts = (
            # `Backend.distances` has a scale of 1, which says nothing of how near zero the rows are for their spread.
            (dtype == np.float64 and not reused and bool(origin.any()))
            or not (squared_norms(block.xp, origin) * scale**2).max() <= NEAR_ZERO**2
            or (block.inverse_norms is not None and not is_moderate(block.inverse_norms, MODERATE**3))
        )
        if not self._shifts:
            shift_scale = ShiftScale(block.xp.zeros_like(origin), scale)
        super().__init__(device, block, shift_scale, dtype)
        self._scale = scale.astype(self.dtype)
        self._ones = np.ones(block.n_features, self.dtype)
        self._all_rows: Array | None = None  # as the product takes them
        self._all_squares: Array | None = None
        if reused:
            self._keep()

    def chunk_rows(self, k: int) -> int:
        copy_bytes = (8 if self._all_rows is None else 4) * self.block.n_features
        return self.device.chunk_rows((self.dtype.itemsize + 1) * k + 16 + copy_bytes)

    def pack(self, centers: Array) -> PackedCenters:
        packed = super().pack(centers)
        packed.table[..., :-1] *= self._scale[:, None, None]
        return packed

    def _rows(self, chunk: Chunk) -> tuple[Array, Array]:
        rows = self._read(chunk) if self._all_rows is None else self._all_rows[chunk.rows]
        squares = self._squares(chunk, rows) if self._all_squares is None else self._all_squares[chunk.rows]
        return rows, squares

    def _empty_scores(self, k: int, n_rows: int) -> Array:
        return self.xp.empty((k, n_rows), self.dtype, "F" if self.xp is np and k >= ROW_MAJOR_CLUSTERS else "C")

    def _keep(self) -> None:
        device, block, xp = self.device, self.block, self.xp
        is_plain = block.inverse_norms is None and block.index is None and block.values.dtype == self.dtype
        as_stored = is_plain and not self._shifts
        copy = None
        if not as_stored and keeps_copy(device, block, block.n_rows * block.n_features * self.dtype.itemsize):
            copy = xp.empty((block.n_rows, block.n_features), self.dtype)
        squares = xp.empty(block.n_rows, self.dtype)

        def measure(chunk: Chunk) -> None:
            rows = self._read(chunk, None if copy is None else copy[chunk.rows])
            squares[chunk.rows] = self._squares(chunk, rows)

        # Not cut by threads: BLAS rounds the last rows of a chunk differently, and these bits reach k-means++'s draws.
        device.map(measure, block.chunks(device.chunk_rows(8 * block.n_features)))
        self._all_rows = block.values if as_stored else copy
        self._all_squares = squares

    def _read(self, chunk: Chunk, out: Array | None = None) -> Array:
        """The chunk's rows, shifted if need be. They are also written to `out`."""
        block, xp = self.block, self.xp
        if self._shifts:
            exact = np.promote_types(block.exact_type, self.dtype)
            rows = block.read(chunk.rows, exact)
            origin = block.spread(self.shift_scale.origin.astype(exact), chunk)
            return xp.subtract(rows, origin, out=xp.empty(rows.shape, self.dtype) if out is None else out)
        rows = block.stored(chunk.rows).astype(self.dtype, copy=False)
        if block.inverse_norms is not None:
            factors = block.inverse_norms[block.sources(chunk.rows)].astype(self.dtype)
            return xp.multiply(rows, factors[:, None], out=out)
        if out is not None:
            out[...] = rows
        return rows

    def _squares(self, chunk: Chunk, rows: Array) -> Array:
        """The squared lengths, in scaled units."""
        if self.xp is not np:
            squares = squared_norms(self.xp, rows)
        elif self.block.n_features <= SHORT_ROW_FEATURES:
            squares = (rows * rows) @ self._ones
        else:
            squares = np.vecdot(rows, rows)
        squares *= self.block.spread(self._scale * self._scale, chunk)
        return squares
