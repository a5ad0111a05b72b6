"""Batched distances by matrix product, each with a bound on its rounding error.

The nearest centre has the highest score `x.c - |c|^2 / 2`. docs/contributing/exactness.md derives the bounds.
"""

from typing import Any, NamedTuple

import numpy as np

from gpu_kmeans.backends.block import Array, Block, Chunk, Positions, runs_of
from gpu_kmeans.backends.norms import squared_norms
from gpu_kmeans.backends.protocol import Device
from gpu_kmeans.backends.shift_scale import TYPICAL_NORM_EXPONENT, ShiftScale, shifting_type


def direct_distances(block: Block, positions: Positions, centers: Array, labels: Array) -> Array:
    """Squared distances from rows to the centres named, by float64 differences. These define the right label."""
    differences = centers.reshape(-1, block.n_features).take(labels, axis=0)
    differences -= block.read(positions, block.exact_type)
    return squared_norms(block.xp, differences)


def distance_ceiling(dtype: Any) -> float:
    """Where scaled squared distances saturate, so that sums of them stay finite."""
    return float(np.finfo(dtype).max) * 2.0**-32


class PackedCenters(NamedTuple):
    """Centres made ready for scoring. A row's nearest centre scores within `slope * |x|^2 + offset` of its best."""

    centers: Array  # as given
    table: Array  # (segments, k, features + 1): the centre, shifted and scaled, then -|c|^2 / 2
    remote: Array | None  # (segments, k): too far out to be scored, if any is
    slope: Array  # (segments,)
    offset: Array  # (segments,)


class Scores(NamedTuple):
    table: Array  # (k, rows)
    slack: Array  # (rows,): how far below the best score the nearest centre's can be
    squares: Array  # (rows,): the squared lengths


class Scorer:
    """Scores a block's rows against their segment's centres, in `dtype`."""

    def __init__(self, device: Device, block: Block, shift_scale: ShiftScale, dtype: Any) -> None:
        if block.check_values:
            block.check_values()
        self.device, self.block, self.shift_scale, self.xp = device, block, shift_scale, block.xp
        self.dtype = np.dtype(dtype)
        self.roundoff = (block.n_features + 8) * float(np.finfo(self.dtype).eps) / 2 * 1.02
        # A vector with a greater squared length could overflow. It is left out of the product and measured directly.
        self.limit = 2.0 ** (80 if self.dtype == np.float32 else 980)
        self._floor = 2.0 ** (-80 if self.dtype == np.float32 else -960)  # outweighs whatever underflows

    def chunk_rows(self, k: int) -> int:
        return self.device.chunk_rows((self.dtype.itemsize + 1) * k + 16 + 8 * self.block.n_features)

    def pack(self, centers: Array) -> PackedCenters:
        xp = self.xp
        shifted = centers - self.shift_scale.origin[:, None]
        shifted *= self.shift_scale.scale[:, None, None]
        squares = squared_norms(xp, shifted)  # (segments, k)
        table = xp.empty((*squares.shape, shifted.shape[2] + 1), self.dtype)
        table[..., :-1] = shifted
        table[..., -1] = -0.5 * squares
        slope = xp.full(len(centers), self.roundoff, self.dtype)
        longest = squares.max(axis=1)
        if longest.max() <= 16 * 4.0**TYPICAL_NORM_EXPONENT:
            offset = longest * (2 * self.roundoff) + self._floor
            return PackedCenters(centers, table, None, slope, offset.astype(self.dtype))

        # A centre far beyond the rows must not loosen the bound: the shortest centre limits which can be nearest.
        shortest = squares.min(axis=1)
        offset = xp.where(shortest < self.limit, shortest * (4 * self.roundoff) + self._floor, np.inf)
        remote = squares > 16 * self.limit
        table[..., :-1] = xp.where(remote[..., None], 0.0, shifted)
        table[..., -1] = xp.where(remote, -4096 * self.limit, -0.5 * squares)
        return PackedCenters(centers, table, remote if remote.any() else None, 11 * slope, offset.astype(self.dtype))

    def scores(self, chunk: Chunk, packed: PackedCenters) -> Scores:
        table, squares = self._product(chunk, packed)
        slack = squares * self.block.spread(packed.slope, chunk)
        slack += self.block.spread(packed.offset, chunk)
        return Scores(table, slack, squares)

    def distances(self, chunk: Chunk, packed: PackedCenters, rtol: float) -> Array:
        """(k, rows) squared distances in scaled units, each within `rtol`. Equal vectors give 0."""
        xp, block = self.xp, self.block
        distances, squares = self._product(chunk, packed)
        distances *= -2
        distances += squares
        unsure = distances <= squares * (8 * self.roundoff / rtol) + self._floor
        if packed.remote is not None:
            unsure |= block.spread(packed.remote, chunk).T
        center, row = nonzero(unsure)
        if len(row):
            segment = xp.broadcast_to(block.spread(xp.arange(block.n_segments), chunk), (chunk.size,))[row]
            exact = self.direct(chunk.positions(row), packed.centers, segment * len(distances) + center)
            exact *= self.shift_scale.scale[segment] ** 2
            distances[center, row] = xp.minimum(exact, distance_ceiling(self.dtype))
        return distances

    def direct(self, positions: Array, centers: Array, labels: Array) -> Array:
        """`direct_distances` for any number of pairs of a row and a centre."""
        runs = runs_of(len(labels), self.device.chunk_rows(24 * self.block.row_width))
        return self.xp.concatenate([self._direct(positions[run], centers, labels[run]) for run in runs])

    def _direct(self, positions: Array, centers: Array, labels: Array) -> Array:
        return direct_distances(self.block, positions, centers, labels)

    def _product(self, chunk: Chunk, packed: PackedCenters) -> tuple[Array, Array]:
        """The (k, rows) scores, and the rows' squared lengths: infinite for a row too far out to be scored."""
        xp = self.xp
        rows, squares = self._rows(chunk)
        if not squares.max() < self.limit:
            scored = squares < self.limit
            rows = xp.where(scored[:, None], rows, 0)
            squares = xp.where(scored, squares, np.inf)
        scores = self._empty_scores(packed.table.shape[1], chunk.size)
        for segment, piece in chunk.pieces:
            self.device.matmul(packed.table[segment, :, :-1], rows[piece].T, scores[:, piece])
        scores += xp.ascontiguousarray(self.block.spread(packed.table[..., -1].T, chunk, axis=1))
        return scores, squares

    def _rows(self, chunk: Chunk) -> tuple[Array, Array]:
        """The chunk's rows, shifted and scaled, and their squared lengths."""
        block = self.block
        exact = np.promote_types(shifting_type(block, self.shift_scale), self.dtype)
        origin, scale = (block.spread(part.astype(exact), chunk) for part in self.shift_scale)
        rows = block.read(chunk.rows, exact) - origin
        rows *= scale[:, None]
        rows = rows.astype(self.dtype, copy=False)
        return rows, (rows * rows).sum(axis=1)

    def _empty_scores(self, k: int, n_rows: int) -> Array:
        return self.xp.empty((k, n_rows), self.dtype)


def nonzero(flags: Array) -> tuple[Array, Array]:
    """`flags.nonzero()` for two axes, in the order of memory. NumPy is several times faster on one axis."""
    if flags.flags.f_contiguous and not flags.flags.c_contiguous:
        columns, lines = nonzero(flags.T)
        return lines, columns
    cells = flags.reshape(-1).nonzero()[0]
    return cells // flags.shape[1], cells % flags.shape[1]
