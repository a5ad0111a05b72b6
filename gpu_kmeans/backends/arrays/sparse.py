"""The operations that read rows, for compressed rows. Their cost follows the stored values, not the columns."""

from functools import cached_property
from typing import Any, cast

import numpy as np

from gpu_kmeans.backends.arrays.assigner import ArrayAssigner
from gpu_kmeans.backends.arrays.cluster_sums import ClusterSums
from gpu_kmeans.backends.arrays.scoring import PackedCenters, Scorer, Scores
from gpu_kmeans.backends.base import Assigner, Backend
from gpu_kmeans.backends.block import Array, Block, Chunk, Positions, runs_of
from gpu_kmeans.backends.fixed_point import FixedPointScale, Magnitudes
from gpu_kmeans.backends.layered import LayeredBackend
from gpu_kmeans.backends.shift_scale import TYPICAL_NORM_EXPONENT, ShiftScale
from gpu_kmeans.backends.sparse_block import Compressed, SparseBlock

# A distance under this share of the centre's squared length loses digits in the expanded form.
CANCELLATION = 2.0**-6
# Up to here, SciPy's product for each centre is quicker than one for all (TF-IDF, Zen 5).
VECTOR_CENTERS = 4
# NumPy adds runs of up to 128 values and then pairwise, so that no term is rounded more often than this.
PAIRWISE_DEPTH = 160


def _entries(block: Block, positions: Positions) -> Compressed:
    return cast(SparseBlock, block).entries(positions)


def _zero_origin(block: Block) -> Array:
    """Whatever a frame says: centring would fill in the zeros."""
    return block.xp.broadcast_to(block.xp.zeros(1), (block.n_segments, block.n_features))


def _row_sums(backend: Backend, rows: Compressed, terms: Array) -> Array:
    if backend.xp is np:
        sums, filled = np.zeros(rows.shape[0], terms.dtype), rows.starts[1:] > rows.starts[:-1]
        sums[filled] = np.add.reduceat(terms, rows.starts[:-1][filled])
        return sums
    one_column = Compressed(terms, backend.xp.zeros(len(terms), np.int32), rows.starts, 1)
    return backend.sparse_product(one_column, backend.xp.ones((1, 1), terms.dtype))[:, 0]


class _CenterSums:
    """Sums over all columns of each centre, worked out once for all chunks."""

    def __init__(self, xp: Any, centers: Array) -> None:
        self.centers, self.flat, self._xp = centers, centers.reshape(-1, centers.shape[-1]), xp
        self._totals, self._totalled = xp.empty((3, len(self.flat))), xp.zeros(len(self.flat), bool)
        # `sum` adds pairwise, so that its error does not grow with the columns.
        self.lengths = xp.concatenate([xp.square(self.flat[part]).sum(axis=1) for part in runs_of(len(self.flat), 4)])

    @cached_property
    def unit(self) -> Array:
        """A power of two whose multiples add up exactly, as far as the centre's squared length."""
        exponents = self._xp.frexp(self._xp.maximum(self.lengths, 2.0**-900))[1]
        return self._xp.ldexp(np.float64(2.0**-50), exponents)  # CuPy's `exp2` calls `pow`, which need not be exact

    def terms(self, values: Array, unit: Array) -> list[Array]:
        """Whether each value is not zero, its square in whole units, and the rest of its square."""
        squares = values * values
        whole = self._xp.trunc(squares / unit) * unit
        return [(values != 0) * 1.0, whole, squares - whole]

    def totals(self, labels: Array) -> Array:
        """The sums of `terms` for the centres named, as (3, labels). Only those are worked out."""
        missing = self._xp.unique(labels[~self._totalled[labels]])
        for part in (missing[run] for run in runs_of(len(missing), 4)):
            terms = self.terms(self.flat[part], self.unit[part][:, None])
            self._totals[:, part] = self._xp.stack([term.sum(axis=1) for term in terms])
            self._totalled[part] = True  # last, since other threads may be looking
        return self._totals[:, labels]


