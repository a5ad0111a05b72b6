"""Distances by matrix product, each checked against a bound on its rounding error. See docs/exactness.md."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpu_kmeans.backends.block import Array, Block, Chunk
from gpu_kmeans.backends.frame import Frame

if TYPE_CHECKING:
    from gpu_kmeans.backends.base import Backend

# Up to here NumPy's loops run faster along the rows than along the columns.
COLUMN_MAJOR_FEATURES = 16
# Beyond this many candidates a row, a float64 product is cheaper than direct differences.
DIRECT_CANDIDATES = 4


def squared_norms(xp: Any, rows: Array) -> Array:
    # CuPy's einsum makes the product whole too, and is slower to start.
    return np.einsum("ij,ij->i", rows, rows) if xp is np else (rows * rows).sum(axis=1)


def distance_ceiling(dtype: Any) -> float:
    """Where `distances` saturates, so that sums of them stay finite."""
    return float(np.finfo(dtype).max) * 2.0**-32


class Probes(NamedTuple):
    """Centres made ready for scoring."""

    centers: Array
    packed: Array  # (segments, k, features + 1): the centre in the frame, then -|c|^2 / 2
    norms: Array


class Scorer:
    """Scores `x.c - |c|^2 / 2` of a block's rows: the higher, the nearer."""

    parallel = True

    def __init__(self, backend: "Backend", block: Block, frame: Frame, dtype: Any, *, keep: bool = False) -> None:
        self.backend, self.block, self.frame, self.xp = backend, block, frame, block.xp
        self.dtype = np.dtype(dtype)
        limits = np.finfo(self.dtype)
        self._roundoff = (block.n_features + 8) * float(limits.eps) / 2 * 1.02
        # Vectors longer than this could overflow. They are left out of the product and handled directly.
        self._limit = 2.0 ** (40 if self.dtype == np.float32 else 490)
        self._floor = 2.0 ** (-40 if self.dtype == np.float32 else -480)  # outweighs whatever underflows
        self._kept: tuple[Array, Array] | None = None
        if keep:
            packed, norms = self._allocate(block.n_rows)
            chunks = block.chunks(backend.chunk_rows(8 * block.n_features))
            backend.map(lambda chunk: self._pack(chunk, packed[:, chunk.rows], norms[chunk.rows]), chunks)
            self._kept = packed, norms

    def chunks(self, k: int, active: np.ndarray | None = None) -> list[Chunk]:
        packing = 0 if self._kept else 8 * self.block.n_features
        return self.block.chunks(self.backend.chunk_rows((self.dtype.itemsize + 1) * k + 16 + packing), active)

    def prepare(self, centers: Array) -> Probes:
        xp = self.xp
        shifted = (centers - self.frame.origin[:, None]) * self.frame.scale[:, None, None]
        squares = squared_norms(xp, shifted.reshape(-1, shifted.shape[2])).reshape(shifted.shape[:2])
        tame = squares < (4 * self._limit) ** 2
        packed = xp.empty((*squares.shape, shifted.shape[2] + 1), self.dtype)
        packed[..., :-1] = xp.where(tame[..., None], shifted, 0.0)
        packed[..., -1] = xp.where(tame, -0.5 * squares, -((64 * self._limit) ** 2))
        norms = xp.where(squares < self._limit**2, xp.sqrt(squares) + self._floor, np.inf)
        return Probes(centers, packed, norms.astype(self.dtype))

    def nearest(self, chunk: Chunk, probes: Probes) -> Array:
        """Each row's nearest centre, counted within its segment. The first wins a tie."""
        xp, block = self.xp, self.block
        scores, norms = self._scores(chunk, probes)
        twice = norms + norms
        reach = twice + block.spread(probes.norms.min(axis=1), chunk)
        xp.minimum(reach, block.spread(probes.norms.max(axis=1), chunk), out=reach)
        twice += reach
        twice *= reach
        twice *= self._roundoff
        bar = scores.max(axis=0)
        bar -= twice
        candidates = scores >= bar
        counter = np.min_scalar_type(len(scores))
        flags = candidates.view(np.uint8)
        labels = (flags * xp.arange(len(scores), dtype=counter)[:, None]).max(axis=0)
        counts = flags.sum(axis=0, dtype=counter)
        if counts.max() > 1:
            doubtful = xp.flatnonzero(counts > 1)
            labels[doubtful] = self._settle(chunk, doubtful, candidates.take(doubtful, axis=1), probes.centers)
        return labels

    def distances(self, chunk: Chunk, probes: Probes, rtol: float) -> Array:
        """Squared distances in the frame's units, as (k, rows), each within `rtol`. Equal vectors give 0."""
        xp = self.xp
        distances, norms = self._scores(chunk, probes)
        squares = norms * norms
        distances *= -2
        distances += squares
        squares *= 8 * self._roundoff / rtol
        squares += self._floor**2
        unsure = distances <= squares
        if xp.isinf(probes.norms).any():
            unsure |= xp.isinf(self.block.spread(probes.norms, chunk)).T
        pairs = xp.flatnonzero(unsure)
        if len(pairs):
            center, row = pairs // chunk.size, pairs % chunk.size
            segment = self._segments(chunk, row)
            exact = self._direct(self._positions(chunk, row), segment, center, probes.centers)
            exact *= self.frame.scale[segment] ** 2
            distances[center, row] = xp.minimum(exact, distance_ceiling(self.dtype))
        return distances

    def _allocate(self, n_rows: int) -> tuple[Array, Array]:
        order = "C" if self.block.n_features <= COLUMN_MAJOR_FEATURES else "F"
        return self.xp.empty((self.block.n_features + 1, n_rows), self.dtype, order), self.xp.empty(n_rows, self.dtype)

    def _pack(self, chunk: Chunk, packed: Array, norms: Array) -> tuple[Array, Array]:
        xp, block = self.xp, self.block
        work = np.promote_types(block.exact_type, self.dtype)
        origin, scale = (block.spread(part, chunk).astype(work) for part in self.frame)
        target = packed[:-1]
        shifted = target if work == self.dtype else xp.empty_like(target, dtype=work)
        xp.subtract(block.read(chunk.rows, work).T, origin.T, out=shifted)
        xp.multiply(shifted, scale, out=target)
        packed[-1] = 1
        xp.sqrt(squared_norms(xp, target.T), out=norms)
        if not norms.max() < self._limit:
            wild = xp.flatnonzero(~(norms < self._limit))
            target[:, wild], norms[wild] = 0, np.inf
        return packed, norms

    def _scores(self, chunk: Chunk, probes: Probes) -> tuple[Array, Array]:
        if self._kept:
            packed, norms = self._kept[0][:, chunk.rows], self._kept[1][chunk.rows]
        else:
            packed, norms = self._pack(chunk, *self._allocate(chunk.size))
        scores = self.xp.empty((probes.packed.shape[1], chunk.size), self.dtype)
        for segment, piece in chunk.pieces:
            self.xp.matmul(probes.packed[segment], packed[:, piece], out=scores[:, piece])
        return scores, norms

    def _settle(self, chunk: Chunk, doubtful: Array, candidates: Array, centers: Array) -> Array:
        xp = self.xp
        positions = self._positions(chunk, doubtful)
        if self.dtype == np.float32 and xp.count_nonzero(candidates) > DIRECT_CANDIDATES * len(doubtful) + 256:
            ends = xp.searchsorted(doubtful, xp.asarray([piece.stop for _, piece in chunk.pieces])).tolist()
            pieces = zip(chunk.pieces, [0, *ends[:-1]], ends, strict=True)
            subset = Chunk(positions, len(doubtful), [(s, slice(a, b)) for (s, _), a, b in pieces if b > a])
            finer = Scorer(self.backend, self.block, self.frame, np.float64)
            return finer.nearest(subset, finer.prepare(centers))
        center, row = xp.nonzero(candidates)
        table = xp.full(candidates.shape, np.inf)
        table[center, row] = self._direct(positions[row], self._segments(chunk, doubtful)[row], center, centers)
        return table.argmin(axis=0)

    def _direct(self, positions: Array, segment: Array, center: Array, centers: Array) -> Array:
        labels = segment * centers.shape[1] + center
        step = self.backend.chunk_rows(24 * self.block.n_features)
        parts = [
            self.backend.direct_distances(self.block, positions[at : at + step], centers, labels[at : at + step])
            for at in range(0, len(labels), step)
        ]
        return self.xp.concatenate(parts)

    def _positions(self, chunk: Chunk, rows: Array) -> Array:
        return rows + chunk.rows.start if isinstance(chunk.rows, slice) else chunk.rows[rows]

    def _segments(self, chunk: Chunk, rows: Array) -> Array:
        segments = self.block.spread(self.xp.arange(self.block.n_segments), chunk)
        return self.xp.broadcast_to(segments, (chunk.size,))[rows]


