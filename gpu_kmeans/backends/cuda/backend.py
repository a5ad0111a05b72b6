"""The CuPy backend with its hot operations taken over by Triton kernels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpu_kmeans.backends.base import Labeller
from gpu_kmeans.backends.block import Array, Block, Positions
from gpu_kmeans.backends.coverage import Coverage
from gpu_kmeans.backends.cuda import direct_kernel, scan_kernels
from gpu_kmeans.backends.cuda.assigners import DirectAssigner
from gpu_kmeans.backends.cuda.colonizing import ColonizingAssigner
from gpu_kmeans.backends.cuda.distance_tables import Tables
from gpu_kmeans.backends.cuda.launch import launch, rehearsing
from gpu_kmeans.backends.cuda.rows import exact_type, row_arguments, tile_count, tile_shape
from gpu_kmeans.backends.cuda.tally import FusedTally
from gpu_kmeans.backends.device import CupyBackend
from gpu_kmeans.backends.fixed_point import Grid, Magnitudes
from gpu_kmeans.backends.frame import Frame
from gpu_kmeans.backends.scoring import distance_ceiling
from gpu_kmeans.backends.tally import Tally

# The filter's error bound is derived for rows up to this wide.
MAX_FILTER_FEATURES = 1 << 15


class TritonBackend(CupyBackend):
    runs_ahead = True

    def __init__(self, device_id: int) -> None:
        super().__init__(device_id)
        self._rehearsed: set[tuple[object, ...]] = set()

    def self_test(self) -> None:
        """Compile and run one small kernel, and raise if that fails."""
        with self.activate():
            ones = self.upload(np.ones((1, 3)))
            total = self.span_sums(Block(self.xp, ones, ones.dtype, np.array([0, 3])), ones)
        if total.tolist() != [[3.0]]:
            raise RuntimeError(f"a test kernel summed three ones to {total.item()}")

    def assigner(self, block: Block, frame: Frame, k: int, *, reused: bool) -> Labeller:
        if block.metric is not None or block.n_features > MAX_FILTER_FEATURES:
            return super().assigner(block, frame, k, reused=reused)
        parts = (block.values, block.index, block.weights, block.inverse_norms)
        kind = (block.n_features, block.precision, reused, *(getattr(part, "dtype", "absent") for part in parts))
        if kind not in self._rehearsed:
            self._rehearsed.add(kind)
            self._rehearse(block, frame, k, reused)
        if block.n_features <= direct_kernel.MAX_FEATURES:
            return DirectAssigner(block, k)
        return ColonizingAssigner(self, block, frame, k, reused=reused)

    def tally(self, block: Block, grid: Grid, k: int) -> Tally:
        return FusedTally(self, block, grid, k)

    def coverage(self, block: Block, frame: Frame) -> Coverage:
        return (FusedCoverage if block.metric is None else Coverage)(self, block, frame)

    def pairwise(self, block: Block, origin: Array, centers: Array, rtol: float) -> Array:
        if block.metric is not None or block.n_segments > 1:
            return super().pairwise(block, origin, centers, rtol)
        result = self.xp.empty((block.n_rows, centers.shape[1]), block.precision)
        tables = Tables(self, block, Frame(origin, None), centers, np.float64, rtol)
        for run in tables.runs:
            tables.fill(result, run)
        return result

    def map_distances(
        self,
        work: Callable[[Positions, Array], None],
        block: Block,
        frame: Frame,
        centers: Array,
        dtype: Any,
        rtol: float,
    ) -> None:
        if block.metric is not None or block.n_segments > 1:
            return super().map_distances(work, block, frame, centers, dtype, rtol)
        tables = Tables(self, block, frame, centers, np.promote_types(dtype, self.screen_type), rtol)
        for run in tables.runs:
            work(run, tables.squares(run))

    def magnitudes(self, block: Block) -> Magnitudes:
        found = self.xp.empty((len(block.spans.start), 2))
        shape = tile_shape(block, 2048)
        launch(scan_kernels.magnitudes, len(found), *row_arguments(block), found, **shape, TYPE=exact_type(block))
        return Magnitudes.over(self.to_host(found))

    def own_distances(self, block: Block, centers: Array, labels: Array | None) -> Array:
        distances, shape = self.xp.empty(block.n_rows), tile_shape(block, 2048)
        arguments = (*row_arguments(block), centers, labels, distances)
        launch(scan_kernels.own_distances, tile_count(block, shape["ROWS"]), *arguments, **shape)
        return distances

    def moments(self, block: Block, origin: Array) -> tuple[np.ndarray, Array]:
        sums = self.xp.empty((len(block.spans.start), block.n_features))
        launch(scan_kernels.column_sums, len(sums), *row_arguments(block), origin, sums, **tile_shape(block, 2048))
        squares = self.own_distances(block, origin, None)
        return np.add.reduceat(self.to_host(sums), block.spans.first[:-1]), squares

    def span_sums(self, block: Block, values: Array) -> np.ndarray:
        sums = self.xp.empty((len(values), len(block.spans.start)))
        arguments = (self.xp.ascontiguousarray(values), block.index, block.weights, block.span_table, sums)
        launch(scan_kernels.span_sums, sums.size, *arguments, block.n_rows, sums.shape[1])
        return self.to_host(sums)

    def _rehearse(self, block: Block, frame: Frame, k: int, reused: bool) -> None:
        """Compile at once what an assignment launches and, if it is `reused`, the rest of Lloyd's algorithm."""
        centers, active = self.xp.zeros((block.n_segments, k, block.n_features)), np.ones(block.n_segments, bool)
        with rehearsing():
            labels = self.assigner(block, frame, k, reused=reused).assign(centers, active)
            if reused:
                tally = FusedTally(self, block, Grid(2, 1, 1.0, 1.0), k)  # no kernel is specialised on the grid
                tally.record(labels, centers, active)
                tally.record(labels, centers, active)
                tally.update(centers, active)
                self.own_distances(replace(block, offsets=np.arange(2)), centers, labels)


class FusedCoverage(Coverage):
    def _prepare(self) -> None:
        """The kernel reads the rows where they are."""

    def measure(self, candidates: Array, closest: Array | None, out: Array) -> None:
        block, shape = self.block, tile_shape(self.block, 2048)
        if closest is None:
            closest = block.xp.full(block.n_rows, distance_ceiling(block.precision), block.precision)
        launch(
            scan_kernels.trial_distances,
            tile_count(block, shape["ROWS"]),
            *(*row_arguments(block), candidates.astype(block.exact_type), self.frame.scale, closest, out),
            *(block.n_rows, candidates.shape[1]),
            **shape,
            TYPE=exact_type(block),
        )
