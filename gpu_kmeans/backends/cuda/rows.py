"""How every kernel finds and reads a block's rows.

Kernels on rows begin with the same four arguments, `row_arguments(block)`. All positions are 64-bit.
"""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.block import SPAN_ROWS, Block

SPAN = tl.constexpr(SPAN_ROWS)


def row_arguments(block: Block) -> tuple[Any, ...]:
    return block.values, block.index, block.inverse_norms, block.span_table


def tile_count(block: Block, rows: int) -> int:
    return len(block.spans.start) * (SPAN_ROWS // rows)


def tile_shape(block: Block, values: int) -> dict[str, int]:
    """The constants of a tile of about `values` values, at most 128 wide."""
    columns = min(1 << (block.n_features - 1).bit_length(), 128)
    return {"D": block.n_features, "ROWS": min(values // columns, SPAN_ROWS), "COLUMNS": columns}


def exact_type(block: Block) -> Any:
    return tl.float64 if block.exact_type == np.float64 else tl.float32


@triton.jit
def locate(spans: tl.tensor, tile: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """A tile's first position, the end of its span, and its segment. The tile is empty if it starts past the end."""
    entry = spans + 3 * (tile // (SPAN // ROWS))
    return tl.load(entry) + tile % (SPAN // ROWS) * ROWS, tl.load(entry + 1), tl.load(entry + 2)


@triton.jit
def source_rows(index: tl.tensor, positions: tl.tensor) -> tl.tensor:
    sources = positions
    if index is not None:
        sources = tl.load(index + positions).to(tl.int64)
    return sources


@triton.jit
def load_values(
    values: tl.tensor,
    inverse_norms: tl.tensor,
    sources: tl.tensor,
    columns: tl.tensor,
    D: tl.constexpr,
    TYPE: tl.constexpr,
) -> tl.tensor:
    """`Block.read` for `sources` and `columns` that broadcast together, with zeros past the last column."""
    stored = tl.load(values + sources * D + columns, columns < D, 0)
    if values.dtype.element_ty == tl.int16:  # the bits of bfloat16
        stored = (stored.to(tl.int32) << 16).to(tl.float32, bitcast=True)
    elif values.dtype.element_ty != tl.float64:
        stored = stored.to(tl.float32)
    read = stored.to(TYPE)
    if inverse_norms is not None:
        read *= tl.load(inverse_norms + sources)
    return read


@triton.jit
def direct_distances(
    values: tl.tensor,
    inverse_norms: tl.tensor,
    sources: tl.tensor,
    centers: tl.tensor,
    labels: tl.tensor,
    D: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tensor:
    """Squared distances from rows to the centres named, by differences in the centres' type."""
    TYPE: tl.constexpr = centers.dtype.element_ty
    squares = tl.zeros([sources.shape[0], COLUMNS], TYPE)
    for first in range(0, D, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)[None, :]
        difference = load_values(values, inverse_norms, sources[:, None], columns, D, TYPE)
        difference -= tl.load(centers + labels.to(tl.int64)[:, None] * D + columns, columns < D, 0)
        squares = tl.fma(difference, difference, squares)
    return tl.sum(squares, 1)
