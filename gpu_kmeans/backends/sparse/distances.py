"""Float64 distances from compressed rows to their centres. The cost follows the stored values, not the columns."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpu_kmeans.backends.arrays.scoring import direct_distances
from gpu_kmeans.backends.block import Array, Positions, runs_of
from gpu_kmeans.backends.cpu.sparse_arguments import CANCELLATION, LENGTH_RUN
from gpu_kmeans.backends.norms import ordered_sum, squared_norms
from gpu_kmeans.backends.protocol import Device
from gpu_kmeans.backends.sparse.product import SparseProduct
from gpu_kmeans.backends.sparse_block import Compressed, SparseBlock


class CenterSums:
    """Sums over all columns of each centre, worked out once for all chunks."""

    def __init__(self, xp: Any, centers: Array, lengths: Array) -> None:
        self.centers, self.flat, self.lengths, self._xp = centers, centers.reshape(len(lengths), -1), lengths, xp
        self._counts, self._totals = xp.empty(len(lengths)), xp.empty((2, len(lengths)))
        self._counted, self._totalled = xp.zeros((2, len(lengths)), bool)

    @cached_property
    def unit(self) -> Array:
        """A power of two whose multiples add up exactly, as far as the centre's squared length."""
        exponents = self._xp.frexp(self._xp.maximum(self.lengths, 2.0**-900))[1]
        return self._xp.ldexp(np.float64(2.0**-50), exponents)  # CuPy's `exp2` calls `pow`, which need not be exact

    def terms(self, values: Array, unit: Array) -> list[Array]:
        """Each value's square in whole units, and the rest of its square."""
        squares = values * values
        whole = self._xp.trunc(squares / unit) * unit
        return [whole, squares - whole]

    def counts(self, labels: Array) -> Array:
        """How many values of each centre named are not zero."""

        def count(part: Array) -> Array:
            if self._xp is np:  # which is ten times as quick without an axis
                return [np.count_nonzero(self.flat[center] != 0) for center in part]
            return (self.flat[part] != 0).sum(axis=1)

        return self._cached(self._counts, self._counted, labels, count)

    def totals(self, labels: Array) -> Array:
        """The sums of `terms` for the centres named, as (2, labels)."""

        def add(part: Array) -> Array:
            return self._xp.stack([term.sum(axis=1) for term in self.terms(self.flat[part], self.unit[part][:, None])])

        return self._cached(self._totals, self._totalled, labels, add)

    def _cached(self, table: Array, is_known: Array, labels: Array, work: Callable[[Array], Array]) -> Array:
        """Only the centres named are worked out."""
        missing = self._xp.unique(labels[~is_known[labels]])
        for part in (missing[run] for run in runs_of(len(missing), 4)):
            table[..., part] = work(part)
            is_known[part] = True  # last, since other threads may be looking
        return table[..., labels]