class MetricScorer(Scorer):
    """The same questions, answered by a user's distance function."""

    parallel = False  # the function need not be thread-safe

    def chunks(self, k: int, active: np.ndarray | None = None) -> list[Chunk]:
        # Such functions tend to broadcast to (rows, k, features).
        return self.block.chunks(self.backend.chunk_rows(8 * k * self.block.n_features), active)

    def nearest(self, chunk: Chunk, probes: Probes) -> Array:
        return self.measure(chunk, probes.centers).argmin(axis=0)

    def distances(self, chunk: Chunk, probes: Probes, rtol: float) -> Array:
        scaled = self.measure(chunk, probes.centers) * self.block.spread(self.frame.scale, chunk)
        return self.xp.minimum(scaled * scaled, distance_ceiling(self.dtype))

    def measure(self, chunk: Chunk, centers: Array) -> Array:
        """The function's distances, as float64 (k, rows)."""
        xp, block = self.xp, self.block
        assert block.metric is not None
        rows = block.read(chunk.rows, block.precision).copy()  # the function may write to its arguments
        distances = xp.empty((centers.shape[1], chunk.size))
        for segment, piece in chunk.pieces:
            found = xp.asarray(block.metric(rows[piece], centers[segment].astype(block.precision)))
            expected = (piece.stop - piece.start, centers.shape[1])
            if found.shape != expected:
                raise ValueError(f"metric must return shape (rows, centers) = {expected}, not {found.shape}.")
            distances[:, piece] = found.T
        if not (xp.isfinite(distances) & (distances >= 0)).all():
            raise ValueError("metric returned a distance that is negative, NaN or infinite.")
        return distances
