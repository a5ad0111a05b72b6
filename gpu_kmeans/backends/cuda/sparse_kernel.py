"""The product of compressed rows and a dense table in one launch. cuSPARSE does not promise the same bits each time."""

import triton
import triton.language as tl

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.cuda.launch import launch
from gpu_kmeans.backends.protocol import Device
from gpu_kmeans.backends.sparse_block import Compressed

# Neither has been timed.
VECTOR_TILE = {"ROWS": 32, "ENTRIES": 32, "COLUMNS": 1}
MATRIX_TILE = {"ROWS": 8, "ENTRIES": 8, "COLUMNS": 32}


def sparse_product(device: Device, rows: Compressed, table: Array) -> Array:
    xp, n_rows, width = device.xp, rows.shape[0], table.shape[1]
    product, tile = xp.empty((n_rows, width), table.dtype), VECTOR_TILE if width == 1 else MATRIX_TILE
    launch(
        multiply_csr,
        triton.cdiv(n_rows, tile["ROWS"]) * triton.cdiv(width, tile["COLUMNS"]),
        *map(xp.ascontiguousarray, rows[:3]),
        *(table, product, n_rows, width, *(stride // table.itemsize for stride in table.strides)),
        **tile,
    )
    return product


# A specialised kernel could get another layout, and with it another order of its sums.
@triton.jit(do_not_specialize=["data", "columns", "starts", "table", "n_rows", "width", "line_stride", "column_stride"])
def multiply_csr(
    data: tl.tensor,
    columns: tl.tensor,
    starts: tl.tensor,
    table: tl.tensor,
    product: tl.tensor,
    n_rows: int,
    width: int,
    line_stride: int,
    column_stride: int,
    ROWS: tl.constexpr,
    ENTRIES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A (ROWS, COLUMNS) tile of the (n_rows, width) product.

    A row's entry `j` goes to partial sum `j % ENTRIES`. Longer rows in the tile only add zeros to those, so the order
    depends on the row alone.
    """
    program, across = tl.program_id(0).to(tl.int64), tl.cdiv(width, COLUMNS)
    rows = program // across * ROWS + tl.arange(0, ROWS)
    targets = program % across * COLUMNS + tl.arange(0, COLUMNS)
    start = tl.load(starts + rows, rows < n_rows, 0).to(tl.int64)
    length = tl.load(starts + rows + 1, rows < n_rows, 0) - start
    total = tl.zeros([ROWS, ENTRIES, COLUMNS], product.dtype.element_ty)
    for done in range(0, tl.max(length, 0), ENTRIES):
        entries = done + tl.arange(0, ENTRIES)[None, :]
        real = entries < length[:, None]
        factors = tl.load(data + start[:, None] + entries, real, 0).to(total.dtype)
        lines = tl.load(columns + start[:, None] + entries, real, 0).to(tl.int64)
        cells = lines[:, :, None] * line_stride + targets[None, None, :] * column_stride
        met = tl.load(table + cells, real[:, :, None] & (targets[None, None, :] < width), 0)
        total += factors[:, :, None] * met
    inside = (rows[:, None] < n_rows) & (targets[None, :] < width)
    tl.store(product + rows[:, None] * width + targets[None, :], tl.sum(total, 1), inside)
