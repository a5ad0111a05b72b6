"""The operations that read rows, for compressed rows. Their cost follows the stored values, not the columns."""

from typing import Any, cast

import numpy as np

from gpu_kmeans.backends.base import Backend
from gpu_kmeans.backends.block import Array, Block, Chunk, Positions
from gpu_kmeans.backends.fixed_point import Grid, Magnitudes
from gpu_kmeans.backends.frame import TYPICAL_NORM_EXPONENT, Frame
from gpu_kmeans.backends.layered import LayeredBackend
from gpu_kmeans.backends.scoring import Probes, Scorer
from gpu_kmeans.backends.sparse_block import Compressed, SparseBlock
from gpu_kmeans.backends.tally import Tally

# A distance under this share of the centre's squared length loses digits in the expanded form.
CANCELLATION = 2.0**-6


def _entries(block: Block, positions: Positions) -> Compressed:
    return cast(SparseBlock, block).entries(positions)


def _met(block: Block, rows: Compressed, centers: Array, labels: Array) -> Array:
    """For each entry, its centre's value in the same column."""
    cells = rows.per_entry(block.xp, labels.astype(np.int64) * block.n_features) + rows.columns
    return centers.reshape(-1).take(cells)


def _zero_origin(block: Block) -> Array:
    """Whatever a frame says: centring would fill in the zeros."""
    return block.xp.broadcast_to(block.xp.zeros(1), (block.n_segments, block.n_features))


def _row_sums(backend: Backend, rows: Compressed, terms: Array) -> Array:
    if backend.xp is np:
        sums, filled = np.zeros(rows.shape[0], terms.dtype), np.diff(rows.starts) > 0
        sums[filled] = np.add.reduceat(terms, rows.starts[:-1][filled])
        return sums
    one_column = Compressed(terms, backend.xp.zeros(len(terms), np.int32), rows.starts, 1)
    return backend.sparse_product(one_column, backend.xp.ones((1, 1), terms.dtype))[:, 0]


class SparseBackend(LayeredBackend):
    def __init__(self, dense: Backend) -> None:
        super().__init__(dense)
        self._measured: tuple[Array, Array] | None = None

    def frame(self, block: Block, magnitudes: Magnitudes) -> Frame:
        exponent = TYPICAL_NORM_EXPONENT - np.frexp(magnitudes.largest)[1]
        return Frame(_zero_origin(block), self.xp.full(block.n_segments, 2.0 ** min(int(exponent), 500)))

    def scorer(self, block: Block, frame: Frame, dtype: Any, *, reused: bool = False) -> Scorer:
        if block.metric is not None:
            return super().scorer(block, frame, dtype)
        return SparseScorer(self, block, frame, dtype, keep=reused)

    def tally(self, block: Block, grid: Grid, k: int) -> Tally:
        return SparseTally(self, block, grid, k)

    def stored_values(self, block: Block, positions: Positions) -> Array:
        data = _entries(block, positions).data
        return data if len(data) else self.xp.zeros(1)

    def direct_distances(self, block: Block, positions: Positions, centers: Array, labels: Array) -> Array:
        """`|c|^2 + x.(x - 2c)` in float64, or true differences where that would cancel."""
        xp, rows = self.xp, _entries(block, positions)
        lengths = self._lengths(centers)[labels]
        terms = _met(block, rows, centers, labels)
        terms *= -2
        terms += rows.data
        terms *= rows.data
        distances = lengths + _row_sums(self, rows, terms)
        close = xp.flatnonzero(distances < CANCELLATION * lengths)
        if len(close):
            at = close + positions.indices(block.n_rows)[0] if isinstance(positions, slice) else positions[close]
            distances[close] = self._close_distances(block, at, centers, labels[close])
        return distances

    def _close_distances(self, block: Block, positions: Array, centers: Array, labels: Array) -> Array:
        """A row with all its centre's columns, as a duplicate has, needs no others. The rest are made dense."""
        xp, rows, flat = self.xp, _entries(block, positions), centers.reshape(-1, block.n_features)
        met = _met(block, rows, centers, labels)
        distances = _row_sums(self, rows, (rows.data - met) ** 2)
        used, slot = xp.unique(labels, return_inverse=True)
        others = xp.flatnonzero(_row_sums(self, rows, (met != 0) * 1.0) < (flat[used] != 0).sum(axis=1)[slot])
        step = self.chunk_rows(16 * block.n_features, least=1)
        for part in (others[at : at + step] for at in range(0, len(others), step)):
            distances[part] = super().direct_distances(block, positions[part], centers, labels[part])
        return distances

    def moments(self, block: Block, origin: Array) -> tuple[np.ndarray, Array]:
        """About zero, whatever the origin."""
        segments = self.by_row(block, self.xp.arange(block.n_segments, dtype=np.int32))
        tally = self.tally(block, Grid.covering(block, self.magnitudes(block), None), 1)
        tally.record(segments, origin, np.ones(block.n_segments, bool))
        means, counts = tally.grid.means(block, tally.totals())
        zero = self.xp.zeros((1, 1, block.n_features))
        return self.to_host(means * counts[:, None]), self.own_distances(block, zero, self.xp.zeros_like(segments))

    def _lengths(self, centers: Array) -> Array:
        """Each centre's squared length, worked out once for all chunks."""
        measured = self._measured
        if measured is None or measured[0] is not centers:
            flat = centers.reshape(-1, centers.shape[-1])
            parts = (flat[at : at + 4] for at in range(0, len(flat), 4))
            # `sum` adds pairwise, so that its error does not grow with the columns.
            measured = self._measured = centers, self.xp.concatenate([(part * part).sum(axis=1) for part in parts])
        return measured[1]


