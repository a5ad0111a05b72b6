"""Distances by matrix product, each checked against a bound on its rounding error. See docs/exactness.md."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpu_kmeans.backends.arrays.tables import flagged
from gpu_kmeans.backends.block import Array, Block, Chunk, runs_of
from gpu_kmeans.backends.shift_scale import TYPICAL_NORM_EXPONENT, ShiftScale

if TYPE_CHECKING:
    from gpu_kmeans.backends.base import Backend

LANES = 8
FARTHEST = 2.0**200  # of squared distances behind a margin, which must fit float32


def ordered_sum(xp: Any, values: Array) -> Array:
    """Along the last axis. On the host the order is that of the CPU kernels, so that both give the same bits.

    Column `c` is added to partial sum `c % LANES`. Those are then folded in half until one is left.
    """
    if xp is not np:
        return values.sum(axis=-1)
    if (width := values.shape[-1]) > LANES:
        whole = width - width % LANES
        lanes = values[..., :whole].reshape(*values.shape[:-1], whole // LANES, LANES).sum(axis=-2)
        lanes[..., : width - whole] += values[..., whole:]
        values = lanes
    sums = [values[..., lane] for lane in range(values.shape[-1])]
    for half in (4, 2, 1):
        sums = [each + sums[at + half] if at + half < len(sums) else each for at, each in enumerate(sums[:half])]
    return sums[0]


def squared_norms(xp: Any, rows: Array) -> Array:
    """Along the last axis."""
    return ordered_sum(xp, rows * rows)


def distance_ceiling(dtype: Any) -> float:
    """Where `distances` saturates, so that sums of them stay finite."""
    return float(np.finfo(dtype).max) * 2.0**-32


class PackedCenters(NamedTuple):
    """Centres made ready for scoring. A row's nearest centre scores within `slope * |x|^2 + offset` of its best."""

    centers: Array
    packed: Array  # (segments, k, features + 1): the centre in the frame, then -|c|^2 / 2
    wild: Array | None  # (segments, k): too far out to be scored, if any is
    slope: Array
    offset: Array


class Scores(NamedTuple):
    table: Array  # (k, rows), in either memory order
    slack: Array  # how far below a row's best score its nearest centre's can be
    squares: Array  # the rows' squared lengths