class SparseBackend(LayeredBackend):
    def __init__(self, dense: Backend) -> None:
        super().__init__(dense)
        self._center_sums: _CenterSums | None = None
        self._squares: tuple[Compressed, Array] | None = None

    def shift_scale(self, block: Block, magnitudes: Magnitudes) -> ShiftScale:
        exponent = TYPICAL_NORM_EXPONENT - np.frexp(magnitudes.largest)[1]
        return ShiftScale(_zero_origin(block), self.xp.full(block.n_segments, 2.0 ** min(int(exponent), 500)))

    def scorer(self, block: Block, shift_scale: ShiftScale, dtype: Any, *, reused: bool = False) -> Scorer:
        if block.metric is not None:
            return super().scorer(block, shift_scale, dtype)
        return SparseScorer(self, block, shift_scale, dtype, reused=reused)

    def assigner(self, block: Block, shift_scale: ShiftScale, k: int, *, reused: bool) -> Assigner:
        if k == 2 and block.metric is None:
            return ArrayAssigner(PairScorer(self, block, shift_scale, np.float32, reused=reused))
        return super().assigner(block, shift_scale, k, reused=reused)

    def cluster_sums(self, block: Block, fixed_point: FixedPointScale, k: int) -> ClusterSums:
        return SparseClusterSums(self, block, fixed_point, k)

    def stored_values(self, block: Block, positions: Positions) -> Array:
        data = _entries(block, positions).data
        return data if len(data) else self.xp.zeros(1)

    def direct_distances(self, block: Block, positions: Positions, centers: Array, labels: Array) -> Array:
        return self.distances_of(block, positions, _entries(block, positions), centers, labels)

    def distances_of(
        self, block: Block, positions: Positions, rows: Compressed, centers: Array, labels: Array
    ) -> Array:
        """`|c|^2 + |x|^2 - 2 x.c` in float64 for the `rows` at `positions`, or true differences where that cancels."""
        xp, lengths = self.xp, self.center_sums(centers).lengths[labels]
        # With all centres end to end as one vector, a product meets each row with its own.
        cells = rows.cells(xp, labels, block.n_features, np.int32 if centers.size < 2**31 else np.int64)
        spread = Compressed(rows.data.astype(np.float64, copy=False), cells, rows.starts, centers.size)
        products = self.sparse_product(spread, centers.reshape(-1, 1))[:, 0]
        distances = lengths + self.squares(block, positions) - 2 * products
        close = xp.flatnonzero(distances < CANCELLATION * lengths)
        if len(close):
            at = close + positions.indices(block.n_rows)[0] if isinstance(positions, slice) else positions[close]
            distances[close] = self._close_distances(block, at, centers, labels[close])
        return distances

    def _close_distances(self, block: Block, positions: Array, centers: Array, labels: Array) -> Array:
        """Differences in a row's own columns, plus what the centre has in the others, which is found by subtraction.

        Whole units subtract exactly. Only where the rests of the squares cancel too is a row made dense. The way
        depends on the row alone, so that neither threads nor the other rows change a bit of its distance.
        """
        xp, sums, rows = self.xp, self.center_sums(centers), _entries(block, positions)
        met = centers.reshape(-1).take(rows.cells(xp, labels, block.n_features))
        terms, totals = sums.terms(met, rows.per_entry(xp, sums.unit[labels])), sums.totals(labels)
        count, whole, rest = totals - xp.stack([_row_sums(self, rows, term) for term in terms])
        distances = _row_sums(self, rows, (rows.data - met) ** 2) + xp.where(count > 0, whole + rest, 0.0)
        unsure = xp.flatnonzero((count > 0) & (distances < CANCELLATION * totals[2]))
        step = self.chunk_rows(16 * block.n_features, least=1)
        for part in (unsure[at : at + step] for at in range(0, len(unsure), step)):
            distances[part] = super().direct_distances(block, positions[part], centers, labels[part])
        return distances

    def moments(self, block: Block, origin: Array, fixed_point: FixedPointScale) -> tuple[np.ndarray, Array]:
        """About zero, whatever the origin."""
        segments = self.by_row(block, self.xp.arange(block.n_segments, dtype=np.int32))
        cluster_sums = self.cluster_sums(block, fixed_point, 1)
        cluster_sums.record(segments, origin, np.ones(block.n_segments, bool))
        means, counts = cluster_sums.fixed_point.means(block, cluster_sums.totals())
        return self.to_host(means * counts[:, None]), self.squares(block, slice(None)).copy()

    def center_sums(self, centers: Array) -> _CenterSums:
        known = self._center_sums
        if known is None or known.centers is not centers:
            known = self._center_sums = _CenterSums(self.xp, centers)
        return known

    def squares(self, block: Block, positions: Positions) -> Array:
        """The rows' squared lengths, which are worked out once for all blocks of a matrix. Never write to them."""
        known, stored, sources = self._squares, block.values, block.sources(positions)
        if known is None or known[0] is not stored:

            def measure(run: slice) -> Array:
                rows = stored.run(run)
                return _row_sums(self, rows, self.xp.square(rows.data, dtype=np.float64))

            runs = runs_of(stored.shape[0], self.chunk_rows(8 * block.row_width))
            known = self._squares = stored, self.xp.concatenate(self.map(measure, runs))
        squares = known[1][sources]
        return squares if block.inverse_norms is None else squares * block.inverse_norms[sources] ** 2


