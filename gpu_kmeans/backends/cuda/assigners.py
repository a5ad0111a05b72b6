"""The assignment step on the fused kernels: their buffers, tile sizes and launches."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.cuda.direct_kernel import MAX_FEATURES, nearest_direct
from gpu_kmeans.backends.cuda.launch import Launcher, launch
from gpu_kmeans.backends.cuda.packing_kernels import hide_twins, pack_centers, pack_rows
from gpu_kmeans.backends.cuda.pruning_kernels import check_hot, loosen_bounds, rank_centers
from gpu_kmeans.backends.cuda.rows import exact_type, row_arguments, tile_count
from gpu_kmeans.backends.cuda.screen_kernels import filter_rows, settle_rows
from gpu_kmeans.backends.cuda.work_lists import N_COUNTERS, NEAR_TIES, REMOTE, STALE, program_table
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


# One table for every card: each entry fits the 99 KB of shared memory that the smallest have.
# Rows of up to HELD_COLUMNS stay on the chip while the centres pass by. Wider ones are read STREAMED_COLUMNS at a time.
HELD_COLUMNS, STREAMED_COLUMNS = 128, 64
HELD_TILES = Tiles(64, Tile(128, 4, 3), Tile(64, 4, 2), Tile(64, 4, 2), Tile(16, 4, 1))
# One tile of centres is little work for each row, so threads take fewer rows and more of them wait for memory at once.
FEW_CENTER_TILES = HELD_TILES._replace(packed=Tile(64, 4, 3))
STREAMED_TILES = Tiles(128, Tile(128, 8, 3), Tile(128, 8, 2), Tile(64, 8, 2), Tile(16, 4, 2))
# Sums along rows take this many columns at a time. Wider tiles compile to mostly shuffles.
STRIP_COLUMNS = 32
# Up to this many centres, a single pass over held rows is bound by memory, and a packed copy would double its bytes.
UNPACKED_CLUSTERS = 256
DIRECT_ROWS = 512
# Up to this many programs round the centres to float32 themselves, which saves a launch. Many more would queue up to
# write the same cells. The threshold has not been timed.
CONVERTING_PROGRAMS = 256
CENTER_ROWS = 16
BOUND_ROWS = 1024

# Bounds and hidden twins cost a launch each, and hot centres two more, so they wait for a pass of this many
# multiply-adds: 17 and 70 microseconds at an H100's data-sheet rate. Neither threshold has been timed.
PRUNING_WORK, HOT_WORK = 1 << 33, 1 << 35
# Hot centres: how few of all, and from which k. With fewer, reading a row costs more than leaving centres out saves.
HOT_SHARE, HOT_CLUSTERS = 8, 512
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


def plan_for(block: Block, k: int, *, reused: bool, spare_bytes: float, capability: int) -> FilterPlan | None:
    """None for rows so narrow that they take the direct kernel."""
    d = block.n_features
    if d <= MAX_FEATURES:
        return None
    held, lanes, work = d <= HELD_COLUMNS, _lanes(d, k), pass_work(block, k)
    repays = reused or k > (UNPACKED_CLUSTERS if held else lanes)
    packs = repays and 2 * block.n_rows * _packed_width(d) <= spare_bytes / 2
    prunes = reused and work >= PRUNING_WORK and (k > 16 or d > 32)  # else a row is hardly more than its bounds
    return FilterPlan(
        tiles=STREAMED_TILES if not held else HELD_TILES if k > 64 else FEW_CENTER_TILES,
        lanes=lanes,
        one_tile=k <= lanes and capability not in ONE_TILE_FAILS_ON,
        packs=packs,
        hides_twins=work >= PRUNING_WORK,
        prunes=prunes,
        hot=prunes and packs and work >= HOT_WORK and k >= HOT_CLUSTERS,
    )


def pass_work(block: Block, k: int) -> int:
    """In multiply-adds. Reading a row takes about as long as 128 scores, and a score's maxima as long as 64 columns."""
    d = block.n_features
    return block.n_rows * max(_round_up(k, _lanes(d, k)), 128) * (_round_up(d, _columns(d)) + 64)


