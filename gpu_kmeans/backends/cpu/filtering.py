"""A pass of the filter over a block: the choice of a filter, its buffers, and the change to a finer one."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from gpu_kmeans.backends.block import SPAN_ROWS, Block
from gpu_kmeans.backends.copies import keeps_copy
from gpu_kmeans.backends.cpu.arguments import (
    CENTER_STEP,
    FLOAT32,
    HEADER_WORDS,
    INT8,
    INT16,
    LANES,
    Bounds,
    Filter,
    Packed,
    Tasks,
    absent,
    padded,
)
from gpu_kmeans.backends.cpu.launch import Launch, rows_of, useful_threads
from gpu_kmeans.backends.cpu.library import Library
from gpu_kmeans.backends.cpu.workspace import Workspaces, workspace_bytes
from gpu_kmeans.backends.device import HostDevice
from gpu_kmeans.backends.shift_scale import ShiftScale

# The thresholds affect speed, never a label.
FLOAT32_FEATURES = 8  # up to here, float32 differences beat an integer product (Zen 3)
FEW_CENTERS = 12  # up to here they do so too, unless rows that are rounded to integers can be kept (Zen 3)
INT8_CENTERS, INT8_FEATURES = 200, 48  # from here, int8's speed outweighs its near ties (Zen 3)
SMALL_SCRATCH = 1 << 23  # threads that need more, for very wide rows, take an eighth of the rows' size in all
TASKS_PER_THREAD = 8  # so that threads end together
SPLIT_CYCLES = 5_000_000  # from here, that is worth tasks shorter than a span, whose sums need a launch of their own
REPLAY_WINS_CYCLES = 700_000  # under this, one thread without Python between iterations beats two (Zen 3)
# A filter gives way to the next finer one once a pass has taken direct distances for this share of its scores.
FINER = {INT8: (INT16, 1 / 64), INT16: (FLOAT32, 1 / 16)}

INT8_MAX_FEATURES = 1 << 16  # keeps its sums under 2^31
VALUES_PER_WORD = {FLOAT32: 1, INT16: 2, INT8: 4}
LEAST_SAFE_SCALE = 2.0**-300  # from here up, a row that the filter can score is within the limit on values


class FilterPass:
    """What the kernels that score every centre have in common."""

    kernel: ClassVar[str]

    def __init__(
        self,
        device: HostDevice,
        library: Library,
        block: Block,
        shift_scale: ShiftScale,
        k: int,
        *,
        reused: bool,
        first_filter: int | None = None,
    ) -> None:
        self.block, self._device, self._target = block, device, library.target
        self._shift_scale, self._k = shift_scale, k
        n_rows, width, tile_rows = block.n_rows, block.n_features, library.target.tile_rows
        self._rows = rows_of(block)
        self._check_values = block.check_values
        if self._check_values and block.precision == np.float64 and shift_scale.scale.min() < LEAST_SAFE_SCALE:
            self._check_values()

        self.cycles = cycles = n_rows * (k * (width + 8) / 24 + width / 2 + 15)
        scratch = workspace_bytes(width, k, tile_rows)
        room = min(device.spare_bytes / 4, np.inf if scratch <= SMALL_SCRATCH else block.values.nbytes / 8) / scratch
        self.n_threads = useful_threads(cycles, int(min(device.kernel_threads(), room)))
        if reused and cycles < REPLAY_WINS_CYCLES:
            self.n_threads = 1
        task_rows = padded(-(-n_rows // (TASKS_PER_THREAD * self.n_threads)), tile_rows)
        self.runs_on_spans = task_rows >= SPAN_ROWS or self.n_threads == 1 or (reused and cycles < SPLIT_CYCLES)
        tasks = block.span_table if self.runs_on_spans else block.cut(task_rows).table()
        self._tasks = Packed(Tasks(tasks))
        self._launch = Launch(library, self.kernel, len(tasks), cycles, self.n_threads)
        self._n_tiles = n_tiles = block.n_segments * -(-k // tile_rows)
        cycles = n_tiles * tile_rows * (3 * width + 50)
        self._pack = Launch(library, "pack_centers", n_tiles, cycles, self.n_threads)

        self._workspaces = Workspaces(self.n_threads, width, k, tile_rows)
        self._reused = reused
        self._use_filter(self._first_filter() if first_filter is None else first_filter)

    def _run(
        self, points: Packed, shared: Callable[[], Sequence[Packed]], own: Sequence[Packed], n_wanted: int = 1
    ) -> None:
        """Run the kernel, which finds `n_wanted` centres a row. `shared` is asked again if the filter changes."""
        self._n_wanted = n_wanted
        by_thread = list(zip(self._workspaces.arguments, own, strict=True))
        self._launch.rewind()
        while not self._launch.is_finished:
            self._workspaces.reset_counts()
            self._launch.resume(shared(), by_thread, self._needs_attention)
            if self._needs_attention():
                self._attend(points)

    @property
    def _most_measured(self) -> float:
        kind = self._filter.group.kind
        return self.block.n_rows * (2 * self._n_wanted + self._k * FINER[kind][1]) if kind in FINER else np.inf

    def _needs_attention(self) -> bool:
        if self._most_measured == np.inf and self._check_values is None:
            return False
        n_measured, n_unscored = self._workspaces.counts()
        return n_measured > self._most_measured or (n_unscored > 0 and self._check_values is not None)

    def _attend(self, points: Packed) -> None:
        """Check the values if a row had no score, as NaN would not. Take a finer filter if this one is too coarse."""
        n_measured, n_unscored = self._workspaces.counts()
        if n_unscored and self._check_values:
            self._check_values()
            self._check_values = None
        if n_measured > self._most_measured:  # the bounds hold whichever filter gave them
            self._use_filter(FINER[self._filter.group.kind][0])
            if (rows := self._filter.group.rows) is not None:
                rows.fill(0)  # none is packed yet
            everywhere = points.group._replace(active=np.ones(self.block.n_segments, bool))
            self._pack_centers(Packed(everywhere), absent(Bounds))

    def _pack_centers(self, points: Packed, bounds: Packed) -> None:
        self._pack.run((self._rows, points, self._filter, bounds), list(zip(self._workspaces.arguments)))

    def _first_filter(self) -> int:
        width, k = self.block.n_features, self._k
        if width <= FLOAT32_FEATURES or (k <= FEW_CENTERS and not self._keeps_rows(2 * width)):
            return FLOAT32
        if self._target.register_lanes > 4 and k >= INT8_CENTERS and INT8_FEATURES <= width <= INT8_MAX_FEATURES:
            return INT8
        return INT16

    def _keeps_rows(self, row_bytes: int) -> bool:
        # A third copy of the rows saves about a tenth of the time, for up to two thirds more memory (Zen 3).
        is_wanted = self._reused and not self.block.duplicate
        return is_wanted and keeps_copy(self._device, self.block, self.block.n_rows * row_bytes)

    def _use_filter(self, kind: int) -> None:
        block, k = self.block, self._k
        n_words = -(-block.n_features // VALUES_PER_WORD[kind])
        stride = n_words + (0 if kind == FLOAT32 else HEADER_WORDS)
        is_float32 = block.exact_type == np.float32
        origin = np.zeros((block.n_segments, padded(block.n_features, LANES)))
        if kind != FLOAT32 or not is_float32:  # float32 differences of float32 values lose nothing, wherever they lie
            origin[:, : block.n_features] = self._shift_scale.origin.astype(block.exact_type)
        centers = np.zeros((block.n_segments, padded(k, CENTER_STEP), stride), np.float32)
        centers[:, k:, 0 if kind == FLOAT32 else 3] = np.inf  # padding scores last
        self._filter, rows = absent(Filter), None  # frees the rows of a coarser filter
        if kind != FLOAT32 and self._keeps_rows(4 * stride):
            rows = np.empty(block.n_rows * stride + LANES, np.int32)  # a transposition reads whole vectors
        scale = np.ascontiguousarray(self._shift_scale.scale)
        self._filter = Packed(Filter(kind, n_words, stride, origin, scale, is_float32, rows, centers.view(np.int32)))
