"""The CuPy backend with its hot operations taken over by Triton kernels."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from gpu_kmeans.backends.arrays.cluster_sums import ClusterSums
from gpu_kmeans.backends.arrays.scoring import distance_ceiling
from gpu_kmeans.backends.base import Assigner
from gpu_kmeans.backends.block import Array, Block, Positions
from gpu_kmeans.backends.cuda import direct_kernel, scan_kernels, self_check, sparse_kernel
from gpu_kmeans.backends.cuda.assigners import DirectAssigner, FilterPlan, make_assigner, plan_for
from gpu_kmeans.backends.cuda.cluster_sums import FusedClusterSums
from gpu_kmeans.backends.cuda.distance_tables import Tables
from gpu_kmeans.backends.cuda.fallback import FallbackAssigner, KernelStatus
from gpu_kmeans.backends.cuda.far_groups import FarGroupAssigner
from gpu_kmeans.backends.cuda.launch import KernelError, compile_only, launch
from gpu_kmeans.backends.cuda.rows import exact_type, row_arguments, tile_count, tile_shape
from gpu_kmeans.backends.device import CupyBackend
from gpu_kmeans.backends.fixed_point import FixedPointScale, Magnitudes
from gpu_kmeans.backends.seed_distances import SeedDistances
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.backends.sparse_block import Compressed

Method = TypeVar("Method", bound=Callable[..., Any])

# The filter's error bound is derived for rows up to this wide.
MAX_FILTER_FEATURES = 1 << 15


def _or_array_code(method: Method) -> Method:
    """Once the kernels have failed, in this call or before, call the method that this one overrides."""
    inherited = getattr(CupyBackend, method.__name__)

    @wraps(method)
    def attempt(self: "TritonBackend", *args: Any, **options: Any) -> Any:
        return self.status.attempt(partial(method, self, *args, **options), partial(inherited, self, *args, **options))

    return cast(Method, attempt)


class TritonBackend(CupyBackend):
    runs_ahead = True

    def __init__(self, device_id: int, on_failure: Callable[[KernelError], None]) -> None:
        """`on_failure` is called once, when a kernel fails and array code takes over."""
        super().__init__(device_id)
        self.status = KernelStatus(on_failure)
        self._capability = int(self.xp.cuda.Device(device_id).compute_capability)
        self._precompiled: set[tuple[object, ...]] = set()
        self._checked: set[tuple[object, ...]] = set()

    def self_test(self) -> None:
        """Compile and run one small kernel, and raise if that fails. It shows that Triton works at all."""
        with self.activate():
            ones = self.upload(np.ones((1, 3)))
            total = self._span_sums(Block(self.xp, ones, ones.dtype, np.array([0, 3])), ones)
        if total.tolist() != [[3.0]]:
            raise self_check.WrongResultError(f"a test kernel summed three ones to {total.item()}")

    def checked_plan(self, block: Block, k: int, *, reused: bool) -> FilterPlan | None:
        """The plan for an assigner. Raises `KernelError` if the kernels that it leads to fail their check."""
        plan = self._plan(block, k, reused)
        parts = (block.values, block.index, block.inverse_norms)
        pointers = (part is not None and (part.dtype, part.data.ptr % 16 == 0) for part in parts)
        variant = (plan, block.n_features, block.precision, block.tiny, *pointers)
        if variant not in self._checked:
            self_check.check_variant(self, block, k, plan)
            self._checked.add(variant)
        return plan

    @_or_array_code
    def assigner(self, block: Block, shift_scale: ShiftScale, k: int, *, reused: bool) -> Assigner:
        in_array_code = partial(super().assigner, block, shift_scale, k, reused=reused)
        if block.metric is not None or block.n_features > MAX_FILTER_FEATURES:
            return in_array_code()
        parts = (block.values, block.index, block.weights, block.inverse_norms)
        kind = (block.n_features, block.precision, reused, *(getattr(part, "dtype", "absent") for part in parts))
        if kind not in self._precompiled:
            self._precompiled.add(kind)
            self._precompile(block, shift_scale, k, reused)
        if block.n_features > direct_kernel.MAX_FEATURES:
            fused: Assigner = FarGroupAssigner(self, block, shift_scale, k, reused=reused)
        else:
            self.checked_plan(block, k, reused=reused)
            fused = DirectAssigner(block, k)
        return FallbackAssigner(self.status, fused, in_array_code)

    @_or_array_code
    def cluster_sums(self, block: Block, fixed_point: FixedPointScale, k: int) -> ClusterSums:
        return FusedClusterSums(self, block, fixed_point, k, self.status)

    @_or_array_code
    def seed_distances(self, block: Block, shift_scale: ShiftScale) -> SeedDistances:
        return (FusedSeedDistances if block.metric is None else SeedDistances)(self, block, shift_scale)

    @_or_array_code
    def pairwise(self, block: Block, origin: Array, centers: Array, rtol: float) -> Array:
        if block.metric is not None or block.n_segments > 1:
            return super().pairwise(block, origin, centers, rtol)
        result = self.xp.empty((block.n_rows, centers.shape[1]), block.precision)
        tables = Tables(self, block, ShiftScale(origin, None), centers, np.float64, rtol)
        for run in tables.runs:
            tables.fill(result, run)
        return result

    def map_distances(
        self,
        work: Callable[[Positions, Array], None],
        block: Block,
        shift_scale: ShiftScale,
        centers: Array,
        dtype: Any,
        rtol: float,
    ) -> None:
        if block.metric is not None or block.n_segments > 1:
            return super().map_distances(work, block, shift_scale, centers, dtype, rtol)
        in_array_code, done = super().map_distances, 0

        def on_kernels() -> None:
            nonlocal done
            tables = Tables(self, block, shift_scale, centers, np.promote_types(dtype, self.screen_type), rtol)
            for run in tables.runs:
                work(run, tables.squares(run))
                done = run.stop

        def on_the_rest(rows: slice, distances: Array) -> None:
            work(slice(done + rows.start, done + rows.stop), distances)

        def finish() -> None:
            """`work` may add up what it is given, so it must see no row twice."""
            rest = self.subset(block, self.xp.arange(done, block.n_rows, dtype=np.int32)) if done else block
            in_array_code(on_the_rest, rest, shift_scale, centers, dtype, rtol)

        self.status.attempt(on_kernels, finish)

    @_or_array_code
    def magnitudes(self, block: Block) -> Magnitudes:
        found = self.xp.empty((len(block.spans.start), 2))
        shape = tile_shape(block, 2048)
        launch(scan_kernels.magnitudes, len(found), *row_arguments(block), found, **shape, TYPE=exact_type(block))
        return Magnitudes.over(self.to_host(found))

    @_or_array_code
    def own_distances(self, block: Block, centers: Array, labels: Array) -> Array:
        return self._own_distances(block, centers, labels)

    @_or_array_code
    def moments(self, block: Block, origin: Array, fixed_point: FixedPointScale) -> tuple[np.ndarray, Array]:
        sums = self.xp.empty((len(block.spans.start), block.n_features))
        launch(scan_kernels.column_sums, len(sums), *row_arguments(block), origin, sums, **tile_shape(block, 2048))
        squares = self._own_distances(block, origin, None)
        return np.add.reduceat(self.to_host(sums), block.spans.first[:-1]), squares

    @_or_array_code
    def span_sums(self, block: Block, values: Array) -> np.ndarray:
        return self._span_sums(block, values)

    @_or_array_code
    def sparse_product(self, rows: Compressed, table: Array) -> Array:
        return sparse_kernel.sparse_product(self, rows, table)

    def _own_distances(self, block: Block, centers: Array, labels: Array | None) -> Array:
        distances, shape = self.xp.empty(block.n_rows), tile_shape(block, 2048)
        arguments = (*row_arguments(block), centers, labels, distances)
        launch(scan_kernels.own_distances, tile_count(block, shape["ROWS"]), *arguments, **shape)
        return distances

    def _span_sums(self, block: Block, values: Array) -> np.ndarray:
        sums = self.xp.empty((len(values), len(block.spans.start)))
        arguments = (self.xp.ascontiguousarray(values), block.index, block.weights, block.span_table, sums)
        launch(scan_kernels.span_sums, sums.size, *arguments, block.n_rows, sums.shape[1])
        return self.to_host(sums)

    def _plan(self, block: Block, k: int, reused: bool) -> FilterPlan | None:
        return plan_for(block, k, reused=reused, spare_bytes=self.spare_bytes, capability=self._capability)

    def _precompile(self, block: Block, shift_scale: ShiftScale, k: int, reused: bool) -> None:
        """Compile at once what an assignment launches and, if it is `reused`, the rest of Lloyd's algorithm."""
        centers, active = self.xp.zeros((block.n_segments, k, block.n_features)), np.ones(block.n_segments, bool)
        with compile_only():
            labels = make_assigner(block, shift_scale, k, self._plan(block, k, reused)).assign(centers, active)
            if reused:
                cluster_sums = self.cluster_sums(
                    block, FixedPointScale(2, 1, 1.0, 1.0), k
                )  # no kernel is specialised on the scale
                cluster_sums.record(labels, centers, active)
                cluster_sums.record(labels, centers, active)
                cluster_sums.update(centers, active)
                self.own_distances(replace(block, offsets=np.arange(2)), centers, labels)


class FusedSeedDistances(SeedDistances):
    backend: TritonBackend

    def _prepare(self) -> None:
        """The kernel reads the rows where they are."""

    @cached_property
    def _spare(self) -> SeedDistances:
        return SeedDistances(self.backend, self.block, self.shift_scale)

    def measure(self, candidates: Array, closest: Array | None, out: Array) -> None:
        arguments = candidates, closest, out
        self.backend.status.attempt(partial(self._on_kernel, *arguments), lambda: self._spare.measure(*arguments))

    def _on_kernel(self, candidates: Array, closest: Array | None, out: Array) -> None:
        block, shape = self.block, tile_shape(self.block, 2048)
        if closest is None:
            closest = block.xp.full(block.n_rows, distance_ceiling(block.precision), block.precision)
        launch(
            scan_kernels.trial_distances,
            tile_count(block, shape["ROWS"]),
            *(*row_arguments(block), candidates.astype(block.exact_type), self.shift_scale.scale, closest, out),
            *(block.n_rows, candidates.shape[1]),
            **shape,
            TYPE=exact_type(block),
        )
