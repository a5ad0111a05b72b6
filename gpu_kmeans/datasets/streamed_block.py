"""A block whose rows pass through the backend's memory a window at a time. Its per-row state stays there."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpu_kmeans.backends.base import Backend
from gpu_kmeans.backends.block import Array, Block, Positions, Window, runs_of
from gpu_kmeans.backends.staging import stream
from gpu_kmeans.datasets.source import RowSource


class StreamedRows:
    """Stands for the array of a block's `values`. Of its windows, `n_kept` stay resident once they have been read."""

    def __init__(self, backend: Backend, source: RowSource, window_rows: int, n_kept: int) -> None:
        self.backend, self.source, self.window_rows = backend, source, window_rows
        self.shape, self.dtype = source.shape, source.dtype
        self.runs = runs_of(len(source), window_rows)
        # Evenly spread, so that the others are read and uploaded while these are computed on.
        self._to_keep = {(2 * slot + 1) * len(self.runs) // (2 * n_kept) for slot in range(n_kept)}
        self._kept: dict[int, Array] = {}

    def __getitem__(self, rows: slice) -> Array:
        return self.backend.upload(self.source[rows])

    def take(self, rows: Array, axis: int) -> Array:
        return self.backend.upload(self.source.take(self.backend.to_host(rows)))

    def sweep(self, numbers: Sequence[int]) -> Generator[Array, None, None]:
        """The rows of these windows, each valid until the next is asked for."""
        absent = [self.runs[number] for number in numbers if number not in self._kept]
        with closing(stream(self.backend.xp, self.source, absent)) as arrivals:
            for number in numbers:
                rows = self._kept[number] if number in self._kept else next(arrivals)
                if number in self._to_keep and number not in self._kept:
                    self._kept[number] = rows.copy()
                yield rows


@dataclass(frozen=True)
class StreamedBlock(Block):
    """`values` is `StreamedRows`. `read` may go to the source every time, so whole passes use `windows`."""

    @cached_property
    def gathered(self) -> Block | None:
        """A resident twin, read once, if the rows fit one window: a sample, or a few leaves of a tree."""
        if self.n_rows > self.values.window_rows:
            return None
        sources = self.sources(self.xp.arange(self.n_rows))
        return self._resident(self.values.take(sources, axis=0), sources, self.offsets, None)

    def read(self, positions: Positions, dtype: Any = np.float64) -> Array:
        return super().read(positions, dtype) if self.gathered is None else self.gathered.read(positions, dtype)

    def windows(self, active: np.ndarray | None = None) -> Generator[Window, None, None]:
        """The rows of the active segments, in the order of the source whatever their order in the block."""
        cuts = self._cuts(None if active is None or active.all() else active)
        with closing(self.values.sweep(list(cuts))) as sweep:
            for (number, positions), rows in zip(cuts.items(), sweep, strict=True):
                run = self.values.runs[number]
                if isinstance(positions, slice):
                    index, bounds = None, self.offsets.clip(run.start, run.stop) - run.start
                else:
                    index = self.sources(positions) - run.start
                    bounds = self.values.backend.to_host(self.xp.searchsorted(positions, self._bounds))
                segments = np.flatnonzero(np.diff(bounds))
                offsets = np.append(bounds[segments], bounds[-1]).astype(np.int64)
                yield Window(self._resident(rows, run, offsets, index), positions, segments)

    def _resident(self, rows: Array, sources: Positions, offsets: np.ndarray, index: Array | None) -> Block:
        weights, norms = (None if part is None else part[sources] for part in (self.weights, self.inverse_norms))
        plain = Block(self.xp, rows, self.precision, offsets, index, weights, norms)
        return replace(plain, metric=self.metric, bfloat16=self.bfloat16, tiny=self.tiny)

    def _cuts(self, active: np.ndarray | None) -> dict[int, Positions]:
        """For each window that holds any of the rows, their ascending positions."""
        xp, rows = self.xp, self.values
        if self.index is None and active is None:
            return dict(enumerate(rows.runs))
        if active is not None and not active.any():
            return {}
        order = self._by_window
        if active is not None:
            order = order[rows.backend.by_row(self, xp.asarray(active))[order]]
        numbers = self.sources(order) // rows.window_rows
        ends = rows.backend.to_host(xp.searchsorted(numbers, xp.arange(len(rows.runs) + 1, dtype=np.int32)))
        return {at: order[int(ends[at]) : int(ends[at + 1])] for at in np.flatnonzero(np.diff(ends)).tolist()}

    @cached_property
    def _by_window(self) -> Array:
        if self.index is None:
            return self.xp.arange(self.n_rows, dtype=np.int32)
        # Narrow keys get a radix sort of few rounds.
        numbers = (self.index // self.values.window_rows).astype(np.min_scalar_type(len(self.values.runs)))
        return self.xp.argsort(numbers, kind="stable").astype(np.int32)

    @cached_property
    def _bounds(self) -> Array:
        return self.xp.asarray(self.offsets.astype(np.int32))