class SparseScorer(Scorer):
    def __init__(self, backend: Backend, block: Block, frame: Frame, dtype: Any, *, keep: bool) -> None:
        super().__init__(backend, block, frame._replace(origin=_zero_origin(block)), dtype)
        # A product has only a row's stored terms; the centres' lengths have all columns, but in float64.
        terms = cast(SparseBlock, block).longest_row + block.n_features * np.finfo(float).eps / np.finfo(dtype).eps
        self._roundoff *= min(1, (float(terms) + 8) / (block.n_features + 8))
        self._framed: dict[tuple[int, int], tuple[Compressed, Array]] | None = None
        if keep and block.index is not None and 8 * len(block.values.data) <= backend.spare_bytes / 2:
            self._framed = {}  # gathering scattered rows costs more than a product with few centres

    def chunk_rows(self, k: int) -> int:
        return self.backend.chunk_rows(2 * self.dtype.itemsize * k + 2 * self.block.row_width)

    def prepare(self, centers: Array) -> Probes:
        probes = super().prepare(centers)
        return probes._replace(packed=self.xp.ascontiguousarray(probes.packed.transpose(0, 2, 1)))

    def _product(self, chunk: Chunk, probes: Probes) -> tuple[Array, Array]:
        xp = self.xp
        scores, squares = xp.empty((probes.packed.shape[2], chunk.size), self.dtype), xp.empty(chunk.size, self.dtype)
        for segment, piece in chunk.pieces:
            rows, squares[piece] = self._rows(chunk, segment, piece)
            table = probes.packed[segment]
            xp.add(self.backend.sparse_product(rows, table[:-1]).T, table[-1][:, None], out=scores[:, piece])
        return scores, squares

    def _rows(self, chunk: Chunk, segment: int, piece: slice) -> tuple[Compressed, Array]:
        if not isinstance(chunk.rows, slice):
            return self._in_frame(chunk.rows[piece], segment)
        ends = chunk.rows.start + piece.start, chunk.rows.start + piece.stop
        if self._framed is None:
            return self._in_frame(slice(*ends), segment)
        if ends not in self._framed:
            self._framed[ends] = self._in_frame(slice(*ends), segment)
        return self._framed[ends]

    def _in_frame(self, positions: Positions, segment: int) -> tuple[Compressed, Array]:
        xp, rows = self.xp, _entries(self.block, positions)
        data = (rows.data * self.frame.scale[segment]).astype(self.dtype)
        squares = _row_sums(self.backend, rows, data * data)
        if not squares.max() < self._limit:
            tame = squares < self._limit
            data, squares = xp.where(rows.per_entry(xp, tame), data, 0), xp.where(tame, squares, np.inf)
        return rows._replace(data=data), squares


class SparseTally(Tally):
    def add(self, sums: Array, at: Positions, new: Array, old: Array | None = None, rows: Array | None = None) -> None:
        block, xp, grid, stored = self.block, self.block.xp, self.grid, _entries(self.block, at)
        weights = block.weights_at(at)
        shares = xp.ones(len(new)) if weights is None else weights * grid.weight_scale
        values = stored.data.astype(np.float64) * grid.value_scale * stored.per_entry(xp, shares)
        scaled = xp.concatenate([values, shares * 2.0**grid.bits])

        def cells(labels: Array) -> Array:
            firsts = labels.astype(np.int64) * (block.n_features + 1)
            return xp.concatenate([stored.per_entry(xp, firsts) + stored.columns, firsts + block.n_features])

        digits = grid.digits(block, scaled[:, None])
        self.backend.scatter_add(
            sums.reshape(len(sums), -1, 1), digits, cells(new), None if old is None else cells(old)
        )

    def _move(self, at: Array, new: Array, old: Array, centers: Array) -> Array:
        self.add(self._sums, at, new, old)
        measure = self.backend.direct_distances
        return measure(self.block, at, centers, old) - measure(self.block, at, centers, new)
