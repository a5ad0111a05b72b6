"""The assignment step on the fused kernels: their buffers, tile sizes and launches."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block
from gpu_kmeans.backends.cuda.center_slices import SLICING_PROGRAMS, WHOLE, slice_buffers
from gpu_kmeans.backends.cuda.direct_kernel import MAX_FEATURES, nearest_direct
from gpu_kmeans.backends.cuda.launch import Launcher
from gpu_kmeans.backends.cuda.packing import (
    HELD_COLUMNS,
    PackedCenters,
    has_room_to_pack,
    pack_rows,
    packed_width,
    product_columns,
    round_up,
    strip_columns,
)
from gpu_kmeans.backends.cuda.packing_kernels import hide_twins
from gpu_kmeans.backends.cuda.pruning_kernels import check_hot, loosen_bounds, rank_centers
from gpu_kmeans.backends.cuda.rows import exact_type, row_arguments, tile_count
from gpu_kmeans.backends.cuda.screen_kernels import filter_rows, settle_rows
from gpu_kmeans.backends.cuda.work_lists import NEAR_TIES, REMOTE, STALE, program_table
from gpu_kmeans.backends.shift_scale import ShiftScale


class Tile(NamedTuple):
    rows: int
    warps: int
    stages: int
    registers: int | None = None  # at most, for each thread; None leaves it to the compiler


class Tiles(NamedTuple):
    slots: int
    packed: Tile  # tier 1 on the packed copy
    unpacked: Tile  # tier 1 on the rows as they are
    fine: Tile
    settling: Tile


# Each entry fits the 99 KB of shared memory that the smallest cards have.
HELD_TILES = Tiles(64, Tile(128, 4, 3), Tile(64, 4, 2), Tile(64, 4, 2), Tile(16, 4, 1))
# An H100 multiplies straight from shared memory. So its tier 1 fits 128 registers, and twice the warps are resident.
# Other cards would spill.
HOPPER, HOPPER_TILES = 90, HELD_TILES._replace(packed=Tile(128, 8, 3, 128))
# One tile of centres is little work for each row, so threads take fewer rows and more of them wait for memory at once.
FEW_CENTER_TILES = HELD_TILES._replace(packed=Tile(64, 4, 3))
# 64 rows fill the products of 4 warps. With 8, both halves compute some of the same ones.
STREAMED_TILES = Tiles(128, Tile(128, 8, 3), Tile(128, 8, 2), Tile(64, 4, 2), Tile(16, 4, 2))
# Up to this many centres, a single pass over held rows is bound by memory, and a packed copy would double its bytes.
UNPACKED_CLUSTERS = 256
# The direct kernel's threads hold this many bytes of rows at most. The more rows, the fewer loads of each centre.
DIRECT_BYTES = 128
# Up to this many programs round the centres to float32 themselves, which saves a launch. Many more would queue up to
# write the same cells. The threshold has not been timed.
CONVERTING_PROGRAMS = 128
BOUND_ROWS = 1024

# Bounds and hidden twins cost a launch each, and hot centres two more, so they wait for a pass of this many
# multiply-adds: 17 and 70 microseconds at an H100's data-sheet rate. Neither threshold has been timed.
PRUNING_WORK, HOT_WORK = 1 << 33, 1 << 35
# Hot centres: how few of all, and from which k. With fewer, reading a row costs more than leaving centres out saves.
HOT_SHARE, HOT_CLUSTERS = 8, 512
# From this k, one program's pass over all centres takes longer than several programs' exchange of results. It has not
# been timed. Many segments fill the card anyway, and the buffers take up to 6 MB.
SLICING_CLUSTERS, SLICING_SEGMENTS, SLICING_BYTES = 512, 4, 1 << 25
# Triton 3.6 and 3.7 cannot compile `filter_rows` with ONE_TILE for the cards that have tensor memory.
ONE_TILE_FAILS_ON = range(100, 120) if triton.__version__.startswith(("3.6.", "3.7.")) else range(0)


class FilterPlan(NamedTuple):
    """The choices that, with the rows' width and type, decide which kernels a `FilterAssigner` compiles."""

    tiles: Tiles
    lanes: int  # centres in a tile
    one_tile: bool
    packs: bool
    hides_twins: bool
    prunes: bool
    hot: bool
    slices: bool  # whether tiers 2 and 3 share out the centres when they have few rows


