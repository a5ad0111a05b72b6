"""Scores of compressed rows. They are scaled but never shifted, which would fill in their zeros."""

from typing import Any

import numpy as np

from gpu_kmeans.backends.arrays.scoring import PackedCenters, Scorer
from gpu_kmeans.backends.block import Array, Chunk, runs_of
from gpu_kmeans.backends.cpu.sparse_arguments import length_depth
from gpu_kmeans.backends.protocol import Device
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.backends.sparse.distances import SparseDistances
from gpu_kmeans.backends.sparse_block import Compressed, SparseBlock

# Up to here, SciPy's product for each centre is quicker than one for all (TF-IDF, Zen 5).
VECTOR_CENTERS = 4


class SparseScorer(Scorer):
    block: SparseBlock
    gathers = True  # whether products want scattered rows side by side
    first_product = 0  # the centres before this one score their last line alone

    def __init__(
        self, device: Device, distances: SparseDistances, block: SparseBlock, scale: Array, dtype: Any, *, reused: bool
    ) -> None:
        super().__init__(device, block, ShiftScale(block.xp.zeros((block.n_segments, 1)), scale), dtype)
        self._distances = distances
        # A product has only a row's stored terms. The centres' lengths have all columns, but in float64.
        depth = length_depth(block.n_features) if block.xp is np else block.n_features
        terms = block.longest_row + depth * np.finfo(float).eps / np.finfo(dtype).eps
        self.roundoff *= min(1, (float(terms) + 8) / (block.n_features + 8))
        distances.squares(device, block, slice(0))  # or each thread would work them out
        if reused and self.gathers:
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
        is_scored = packed.table[..., 0] != 0  # false for a remote centre
        self._fill_table(centers, self.shift_scale.scale[:, None] * is_scored, table)
        table[:, -1] = packed.table[..., -1]
        return packed._replace(centers=centers, table=table)

    def _direct(self, positions: Array, centers: Array, labels: Array) -> Array:
        return self._distances.direct(self.device, self.block, positions, centers, labels)

    def _fill_table(self, centers: Array, factors: Array, table: Array) -> None:
        """All but the last line, from the centres times their (segments, k) `factors`."""
        self.xp.multiply(centers.transpose(0, 2, 1), factors[:, None], out=table[:, :-1])

    def _product(self, chunk: Chunk, packed: PackedCenters) -> tuple[Array, Array]:
        xp, block = self.xp, self.block
        scores = xp.empty((packed.table.shape[2], chunk.size), self.dtype)
        squares = self._distances.squares(self.device, block, chunk.rows)
        squares = squares * block.spread(self.shift_scale.scale, chunk) ** 2
        scored = squares < self.limit
        all_scored = bool(scored.all())
        self._fill_scores(chunk, packed, None if all_scored else scored, scores)
        if not all_scored:
            squares = xp.where(scored, squares, np.inf)
        return scores, squares.astype(self.dtype, copy=False)

    def _fill_scores(self, chunk: Chunk, packed: PackedCenters, scored: Array | None, out: Array) -> None:
        """`out` is (k, rows). If there is a mask of the rows that can be `scored`, the others count as zeros."""
        xp, entries = self.xp, self.block.entries(chunk.rows)
        for segment, piece in chunk.pieces:
            rows, table, scale = entries.run(piece), packed.table[segment], self.shift_scale.scale[segment]
            scales_after = len(out) <= VECTOR_CENTERS  # their table is float64, which makes that safe
            if scales_after:
                data = rows.data.astype(np.float64, copy=False)
            else:
                data = xp.multiply(rows.data, scale, out=xp.empty(len(rows.data), table.dtype))
            if scored is not None:
                data = xp.where(rows.per_entry(xp, scored[piece]), data, 0)
            self._multiply(rows._replace(data=data), table, scale if scales_after else None, out[:, piece])

    def _multiply(self, rows: Compressed, table: Array, scale: Array | None, out: Array) -> None:
        for line in range(self.first_product):
            out[line] = table[-1, line]
        for run in runs_of(len(out), 1 if len(out) <= VECTOR_CENTERS else len(out))[self.first_product :]:
            product = self._distances.product(rows, table[:-1, run])
            if scale is not None:
                product *= scale
            self.xp.add(product.T, table[-1, run][:, None], out=out[run])


class PairScorer(SparseScorer):
    """Between two centres only the difference of the scores counts, and one product gives that. It knows no distance.

    The product is float64, so the slack of float32 scores covers it.
    """

    first_product = 1

    def _fill_table(self, centers: Array, factors: Array, table: Array) -> None:
        differences = table[:, :-1, 1]
        if factors.all():
            self.xp.subtract(centers[:, 1], centers[:, 0], out=differences)
            differences *= factors[:, :1]
        else:
            differences[...] = centers[:, 1] * factors[:, 1:] - centers[:, 0] * factors[:, :1]
