"""Scores of compressed rows. They are scaled but never shifted, which would fill in their zeros."""

from typing import Any

import numpy as np

from gpu_kmeans.backends.arrays.scoring import PackedCenters, Scorer
from gpu_kmeans.backends.block import Array, Chunk, runs_of
from gpu_kmeans.backends.protocol import Device
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.backends.sparse.distances import SparseDistances
from gpu_kmeans.backends.sparse_block import Compressed, SparseBlock

# Up to here, SciPy's product for each centre is quicker than one for all (TF-IDF, Zen 5).
VECTOR_CENTERS = 4
# NumPy adds runs of up to 128 values and then pairwise, so that no term is rounded more often than this.
PAIRWISE_DEPTH = 160


class SparseScorer(Scorer):
    block: SparseBlock

    def __init__(
        self, device: Device, distances: SparseDistances, block: SparseBlock, scale: Array, dtype: Any, *, reused: bool
    ) -> None:
        super().__init__(device, block, ShiftScale(block.xp.zeros((block.n_segments, 1)), scale), dtype)
        self._distances = distances
        # A product has only a row's stored terms. The centres' lengths have all columns, but in float64.
        depth = PAIRWISE_DEPTH if block.xp is np else block.n_features
        terms = block.longest_row + depth * np.finfo(float).eps / np.finfo(dtype).eps
        self.roundoff *= min(1, (float(terms) + 8) / (block.n_features + 8))
        distances.squares(device, block, slice(0))  # or each thread would work them out
        if reused:
            block.keep_gathered(device.spare_bytes)

    def chunk_rows(self, k: int) -> int:
        return self.device.chunk_rows(2 * self.dtype.itemsize * k + 2 * self.block.row_width)

    def pack(self, centers: Array) -> PackedCenters:
        """The table is (segments, features + 1, k). With few centres it is float64, and each centre is contiguous."""
        xp, (n_segments, k, width) = self.xp, centers.shape
        # The bounds depend on the centres' lengths alone, so they are those of centres with a single column.
        lengths = xp.sqrt(self._distances.center_sums(xp, centers).lengths)
        packed = super().pack(lengths.reshape(n_segments, k, 1))
        if k <= VECTOR_CENTERS:
            table = xp.empty((n_segments, k, width + 1)).transpose(0, 2, 1)
        else:
            table = xp.empty((n_segments, width + 1, k), self.dtype)
        is_scored = packed.table[:, None, :, 0] != 0  # false for a remote centre
        xp.multiply(centers.transpose(0, 2, 1), self.shift_scale.scale[:, None, None] * is_scored, out=table[:, :-1])
        table[:, -1] = packed.table[..., -1]
        return packed._replace(centers=centers, table=table)

    def _direct(self, positions: Array, centers: Array, labels: Array) -> Array:
        return self._distances.direct(self.device, self.block, positions, centers, labels)

    def _product(self, chunk: Chunk, packed: PackedCenters) -> tuple[Array, Array]:
        xp, block, scales = self.xp, self.block, self.shift_scale.scale
        scores = xp.empty((packed.table.shape[2], chunk.size), self.dtype)
        entries = block.entries(chunk.rows)
        squares = self._distances.squares(self.device, block, chunk.rows) * block.spread(scales, chunk) ** 2
        scored = squares < self.limit
        all_scored = bool(scored.all())
        for segment, piece in chunk.pieces:
            rows, table, scale = entries.run(piece), packed.table[segment], scales[segment]
            scales_after = table.dtype == np.float64  # only then is that safe
            if scales_after:
                data = rows.data.astype(np.float64, copy=False)
            else:
                data = xp.multiply(rows.data, scale, out=xp.empty(len(rows.data), table.dtype))
            if not all_scored:
                data = xp.where(rows.per_entry(xp, scored[piece]), data, 0)
            self._multiply(rows._replace(data=data), table, scale if scales_after else None, scores[:, piece])
        if not all_scored:
            squares = xp.where(scored, squares, np.inf)
        return scores, squares.astype(self.dtype, copy=False)

    def _multiply(self, rows: Compressed, table: Array, scale: Array | None, out: Array) -> None:
        for run in runs_of(len(out), 1 if len(out) <= VECTOR_CENTERS else len(out)):
            product = self._distances.product(rows, table[:-1, run])
            if scale is not None:
                product *= scale
            self.xp.add(product.T, table[-1, run][:, None], out=out[run])


class PairScorer(SparseScorer):
    """Between two centres only the difference of the scores counts, and one product gives that. It knows no distance.

    The product is float64, so the slack of float32 scores covers it.
    """

    def pack(self, centers: Array) -> PackedCenters:
        packed = super().pack(centers)
        packed.table[:, :-1, 1] -= packed.table[:, :-1, 0]
        return packed

    def _multiply(self, rows: Compressed, table: Array, scale: Array | None, out: Array) -> None:
        out[0] = table[-1, 0]
        super()._multiply(rows, table[:, 1:], scale, out[1:])
