"""The sweep over rows that are not resident. Each thread reads a piece of them, and labels it while it is in cache.

Labels and bounds are kept for all rows, so a streamed pass prunes as a resident one does.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from gpu_kmeans.backends.block import Block, runs_of
from gpu_kmeans.backends.cpu.arguments import Moves, Packed, Rows, Tasks, address
from gpu_kmeans.backends.cpu.assigner import KernelAssigner
from gpu_kmeans.backends.cpu.launch import Launch
from gpu_kmeans.backends.cpu.library import Library
from gpu_kmeans.backends.device import HostDevice
from gpu_kmeans.backends.pieces import PieceWork
from gpu_kmeans.backends.shift_scale import ShiftScale


class StreamedValues(Protocol):
    """What the sweep needs of `StreamedRows`."""

    shape: tuple[int, ...]
    window_rows: int
    span_rows: int  # windows and pieces are multiples of this

    def map_pieces(self, work: PieceWork, n_threads: int, start: int, pause: Callable[[], bool]) -> int: ...


class StreamedLaunch(Launch):
    """A kernel over all rows, whose `Rows` and `Tasks` are those of one piece after another."""

    def __init__(
        self, library: Library, kernel: str, values: StreamedValues, row_cycles: float, n_threads: int
    ) -> None:
        self._library, self._name, self._values, self._row_cycles = library, kernel, values, row_cycles
        self.n_threads = n_threads
        self.on_finished: Callable[[slice], None] | None = None  # is told of each piece, in the calling thread
        self._table = np.array([(run.start, run.stop, 0) for run in runs_of(values.shape[0], values.span_rows)])
        self.figures = np.zeros((len(self._table), 2))  # `Moves.figures`
        self._n_done = 0

    @property
    def is_finished(self) -> bool:
        return self._n_done == self._values.shape[0]

    def rewind(self) -> None:
        self._n_done = 0

    def resume(self, shared: Sequence[Packed], own: Sequence[Sequence[Packed]], pause: Callable[[], bool]) -> None:
        finished: deque[slice] = deque()
        span_rows = self._values.span_rows

        def work(thread: int, run: slice, rows: np.ndarray, is_cancelled: Callable[[], bool]) -> None:
            tasks = slice(run.start // span_rows, -(-run.stop // span_rows))
            arguments = [self._for_piece(each, run, rows, tasks) for each in (*shared, *own[thread])]
            launch = Launch(self._library, self._name, tasks.stop - tasks.start, len(rows) * self._row_cycles, 1)
            launch.resume(arguments, (), is_cancelled)
            if self.on_finished and launch.is_finished:
                finished.append(run)

        def report_and_pause() -> bool:
            while self.on_finished and finished:
                self.on_finished(finished.popleft())
            return pause()

        self._n_done = self._values.map_pieces(work, self.n_threads, self._n_done, report_and_pause)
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
    """For a block of one segment and no index, whose `values` are `StreamedValues`."""

    def __init__(
        self, device: HostDevice, library: Library, block: Block, shift_scale: ShiftScale, k: int, *, reused: bool
    ) -> None:
        super().__init__(device, library, block, shift_scale, k, reused=reused)
        row_cycles = self.cycles / block.n_rows
        self.launch = self._launch = StreamedLaunch(library, self.kernel, block.values, row_cycles, self.n_threads)
        self.runs_on_spans = True
        self._windows = np.arange(0, block.n_rows, block.values.span_rows) // block.values.window_rows

    @property
    def is_replayable(self) -> bool:
        return False  # its pieces are read in Python

    def moves(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows moved and the gain of the last sweep that had sums, each (1,).

        They are added up window by window, as array code does, so that both give the same bits.
        """
        moved, gain = (np.bincount(self._windows, column).cumsum()[-1:] for column in self.launch.figures.T)
        return moved, gain