def make_assigner(
    block: Block, shift_scale: ShiftScale, k: int, plan: FilterPlan | None
) -> "DirectAssigner | FilterAssigner":
    return DirectAssigner(block, k) if plan is None else FilterAssigner(block, shift_scale, k, plan)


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
    def __init__(self, block: Block, k: int) -> None:
        xp, d, programs = block.xp, block.n_features, tile_count(block, DIRECT_ROWS)
        self._active, self._labels = ActiveFlags(block), xp.empty(block.n_rows, np.int32)
        self._narrow = xp.empty((block.n_segments, k, d), np.float32) if block.exact_type == np.float32 else None
        self._converts = programs <= CONVERTING_PROGRAMS
        flags = self._active.of(np.ones(block.n_segments, bool))
        arguments = (*row_arguments(block), flags, self._labels, k, self._narrow, int(self._converts))
        self._labelling = Launcher(nearest_direct, programs, *arguments, D=d, ROWS=DIRECT_ROWS)

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        self._active.of(active)
        if self._narrow is not None and not self._converts:
            self._narrow[...] = centers
        self._labelling(centers)
        return self._labels


class FilterAssigner:
    """The three tiers on the tensor cores. If the plan `prunes`, only stale rows go through them."""

    def __init__(self, block: Block, shift_scale: ShiftScale, k: int, plan: FilterPlan) -> None:
        xp, n, d = block.xp, block.n_rows, block.n_features
        self._block, self._shift_scale, self._active, self._k = block, shift_scale, ActiveFlags(block), k
        self._flags = self._active.of(np.ones(block.n_segments, bool))
        self._tiles, self._lanes, self._columns, prunes = plan.tiles, plan.lanes, _columns(d), plan.prunes
        self._strip, self._padded = min(self._columns, STRIP_COLUMNS), _round_up(d, self._columns)
        self._slots, self._width = _round_up(k, self._lanes), _packed_width(d)
        self._packed = self._pack_rows() if plan.packs else None

        slots = block.n_segments * self._slots
        self._highs, self._lows = (xp.empty((slots, self._padded), np.float16) for _ in range(2))
        self._biases, self._fine_biases = (xp.empty(slots, np.float32) for _ in range(2))
        self._counters = xp.empty((block.n_segments, N_COUNTERS.value), np.int32)
        self._program_table = xp.asarray(program_table(block))
        self._labels = (xp.zeros if prunes else xp.empty)(n, np.int32)
        # Bounds that meet make every row stale at first.
        self._bounds = tuple(xp.zeros(n, np.float32) if prunes else None for _ in range(2))
        self._previous = xp.zeros((block.n_segments, k, d)) if prunes else None
        # Rows without a label read the first drift, whose segment may not have been active yet.
        self._drifts = xp.zeros(block.n_segments * k, np.float32) if prunes else None
        self._lists = xp.empty(2 * n, np.int32)
        self._work_lists = (self._program_table, self._counters, self._lists, self._labels, *self._bounds)

        self._preparing = self._plan_centers(hides_twins=plan.hides_twins)
        self._pruning = self._plan_pruning(hot=plan.hot) if prunes else []
        self._filtering, self._refining, self._settling = self._plan_tiers(one_tile=plan.one_tile)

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

    def _pack_rows(self) -> tuple[Array, Array, Array]:
        """The float16 copy, its rows' lengths and their rounding errors."""
        block, xp, n = self._block, self._block.xp, self._block.n_rows
        packed = xp.empty((n, self._width), np.float16), xp.empty(n, np.float32), xp.empty(n, np.float16)
        shape = {"D": block.n_features, "WIDTH": self._width, "ROWS": 1024 // self._strip, "COLUMNS": self._strip}
        arguments = (*row_arguments(block), *self._shift_scale, *packed)
        launch(pack_rows, tile_count(block, shape["ROWS"]), *arguments, **shape, TYPE=exact_type(block))
        return packed

    def _plan_centers(self, *, hides_twins: bool) -> list[Launcher]:
        programs, sizes = len(self._biases) // CENTER_ROWS, (self._k, self._slots)
        shape = {"D": self._block.n_features, "ROWS": CENTER_ROWS, "COLUMNS": self._strip}
        biases = (self._biases, self._fine_biases)
        results = (self._highs, self._lows, *biases, self._counters, self._previous, self._drifts)
        steps = [
            Launcher(
                pack_centers, programs, *self._shift_scale, self._flags, *results, *sizes, PADDED=self._padded, **shape
            )
        ]
        if hides_twins:
            steps.append(Launcher(hide_twins, programs, self._flags, *biases, self._previous, *sizes, **shape))
        return steps

    def _plan_pruning(self, *, hot: bool) -> list[Launcher]:
        block, xp, programs = self._block, self._block.xp, len(self._program_table)
        loosening = partial(
            Launcher, loosen_bounds, programs, self._drifts, self._flags, *self._work_lists, ROWS=BOUND_ROWS
        )
        if not hot or self._packed is None:
            return [loosening(HOT=False)]
        hot_slots = _round_up(self._k // HOT_SHARE, self._lanes)
        chosen = (
            xp.empty(block.n_segments * self._k, np.int32),  # ranks
            xp.empty((block.n_segments * hot_slots, self._padded), np.float16),
            xp.empty(block.n_segments * hot_slots, np.float32),
        )
        ranking = Launcher(
            rank_centers,
            len(self._biases) // CENTER_ROWS,
            *(self._drifts, self._flags, self._highs, self._biases, *chosen, self._counters),
            *(self._k, self._slots, hot_slots),
            PADDED=self._padded,
            ROWS=CENTER_ROWS,
            COLUMNS=self._strip,
        )
        shape = self._tile_constants(self._tiles.packed) | {"D": self._width}
        checking = Launcher(check_hot, programs, *self._packed, *chosen, *self._work_lists, hot_slots, **shape)
        return [ranking, loosening(HOT=True), checking]

    def _plan_tiers(self, *, one_tile: bool) -> list[Launcher]:
        block, tiles, programs = self._block, self._tiles, len(self._program_table)
        shape = {"D": block.n_features, "TYPE": exact_type(block), "STRIP": self._strip, "ONE_TILE": one_tile}
        rows, shared = row_arguments(block)[:3], (*self._shift_scale, *self._work_lists, self._k, self._slots)
        coarse, fine = ((self._highs, self._lows, biases, *shared) for biases in (self._biases, self._fine_biases))
        filtered, first = (*rows, None, None), shape | self._tile_constants(tiles.unpacked)
        if self._packed is not None:
            filtered = (self._packed[0], None, None, *self._packed[1:])
            first |= self._tile_constants(tiles.packed) | {"D": self._width, "TYPE": tl.float16}
        first |= {"LIST": STALE.value if self._pruning else None, "FINE": False}
        second = shape | self._tile_constants(tiles.fine) | {"LIST": NEAR_TIES.value, "FINE": True}
        return [
            Launcher(filter_rows, programs, *filtered, self._flags, *coarse, **first),
            Launcher(filter_rows, programs, *rows, None, None, self._flags, *fine, **second),
            Launcher(settle_rows, programs, *rows, *fine, **shape, **self._tile_constants(tiles.settling)),
        ]

    def _tile_constants(self, tile: Tile) -> dict[str, Any]:
        shape = {"ROWS": tile.rows, "SLOTS": self._lanes, "COLUMNS": self._columns}
        return shape | {"num_warps": tile.warps, "num_stages": tile.stages, "maxnreg": tile.registers}


def _columns(d: int) -> int:
    return max(16, 1 << (d - 1).bit_length()) if d <= HELD_COLUMNS else STREAMED_COLUMNS


def _lanes(d: int, k: int) -> int:
    if k <= 64:
        return 16 if k <= 16 else 64
    return (HELD_TILES if d <= HELD_COLUMNS else STREAMED_TILES).slots


def _packed_width(d: int) -> int:
    """Packed rows start on 16 bytes, or on 8 where that saves much padding."""
    return d + (-d % 8 if -d % 8 < 4 else -d % 4)


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step
