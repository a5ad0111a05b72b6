"""The files of nearest-neighbour benchmarks as shards: TEXMEX's `.fvecs` family, and DiskANN's `.fbin` family."""

from __future__ import annotations

from io import BufferedReader

import numpy as np

from gpu_kmeans.backends.block import runs_of
from gpu_kmeans.tables.shards.raw import Layout, RawShard
from gpu_kmeans.tables.suffixes import BIN_FORMATS, VECS_FORMATS

_COUNT_BYTES = 4


def _read_count(file: BufferedReader) -> int:
    return int.from_bytes(file.read(_COUNT_BYTES), "little")


class BinShard(RawShard):
    """The number of rows and their width, then the values."""

    def _read_layout(self, file: BufferedReader, size: int) -> Layout:
        dtype = np.dtype(BIN_FORMATS[self.path.suffix.lower()])
        n_rows, width = _read_count(file), _read_count(file)
        if size != (needed := 2 * _COUNT_BYTES + n_rows * width * dtype.itemsize):
            raise ValueError(
                f"it is damaged, or not a {self.path.suffix} file: by its header it has {n_rows:,} x {width:,} "
                f"{dtype} values in {needed:,} bytes, but it has {size:,} bytes"
            )
        return Layout((n_rows, width), dtype, 2 * _COUNT_BYTES, size)


class VecsShard(RawShard):
    """Each row is its width, then its values."""

    def _read_layout(self, file: BufferedReader, size: int) -> Layout:
        dtype, width = np.dtype(VECS_FORMATS[self.path.suffix.lower()]), _read_count(file)
        n_rows, rest = divmod(size, _COUNT_BYTES + width * dtype.itemsize)
        if rest:
            raise ValueError(
                f"it is damaged, or not a {self.path.suffix} file: "
                f"its {size:,} bytes are no whole number of rows of {width:,} {dtype} values"
            )
        return Layout((n_rows, width), dtype, 0, size)

    def extents(self) -> list[tuple[int, int]]:
        return [(0, self._layout.stop)]

    def _read(self, file: BufferedReader, start: int, out: np.ndarray) -> None:
        width, dtype = self.shape[1], self._layout.dtype
        lead = _COUNT_BYTES // dtype.itemsize
        buffer = np.empty((min(len(out), self.batch_rows), lead + width), dtype)
        for run in runs_of(len(out), self.batch_rows):
            records = buffer[: run.stop - run.start]
            self._fill(file, (start + run.start) * (lead + width), records)
            for odd in np.flatnonzero(records[:, :lead].view("<u4") != width)[:1]:
                raise ValueError(f"row {start + run.start + odd} does not have {width} values, as the first has")
            out[run] = records[:, lead:]
