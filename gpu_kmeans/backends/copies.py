"""When a copy of a block's rows is worth its memory."""

from dataclasses import replace

import numpy as np

from gpu_kmeans.backends.block import Block, runs_of
from gpu_kmeans.backends.protocol import Device


def keeps_copy(device: Device, block: Block, copy_bytes: int) -> bool:
    """Whether to keep a copy between passes. Only of dense rows on the host, and narrow types are never widened."""
    is_wide_array = isinstance(block.values, np.ndarray) and block.values.dtype.itemsize >= 4
    return is_wide_array and copy_bytes <= device.spare_bytes / 2


def compacted(device: Device, block: Block) -> Block:
    """The same block with its scattered rows copied side by side, where that is quicker for several passes."""
    values, index = block.values, block.index
    if index is None or not isinstance(values, np.ndarray):
        return block
    row_bytes = values[0].nbytes
    if not keeps_copy(device, block, 2 * len(index) * row_bytes):
        return block
    rows = np.empty((len(index), block.n_features), values.dtype)
    runs = runs_of(len(index), device.even_step(len(index), device.chunk_rows(2 * row_bytes)))
    device.map(lambda run: values.take(index[run], 0, rows[run], "clip"), runs)  # the default mode copies twice
    weights, norms = (None if part is None else part.take(index) for part in (block.weights, block.inverse_norms))
    return replace(block, values=rows, index=None, weights=weights, inverse_norms=norms)
