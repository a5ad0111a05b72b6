"""Cuts a block whose rows are in a source into resident windows."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block, Positions, runs_of
from gpu_kmeans.backends.cpu.streamed import SourceOrder
from gpu_kmeans.backends.pieces import PiecePlan, PieceWork, map_pieces
from gpu_kmeans.backends.protocol import Backend
from gpu_kmeans.backends.staging import stream
from gpu_kmeans.datasets.source import RowSource

# What one thread reads at a time. Each piece costs Python calls, for which threads queue.
MOST_PIECE_BYTES = 1 << 23
BUFFER_WINDOWS = 6  # the most that all threads' pieces take


class StreamedRows:
    """Stands for the array of a block's `values`. Of its windows, `n_kept` stay resident once they have been read."""

    def __init__(self, backend: Backend, source: RowSource, window_rows: int, n_kept: int) -> None:
        self.backend, self.source, self.window_rows = backend, source, window_rows
        self.shape, self.dtype = source.shape, source.dtype
        self.nbytes = source.nbytes
        self.runs = runs_of(len(source), window_rows)
        # Evenly spread, so that the others are read and uploaded while these are computed on.
        self._to_keep = {(2 * slot + 1) * len(self.runs) // (2 * n_kept) for slot in range(n_kept)}
        self._kept: dict[int, Array] = {}

    def __getitem__(self, rows: slice) -> Array:
        return self.backend.device.upload(self.source[rows])

    def take(self, rows: Array, axis: int) -> Array:
        return self.backend.device.upload(self.source.take(self.backend.device.to_host(rows)))

    def sweep(self, numbers: Sequence[int]) -> Generator[Array, None, None]:
        """The rows of these windows, each valid until the next is asked for."""
        absent = [self.runs[number] for number in numbers if number not in self._kept]
        with closing(stream(self.backend.device.xp, self.source, absent)) as arrivals:
            for number in numbers:
                rows = self._kept[number] if number in self._kept else next(arrivals)
                if number in self._to_keep and number not in self._kept:
                    self._kept[number] = rows.copy()
                yield rows

    def map_pieces(self, work: PieceWork, n_threads: int, plan: PiecePlan) -> int:
        """On the host, `work` on the rows a piece at a time. Returns the first row that a pause has left."""
        unit = self.window_rows if plan.whole_windows else min(SPAN_ROWS, self.window_rows)
        numbers = range(plan.start // self.window_rows, len(self.runs))
        wanted = [number for number in numbers if plan.windows is None or number in plan.windows]
        # Windows that are to stay resident are kept by the first sweep.
        if self.source.sequential or len(self._kept) < len(self._to_keep):
            return self._map_windows(work, n_threads, wanted, unit, plan.pause)
        n_threads = min(n_threads, BUFFER_WINDOWS * self.window_rows // unit)
        most = min(MOST_PIECE_BYTES // self.source.row_bytes, BUFFER_WINDOWS * self.window_rows // n_threads)
        size = _piece_rows(self.shape[0], n_threads, most, unit)
        array = self.source.in_place()  # a memmap
        buffers = np.empty((n_threads if array is None else 0, size, self.shape[1]), self.dtype)

        def fetch(thread: int, run: slice) -> np.ndarray:
            number, first = divmod(run.start, self.window_rows)
            if number in self._kept:
                return self._kept[number][first : first + run.stop - run.start]
            if array is not None:
                return array[run]
            rows = buffers[thread, : run.stop - run.start]
            self.source.read_into(run.start, rows)
            return rows

        pieces = (
            piece for run in self._stretches(wanted) for piece in _pieces(max(run.start, plan.start), run.stop, size)
        )
        map_pieces(work, pieces, fetch, n_threads, plan.pause)
        return next((piece.start for piece in pieces), self.shape[0])

    def _stretches(self, numbers: Sequence[int]) -> list[slice]:
        """The rows of these windows, with neighbours joined unless one of them is kept."""
        stretches: list[slice] = []
        for number in numbers:
            run = self.runs[number]
            if stretches and stretches[-1].stop == run.start and self._kept.keys().isdisjoint((number - 1, number)):
                run = slice(stretches.pop().start, run.stop)
            stretches.append(run)
        return stretches

    def _map_windows(
        self, work: PieceWork, n_threads: int, numbers: Sequence[int], unit: int, pause: Callable[[], bool]
    ) -> int:
        """One thread reads ahead, and the others share the window before."""
        size = _piece_rows(self.window_rows, n_threads, MOST_PIECE_BYTES // self.source.row_bytes, unit)

        def share(window: slice, rows: np.ndarray) -> None:
            def fetch(thread: int, run: slice) -> np.ndarray:
                return rows[run.start - window.start : run.stop - window.start]

            map_pieces(work, _pieces(window.start, window.stop, size), fetch, n_threads, pause=bool)

        with closing(self.sweep(numbers)) as arrivals:
            for number, rows in zip(numbers, arrivals, strict=True):
                share(self.runs[number], rows)
                if pause():
                    return self.runs[number].stop
        return self.shape[0]


def _piece_rows(n_rows: int, n_threads: int, most: int, unit: int) -> int:
    """A multiple of `unit`, within `most` if one is, that gives every thread as many pieces."""
    n_units, most_units = math.ceil(n_rows / unit), max(1, most // unit)
    n_pieces = n_threads * math.ceil(n_units / (most_units * n_threads))
    return unit * math.ceil(n_units / n_pieces)


def _pieces(start: int, stop: int, size: int) -> Iterator[slice]:
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


class Window(NamedTuple):
    block: Block  # resident, with only the segments that it touches
    positions: Positions  # of its rows in the whole, ascending
    segments: np.ndarray


class Windows:
    """The windows of a block whose `values` are `StreamedRows`. The block may select or repeat the source's rows."""

    def __init__(self, backend: Backend, block: Block) -> None:
        self._backend, self._block, self._rows = backend, block, block.values

    def sweep(self, active: np.ndarray | None = None) -> Generator[Window, None, None]:
        """The rows of the active segments, in the order of the source whatever their order in the block."""
        block = self._block
        cuts = self._cuts(None if active is None or active.all() else active)
        with closing(self._rows.sweep(list(cuts))) as arrivals:
            for (number, positions), rows in zip(cuts.items(), arrivals, strict=True):
                run = self._rows.runs[number]
                if isinstance(positions, slice):
                    index = None
                    bounds = block.offsets.clip(run.start, run.stop) - run.start
                else:
                    index = block.sources(positions) - run.start
                    bounds = self._backend.device.to_host(block.xp.searchsorted(positions, self._offsets))
                segments = np.flatnonzero(np.diff(bounds))
                offsets = np.append(bounds[segments], bounds[-1]).astype(np.int64)
                yield Window(_resident(block, rows, run, offsets, index), positions, segments)

    def in_source_order(self) -> SourceOrder:
        """On the host, for a block that has an index or one segment."""
        block, runs = self._block, self._rows.runs
        if block.index is None:
            edges = np.array([0, *(run.stop for run in runs)])
            return SourceOrder(block, None, edges, np.arange(len(runs)), np.zeros(len(runs), np.int64))
        # The rows of each segment in each window.
        counts = np.zeros((len(runs), block.n_segments), np.int64)
        for number, positions in self._cuts(None).items():
            counts[number] = np.diff(positions.searchsorted(self._offsets))
        windows, segments = counts.nonzero()
        edges = np.append(0, counts[windows, segments].cumsum())
        return SourceOrder(
            replace(block, index=block.sources(self._by_window)), self._by_window, edges, windows, segments
        )

    def _cuts(self, active: np.ndarray | None) -> dict[int, Positions]:
        """For each window that holds any of the rows, their ascending positions."""
        backend, block, rows, xp = self._backend, self._block, self._rows, self._block.xp
        if block.index is None and active is None:
            return dict(enumerate(rows.runs))
        if active is not None and not active.any():
            return {}
        order = self._by_window
        if active is not None:
            order = order[block.by_row(xp.asarray(active))[order]]
        numbers = block.sources(order) // rows.window_rows
        ends = backend.device.to_host(xp.searchsorted(numbers, xp.arange(len(rows.runs) + 1, dtype=np.int32)))
        return {at: order[int(ends[at]) : int(ends[at + 1])] for at in np.flatnonzero(np.diff(ends)).tolist()}

    @cached_property
    def _by_window(self) -> Array:
        """All positions, those in the first window first."""
        block = self._block
        if block.index is None:
            return block.xp.arange(block.n_rows, dtype=np.int32)
        # Narrow keys get a radix sort of few rounds.
        numbers = (block.index // self._rows.window_rows).astype(np.min_scalar_type(len(self._rows.runs)))
        return block.xp.argsort(numbers, kind="stable").astype(np.int32)

    @cached_property
    def _offsets(self) -> Array:
        return self._block.xp.asarray(self._block.offsets.astype(np.int32))


def gathered(block: Block) -> Block:
    """A resident copy of a streamed block, read in one sweep."""
    sources = block.sources(block.xp.arange(block.n_rows))
    return _resident(block, block.values.take(sources, axis=0), sources, block.offsets, None)


def piece_of(block: Block, run: slice, rows: Array) -> Block:
    """A `run` of a block that has one segment and no index, as a resident block of these `rows`."""
    return _resident(block, rows, run, np.array([0, len(rows)]), None)


def _resident(block: Block, rows: Array, sources: Positions, offsets: np.ndarray, index: Array | None) -> Block:
    """A block like `block`, of `rows`, which are those at `sources` in its source."""
    by_row = {name: getattr(block, name) for name in ("weights", "inverse_norms", "shortlists")}
    own = {name: values[sources] for name, values in by_row.items() if values is not None}
    return replace(block, values=rows, offsets=offsets, index=index, **own)