def plan_for(block: Block, k: int, *, reused: bool, spare_bytes: float, capability: int) -> FilterPlan | None:
    """None for rows so narrow that they take the direct kernel."""
    d = block.n_features
    if d <= MAX_FEATURES:
        return None
    held, lanes, work = d <= HELD_COLUMNS, _lanes(d, k), pass_work(block, k)
    repays = reused or k > (UNPACKED_CLUSTERS if held else lanes)
    packs = repays and has_room_to_pack(block, spare_bytes)
    prunes = reused and work >= PRUNING_WORK and (k > 16 or d > 32)  # else a row is hardly more than its bounds
    return FilterPlan(
        tiles=_tiles(d, k, capability),
        lanes=lanes,
        one_tile=k <= lanes and capability not in ONE_TILE_FAILS_ON,
        packs=packs,
        hides_twins=work >= PRUNING_WORK,
        prunes=prunes,
        hot=prunes and packs and work >= HOT_WORK and k >= HOT_CLUSTERS,
        slices=k >= SLICING_CLUSTERS and block.n_segments <= SLICING_SEGMENTS and spare_bytes >= SLICING_BYTES,
    )


def pass_work(block: Block, k: int) -> int:
    """In multiply-adds. Reading a row takes about as long as 128 scores, and a score's maxima as long as 64 columns."""
    d = block.n_features
    return block.n_rows * max(round_up(k, _lanes(d, k)), 128) * (round_up(d, product_columns(d)) + 64)


def make_assigner(
    block: Block, shift_scale: ShiftScale, k: int, plan: FilterPlan | None
) -> "DirectAssigner | FilterAssigner":
    return DirectAssigner(block, k) if plan is None else FilterAssigner(block, shift_scale, k, plan)


class ActiveFlags:
    """A mask of segments on the device, uploaded again only when it changes."""

    def __init__(self, block: Block) -> None:
        self._host = np.ones(block.n_segments, bool)
        self._device = block.xp.asarray(self._host.astype(np.int8))

    def of(self, active: np.ndarray) -> Array:
        if (active != self._host).any():
            self._host = active.copy()
            self._device.set(active.astype(np.int8))
        return self._device


class DirectAssigner:
    def __init__(self, block: Block, k: int) -> None:
        xp, d, programs = block.xp, block.n_features, tile_count(block, SPAN_ROWS)
        self._active, self._labels = ActiveFlags(block), xp.empty(block.n_rows, np.int32)
        self._narrow = xp.empty((block.n_segments, k, d), np.float32) if block.exact_type == np.float32 else None
        self._converts = programs <= CONVERTING_PROGRAMS
        flags = self._active.of(np.ones(block.n_segments, bool))
        arguments = (*row_arguments(block), flags, self._labels, k, self._narrow, int(self._converts))
        warps = 4 if SPAN_ROWS * d * block.exact_type.itemsize <= 128 * DIRECT_BYTES else 8
        self._labelling = Launcher(nearest_direct, programs, *arguments, D=d, THREADS=32 * warps, num_warps=warps)

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        labels = self._labels
        # The kernel touches none of these three. Having the types of `list_moves`, they need no kernel of their own.
        return self._label(centers, active, 0, labels, labels.view(np.int16), labels)

    def list_moves(self, centers: Array, active: np.ndarray, recorded: Array, movers: Array, counts: Array) -> Array:
        """Fill each span's `movers` and `counts` with the rows whose label is not that `recorded`.

        The result holds their new labels, and its other entries stay as they were.
        """
        return self._label(centers, active, 1, recorded, movers, counts)

    def _label(self, centers: Array, active: np.ndarray, *comparison: Any) -> Array:
        self._active.of(active)
        if self._narrow is not None and not self._converts:
            self._narrow[...] = centers
        self._labelling(centers, *comparison)
        return self._labels


