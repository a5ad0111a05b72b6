"""A `.npy` file as a shard."""

from __future__ import annotations

from io import BufferedReader

from gpu_kmeans.files.npy import read_npy_header
from gpu_kmeans.tables.shards.raw import Layout, RawShard


class NpyShard(RawShard):
    def _read_layout(self, file: BufferedReader, size: int) -> Layout:
        try:
            shape, by_column, dtype = read_npy_header(file)
        except ValueError as error:
            raise ValueError(f"it is damaged, or not a .npy file ({error})") from None
        return Layout(shape, dtype, file.tell(), size, by_column)