class Scorer:
    """Scores `x.c - |c|^2 / 2` of a block's rows: the higher, the nearer."""

    parallel = True
    reused = False  # whether it was made for many passes

    def __init__(self, backend: "Backend", block: Block, shift_scale: ShiftScale, dtype: Any) -> None:
        if block.check_values:
            block.check_values()
        self.backend, self.block, self.shift_scale, self.xp = backend, block, shift_scale, block.xp
        self.dtype = np.dtype(dtype)
        self._roundoff = (block.n_features + 8) * float(np.finfo(self.dtype).eps) / 2 * 1.02
        # A vector with a greater squared length could overflow. It is left out of the product and handled directly.
        self._limit = 2.0 ** (80 if self.dtype == np.float32 else 980)
        self._floor = 2.0 ** (-80 if self.dtype == np.float32 else -960)  # outweighs whatever underflows
        self._slope = self.xp.full(block.n_segments, self._roundoff, self.dtype)

    def chunk_rows(self, k: int) -> int:
        raise NotImplementedError

    def chunks(self, k: int, active: np.ndarray | None = None) -> list[Chunk]:
        return self.block.chunks(self.chunk_rows(k), active)

    def prepare(self, centers: Array) -> PackedCenters:
        xp = self.xp
        shifted = centers - self.shift_scale.origin[:, None]
        shifted *= self.shift_scale.scale[:, None, None]
        squares = squared_norms(xp, shifted)
        packed = xp.empty((*squares.shape, shifted.shape[2] + 1), self.dtype)
        packed[..., :-1] = shifted
        packed[..., -1] = -0.5 * squares
        longest = squares.max(axis=1)
        if longest.max() <= 16 * 4.0**TYPICAL_NORM_EXPONENT:
            offset = longest * (2 * self._roundoff) + self._floor
            return PackedCenters(centers, packed, None, self._slope, offset.astype(self.dtype))
        # A centre far beyond the rows must not loosen the bound: the shortest centre limits which can be nearest.
        wild, shortest = squares > 16 * self._limit, squares.min(axis=1)
        offset = xp.where(shortest < self._limit, shortest * (4 * self._roundoff) + self._floor, np.inf)
        packed[..., :-1] = xp.where(wild[..., None], 0.0, shifted)
        packed[..., -1] = xp.where(wild, -4096 * self._limit, -0.5 * squares)
        return PackedCenters(centers, packed, wild if wild.any() else None, 11 * self._slope, offset.astype(self.dtype))

    def scores(self, chunk: Chunk, packed_centers: PackedCenters) -> Scores:
        scores, squares = self._product(chunk, packed_centers)
        slack = squares * self.block.spread(packed_centers.slope, chunk)
        slack += self.block.spread(packed_centers.offset, chunk)
        return Scores(scores, slack, squares)

    def margins(self, scores: Scores, own: Array, rival: Array) -> Array:
        """At least how much nearer a centre that scores `own` is than all that score up to `rival`. May be NaN."""
        xp, doubt = self.xp, 2 * scores.slack
        near = scores.squares - 2 * own + doubt
        # The error of a centre beyond the slack's reach is relative to its own distance.
        far = xp.minimum(scores.squares - 2 * rival - doubt, min(self._limit, FARTHEST)) * (1 - 16 * self._roundoff)
        return xp.sqrt(far) - xp.sqrt(near)

    def distances(self, chunk: Chunk, packed_centers: PackedCenters, rtol: float) -> Array:
        """Squared distances in scaled units, as (k, rows), each within `rtol`. Equal vectors give 0."""
        xp, block = self.xp, self.block
        distances, squares = self._product(chunk, packed_centers)
        distances *= -2
        distances += squares
        unsure = distances <= squares * (8 * self._roundoff / rtol) + self._floor
        if packed_centers.wild is not None:
            unsure |= block.spread(packed_centers.wild, chunk).T
        center, row = flagged(unsure)
        if len(row):
            segment = xp.broadcast_to(block.spread(xp.arange(block.n_segments), chunk), (chunk.size,))[row]
            exact = self.direct(chunk.positions(row), segment * len(distances) + center, packed_centers.centers)
            exact *= self.shift_scale.scale[segment] ** 2
            distances[center, row] = xp.minimum(exact, distance_ceiling(self.dtype))
        return distances

    def direct(self, positions: Array, labels: Array, centers: Array) -> Array:
        """Squared distances between any number of pairs of a row and a centre, by float64 differences."""
        backend, block = self.backend, self.block
        parts = runs_of(len(labels), backend.chunk_rows(24 * block.row_width))
        return self.xp.concatenate(
            [backend.direct_distances(block, positions[at], centers, labels[at]) for at in parts]
        )

    def _product(self, chunk: Chunk, packed_centers: PackedCenters) -> tuple[Array, Array]:
        """The scores, and the rows' squared lengths: infinite for a row too far out to be scored."""
        raise NotImplementedError


class MetricScorer(Scorer):
    """The same questions, answered by a user's distance function."""

    parallel = False  # the function need not be thread-safe

    def chunk_rows(self, k: int) -> int:
        # Such functions tend to broadcast to (rows, k, features).
        return self.backend.chunk_rows(8 * k * self.block.n_features, least=16)

    def distances(self, chunk: Chunk, packed_centers: PackedCenters, rtol: float) -> Array:
        scaled = self.measure(chunk, packed_centers.centers) * self.block.spread(self.shift_scale.scale, chunk)
        return self.xp.minimum(scaled * scaled, distance_ceiling(self.dtype))

    def measure(self, chunk: Chunk, centers: Array) -> Array:
        """The function's distances, as float64 (k, rows)."""
        xp, block = self.xp, self.block
        assert block.metric is not None
        rows = block.read(chunk.rows, block.precision).copy()  # the function may write to its arguments
        distances = xp.empty((chunk.size, centers.shape[1])).T  # as the function lays them out
        for segment, piece in chunk.pieces:
            found = xp.asarray(block.metric(rows[piece], centers[segment].astype(block.precision)))
            expected = (piece.stop - piece.start, centers.shape[1])
            if found.shape != expected:
                raise ValueError(f"metric must return shape (rows, centers) = {expected}, not {found.shape}.")
            distances[:, piece] = found.T
        if not (xp.isfinite(distances) & (distances >= 0)).all():
            raise ValueError("metric returned a distance that is negative, NaN or infinite.")
        return distances