class FilterAssigner:
    """The three tiers on the tensor cores. If the plan `prunes`, only stale rows go through them."""

    def __init__(self, block: Block, shift_scale: ShiftScale, k: int, plan: FilterPlan) -> None:
        xp, n, prunes = block.xp, block.n_rows, plan.prunes
        self._block, self._shift_scale, self._active = block, shift_scale, ActiveFlags(block)
        self._flags = self._active.of(np.ones(block.n_segments, bool))
        self._tiles, self._lanes = plan.tiles, plan.lanes
        self._packed = pack_rows(block, shift_scale) if plan.packs else None
        self._centers = PackedCenters(block, k, plan.lanes, tracked=prunes)
        self._counters = self._centers.counters
        self._program_table = xp.asarray(program_table(block, SLICING_PROGRAMS if plan.slices else 1))
        self._labels = (xp.zeros if prunes else xp.empty)(n, np.int32)
        # Bounds that meet make every row stale at first.
        self._bounds = tuple(xp.zeros(n, np.float32) if prunes else None for _ in range(2))
        self._lists = xp.empty(2 * n, np.int32)
        self._work_lists = (self._program_table, self._counters, self._lists, self._labels, *self._bounds)

        self._preparing = self._plan_centers(hides_twins=plan.hides_twins)
        self._pruning = self._plan_pruning(hot=plan.hot) if prunes else []
        self._filtering, self._refining, self._settling = self._plan_tiers(plan)

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        """Relabel the active segments. The next call reads the result and overwrites it."""
        self.screen(centers, active)
        return self.settle(centers)

    def screen(self, centers: Array, active: np.ndarray) -> None:
        """An assignment up to tier 1."""
        self._active.of(active)
        self._counters.fill(0)
        for step in self._preparing:
            step(centers)
        for step in self._pruning:
            step()
        self._filtering()

    def settle(self, centers: Array) -> Array:
        """The rest of it."""
        self._refining()
        self._settling(centers)
        return self._labels

    def near_ties(self) -> tuple[Array, int]:
        """Wait for `screen`. Returns the first segment's near ties, in no order, and how many are remote."""
        counters, first = self._counters[0].get(), int(self._block.sizes[0])
        return self._lists[first : first + int(counters[NEAR_TIES.value])], int(counters[REMOTE.value])

    def _plan_centers(self, *, hides_twins: bool) -> list[Launcher]:
        packed = self._centers
        steps = [packed.packing(self._shift_scale, self._flags)]
        if hides_twins:
            arguments = (self._flags, packed.biases, packed.fine_biases, packed.previous, packed.k, packed.slots)
            steps.append(Launcher(hide_twins, packed.programs, *arguments, **packed.shape))
        return steps

    def _plan_pruning(self, *, hot: bool) -> list[Launcher]:
        block, xp, packed, programs = self._block, self._block.xp, self._centers, len(self._program_table)
        loosening = partial(
            Launcher, loosen_bounds, programs, packed.drifts, self._flags, *self._work_lists, ROWS=BOUND_ROWS
        )
        if not hot or self._packed is None:
            return [loosening(HOT=False)]
        hot_slots = round_up(packed.k // HOT_SHARE, self._lanes)
        chosen = (
            xp.empty(block.n_segments * packed.k, np.int32),  # ranks
            xp.empty((block.n_segments * hot_slots, packed.padded), np.float16),
            xp.empty(block.n_segments * hot_slots, np.float32),
        )
        ranking = Launcher(
            rank_centers,
            packed.programs,
            *(packed.drifts, self._flags, packed.highs, packed.biases, *chosen, self._counters),
            *(packed.k, packed.slots, hot_slots),
            PADDED=packed.padded,
            ROWS=packed.shape["ROWS"],
            COLUMNS=packed.shape["COLUMNS"],
        )
        shape = self._tile_constants(self._tiles.packed) | {"D": packed_width(block.n_features)}
        checking = Launcher(check_hot, programs, *self._packed, *chosen, *self._work_lists, hot_slots, **shape)
        return [ranking, loosening(HOT=True), checking]

    def _plan_tiers(self, plan: FilterPlan) -> list[Launcher]:
        block, tiles, packed, programs = self._block, self._tiles, self._centers, len(self._program_table)
        d = block.n_features
        shape = {"D": d, "TYPE": exact_type(block), "STRIP": strip_columns(d), "ONE_TILE": plan.one_tile}
        rows, shared = row_arguments(block)[:3], (*self._shift_scale, *self._work_lists, packed.k, packed.slots)
        slices = slice_buffers(block.xp, programs, max(tiles.fine.rows, tiles.settling.rows)) if plan.slices else WHOLE
        coarse = (packed.highs, packed.lows, packed.biases, *shared, *WHOLE)
        fine = (packed.highs, packed.lows, packed.fine_biases, *shared, *slices)
        filtered, first = (*rows, None, None), shape | self._tile_constants(tiles.unpacked)
        if self._packed is not None:
            filtered = (self._packed.values, None, None, self._packed.norms, self._packed.errors)
            first |= self._tile_constants(tiles.packed) | {"D": packed_width(d), "TYPE": tl.float16}
        first |= {"LIST": STALE.value if self._pruning else None, "FINE": False}
        second = shape | self._tile_constants(tiles.fine) | {"LIST": NEAR_TIES.value, "FINE": True}
        return [
            Launcher(filter_rows, programs, *filtered, self._flags, *coarse, **first),
            Launcher(filter_rows, programs, *rows, None, None, self._flags, *fine, **second),
            Launcher(settle_rows, programs, *rows, *fine, **shape, **self._tile_constants(tiles.settling)),
        ]

    def _tile_constants(self, tile: Tile) -> dict[str, Any]:
        shape = {"ROWS": tile.rows, "SLOTS": self._lanes, "COLUMNS": product_columns(self._block.n_features)}
        return shape | {"num_warps": tile.warps, "num_stages": tile.stages, "maxnreg": tile.registers}


def _tiles(d: int, k: int, capability: int) -> Tiles:
    if d > HELD_COLUMNS:
        return STREAMED_TILES
    if k <= 64:
        return FEW_CENTER_TILES
    return HOPPER_TILES if capability == HOPPER else HELD_TILES


def _lanes(d: int, k: int) -> int:
    if k <= 64:
        return 16 if k <= 16 else 64
    return (HELD_TILES if d <= HELD_COLUMNS else STREAMED_TILES).slots
