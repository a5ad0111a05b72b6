"""The float16 copies of rows and centres that the tensor cores multiply: their shapes, buffers and launches."""

from typing import NamedTuple

import numpy as np

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.cuda import packing_kernels
from gpu_kmeans.backends.cuda.launch import Launcher, launch
from gpu_kmeans.backends.cuda.rows import exact_type, row_arguments, tile_count
from gpu_kmeans.backends.cuda.work_lists import N_COUNTERS
from gpu_kmeans.backends.shift_scale import ShiftScale

# Rows of up to HELD_COLUMNS stay on the chip while the centres pass by. Wider ones are read STREAMED_COLUMNS at a time.
HELD_COLUMNS, STREAMED_COLUMNS = 128, 64
# Sums along rows take this many columns at a time. Wider tiles compile to mostly shuffles.
STRIP_COLUMNS = 32
CENTER_ROWS = 16


def product_columns(d: int) -> int:
    """How many columns are multiplied at once."""
    return max(16, 1 << (d - 1).bit_length()) if d <= HELD_COLUMNS else STREAMED_COLUMNS


def strip_columns(d: int) -> int:
    return min(product_columns(d), STRIP_COLUMNS)


def packed_width(d: int) -> int:
    """Packed rows start on 16 bytes, or on 8 where that saves much padding."""
    return d + (-d % 8 if -d % 8 < 4 else -d % 4)


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def has_room_to_pack(block: Block, spare_bytes: float) -> bool:
    return 2 * block.n_rows * packed_width(block.n_features) <= spare_bytes / 2


class PackedRows(NamedTuple):
    values: Array  # float16 (rows, `packed_width`)
    norms: Array  # float32
    errors: Array  # float16: the lengths of the rounding errors


def pack_rows(block: Block, shift_scale: ShiftScale) -> PackedRows:
    xp, n, d = block.xp, block.n_rows, block.n_features
    width, strip = packed_width(d), strip_columns(d)
    packed = PackedRows(xp.empty((n, width), np.float16), xp.empty(n, np.float32), xp.empty(n, np.float16))
    shape = {"D": d, "WIDTH": width, "ROWS": 1024 // strip, "COLUMNS": strip, "TYPE": exact_type(block)}
    arguments = (*row_arguments(block), *shift_scale, *packed)
    launch(packing_kernels.pack_rows, tile_count(block, shape["ROWS"]), *arguments, **shape)
    return packed


class PackedCenters:
    """Each segment's centres in whole tiles of `lanes` slots, and its counters. With `tracked`, their drifts too."""

    def __init__(self, block: Block, k: int, lanes: int, *, tracked: bool = False) -> None:
        xp, n_segments, d = block.xp, block.n_segments, block.n_features
        self.k, self.slots, self.padded = k, round_up(k, lanes), round_up(d, product_columns(d))
        self.highs, self.lows = (xp.empty((n_segments * self.slots, self.padded), np.float16) for _ in range(2))
        self.biases, self.fine_biases = (xp.empty(n_segments * self.slots, np.float32) for _ in range(2))
        self.counters = xp.empty((n_segments, N_COUNTERS.value), np.int32)
        self.previous = xp.zeros((n_segments, k, d)) if tracked else None
        # Rows without a label read the first drift, whose segment may not have been active yet.
        self.drifts = xp.zeros(n_segments * k, np.float32) if tracked else None
        # For kernels on CENTER_ROWS slots each.
        self.programs = len(self.biases) // CENTER_ROWS
        self.shape = {"D": d, "ROWS": CENTER_ROWS, "COLUMNS": strip_columns(d)}

    def packing(self, shift_scale: ShiftScale, active: Array, prices: Array | None = None) -> Launcher:
        """To be called with the centres, once the counters are cleared."""
        results = (self.highs, self.lows, self.biases, self.fine_biases, self.counters, self.previous, self.drifts)
        arguments = (*shift_scale, active, prices, *results, self.k, self.slots)
        return Launcher(packing_kernels.pack_centers, self.programs, *arguments, PADDED=self.padded, **self.shape)
