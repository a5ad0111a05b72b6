"""Distances from rows of few columns to a few points, which k-means++ needs for every centre.

There the product is no dearer than a pass over its result. So each row carries a 1 and its squared length, and the
product is the distance itself.
"""

from typing import TYPE_CHECKING

import numpy as np

from gpu_kmeans.backends.arrays.scoring import distance_ceiling, squared_norms
from gpu_kmeans.backends.block import Array, Block, Chunk
from gpu_kmeans.backends.shift_scale import ShiftScale, shifting_type
from gpu_kmeans.backends.sparse_block import SparseBlock

if TYPE_CHECKING:
    from gpu_kmeans.backends.base import Backend

# Up to here this is quicker than a `Scorer` (Zen 5).
MAX_FEATURES = 20
# A copy of rows this short is no larger than the distances, so it is kept even if they are of a narrow type.
FEW_FEATURES = 4


def is_narrow(block: Block) -> bool:
    return block.n_features <= MAX_FEATURES and block.metric is None and not isinstance(block, SparseBlock)


class NarrowDistances:
    """Squared distances in scaled units, each within `rtol`. Equal vectors give 0."""

    def __init__(self, backend: "Backend", block: Block, shift_scale: ShiftScale, rtol: float) -> None:
        self._backend, self._block, self._shift_scale, self._xp = backend, block, shift_scale, block.xp
        dtype, self._lines = block.precision, block.n_features + 3
        # The product errs by under (features + 8) * eps * (|x|^2 + |c|^2), and near a row |c| is about |x|.
        self._doubt = 4 * (block.n_features + 8) * float(np.finfo(dtype).eps) / rtol
        self._limit = distance_ceiling(dtype) / 4  # on squared lengths
        self._floor = float(np.finfo(dtype).tiny) * 2.0**46  # outweighs whatever underflows
        self._shifting_type = shifting_type(block, shift_scale)
        self._chunks = block.chunks(backend.chunk_rows(8 * self._lines + 64))
        size = block.n_rows * self._lines * dtype.itemsize
        self._kept: list[Array] | None = None
        if backend.keeps_copy(block, size) or (block.n_features <= FEW_FEATURES and size <= backend.spare_bytes / 2):
            self._kept = backend.map(self._pack, self._chunks)

    def measure(self, points: Array, closest: Array | None, out: Array) -> None:
        """Fill `out` (points, rows) with the distances to each segment's `points`, or `closest` if that is less."""
        xp, shift_scale = self._xp, self._shift_scale
        shifted = (points - shift_scale.origin[:, None]) * shift_scale.scale[:, None, None]
        squares = squared_norms(xp, shifted)[..., None]
        packed_centers = xp.concatenate([-2 * shifted, squares, xp.ones_like(squares)], axis=2)
        if not squares.max() < self._limit:  # a distance of 0 is measured again
            packed_centers = xp.where(squares < self._limit, packed_centers, 0)
        packed_centers = packed_centers.astype(out.dtype, copy=False)

        def measure(number: int) -> None:
            chunk = self._chunks[number]
            packed, table = self._pack(chunk) if self._kept is None else self._kept[number], out[:, chunk.rows]
            self._multiply(chunk, packed_centers, packed[:-1], table)
            self._correct(chunk, points, packed[-1], table)
            if closest is not None:
                xp.minimum(table, closest[chunk.rows], out=table)

        self._backend.map(measure, range(len(self._chunks)))

    def _pack(self, chunk: Chunk) -> Array:
        """A column for each row: the row in the frame, 1, its squared length, and the least distance to be trusted."""
        xp, block, work = self._xp, self._block, self._shifting_type
        origin, scale = (block.spread(part.astype(work), chunk) for part in self._shift_scale)
        packed = xp.empty((self._lines, chunk.size), block.precision)
        rows = packed[:-3] if work == block.precision else xp.empty(packed[:-3].shape)
        xp.subtract(block.read(chunk.rows, work).T, origin.T, out=rows)
        xp.multiply(rows, scale, out=packed[:-3])
        packed[-3], packed[-2] = 1, squared_norms(xp, packed[:-3].T)
        packed[-1] = packed[-2] * self._doubt + self._floor
        if not packed[-2].max() < self._limit:
            wild = xp.flatnonzero(~(packed[-2] < self._limit))
            packed[:-1, wild] = 0
        return packed

    def _multiply(self, chunk: Chunk, packed_centers: Array, packed: Array, table: Array) -> None:
        count, first = len(chunk.pieces), chunk.pieces[0][0]
        if self._xp is np and count > 1 and all((at.stop - at.start) * count == chunk.size for _, at in chunk.pieces):
            # Restarts and stacked problems are all of one size, and take one call.
            rows, result = (part.reshape(len(part), count, -1).transpose(1, 0, 2) for part in (packed, table))
            np.matmul(packed_centers[first : first + count], rows, out=result)
            return
        multiply = np.matmul if self._xp is np else self._backend.product
        for segment, piece in chunk.pieces:
            multiply(packed_centers[segment], packed[:, piece], out=table[:, piece])

    def _correct(self, chunk: Chunk, points: Array, bars: Array, table: Array) -> None:
        """Replace the distances that are not above their row's bar by direct differences."""
        xp, block, backend = self._xp, self._block, self._backend
        doubtful = (table.min(axis=0) <= bars).nonzero()[0]
        step = backend.chunk_rows(len(table) * (24 * block.n_features + 64))
        for rows in (doubtful[at : at + step] for at in range(0, len(doubtful), step)):
            point, column = (table[:, rows] <= bars.take(rows)).nonzero()
            row = rows.take(column)
            positions, labels, scale = row + chunk.rows.start, point, self._shift_scale.scale
            if block.n_segments > 1:
                segment = xp.searchsorted(xp.asarray(block.offsets), positions, side="right") - 1
                labels, scale = point + segment * len(table), scale[segment]
            exact = backend.direct_distances(block, positions, points, labels) * scale**2
            table[point, row] = xp.minimum(exact, 4 * self._limit)
