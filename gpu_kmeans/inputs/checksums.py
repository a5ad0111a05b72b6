"""Checksums of the caller's rows, for checkpoints and for blocks that a cluster computes again."""

from contextlib import closing, nullcontext
from typing import Any

import numpy as np

from gpu_kmeans.backends.block import runs_of
from gpu_kmeans.backends.select import import_cupy
from gpu_kmeans.backends.sparse_block import Compressed
from gpu_kmeans.backends.staging import stream
from gpu_kmeans.datasets.checksums import array_checksums, checksums, piece_rows
from gpu_kmeans.datasets.loading import is_compressed
from gpu_kmeans.datasets.source import RowSource
from gpu_kmeans.inputs.exchange import Unwrapped

PIECES_A_READ = 8


def row_checksums(rows: Unwrapped) -> np.ndarray:
    """Checksums of every value, worked out where the rows are."""
    values, device = rows.array, rows.device
    xp = np if device is None else import_cupy()
    if is_compressed(values):
        values = Compressed(values.data, values.indices, values.indptr, values.shape[1])
    with rows.kind.streams(), nullcontext() if device is None else xp.cuda.Device(device):
        return value_checksums(xp, values)


def value_checksums(xp: Any, values: Any) -> np.ndarray:
    """Checksums of a dense array of `xp`, a compressed matrix or a row source."""
    if isinstance(values, Compressed):
        return np.concatenate([array_checksums(xp, part) for part in (values.starts, values.columns, values.data)])
    if not isinstance(values, RowSource):
        return array_checksums(xp, values)
    step = piece_rows(values)
    with closing(stream(np, values, runs_of(len(values), PIECES_A_READ * step))) as reads:
        return checksums(np, (rows[at : at + step] for rows in reads for at in range(0, len(rows), step)))
