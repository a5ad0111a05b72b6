"""Every row's distance to every centre, for one segment: cuBLAS's product between two kernels, with no wait.

The product is left to cuBLAS because Triton 3.6 cannot compile a float64 one of narrower values.
"""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.arrays.scoring import distance_ceiling
from gpu_kmeans.backends.block import Array, Block, runs_of
from gpu_kmeans.backends.cuda.launch import launch
from gpu_kmeans.backends.cuda.rows import (
    direct_distances,
    exact_type,
    load_values,
    row_arguments,
    source_rows,
    tile_shape,
)
from gpu_kmeans.backends.protocol import Device
from gpu_kmeans.backends.shift_scale import ShiftScale

TILE_VALUES = 1024


class Tables:
    """Squared distances in `dtype` are within `rtol`. A `shift_scale` without a scale keeps the rows' own units."""

    def __init__(
        self, device: Device, block: Block, shift_scale: ShiftScale, centers: Array, dtype: Any, rtol: float
    ) -> None:
        self._block, self._shift_scale, self._dtype = block, shift_scale, np.dtype(dtype)
        self._centers, self._k = block.xp.ascontiguousarray(centers), centers.shape[1]
        self._points, self._point_squares = self._shifted((self._centers, None, None), slice(0, self._k))
        # The error is at most (features + 8) unit roundoffs of (|x| + |c|)^2, as in array code.
        self._least_share = 1.02 * (block.n_features + 8) * float(np.finfo(dtype).eps) / rtol
        self.runs = runs_of(block.n_rows, device.chunk_rows(self._dtype.itemsize * (self._k + block.n_features + 1)))

    def squares(self, run: slice) -> Array:
        """`Scorer.distances` for a run of rows."""
        rows, squares = self._shifted(row_arguments(self._block)[:3], run)
        return self._finish(self._points @ rows.T, squares, run, None)

    def fill(self, result: Array, run: slice) -> None:
        """Write a run of rows of `Backend.distances`."""
        rows, squares = self._shifted(row_arguments(self._block)[:3], run)
        self._finish(rows @ self._points.T, squares, run, result)

    def _shifted(self, rows: tuple[Any, ...], run: slice) -> tuple[Array, Array]:
        block, count = self._block, run.stop - run.start
        shifted = block.xp.empty((count, block.n_features), self._dtype)
        squares = block.xp.empty(count, self._dtype)
        exact = tl.float64 if self._dtype == np.float64 else exact_type(block)
        arguments = (*rows, *self._shift_scale, shifted, squares, run.start, count)
        shape = tile_shape(block, TILE_VALUES)
        launch(shift_rows, triton.cdiv(count, shape["ROWS"]), *arguments, **shape, TYPE=exact)
        return shifted, squares

    def _finish(self, products: Array, squares: Array, run: slice, result: Array | None) -> Array:
        block, products = self._block, self._block.xp.ascontiguousarray(products)
        slots = 16 if self._k <= 16 else 64
        launch(
            finish_table,
            triton.cdiv(len(squares), TILE_VALUES // slots) * triton.cdiv(self._k, slots),
            *row_arguments(block)[:3],
            *(self._centers, self._shift_scale.scale, products, squares, self._point_squares),
            *(result, run.start, len(squares), self._k),
            D=block.n_features,
            ROWS=TILE_VALUES // slots,
            SLOTS=slots,
            LEAST_SHARE=self._least_share,
            CEILING=distance_ceiling(self._dtype),
        )
        return products


@triton.jit(do_not_specialize=["start", "count"])
def shift_rows(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    origin: tl.tensor,
    scale: tl.tensor,
    shifted: tl.tensor,
    squares: tl.tensor,
    start: int,
    count: int,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TYPE: tl.constexpr,
) -> None:
    """ROWS of the `count` rows from `start`, shifted and scaled in TYPE, and their squared lengths."""
    entries = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    sources = source_rows(index, start + tl.minimum(entries, count - 1))
    total = tl.zeros([ROWS, COLUMNS], shifted.dtype.element_ty)
    for first in range(0, D, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)[None, :]
        rows = load_values(values, inverse_norms, sources[:, None], columns, D, TYPE)
        rows -= tl.load(origin + columns, columns < D, 0).to(TYPE)
        if scale is not None:
            rows *= tl.load(scale).to(TYPE)
        rows = rows.to(shifted.dtype.element_ty)
        tl.store(shifted + entries[:, None] * D + columns, rows, (entries[:, None] < count) & (columns < D))
        total += rows * rows
    tl.store(squares + entries, tl.sum(total, 1), entries < count)


@triton.jit(do_not_specialize=["start", "count", "k"])
def finish_table(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    centers: tl.tensor,
    scale: tl.tensor,
    products: tl.tensor,
    row_squares: tl.tensor,
    center_squares: tl.tensor,
    result: tl.tensor,
    start: int,
    count: int,
    k: int,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    LEAST_SHARE: tl.constexpr,
    CEILING: tl.constexpr,
) -> None:
    """A tile of (ROWS, SLOTS) products as distances: from (count, k) into `result`, or else (k, count) in place.

    `|x|^2 + |c|^2 - 2 x.c` stands if it exceeds LEAST_SHARE times `|x|^2 + |c|^2` and whatever may have underflowed.
    Any other value, overflow included, is replaced by float64 differences.
    """
    TYPE: tl.constexpr = products.dtype.element_ty
    program, across = tl.program_id(0).to(tl.int64), tl.cdiv(k, SLOTS)
    entries = program // across * ROWS + tl.arange(0, ROWS)
    slots = (program % across * SLOTS).to(tl.int32) + tl.arange(0, SLOTS)[None, :]
    real = (entries[:, None] < count) & (slots < k)
    cells = slots.to(tl.int64) * count + entries[:, None] if result is None else entries[:, None] * k + slots
    lengths = tl.load(row_squares + entries, entries < count, 0)[:, None]
    lengths += tl.load(center_squares + slots, slots < k, 0)
    squares = lengths - 2 * tl.load(products + cells, real, 0)
    floor = tl.full([], 2.0**-960 if TYPE.is_fp64() else 2.0**-80, TYPE)
    sure = (squares > lengths * LEAST_SHARE + floor) & (lengths < tl.full([], CEILING / 2, TYPE))
    waiting = tl.where(real & ~sure, slots, k)
    slot = tl.min(waiting, 1)
    while tl.min(slot, 0) < k:
        sources = source_rows(index, start + tl.minimum(entries, count - 1))
        exact = direct_distances(values, inverse_norms, sources, centers, tl.minimum(slot, k - 1), D, SLOTS // 4)
        if scale is not None:
            exact = tl.minimum(exact * tl.load(scale) * tl.load(scale), tl.full([], CEILING, tl.float64))
        squares = tl.where(slots == slot[:, None], exact.to(TYPE)[:, None], squares)
        waiting = tl.where(slots == slot[:, None], k, waiting)
        slot = tl.min(waiting, 1)
    if result is None:
        tl.debug_barrier()  # every thread has read its products
        tl.store(products + cells, squares, real)
    else:
        distances = tl.sqrt(squares) if inverse_norms is None else 0.5 * squares
        tl.store(result + tl.cast(start, tl.int64) * k + cells, distances, real)
