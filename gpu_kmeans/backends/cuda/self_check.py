"""Each compiled variant of the kernels that label, rank or multiply rows must pass on planted ones before it is used.

The error bounds assume things of the tensor cores that NVIDIA does not specify, and a compiler can be wrong.
"""

import contextlib
import hashlib
import math
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import triton
from scipy.spatial.distance import cdist

from gpu_kmeans.backends.arrays.cluster_sums import ArrayClusterSums
from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.cuda.assigners import DirectAssigner, FilterAssigner, FilterPlan, make_assigner
from gpu_kmeans.backends.cuda.launch import KernelError, compile_only
from gpu_kmeans.backends.cuda.moved_rows import encode_on_host
from gpu_kmeans.backends.cuda.one_hot_sums import PART_ROWS, add_by_product
from gpu_kmeans.backends.cuda.ranking import RankingPlan, nearest_centers
from gpu_kmeans.backends.cuda.ranking_kernels import LANES
from gpu_kmeans.backends.cuda.shortlists import ListedAssigner
from gpu_kmeans.backends.cuda.sum_kernels import allocate_sums
from gpu_kmeans.backends.device import HOST
from gpu_kmeans.backends.fixed_point import MAX_DIGIT_BITS, FixedPointScale
from gpu_kmeans.backends.planted_ties import GROUP_SIZES, TIE, count_wrong_labels, near_ties
from gpu_kmeans.backends.protocol import Device
from gpu_kmeans.backends.shift_scale import ShiftScale, shift_scale_around

# Neither fills a whole number of tiles. Wide rows get fewer, to keep the host's float64 pass short.
MOST_ROWS, LEAST_ROWS, MOST_VALUES = 1000, 70, 1 << 18
MOST_TILES, SPARE_SLOTS = 3, 5
DRIVER_VERSION_FILE = Path("/proc/driver/nvidia/version")


class WrongResultError(KernelError):
    """A kernel ran, and failed a check of its results."""


def check_variant(device: Device, like: Block, plan: FilterPlan | None, k: int) -> None:
    """Raise `KernelError` unless the kernels that would label the block `like` pass now, or have passed before."""
    xp = device.xp
    k = min(k, MOST_TILES * (plan.lanes if plan else 16) - SPARE_SLOTS)  # no kernel is specialised on it
    block, rows, centers = _planted(like, k)
    shift_scale, active = _shift_scale(block, rows), np.ones(1, bool)
    first, second = (each.astype(block.precision).astype(np.float64) for each in (centers, _drifted(centers, rows)))

    def label() -> tuple[DirectAssigner | FilterAssigner, Array]:
        assigner = make_assigner(block, shift_scale, k, plan)
        return assigner, assigner.assign(xp.asarray(first[None]), active)

    def verify() -> None:
        assigner, on_device = label()
        labels = device.to_host(on_device)
        _require_nearest(block, rows, first, labels)
        if isinstance(assigner, DirectAssigner):
            _require_nearest(block, rows, second, _follow_movers(device, assigner, labels, second))
        elif plan and plan.prunes:
            _require_nearest(block, rows, second, device.to_host(assigner.assign(xp.asarray(second[None]), active)))

    _verify_once(xp, label, verify)


def check_ranking(device: Device, like: Block, plan: RankingPlan) -> None:
    """The same for `nearest_centers`. Groups of tied centres straddle the last place, and half have a price."""
    xp, k, m = device.xp, MOST_TILES * LANES.value - SPARE_SLOTS, plan.places
    block, rows, centers = _planted(like, k)
    shift_scale, rng = _shift_scale(block, rows), np.random.default_rng(0)
    prices = np.where(rng.random(k) < 0.5, 0, rows.var() * 10 ** rng.uniform(-9, 1, k))

    def rank(count: int = m) -> tuple[Array, Array]:
        on_device = xp.asarray(centers[None]), count, xp.asarray(prices[None])
        return nearest_centers(device, block, shift_scale, *on_device, plan)

    def verify() -> None:
        squares = cdist(rows, centers, "sqeuclidean")
        in_order = np.sort(squares + prices, axis=1)
        for count in (1, 2, m):
            numbers, found = map(device.to_host, rank(count))
            named = numbers.clip(0, k - 1)
            own = np.take_along_axis(squares, named, axis=1)
            right = (numbers == named) & _agree(found, own) & _agree(own + prices[named], in_order[:, :count])
            if wrong := np.count_nonzero(~right.all(axis=1)):
                raise WrongResultError(f"{wrong} of {len(rows)} test rows got a wrong ranking: {_describe(block, k)}")

    _verify_once(xp, rank, verify)


