"""The product of compressed rows and a dense table. Each row is summed in an order that depends on that row alone."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gpu_kmeans.backends.block import Array, runs_of
from gpu_kmeans.backends.protocol import Device
from gpu_kmeans.backends.sparse_block import Compressed

SparseProduct: TypeAlias = Callable[[Compressed, Array], Array]
"""From (rows, features) and (features, columns) to (rows, columns)."""

SLAB_ENTRIES = 32


def sparse_product(device: Device, rows: Compressed, table: Array) -> Array:
    if device.xp is not np:
        return _by_slabs(device, rows, table)
    if table.shape[1] == 2:  # two products with a vector take half the time of one with a matrix
        return np.stack([rows.for_scipy() @ column for column in table.T], axis=1)
    return rows.for_scipy() @ table


def _by_slabs(device: Device, rows: Compressed, table: Array) -> Array:
    """cuSPARSE does not promise the same bits on every run, so take a slab of each row's entries at a time."""
    xp = device.xp
    lengths = xp.diff(rows.starts)
    product = xp.zeros((len(lengths), table.shape[1]), table.dtype)
    most_entries = device.chunk_rows(2 * (table.shape[1] * table.dtype.itemsize + 8), least=1)
    done, longest = 0, int(lengths.max())
    while done < longest:
        width = max(SLAB_ENTRIES, min(done, most_entries))  # slabs double, so that a long row takes few
        unfinished, slab = xp.flatnonzero(lengths > done), done + xp.arange(width)
        for run in runs_of(len(unfinished), max(1, most_entries // width)):
            live = unfinished[run]
            length = lengths[live][:, None]
            cells = rows.starts[live][:, None] + xp.minimum(slab, length - 1)
            data = xp.where(slab < length, rows.data[cells], 0)
            product[live] += (table.take(rows.columns[cells], axis=0) * data[..., None]).sum(axis=1)
        done += width
    return product
