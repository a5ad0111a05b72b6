"""The matrix product of dense rows, which are read where they lie if the frame allows."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpu_kmeans.backends.arrays.scoring import PackedCenters, Scorer, squared_norms
from gpu_kmeans.backends.block import Array, Block, Chunk, pick
from gpu_kmeans.backends.shift_scale import TYPICAL_NORM_EXPONENT, ShiftScale, shifting_type

if TYPE_CHECKING:
    from gpu_kmeans.backends.base import Backend

# Rows whose origin is this near zero in the frame, two to four times their spread, lose little by staying unshifted.
NEAR_ZERO = 2.0 ** (TYPICAL_NORM_EXPONENT + 1)
# A factor within this range of 1 can go on the centres instead of the rows, with no risk of overflow or underflow.
MODERATE = 2.0**16
# From here on, NumPy searches a row's scores faster if they lie side by side (Zen 5).
ROW_MAJOR_CLUSTERS = 400
# Up to here, a product with ones sums squares faster than a call of BLAS for each row (Zen 5).
NARROW_FEATURES = 64


class DenseScorer(Scorer):
    def __init__(self, backend: "Backend", block: Block, shift_scale: ShiftScale, dtype: Any, *, reused: bool) -> None:
        moderate = _moderate(shift_scale.scale, MODERATE)
        self._shifts = (
            not moderate
            # `pairwise` comes with a scale of 1, which says nothing of how near zero the rows are for their spread.
            or (dtype == np.float64 and not reused and bool(shift_scale.origin.any()))
            or not (squared_norms(block.xp, shift_scale.origin) * shift_scale.scale**2).max() <= NEAR_ZERO**2
            or (block.inverse_norms is not None and not _moderate(block.inverse_norms, MODERATE**3))
        )
        if not self._shifts:
            shift_scale = shift_scale._replace(origin=block.xp.zeros_like(shift_scale.origin))
        super().__init__(backend, block, shift_scale, dtype)
        self._scale = (
            shift_scale.scale.astype(self.dtype) if moderate else None
        )  # for the centres, in place of the rows
        self._shifting_type = np.promote_types(
            block.exact_type if moderate else shifting_type(block, shift_scale), dtype
        )
        self._ones = np.ones(block.n_features, self.dtype)
        self._rows: Array | None = None  # of the whole block, as the product takes them
        self._squares: Array | None = None
        self.reused = reused
        if reused:
            self._keep()

    def chunk_rows(self, k: int) -> int:
        packing = (4 if self._rows is not None else 8) * self.block.n_features
        return self.backend.chunk_rows((self.dtype.itemsize + 1) * k + 16 + packing)

    def prepare(self, centers: Array) -> PackedCenters:
        packed_centers = super().prepare(centers)
        if self._scale is not None:
            packed_centers.packed[..., :-1] *= self._scale[:, None, None]
        return packed_centers

    def _keep(self) -> None:
        """Measure the rows once, and copy them unless they can be used as they are or must stay narrow."""
        backend, block, xp = self.backend, self.block, self.xp
        as_stored = (
            not self._shifts and not block.spherical and block.index is None and block.values.dtype == self.dtype
        )
        copy = None
        if not as_stored and backend.keeps_copy(block, block.n_rows * block.n_features * self.dtype.itemsize):
            copy = xp.empty((block.n_rows, block.n_features), self.dtype)
        squares = xp.empty(block.n_rows, self.dtype)

        def measure(chunk: Chunk) -> None:
            squares[chunk.rows] = self._measure(chunk, self._read(chunk, None if copy is None else copy[chunk.rows]))

        # Not cut by threads: BLAS rounds the last rows of a chunk differently, and these bits reach k-means++'s draws.
        backend.map(measure, block.chunks(backend.chunk_rows(8 * block.n_features)))
        self._rows, self._squares = block.values if as_stored else copy, squares
        self._any_wild = not squares.max() < self._limit

    def _read(self, chunk: Chunk, out: Array | None = None) -> Array:
        block, xp = self.block, self.xp
        if self._shifts:
            work = self._shifting_type
            rows, origin = block.read(chunk.rows, work), block.spread(self.shift_scale.origin.astype(work), chunk)
            out = xp.empty(rows.shape, self.dtype) if out is None else out
            if self._scale is not None:
                return xp.subtract(rows, origin, out=out)
            return xp.multiply(
                rows - origin, block.spread(self.shift_scale.scale.astype(work), chunk)[:, None], out=out
            )
        rows = block.stored(chunk.rows).astype(self.dtype, copy=False)
        if block.inverse_norms is not None:
            return xp.multiply(
                rows, block.inverse_norms[block.sources(chunk.rows)].astype(self.dtype)[:, None], out=out
            )
        if out is not None:
            out[...] = rows
        return rows

    def _measure(self, chunk: Chunk, rows: Array) -> Array:
        if self.xp is not np:
            squares = squared_norms(self.xp, rows)
        else:
            squares = (rows * rows) @ self._ones if self.block.n_features <= NARROW_FEATURES else np.vecdot(rows, rows)
        if self._scale is not None:
            squares *= self.block.spread(self._scale * self._scale, chunk)
        return squares

    def _product(self, chunk: Chunk, packed_centers: PackedCenters) -> tuple[Array, Array]:
        xp, k = self.xp, packed_centers.packed.shape[1]
        if self._rows is None:
            rows = self._read(chunk)
        else:
            rows = self._rows[chunk.rows] if isinstance(chunk.rows, slice) else self._rows.take(chunk.rows, axis=0)
        squares = self._measure(chunk, rows) if self._squares is None else pick(self._squares, chunk.rows)
        if (self._squares is None or self._any_wild) and not squares.max() < self._limit:
            tame = squares < self._limit
            rows, squares = xp.where(tame[:, None], rows, 0), xp.where(tame, squares, np.inf)
        scores = xp.empty((k, chunk.size), self.dtype, "F" if xp is np and k >= ROW_MAJOR_CLUSTERS else "C")
        for segment, piece in chunk.pieces:
            self.backend.product(packed_centers.packed[segment, :, :-1], rows[piece].T, scores[:, piece])
        scores += xp.ascontiguousarray(self.block.spread(packed_centers.packed[..., -1].T, chunk, axis=1))
        return scores, squares


def _moderate(factors: Array, limit: float) -> bool:
    return bool(factors.min() >= 1 / limit and factors.max() <= limit)
