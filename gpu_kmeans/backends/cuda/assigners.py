"""The assignment step on the fused kernels: their buffers, tile sizes and launches."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.cuda.direct_kernel import nearest_direct
from gpu_kmeans.backends.cuda.launch import launch
from gpu_kmeans.backends.cuda.packing_kernels import SLATE, pack_centers, pack_rows
from gpu_kmeans.backends.cuda.rows import exact_type, row_arguments, tile_count, tile_shape
from gpu_kmeans.backends.cuda.screen_kernels import filter_rows, settle_rows
from gpu_kmeans.backends.frame import Frame

if TYPE_CHECKING:
    from gpu_kmeans.backends.cuda.backend import TritonBackend


class Tile(NamedTuple):
    rows: int
    slots: int
    warps: int
    stages: int


# One table for every card: each entry fits the 99 KB of shared memory that the smallest have.
# Rows of up to HELD_COLUMNS stay on the chip while the centres pass by. Wider ones are read STREAMED_COLUMNS at a time.
HELD_COLUMNS, STREAMED_COLUMNS = 128, 64
HELD_TILES = Tile(128, 64, 4, 3), Tile(64, 64, 4, 2), Tile(16, 64, 4, 2)
STREAMED_TILES = Tile(128, 128, 8, 3), Tile(64, 128, 8, 2), Tile(16, 128, 4, 2)
DIRECT_ROWS = 512
CENTER_ROWS = 16
LIST_WORKERS = 1024  # several programs for each multiprocessor of the largest cards


class ActiveFlags:
    """A mask of segments on the device, uploaded again only when it changes."""

    def __init__(self, block: Block) -> None:
        self._host = np.ones(block.n_segments, bool)
        self._device = block.xp.ones(block.n_segments, np.int8)

    def of(self, active: np.ndarray) -> Array:
        if (active != self._host).any():
            self._host = active.copy()
            self._device.set(active.astype(np.int8))
        return self._device


class DirectAssigner:
    def __init__(self, block: Block) -> None:
        self._block, self._active = block, ActiveFlags(block)
        self._labels = block.xp.empty(block.n_rows, np.int32)

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        block = self._block
        narrow = centers.astype(np.float32) if block.exact_type == np.float32 else None
        arguments = (*row_arguments(block), self._active.of(active), centers, narrow, self._labels, centers.shape[1])
        launch(nearest_direct, tile_count(block, DIRECT_ROWS), *arguments, D=block.n_features, ROWS=DIRECT_ROWS)
        return self._labels


class FilterAssigner:
    def __init__(self, backend: "TritonBackend", block: Block, frame: Frame, k: int) -> None:
        xp, n, d = block.xp, block.n_rows, block.n_features
        self._block, self._frame, self._active, self._k = block, frame, ActiveFlags(block), k
        columns = max(16, triton.next_power_of_2(d)) if d <= HELD_COLUMNS else STREAMED_COLUMNS
        padded = triton.cdiv(d, columns) * columns
        tiles = HELD_TILES if d <= HELD_COLUMNS else STREAMED_TILES
        widest = 16 if k <= 16 else 64 if k <= 64 else max(tile.slots for tile in tiles)
        self._slots = triton.cdiv(k, widest) * widest
        self._shape = {"D": d, "PADDED": padded, "COLUMNS": columns}
        self._tiers = [
            self._shape
            | {"ROWS": tile.rows, "SLOTS": min(tile.slots, widest), "TYPE": exact_type(block)}
            | {"num_warps": tile.warps, "num_stages": tile.stages}
            for tile in tiles
        ]

        self._labels, self._doubtful, self._unsettled = (xp.empty(n, np.int32) for _ in range(3))
        self._norms, self._errors = xp.empty(n, np.float32), xp.empty(n, np.float32)
        self._slates = xp.empty((block.n_segments, SLATE.value), np.int32)
        slots = block.n_segments * self._slots
        self._probes = (*(xp.empty((slots, padded), np.float16) for _ in range(2)), xp.empty(slots, np.float32))
        self._offsets = xp.asarray(block.offsets.astype(np.int64))

        # Packed rows start on 16 bytes, or on 8 where that saves much padding.
        width = d + (-d % 8 if -d % 8 < 4 else -d % 4)
        packed = xp.empty((n, width), np.float16) if 2 * n * width <= backend.spare_bytes / 2 else None
        shape = tile_shape(block, 4096)
        arguments = (*row_arguments(block), *frame, packed, self._norms, self._errors)
        launch(pack_rows, tile_count(block, shape["ROWS"]), *arguments, **shape, WIDTH=width, TYPE=exact_type(block))
        if packed is None:
            self._filtered = row_arguments(block)
            self._tiers[0] = self._tiers[1]
        else:
            self._filtered = (packed, None, None, block.span_table)
            self._tiers[0] |= {"D": width, "TYPE": tl.float16}

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        block, sizes = self._block, (self._k, self._slots)
        self._slates.fill(0)
        arguments = (centers, *self._frame, *self._probes, self._slates, *sizes)
        launch(pack_centers, block.n_segments * self._slots // CENTER_ROWS, *arguments, **self._shape, ROWS=CENTER_ROWS)

        first, *later = self._tiers
        shared = (self._norms, *self._frame, self._offsets, *self._probes, self._slates, self._labels, *sizes)
        arguments = (*self._filtered, self._active.of(active), self._errors, *shared, self._doubtful)
        launch(filter_rows, tile_count(block, first["ROWS"]), *arguments, **first)
        for tier, lists in zip(later, [(self._doubtful, self._unsettled), (self._unsettled, None)], strict=True):
            workers = min(max(8, LIST_WORKERS // block.n_segments), triton.cdiv(int(block.sizes.max()), tier["ROWS"]))
            arguments = (*row_arguments(block)[:3], centers, *shared, *lists, workers)
            launch(settle_rows, block.n_segments * workers, *arguments, **tier)
        return self._labels