def check_shortlists(device: Device, like: Block) -> None:
    """The same for a block with shortlists. Each holds the row's nearest centres, in a random order."""
    xp, k = device.xp, 16
    block, rows, centers = _planted(like, k)
    centers = centers.astype(block.precision).astype(np.float64)
    nearest = cdist(rows, centers, "sqeuclidean").argsort(axis=1)[:, : max(GROUP_SIZES)]
    lists = np.random.default_rng(0).permuted(nearest, axis=1)
    block = replace(block, shortlists=_upload_by_row(lists, like.shortlists, like))

    def label() -> Array:
        return ListedAssigner(block, k).assign(xp.asarray(centers[None]), np.ones(1, bool))

    _verify_once(xp, label, lambda: _require_nearest(block, rows, centers, device.to_host(label())))


def check_sums(device: Device, like: Block, n_clusters: int) -> None:
    """The same for the sums by product. Most rows share a cluster, so that the product's sums get large."""
    xp, rng, n = device.xp, np.random.default_rng(0), PART_ROWS + LEAST_ROWS
    block, rows, _ = _planted(like, 2, n)
    weights = np.ones(n)
    if like.weights is not None:
        weights = rng.uniform(0.5, 1, n)
        block = replace(block, weights=_upload_by_row(weights, like.weights, like))
    on_host = Block(np, rows, np.dtype(np.float64), block.offsets, weights=weights)
    fixed_point = FixedPointScale(2, MAX_DIGIT_BITS, 2.0 ** (MAX_DIGIT_BITS - math.frexp(np.abs(rows).max())[1]), 1.0)
    old, new = np.where(rng.random((2, n)) < 0.05, rng.integers(n_clusters, size=(2, n)), [[0], [1]])
    moves = np.append(encode_on_host(np.arange(n), new, old), n)

    def add_and_move() -> Array:
        target = allocate_sums(xp, fixed_point, 1, n_clusters, block.n_features)
        add_by_product(block, target, xp.asarray(old.astype(np.int32)), None, parts=1)
        add_by_product(block, target, None, xp.asarray(moves), parts=1)
        return target.sums[0]

    def verify() -> None:
        expected = ArrayClusterSums(HOST, on_host, fixed_point, n_clusters)
        expected.record(new, None, np.ones(1, bool))
        if wrong := np.count_nonzero(device.to_host(add_and_move()) != expected.totals()):
            raise WrongResultError(f"{wrong} sums of test rows are wrong: {_describe(block, n_clusters)}")

    _verify_once(xp, add_and_move, verify)


def _verify_once(xp: Any, launches: Callable[[], object], verify: Callable[[], None]) -> None:
    """Compile the kernels of `launches`, and call `verify` unless they have passed on this card before."""
    with compile_only() as kernels:
        launches()
    record = _record_path(xp, kernels)
    if record is not None and record.exists():
        return
    verify()
    if record is not None:
        with contextlib.suppress(OSError):  # then the next process checks again
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()


