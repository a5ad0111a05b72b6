"""Each compiled variant of the assignment must label planted near ties rightly before it labels a user's rows.

The error bounds assume things of the tensor cores that NVIDIA does not specify, and a compiler can be wrong.
"""

import contextlib
import hashlib
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import triton

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.cuda.assigners import FilterPlan, make_assigner
from gpu_kmeans.backends.cuda.launch import KernelError, compile_only
from gpu_kmeans.backends.planted_ties import count_wrong_labels, near_ties
from gpu_kmeans.backends.protocol import Device
from gpu_kmeans.backends.shift_scale import ShiftScale, shift_scale_around

# Neither fills a whole number of tiles. Wide rows get fewer, to keep the host's float64 pass short.
MOST_ROWS, LEAST_ROWS, MOST_VALUES = 1000, 70, 1 << 18
MOST_TILES, SPARE_SLOTS = 3, 5
DRIVER_VERSION_FILE = Path("/proc/driver/nvidia/version")


class WrongResultError(KernelError):
    """A kernel ran, and failed a check of its results."""


def check_variant(device: Device, like: Block, k: int, plan: FilterPlan | None) -> None:
    """Raise `KernelError` unless the kernels that would label the block `like` pass now, or have passed before."""
    xp = device.xp
    k = min(k, MOST_TILES * (plan.lanes if plan else 16) - SPARE_SLOTS)  # no kernel is specialised on it
    block, rows, centers = _planted(like, k)
    shift_scale = ShiftScale(*map(xp.asarray, shift_scale_around(rows[None], np.abs(rows).max(), block.exact_type)))
    active = np.ones(1, bool)
    with compile_only() as kernels:
        make_assigner(block, shift_scale, k, plan).assign(xp.asarray(centers[None]), active)
    record = _record_path(xp, kernels)
    if record is not None and record.exists():
        return

    assigner = make_assigner(block, shift_scale, k, plan)
    for points in [centers, _drifted(centers, rows)] if plan and plan.prunes else [centers]:
        points = points.astype(block.precision).astype(np.float64)
        labels = device.to_host(assigner.assign(xp.asarray(points[None]), active))
        if wrong := count_wrong_labels(rows, points, labels):
            shape = f"{block.n_features} columns of {block.values.dtype}, {k} centres"
            raise WrongResultError(f"{wrong} of {len(rows)} test rows got a wrong label: {shape}")
    if record is not None:
        with contextlib.suppress(OSError):  # then the next process checks again
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()


def forget_passes() -> None:
    """Make every variant that is new to this process run its check."""
    shutil.rmtree(_records_folder(), ignore_errors=True)


def _planted(like: Block, k: int) -> tuple[Block, np.ndarray, np.ndarray]:
    """A block that compiles to the same kernels as `like`, its rows on the host in float64, and k centres."""
    xp, d = like.xp, like.n_features
    n = min(max(MOST_VALUES // d, LEAST_ROWS), MOST_ROWS)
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
