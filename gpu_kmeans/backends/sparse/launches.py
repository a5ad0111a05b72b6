"""Launches of the CPU kernels for compressed rows."""

from functools import cache

import numpy as np

from gpu_kmeans.backends.block import Positions
from gpu_kmeans.backends.cpu.arguments import Output, Packed
from gpu_kmeans.backends.cpu.launch import STORED_TYPES, Launch
from gpu_kmeans.backends.cpu.library import Library
from gpu_kmeans.backends.cpu.sparse_arguments import TABLE_COLUMNS, TASK_ROWS, Entries, Picks, Result, Table, Vectors
from gpu_kmeans.backends.device import HOST
from gpu_kmeans.backends.sparse_block import Compressed, SparseBlock


def entries_of(block: SparseBlock) -> Packed:
    data, columns, starts, _ = block.values
    values = data.view(np.uint8), STORED_TYPES[data.dtype.char], data.itemsize
    layout = columns.view(np.int32), columns.itemsize // 4, starts.view(np.uint8), starts.itemsize
    return Packed(Entries(*values, *layout, block.index, block.weights, block.inverse_norms))


def picks_of(block: SparseBlock, positions: Positions, numbers: np.ndarray) -> Packed:
    if isinstance(positions, slice):
        positions = np.arange(*positions.indices(block.n_rows))
    return Packed(
        Picks(np.ascontiguousarray(positions, np.int64), np.ascontiguousarray(numbers, np.int32), len(numbers))
    )


def _on_rows(library: Library, kernel: str, block: SparseBlock, picks: Packed, columns: int, *others: Packed) -> None:
    """Only a whole block gets several threads, since its chunks are shared out among threads already."""
    if count := picks.group.n_rows:
        cycles, n_threads = (
            count * block.row_width * (2 + columns / 4),
            HOST.kernel_threads() if count == block.n_rows else 1,
        )
        Launch(library, kernel, -(-count // TASK_ROWS), cycles, n_threads).run((entries_of(block), picks, *others))


def dots(
    library: Library,
    block: SparseBlock,
    positions: Positions,
    vectors: np.ndarray,
    numbers: np.ndarray,
    *,
    in_order: bool = True,
) -> np.ndarray:
    """Each row's product with one of the float64 (..., at least features) `vectors`, named by its flat number."""
    out, table = np.empty(len(numbers)), Vectors(np.ascontiguousarray(vectors), vectors.shape[-1], in_order=in_order)
    _on_rows(library, "sparse_dots", block, picks_of(block, positions, numbers), 1, Packed(table), Packed(Output(out)))
    return out


def score(
    library: Library,
    block: SparseBlock,
    positions: Positions,
    segments: np.ndarray,
    table: np.ndarray,
    scales: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` (k, rows) from a (segments, features + 1, k) `table` of its type, for k over 4."""
    arguments = _table(table, scales), Packed(Result(out.view(np.uint8)))
    _on_rows(library, "sparse_scores", block, picks_of(block, positions, segments), len(out), *arguments)


def pack_table(library: Library, n_threads: int, centers: np.ndarray, factors: np.ndarray, table: np.ndarray) -> None:
    """Fill all but the last line of each segment's table with its centres times their (segments, k) `factors`."""
    n_segments, _, width = centers.shape
    launch = Launch(library, "pack_table", n_segments * -(-width // TABLE_COLUMNS), 2 * centers.size, n_threads)
    launch.run((Packed(Vectors(np.ascontiguousarray(centers), width)), _table(table, factors)))


def center_lengths(library: Library, n_threads: int, vectors: np.ndarray) -> np.ndarray:
    """The squared lengths of (vectors, features)."""
    count, width = vectors.shape
    out = np.empty(count)
    arguments = Packed(Vectors(np.ascontiguousarray(vectors, np.float64), width)), Packed(Output(out))
    Launch(library, "center_lengths", count, vectors.size, n_threads).run(arguments)
    return out


def _table(table: np.ndarray, factors: np.ndarray) -> Packed:
    _, n_lines, k = table.shape
    return Packed(Table(table.view(np.uint8), table.dtype == np.float32, n_lines - 1, k, np.ascontiguousarray(factors)))


@cache
def rounds_like_scipy(library: Library) -> bool:
    """Whether products have SciPy's bits. Its compiler may have fused multiplies and adds, as is usual on Arm."""
    random, (n_rows, width, k) = np.random.default_rng(0), (16, 40, 9)
    columns, starts = np.tile(np.arange(width), n_rows), np.arange(n_rows + 1) * width
    rows, zeros = Compressed(random.normal(size=n_rows * width), columns, starts, width), np.zeros(n_rows, np.int32)
    block, vector = SparseBlock(np, rows, np.dtype(np.float64), np.array([0, n_rows])), random.normal(size=width)
    agrees = np.array_equal(dots(library, block, slice(None), vector, zeros), rows.for_scipy() @ vector)
    for dtype in (np.float32, np.float64):
        table, scores = random.normal(size=(1, width + 1, k)).astype(dtype), np.empty((k, n_rows), dtype)
        score(library, block, slice(None), zeros, table, np.ones(1), scores)
        products = rows._replace(data=rows.data.astype(dtype)).for_scipy() @ table[0, :-1]
        agrees &= np.array_equal(scores.T, products + table[0, -1])
    return bool(agrees)
