"""The sweep over rows that are not resident. Each thread reads a piece of them, and labels it while it is in cache.

Labels and bounds are kept for all rows, so a streamed pass prunes as a resident one does.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from gpu_kmeans.backends.block import SPAN_ROWS, Block
from gpu_kmeans.backends.cpu.arguments import Centers, Moves, Packed, Rows, Tasks, address
from gpu_kmeans.backends.cpu.assigner import KernelAssigner
from gpu_kmeans.backends.cpu.launch import Launch
from gpu_kmeans.backends.cpu.library import Library
from gpu_kmeans.backends.device import HostDevice
from gpu_kmeans.backends.pieces import PiecePlan, PieceWork
from gpu_kmeans.backends.shift_scale import ShiftScale


class StreamedValues(Protocol):
    """What the sweep needs of `StreamedRows`."""

    shape: tuple[int, ...]

    def map_pieces(self, work: PieceWork, n_threads: int, plan: PiecePlan) -> int: ...


class SourceOrder(NamedTuple):
    """A streamed block's rows, window by window. A *group* is one segment's rows in one window."""

    block: Block  # with its index in this order, so that its offsets mean nothing
    order: np.ndarray | None  # each row's position in the original block; None if there was no index
    edges: np.ndarray  # (groups + 1,) positions
    windows: np.ndarray  # (groups,)
    segments: np.ndarray  # (groups,)


class StreamedLaunch(Launch):
    """A kernel over all rows, whose `Rows` and `Tasks` are those of one piece after another."""

    def __init__(self, library: Library, kernel: str, rows: SourceOrder, cycles: float, n_threads: int) -> None:
        self._library, self._name, self._ordered, self.n_threads = library, kernel, rows, n_threads
        self._values: StreamedValues = rows.block.values
        self.on_finished: Callable[[slice], None] | None = None  # is told of each piece, in the calling thread
        # The tasks are the spans of each group, as in array code.
        spans = replace(rows.block, offsets=rows.edges).cut(SPAN_ROWS)
        self.groups, self._table = spans.segment, spans._replace(segment=rows.segments[spans.segment]).table()
        # The first of the source's rows that each task may need. With an index, that is anywhere in its window.
        self._sources = spans.start if rows.order is None else rows.windows[self.groups] * rows.block.values.window_rows
        self._task_cycles = cycles / len(self._table)
        self.figures = np.zeros((len(self._table), 2))  # `Moves.figures`
        self._n_done = 0

    @property
    def is_finished(self) -> bool:
        return self._n_done == self._values.shape[0]

    def rewind(self) -> None:
        self.figures.fill(0)
        self._n_done = 0

    def resume(self, shared: Sequence[Packed], own: Sequence[Sequence[Packed]], pause: Callable[[], bool]) -> None:
        finished: deque[slice] = deque()

        def work(thread: int, run: slice, rows: np.ndarray, is_cancelled: Callable[[], bool]) -> None:
            tasks = slice(*self._sources.searchsorted((run.start, run.stop)).tolist())
            n_tasks = tasks.stop - tasks.start
            arguments = [self._for_piece(each, run, rows, tasks) for each in (*shared, *own[thread])]
            launch = Launch(self._library, self._name, n_tasks, n_tasks * self._task_cycles, 1)
            launch.resume(arguments, (), is_cancelled)
            if self.on_finished and launch.is_finished:
                finished.append(run)

        def report_and_pause() -> bool:
            while self.on_finished and finished:
                self.on_finished(finished.popleft())
            return pause()

        ordered, active = self._ordered, next(each.group.active for each in shared if isinstance(each.group, Centers))
        wanted = set(ordered.windows[active[ordered.segments]].tolist())
        plan = PiecePlan(self._n_done, wanted, whole_windows=ordered.order is not None, pause=report_and_pause)
        self._n_done = self._values.map_pieces(work, self.n_threads, plan)
        report_and_pause()

    def _for_piece(self, argument: Packed, run: slice, rows: np.ndarray, tasks: slice) -> Packed:
        group = argument.group
        if isinstance(group, Tasks):
            return Packed(Tasks(self._table[tasks]))
        if isinstance(group, Rows):
            # Where row 0 would lie, so that the kernel finds the piece's rows at their positions in the whole.
            origin = (address(rows) - run.start * rows[0].nbytes) % 2**64
            return Packed(group._replace(data=origin, n_values=run.stop * rows.shape[1]), rows)
        if isinstance(group, Moves) and group.figures is not None:
            return Packed(group._replace(figures=self.figures[tasks]))
        return argument


class StreamedAssigner(KernelAssigner):
    """Its labels are in the order of `rows.block`, whose `values` are `StreamedValues`."""

    def __init__(
        self, device: HostDevice, library: Library, rows: SourceOrder, shift_scale: ShiftScale, k: int, *, reused: bool
    ) -> None:
        super().__init__(device, library, rows.block, shift_scale, k, reused=reused)
        self.launch = self._launch = StreamedLaunch(library, self.kernel, rows, self.cycles, self.n_threads)
        self.ordered, self.runs_on_spans = rows, True

    @property
    def is_replayable(self) -> bool:
        return False  # its pieces are read in Python

    def moves(self) -> tuple[np.ndarray, np.ndarray]:
        """Each segment's rows moved and gain in the last sweep with sums.

        They are added up group by group, as array code does, so that both give the same bits.
        """
        by_group = (np.bincount(self.launch.groups, column) for column in self.launch.figures.T)
        moved, gain = (np.bincount(self.ordered.segments, column) for column in by_group)
        return moved, gain
