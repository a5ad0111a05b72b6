"""A block whose rows are compressed (CSR)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpu_kmeans.backends.block import Array, Block, Positions


class Compressed(NamedTuple):
    """Row `r` has `data[starts[r]:starts[r + 1]]` in the `columns` of the same range, each at most once."""

    data: Array
    columns: Array
    starts: Array
    n_features: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.n_features

    def for_scipy(self) -> csr_array:
        # SciPy would widen the columns to match wider starts.
        return csr_array((self.data, self.columns, self.starts.astype(self.columns.dtype, copy=False)), self.shape)

    def per_entry(self, xp: Any, by_row: Array) -> Array:
        """Give each entry its row's value. One value serves all rows."""
        if len(by_row) == 1:
            return by_row
        if xp is np:
            return by_row.repeat(np.diff(self.starts))
        return by_row[xp.searchsorted(self.starts, xp.arange(int(self.starts[-1])), side="right") - 1]


@dataclass(frozen=True)
class SparseBlock(Block):
    """`values` is `Compressed`. `read` makes rows dense, so the hot operations use `entries`."""

    @cached_property
    def row_width(self) -> int:
        # Twice the mean, for the column numbers beside the values.
        return 2 * (len(self.values.data) // self.values.shape[0] + 1)

    @cached_property
    def longest_row(self) -> int:
        return int(self.xp.diff(self.values.starts).max())

    def entries(self, positions: Positions) -> Compressed:
        """The rows, still compressed. This may be a view of the caller's data: never write to it."""
        xp, stored, sources = self.xp, self.values, self.sources(positions)
        if xp is np and not isinstance(sources, slice):
            taken = self._host_matrix[sources]  # SciPy copies whole rows, several times faster than an index does
            rows = Compressed(taken.data, taken.indices, taken.indptr, self.n_features)
        else:
            begin, end = stored.starts[:-1][sources], stored.starts[1:][sources]
            rows = stored._replace(starts=xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(end - begin)]))
            if isinstance(sources, slice):
                cells = slice(int(begin[0]), int(end[-1]))
            else:
                cells = xp.arange(int(rows.starts[-1])) + rows.per_entry(xp, begin - rows.starts[:-1])
            rows = rows._replace(data=stored.data[cells], columns=stored.columns[cells])
        if self.inverse_norms is None:
            return rows
        return rows._replace(data=rows.data * rows.per_entry(xp, self.inverse_norms[sources]))

    @cached_property
    def _host_matrix(self) -> csr_array:
        return self.values.for_scipy()

    def read(self, positions: Positions, dtype: Any = np.float64) -> Array:
        xp, rows = self.xp, self.entries(positions)
        dense = xp.zeros(rows.shape, dtype)
        dense.reshape(-1)[rows.per_entry(xp, xp.arange(len(dense)) * self.n_features) + rows.columns] = rows.data
        return dense