def _require_nearest(block: Block, rows: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> None:
    if wrong := count_wrong_labels(rows, centers, labels):
        raise WrongResultError(f"{wrong} of {len(rows)} test rows got a wrong label: {_describe(block, len(centers))}")


def _agree(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.abs(found - expected) <= TIE * expected


def _shift_scale(block: Block, rows: np.ndarray) -> ShiftScale:
    return ShiftScale(*map(block.xp.asarray, shift_scale_around(rows[None], np.abs(rows).max(), block.exact_type)))


def _describe(block: Block, k: int) -> str:
    return f"{block.n_features} columns of {block.values.dtype}, {k} centres"


def _follow_movers(device: Device, assigner: DirectAssigner, labels: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """The `labels` of one span, changed only where the assigner lists a row. One that is listed twice gets -1."""
    xp, n = device.xp, len(labels)
    movers, count = xp.zeros(n, np.int16), xp.zeros(1, np.int32)
    new = assigner.list_moves(xp.asarray(centers[None]), np.ones(1, bool), xp.asarray(labels), movers, count)
    listed = device.to_host(movers)[: device.to_host(count)[0]]
    times = (listed[:, None] == np.arange(n)).sum(axis=0)
    return np.select([times == 0, times == 1], [labels, device.to_host(new)], -1)


def forget_passes() -> None:
    """Make every variant that is new to this process run its check."""
    shutil.rmtree(_records_folder(), ignore_errors=True)


def _planted(like: Block, k: int, n: int | None = None) -> tuple[Block, np.ndarray, np.ndarray]:
    """A block that compiles to the same kernels as `like`, its rows on the host in float64, and k centres."""
    xp, d = like.xp, like.n_features
    n = n or min(max(MOST_VALUES // d, LEAST_ROWS), MOST_ROWS)
    # bfloat16 holds every int8.
    values, centers = near_ties(n, d, k, np.int8 if like.bfloat16 else like.values.dtype, spherical=like.spherical)
    rows = values.astype(np.float64)
    if like.bfloat16:
        values = (values.astype(np.float32).view(np.int32) >> 16).astype(np.int16)
    index = inverse_norms = None
    if like.inverse_norms is not None:
        factors = 1 / np.linalg.norm(rows, axis=1)
        rows, inverse_norms = rows * factors[:, None], _upload_like(xp, factors, like.inverse_norms)
    if like.index is not None:
        rows, index = rows[::-1], _upload_like(xp, np.arange(n)[::-1], like.index)
    stored = _upload_like(xp, values, like.values)
    block = Block(xp, stored, like.precision, np.array([0, n]), index, None, inverse_norms)
    return replace(block, bfloat16=like.bfloat16, tiny=like.tiny), rows, centers


def _upload_by_row(by_position: np.ndarray, like: Array, block: Block) -> Array:
    """In the order in which `_planted` stores the rows of a block like this one."""
    return _upload_like(block.xp, by_position if block.index is None else by_position[::-1], like)


def _upload_like(xp: Any, array: np.ndarray, like: Array) -> Array:
    """With the type of `like`, and off a 16-byte boundary if that is: Triton specialises on both."""
    shift = int(like.data.ptr % 16 != 0)
    uploaded = xp.empty(array.size + shift, like.dtype)[shift:].reshape(array.shape)
    uploaded.set(np.ascontiguousarray(array, like.dtype))
    return uploaded


def _drifted(centers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The centres for a second assignment, which tests the bounds: all move a little, two jump, two become equal."""
    moved = centers * (1 + 1e-4 * np.random.default_rng(0).normal(size=centers.shape))
    moved[1:3] = rows[: len(moved[1:3])]
    moved[-1] = moved[0]
    return moved


def _records_folder() -> Path:
    return Path(triton.knobs.cache.dir, "gpu_kmeans_checks")


def _record_path(xp: Any, kernels: list[Any]) -> Path | None:
    """The empty file that stands for a pass of these kernels on this card and driver. None if one did not compile."""
    if None in kernels:
        return None
    runtime = xp.cuda.runtime
    card = runtime.getDeviceProperties(runtime.getDevice())
    # A kernel's hash covers its source, constants and target, and the versions of Triton and ptxas.
    key = [card["name"], card.get("uuid"), runtime.driverGetVersion(), *sorted({kernel.hash for kernel in kernels})]
    with contextlib.suppress(OSError):  # CUDA's version does not tell a driver's releases apart
        key.append(DRIVER_VERSION_FILE.read_bytes())
    return _records_folder() / hashlib.sha256(repr(key).encode()).hexdigest()