class SparseDistances:
    """Remembers the lengths of the latest centres, and of the rows of the latest matrix."""

    def __init__(self, product: SparseProduct) -> None:
        self.product = product
        self._center_sums: CenterSums | None = None
        self._squares: tuple[Compressed, Array] | None = None

    def direct(
        self,
        device: Device,
        block: SparseBlock,
        positions: Positions,
        centers: Array,
        labels: Array,
        rows: Compressed | None = None,
    ) -> Array:
        """As `direct_distances`: `|c|^2 + |x|^2 - 2 x.c`, or true differences where that cancels.

        `rows` are those at `positions`, if they are at hand.
        """
        xp = block.xp
        lengths = self.center_sums(xp, centers).lengths[labels]
        products = self._own_products(block, positions, centers, labels, rows)
        distances = lengths + self.squares(device, block, positions) - 2 * products
        cancelled = xp.flatnonzero(distances < CANCELLATION * lengths)
        for run in runs_of(len(cancelled), device.chunk_rows(32 * block.row_width)):
            close = cancelled[run]
            at = close + positions.indices(block.n_rows)[0] if isinstance(positions, slice) else positions[close]
            distances[close] = self._close(device, block, at, centers, labels[close])
        return distances

    def center_sums(self, xp: Any, centers: Array) -> CenterSums:
        known = self._center_sums
        if known is None or known.centers is not centers:
            lengths = self._lengths(xp, centers.reshape(-1, centers.shape[-1]))
            known = self._center_sums = CenterSums(xp, centers, lengths)
        return known

    def squares(self, device: Device, block: SparseBlock, positions: Positions) -> Array:
        """The rows' squared lengths, which are worked out once for all blocks of a matrix. Never write to them."""
        xp, known, stored = block.xp, self._squares, block.values
        if known is None or known[0] is not stored:

            def measure(run: slice) -> Array:
                rows = stored.run(run)
                return self._row_sums(xp, rows, xp.square(rows.data, dtype=np.float64))

            runs = runs_of(stored.shape[0], device.chunk_rows(8 * block.row_width))
            known = self._squares = stored, xp.concatenate(device.map(measure, runs))
        sources = block.sources(positions)
        squares = known[1][sources]
        return squares if block.inverse_norms is None else squares * block.inverse_norms[sources] ** 2

    def _lengths(self, xp: Any, vectors: Array) -> Array:
        """Squared. The host adds in the order of the CPU kernels."""
        whole = vectors.shape[1] - vectors.shape[1] % LENGTH_RUN

        def measure(some: Array) -> Array:
            if xp is not np:
                return xp.square(some).sum(axis=1)
            sums = [squared_norms(np, some[:, :whole].reshape(len(some), whole // LENGTH_RUN, LENGTH_RUN))]
            if whole < some.shape[1]:
                sums.append(squared_norms(np, some[:, None, whole:]))
            return ordered_sum(np, np.concatenate(sums, axis=1))

        return xp.concatenate([measure(vectors[run]) for run in runs_of(len(vectors), 4)])

    def _own_products(
        self, block: SparseBlock, positions: Positions, centers: Array, labels: Array, rows: Compressed | None
    ) -> Array:
        """With all centres end to end as one vector, a product meets each row with its own."""
        rows = block.entries(positions) if rows is None else rows
        cells = rows.cells(block.xp, labels, block.n_features, np.int32 if centers.size < 2**31 else np.int64)
        spread = Compressed(rows.data.astype(np.float64, copy=False), cells, rows.starts, centers.size)
        return self.product(spread, centers.reshape(-1, 1))[:, 0]

    def _close(self, device: Device, block: SparseBlock, positions: Array, centers: Array, labels: Array) -> Array:
        """Differences in a row's own columns, plus what the centre has in the others, which is found by subtraction.

        Whole units subtract exactly. Only where the rests of the squares cancel too is a row made dense. The way
        depends on the row alone, so that neither threads nor the other rows change a bit of its distance.
        """
        xp = block.xp
        sums, rows = self.center_sums(xp, centers), block.entries(positions)
        met = centers.reshape(-1).take(rows.cells(xp, labels, block.n_features))  # the centre's value at each entry
        distances = self._row_sums(xp, rows, (rows.data - met) ** 2)
        has_others = sums.counts(labels) > self._row_sums(xp, rows, (met != 0) * 1.0)
        if not has_others.any():  # as for a row that is a seed
            return distances
        terms, totals = sums.terms(met, rows.per_entry(xp, sums.unit[labels])), sums.totals(labels)
        whole, rest = totals - xp.stack([self._row_sums(xp, rows, term) for term in terms])
        distances += xp.where(has_others, whole + rest, 0.0)
        unsure = xp.flatnonzero(has_others & (distances < CANCELLATION * totals[1]))
        for run in runs_of(len(unsure), device.chunk_rows(16 * block.n_features, least=1)):
            at = unsure[run]
            distances[at] = direct_distances(block, positions[at], centers, labels[at])
        return distances

    def _row_sums(self, xp: Any, rows: Compressed, terms: Array) -> Array:
        """(rows,) sums of one term for each entry."""
        if xp is np:
            sums, filled = np.zeros(rows.shape[0], terms.dtype), rows.starts[1:] > rows.starts[:-1]
            sums[filled] = np.add.reduceat(terms, rows.starts[:-1][filled])
            return sums
        one_column = Compressed(terms, xp.zeros(len(terms), np.int32), rows.starts, 1)
        return self.product(one_column, xp.ones((1, 1), terms.dtype))[:, 0]
