"""A block whose rows are compressed (CSR)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpu_kmeans.backends.block import Array, Block, Positions

# For each stored value: its copy, the temporaries that make it, and as much again left free.
GATHERING_BYTES = 64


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
        # Given these arrays, the constructor would copy any that is a small part of a larger one.
        matrix = csr_array(self.shape, dtype=self.data.dtype)
        matrix.data, matrix.indices = self.data, self.columns
        matrix.indptr = self.starts.astype(self.columns.dtype, copy=False)  # or each product would widen the columns
        return matrix

    def run(self, rows: slice) -> "Compressed":
        """Adjacent rows, as a view."""
        first, stop, _ = rows.indices(self.shape[0])
        starts = self.starts[first : stop + 1]
        cells = slice(int(starts[0]), int(starts[-1]))
        return Compressed(self.data[cells], self.columns[cells], starts - cells.start, self.n_features)

    def cells(self, xp: Any, lines: Array, width: int, dtype: Any = np.int64) -> Array:
        """Each entry's flat place in a table of `width` columns, in which each row has one of `lines`."""
        firsts = self.per_entry(xp, lines.astype(dtype) * width)
        return xp.add(firsts, self.columns, out=firsts if len(lines) > 1 else None)

    def per_entry(self, xp: Any, by_row: Array) -> Array:
        """Give each entry its row's value. One value serves all rows."""
        if len(by_row) == 1:
            return by_row
        if xp is np:
            return by_row.repeat(self.starts[1:] - self.starts[:-1])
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
        xp, stored = self.xp, self.values
        if isinstance(positions, slice) and "_gathered" in vars(self):
            return vars(self)["_gathered"].run(positions)
        sources = self.sources(positions)
        if isinstance(sources, slice):
            rows = stored.run(sources)
        elif xp is np:
            taken = self._host_matrix[sources]  # SciPy copies whole rows, several times faster than an index does
            rows = Compressed(taken.data, taken.indices, taken.indptr, self.n_features)
        else:
            begin, end = stored.starts[:-1][sources], stored.starts[1:][sources]
            rows = stored._replace(starts=xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(end - begin)]))
            cells = xp.arange(int(rows.starts[-1])) + rows.per_entry(xp, begin - rows.starts[:-1])
            rows = rows._replace(data=stored.data[cells], columns=stored.columns[cells])
        if self.inverse_norms is None:
            return rows
        return rows._replace(data=rows.data * rows.per_entry(xp, self.inverse_norms[sources]))

    def keep_gathered(self, spare_bytes: float) -> None:
        """Gather scattered rows once for all passes, if they fit: that costs more than a product with few centres."""
        if self.index is not None and "_gathered" not in vars(self):
            starts = self.values.starts
            if GATHERING_BYTES * int((starts[1:][self.index] - starts[:-1][self.index]).sum()) <= spare_bytes:
                vars(self)["_gathered"] = self.entries(slice(None))

    @cached_property
    def _host_matrix(self) -> csr_array:
        return self.values.for_scipy()

    def read(self, positions: Positions, dtype: Any = np.float64) -> Array:
        xp, rows = self.xp, self.entries(positions)
        dense = xp.zeros(rows.shape, dtype)
        dense.reshape(-1)[rows.cells(xp, xp.arange(len(dense)), self.n_features)] = rows.data
        return dense