class SparseScorer(Scorer):
    backend: SparseBackend

    def __init__(
        self, backend: SparseBackend, block: Block, shift_scale: ShiftScale, dtype: Any, *, reused: bool
    ) -> None:
        super().__init__(backend, block, shift_scale._replace(origin=block.xp.zeros((block.n_segments, 1))), dtype)
        # A product has only a row's stored terms. The centres' lengths have all columns, but in float64.
        depth = PAIRWISE_DEPTH if block.xp is np else block.n_features
        terms = cast(SparseBlock, block).longest_row + depth * np.finfo(float).eps / np.finfo(dtype).eps
        share = min(1, (float(terms) + 8) / (block.n_features + 8))
        self._roundoff *= share
        self._slope *= share
        backend.squares(block, slice(0))  # or each thread would work them out
        if reused:
            cast(SparseBlock, block).keep_gathered(backend.spare_bytes)

    def chunk_rows(self, k: int) -> int:
        return self.backend.chunk_rows(2 * self.dtype.itemsize * k + 2 * self.block.row_width)

    def prepare(self, centers: Array) -> PackedCenters:
        """`packed` is (segments, features + 1, k). With few centres it is float64, and each centre is contiguous."""
        xp, (n_segments, k, width) = self.xp, centers.shape
        # The bounds depend on the centres' lengths alone.
        packed_centers = super().prepare(xp.sqrt(self.backend.center_sums(centers).lengths).reshape(n_segments, k, 1))
        if k <= VECTOR_CENTERS:
            packed = xp.empty((n_segments, k, width + 1)).transpose(0, 2, 1)
        else:
            packed = xp.empty((n_segments, width + 1, k), self.dtype)
        scale = self.shift_scale.scale[:, None, None] * (
            packed_centers.packed[:, None, :, 0] != 0
        )  # 0 for a wild centre
        xp.multiply(centers.transpose(0, 2, 1), scale, out=packed[:, :-1])
        packed[:, -1] = packed_centers.packed[..., -1]
        return packed_centers._replace(centers=centers, packed=packed)

    def _product(self, chunk: Chunk, packed_centers: PackedCenters) -> tuple[Array, Array]:
        xp, block, k = self.xp, self.block, packed_centers.packed.shape[2]
        scores, whole = xp.empty((k, chunk.size), self.dtype), _entries(block, chunk.rows)
        squares = self.backend.squares(block, chunk.rows) * block.spread(self.shift_scale.scale, chunk) ** 2
        tame = squares < self._limit
        all_tame = bool(tame.all())
        for segment, piece in chunk.pieces:
            rows, table, scale = whole.run(piece), packed_centers.packed[segment], self.shift_scale.scale[segment]
            narrow = table.dtype != np.float64  # in float64 it is safe to scale afterwards
            if narrow:
                data = xp.multiply(rows.data, scale, out=xp.empty(len(rows.data), table.dtype))
            else:
                data = rows.data.astype(np.float64, copy=False)
            rows = rows._replace(data=data if all_tame else xp.where(rows.per_entry(xp, tame[piece]), data, 0))
            self._multiply(rows, table, None if narrow else scale, scores[:, piece])
        return scores, (squares if all_tame else xp.where(tame, squares, np.inf)).astype(self.dtype, copy=False)

    def _multiply(self, rows: Compressed, table: Array, scale: Array | None, out: Array) -> None:
        for part in runs_of(len(out), 1 if len(out) <= VECTOR_CENTERS else len(out)):
            product = self.backend.sparse_product(rows, table[:-1, part])
            if scale is not None:
                product *= scale
            self.xp.add(product.T, table[-1, part][:, None], out=out[part])


class PairScorer(SparseScorer):
    """Between two centres only the difference of the scores counts, and one product gives that. It knows no distance.

    The product is float64, so the slack of float32 scores covers it.
    """

    def prepare(self, centers: Array) -> PackedCenters:
        packed_centers = super().prepare(centers)
        packed_centers.packed[:, :-1, 1] -= packed_centers.packed[:, :-1, 0]
        return packed_centers

    def margins(self, scores: Scores, own: Array, rival: Array) -> Array:
        return self.xp.zeros_like(own)

    def _multiply(self, rows: Compressed, table: Array, scale: Array | None, out: Array) -> None:
        out[0] = table[-1, 0]
        super()._multiply(rows, table[:, 1:], scale, out[1:])


class SparseClusterSums(ClusterSums):
    backend: SparseBackend

    def add(self, sums: Array, at: Positions, new: Array, old: Array | None = None, rows: Array | None = None) -> None:
        block, xp, fixed_point, width = self.block, self.block.xp, self.fixed_point, self.block.n_features + 1
        stored, weights = _entries(block, at) if rows is None else rows, block.weights_at(at)
        values = xp.multiply(stored.data, fixed_point.value_scale, dtype=np.float64)
        shares = xp.ones(len(new))
        if weights is not None:
            shares = weights * fixed_point.weight_scale
            values *= stored.per_entry(xp, shares)
        counts = Compressed(
            shares * 2.0**fixed_point.bits, xp.full(len(new), width - 1), xp.arange(len(new) + 1), width
        )
        for part in (stored._replace(data=values), counts):
            cells = (None if labels is None else part.cells(xp, labels, width) for labels in (new, old))
            self.backend.scatter_add(
                sums.reshape(len(sums), -1, 1), fixed_point.digits(block, part.data[:, None]), *cells
            )

    def _move(self, at: Array, new: Array, old: Array, centers: Array) -> Array:
        rows, measure = _entries(self.block, at), self.backend.distances_of
        self.add(self._sums, at, new, old, rows)
        return measure(self.block, at, rows, centers, old) - measure(self.block, at, rows, centers, new)
