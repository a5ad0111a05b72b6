"""The array backend on a GPU, with its hot operations taken over by Triton kernels."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache, partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.arrays.reductions import take_least
from gpu_kmeans.backends.arrays.scoring import distance_ceiling
from gpu_kmeans.backends.batch_steps import BatchSteps, LazyShiftScale
from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.cuda import direct_kernel, plane_splits, ranking, scan_kernels, self_check, sparse_kernel
from gpu_kmeans.backends.cuda.assigners import DirectAssigner, FilterPlan, make_assigner, plan_for
from gpu_kmeans.backends.cuda.center_kernels import center_shape, cluster_means
from gpu_kmeans.backends.cuda.cluster_sums import FusedClusterSums, sums_by_product
from gpu_kmeans.backends.cuda.distance_tables import Tables
from gpu_kmeans.backends.cuda.fallback import FallbackAssigner, KernelStatus
from gpu_kmeans.backends.cuda.far_groups import FarGroupAssigner
from gpu_kmeans.backends.cuda.launch import KernelError, compile_only, launch
from gpu_kmeans.backends.cuda.one_hot_sums import one_hot_lines
from gpu_kmeans.backends.cuda.rows import exact_type, row_arguments, tile_count, tile_shape
from gpu_kmeans.backends.cuda.running_means import FusedBatchSteps
from gpu_kmeans.backends.cuda.sampling import FusedCostSampler
from gpu_kmeans.backends.cuda.shortlists import ListedAssigner
from gpu_kmeans.backends.cuda.sum_kernels import target_of
from gpu_kmeans.backends.device import GpuDevice
from gpu_kmeans.backends.fixed_point import FixedPointScale, Magnitudes
from gpu_kmeans.backends.protocol import RTOL, Assigner, ClusterSums, CostSampler, TrialDistances
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.backends.sparse.product import sparse_product
from gpu_kmeans.backends.sparse_block import Compressed

Method = TypeVar("Method", bound=Callable[..., Any])

# The filter's error bound is derived for rows up to this wide.
MAX_FILTER_FEATURES = 1 << 15


def _or_array_code(method: Method) -> Method:
    """Once the kernels have failed, in this call or before, call the method that this one overrides."""
    inherited = getattr(ArrayBackend, method.__name__)

    @wraps(method)
    def attempt(self: "TritonBackend", *args: Any, **options: Any) -> Any:
        return self.status.attempt(partial(method, self, *args, **options), partial(inherited, self, *args, **options))

    return cast(Method, attempt)


class TritonBackend(ArrayBackend):
    device: GpuDevice
    runs_ahead = True

    def __init__(self, device_id: int, on_failure: Callable[[KernelError], None]) -> None:
        """`on_failure` is called once, when a kernel fails and array code takes over."""
        super().__init__(GpuDevice(device_id))
        self.status = KernelStatus(on_failure)
        self._capability = int(self.device.xp.cuda.Device(device_id).compute_capability)
        self._precompiled: set[tuple[object, ...]] = set()
        self._checked: set[tuple[object, ...]] = set()

    def self_test(self) -> None:
        """Compile and run one small kernel, and raise if that fails. It shows that Triton works at all."""
        with self.device.activate():
            ones = self.device.upload(np.ones((1, 3)))
            total = self._span_sums(Block(self.device.xp, ones, ones.dtype, np.array([0, 3])), ones)
        if total.tolist() != [[3.0]]:
            raise self_check.WrongResultError(f"a test kernel summed three ones to {total.item()}")

    def checked_plan(self, block: Block, k: int, *, reused: bool) -> FilterPlan | None:
        """The plan for an assigner. Raises `KernelError` if the kernels that it leads to fail their check."""
        plan = self._plan(block, k, reused)
        self._check_once(self_check.check_variant, block, plan, sizes=(k,))
        return plan

    @_or_array_code
    def assigner(self, block: Block, shift_scale: ShiftScale, k: int, *, reused: bool) -> Assigner:
        in_array_code = partial(super().assigner, block, shift_scale, k, reused=reused)
        if not _has_filter_kernels(block):
            return in_array_code()
        if block.shortlists is not None:
            self._check_once(self_check.check_shortlists, block)
            return FallbackAssigner(self.status, ListedAssigner(block, k), in_array_code)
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
        return self._fused_sums(block, fixed_point, k)

    def batch_steps(
        self, block: Block, shift_scale: LazyShiftScale, fixed_point: FixedPointScale, k: int
    ) -> BatchSteps:
        return FusedBatchSteps(self, block, shift_scale, fixed_point, k, self.status, self._fused_sums)

    @_or_array_code
    def split_samples(self, samples: Array) -> Array:
        return plane_splits.split_samples(self.device.xp, samples)

    @_or_array_code
    def means(self, block: Block, fixed_point: FixedPointScale, totals: Array) -> tuple[Array, Array]:
        xp, n_clusters = self.device.xp, totals.shape[1]
        means, weights = xp.empty((n_clusters, block.n_features)), xp.empty(n_clusters)
        target = target_of(xp, xp.ascontiguousarray(totals)[None], fixed_point)
        launch(cluster_means, n_clusters, *target, means, weights, **center_shape(block) | {"REPLICAS": 1})
        return means, weights

    @_or_array_code
    def trial_distances(self, block: Block, shift_scale: ShiftScale) -> TrialDistances:
        make_spare = cache(partial(super().trial_distances, block, shift_scale))
        if not block.metric.is_builtin:
            return make_spare()

        def measure(candidates: Array, closest: Array | None, out: Array) -> None:
            on_kernel = partial(_trial_distances, block, shift_scale.scale, candidates, closest, out)
            self.status.attempt(on_kernel, lambda: make_spare()(candidates, closest, out))

        return measure

    @_or_array_code
    def distances(self, block: Block, origin: Array, centers: Array, rtol: float, out: Array) -> None:
        if not _has_table_kernels(block):
            return super().distances(block, origin, centers, rtol, out)
        tables = Tables(self.device, block, ShiftScale(origin, None), centers, np.float64, rtol)
        for run in tables.runs:
            tables.fill(out, run)

    @_or_array_code
    def nearest(self, block: Block, shift_scale: ShiftScale, centers: Array, m: int, dtype: Any) -> tuple[Array, Array]:
        product_type = np.promote_types(dtype, self.device.least_product_type)
        if not _has_table_kernels(block):
            return super().nearest(block, shift_scale, centers, m, dtype)
        numbers = block.xp.empty((m, block.n_rows), np.int32)
        squares = block.xp.empty((m, block.n_rows), dtype)
        tables = Tables(self.device, block, shift_scale, centers, product_type, RTOL[np.dtype(dtype)])
        for run in tables.runs:
            table = tables.squares(run)
            if product_type != dtype:
                table = block.xp.minimum(table, distance_ceiling(dtype))
            take_least(block.xp, table, numbers[:, run], squares[:, run])
        return numbers, squares

    @_or_array_code
    def nearest_centers(
        self, block: Block, shift_scale: ShiftScale, centers: Array, m: int, prices: Array
    ) -> tuple[Array, Array]:
        plan = ranking.ranking_plan(self.device, block, centers.shape[1], m)
        if plan is None or not _has_filter_kernels(block):
            return super().nearest_centers(block, shift_scale, centers, m, prices)
        self._check_once(self_check.check_ranking, block, plan)
        return ranking.nearest_centers(self.device, block, shift_scale, centers, m, prices, plan)

    @_or_array_code
    def magnitudes(self, block: Block) -> Magnitudes:
        found = self.device.xp.empty((len(block.spans.start), 2))
        shape = tile_shape(block, 2048)
        launch(scan_kernels.magnitudes, len(found), *row_arguments(block), found, **shape, TYPE=exact_type(block))
        return Magnitudes.over(self.device.to_host(found))

    @_or_array_code
    def _euclidean_distances(self, block: Block, centers: Array, labels: Array) -> Array:
        return self._own_distances(block, centers, labels)

    @_or_array_code
    def moments(self, block: Block, origin: Array, fixed_point: FixedPointScale) -> tuple[np.ndarray, Array]:
        sums = self.device.xp.empty((len(block.spans.start), block.n_features))
        launch(scan_kernels.column_sums, len(sums), *row_arguments(block), origin, sums, **tile_shape(block, 2048))
        squares = self._own_distances(block, origin, None)
        return np.add.reduceat(self.device.to_host(sums), block.spans.first[:-1]), squares

    @_or_array_code
    def span_sums(self, block: Block, values: Array) -> np.ndarray:
        return self._span_sums(block, values)

    def cost_sampler(self, block: Block) -> CostSampler | None:
        return None if self.status.failed else FusedCostSampler(self.device, block, self.status)

    def sparse_product(self, rows: Compressed, table: Array) -> Array:
        arguments = self.device, rows, table
        return self.status.attempt(
            partial(sparse_kernel.sparse_product, *arguments), partial(sparse_product, *arguments)
        )

    def _fused_sums(self, block: Block, fixed_point: FixedPointScale, k: int) -> FusedClusterSums:
        if sums_by_product(block, k, block.n_rows):
            self._check_once(self_check.check_sums, block, one_hot_lines(block.n_segments * k))
        return FusedClusterSums(self.device, block, fixed_point, k, self.status)

    def _own_distances(self, block: Block, centers: Array, labels: Array | None) -> Array:
        distances, shape = self.device.xp.empty(block.n_rows), tile_shape(block, 2048)
        arguments = (*row_arguments(block), centers, labels, distances)
        launch(scan_kernels.own_distances, tile_count(block, shape["ROWS"]), *arguments, **shape)
        return distances

    def _span_sums(self, block: Block, values: Array) -> np.ndarray:
        sums = self.device.xp.empty((len(values), len(block.spans.start)))
        arguments = (self.device.xp.ascontiguousarray(values), block.index, block.weights, block.span_table, sums)
        launch(scan_kernels.span_sums, sums.size, *arguments, block.n_rows, sums.shape[1])
        return self.device.to_host(sums)

    def _check_once(
        self, check: Callable[..., None], block: Block, *plan: Hashable, sizes: tuple[int, ...] = ()
    ) -> None:
        """Call a function of self_check.py, unless it has passed on the kernels that this block and plan compile to."""
        parts = (block.values, block.index, block.inverse_norms, block.weights, block.shortlists)
        pointers = (part is not None and (part.dtype, part.data.ptr % 16 == 0) for part in parts)
        variant = (check, plan, block.n_features, block.precision, block.tiny, *pointers)
        if variant not in self._checked:
            check(self.device, block, *plan, *sizes)
            self._checked.add(variant)

    def _plan(self, block: Block, k: int, reused: bool) -> FilterPlan | None:
        return plan_for(block, k, reused=reused, spare_bytes=self.device.spare_bytes, capability=self._capability)

    def _precompile(self, block: Block, shift_scale: ShiftScale, k: int, reused: bool) -> None:
        """Compile at once what an assignment launches and, if it is `reused`, the rest of Lloyd's algorithm."""
        centers, active = self.device.xp.zeros((block.n_segments, k, block.n_features)), np.ones(block.n_segments, bool)
        with compile_only():
            labels = make_assigner(block, shift_scale, k, self._plan(block, k, reused)).assign(centers, active)
            if reused:
                any_scale = FixedPointScale(2, 1, 1.0, 1.0)  # no kernel is specialised on it
                cluster_sums = FusedClusterSums(self.device, block, any_scale, k, self.status)
                cluster_sums.record(labels, centers, active)
                cluster_sums.update(centers, active)
                cluster_sums.record(labels, centers, active)
                self.own_distances(replace(block, offsets=np.arange(2)), centers, labels)


def _has_filter_kernels(block: Block) -> bool:
    return block.metric.is_builtin and block.n_features <= MAX_FILTER_FEATURES


def _has_table_kernels(block: Block) -> bool:
    return block.metric.is_builtin and block.n_segments == 1


def _trial_distances(block: Block, scale: Array, candidates: Array, closest: Array | None, out: Array) -> None:
    shape = tile_shape(block, 2048)
    if closest is None:
        closest = block.xp.full(block.n_rows, distance_ceiling(block.precision), block.precision)
    launch(
        scan_kernels.trial_distances,
        tile_count(block, shape["ROWS"]),
        *(*row_arguments(block), candidates.astype(block.exact_type), scale, closest, out),
        *(block.n_rows, candidates.shape[1]),
        **shape,
        TYPE=exact_type(block),
    )
