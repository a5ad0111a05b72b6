"""Choose the backend for a job, and say so when a broken installation costs speed."""

import contextlib
import importlib.metadata
import os
import platform
import re
import sys
import threading
import warnings
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.caches import ensure_writable_caches
from gpu_kmeans.backends.cpu.select import selector
from gpu_kmeans.backends.device import GpuDevice
from gpu_kmeans.backends.protocol import Backend
from gpu_kmeans.backends.slow_path import NUMBA_CURE, SlowPathWarning, reported_failures

SMALL_WORK = 2**25
"""With less work than this, host data is clustered on the CPU: it is done before CUDA could start."""

OLDEST_FUSED_CAPABILITY = 80
"""Triton supports NVIDIA cards from Ampere (sm_80) on."""

OLDEST_CUDA_13_CAPABILITY = 75
"""CUDA 13's compiler rejects cards before Turing, though its drivers still run them."""

_INSTALL = (
    'From the clone, run `pip install ".[cuda13]"`, or ".[cuda12]" if `nvidia-smi` reports CUDA 12 or the card is '
    "older than Turing, as a V100 or P100 is."
)
# How the runtime, the driver, cuBLAS and Triton say that the card is full or taken. cuBLAS cannot start on a full one.
_BUSY = re.compile(r"out.?of.?memory|MemoryAllocation|ALLOC_FAILED|CUBLAS_STATUS_NOT_INITIALIZED|busy", re.IGNORECASE)


@dataclass(frozen=True)
class BackendInfo:
    """What a large job would run on. `reason` and `cure` are None on the fastest path."""

    backend: str
    device: str
    card: str | None
    kernels: str
    versions: dict[str, str]
    reason: str | None
    cure: str | None


@dataclass(frozen=True)
class _Obstacle:
    reason: str
    cure: str
    is_fault: bool = True  # False where the hardware allows no better, so that there is nothing to warn of.

    def __str__(self) -> str:
        return f"{self.reason}. {self.cure}"


@dataclass(frozen=True)
class _Probe:
    backend: Backend | None  # None if the device cannot be used at all.
    obstacle: _Obstacle | None = None
    card: str | None = None


# This may pass, so the next job tries again.
_CARD_BUSY = _Obstacle("the card is full or held by another process", "See what uses it with `nvidia-smi`.")

_EVERY_DEVICE = -1  # The key of a failure that holds for all of them.
_probes: dict[int, _Probe] = {}
_warned: set[_Obstacle] = set()
_lock = threading.RLock()


def select_backend(device: str, *, data_device: int | None, work: int) -> Backend:
    """The fastest backend that `device` allows.

    `data_device` is the CUDA ordinal that the input lives on, or None for host data. "auto" and "cuda" leave device
    data where it is, and send host data to CuPy's current device. `work` is the job's `assignment_work`.
    """
    ordinal = _parse(device)
    if device == "cpu" or (device == "auto" and data_device is None and work < SMALL_WORK):
        return _cpu_backend(work)
    probe = _probe(data_device if ordinal is None else ordinal)
    if probe.backend is None and device != "auto":
        raise RuntimeError(f"device={device!r} cannot be used: {probe.obstacle}")
    _warn_once(probe)
    return probe.backend or _cpu_backend(work)


def leave_full_card(work: int) -> Backend:
    """The CPU's backend, with one warning, for host data that "auto" would have sent to a card with no room."""
    _warn_once(_Probe(None, _Obstacle("the card has too little free memory for this job", _CARD_BUSY.cure)))
    return select_backend("cpu", data_device=None, work=work)


def describe_backend(device: str = "auto") -> BackendInfo:
    """Report on `device` without warning or raising, whatever is wrong with the installation."""
    ordinal = _parse(device)
    if device == "cpu":
        probe = _Probe(None, _Obstacle("the CPU was asked for", 'Use device "auto" or "cuda" for a GPU.'))
    else:
        probe = _probe(ordinal)
    obstacle = probe.obstacle
    kernels = "array code" if obstacle else "fused Triton kernels"
    if probe.backend is None and (library := selector.loader.load(compiles=True)):
        kernels = f"Numba vector kernels ({library.target.name})"
    elif probe.backend is None and obstacle:
        second = _without_numba()
        obstacle = _Obstacle(f"{obstacle.reason}; also, {second.reason}", f"{second.cure} {obstacle.cure}")
    return BackendInfo(
        backend="CuPy" if probe.backend else "NumPy",
        device=probe.backend.device.name if probe.backend else "cpu",
        card=probe.card,
        kernels=kernels,
        versions=_versions(),
        reason=obstacle.reason if obstacle else None,
        cure=obstacle.cure if obstacle else None,
    )


def import_cupy() -> Any:
    """Import CuPy with a cache that it can write to. Raises ImportError, whatever kept it from loading."""
    if sys.modules.get("cupy") is None:
        ensure_writable_caches()
    try:
        import cupy
    except ImportError:
        raise
    except Exception as error:
        raise ImportError(_summary(error)) from error
    if not hasattr(cupy, "cuda"):
        raise ImportError("a folder named cupy, perhaps left by an uninstall, is not CuPy")
    return cupy


def warn_cupy_missing(error: ImportError) -> None:
    """Give the one warning for data that is on a GPU which we cannot reach."""
    _warn_once(_Probe(None, _without_cupy(error, gpu_present=True)))


def _forget_after_fork() -> None:
    """CUDA does not survive a fork, so a child has to find out for itself what it can use."""
    global _lock
    _lock = threading.RLock()
    _probes.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)


def _parse(device: str) -> int | None:
    """The ordinal in a device string, if it has one."""
    match = re.fullmatch(r"auto|cpu|cuda(?::([0-9]+))?", device) if isinstance(device, str) else None
    if match is None:
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}')
    return None if match[1] is None else int(match[1])


def _cpu_backend(work: int) -> Backend:
    backend = selector.select(work)
    if selector.loader.failure:
        reported_failures.add(str(selector.loader.failure))
        _warn_once(_Probe(None, _without_numba()), "without its CPU kernels")
    return backend


def _without_numba() -> _Obstacle:
    assert selector.loader.failure is not None
    return _Obstacle(
        f"the CPU kernels cannot be used ({_summary(selector.loader.failure)})",
        NUMBA_CURE,
    )


def _warn_once(probe: _Probe, slow_path: str | None = None) -> None:
    obstacle = probe.obstacle
    with _lock:
        if obstacle is None or not obstacle.is_fault or obstacle in _warned:
            return
        _warned.add(obstacle)
    slow_path = slow_path or ("without its fused GPU kernels" if probe.backend else "on the CPU")
    warnings.warn(f"gpu_kmeans is running {slow_path}: {obstacle}", SlowPathWarning, stacklevel=3)


def _probe(ordinal: int | None) -> _Probe:
    with _lock:
        if not _probes and (obstacle := _find_cuda_obstacle()):
            if obstacle is _CARD_BUSY:
                return _Probe(None, obstacle)
            _probes[_EVERY_DEVICE] = _Probe(None, obstacle)
        if _EVERY_DEVICE in _probes:
            return _probes[_EVERY_DEVICE]
        cupy = import_cupy()
        if ordinal is None:
            ordinal = cupy.cuda.runtime.getDevice()
        if ordinal not in _probes or _probes[ordinal].obstacle is _CARD_BUSY:
            _probes[ordinal] = _probe_device(cupy, ordinal)
        return _probes[ordinal]


def _find_cuda_obstacle() -> _Obstacle | None:
    try:
        cupy = import_cupy()
    except ImportError as error:
        return _without_cupy(error, _nvidia_gpu_present())
    try:
        if cupy.cuda.runtime.getDeviceCount() > 0:
            return None
        detail = "none was found"
    except RuntimeError as error:
        if _is_busy(error):
            return _CARD_BUSY
        detail = _summary(error)
    if "cudaErrorInitializationError" in detail:
        return _Obstacle(
            f"CUDA cannot start ({detail})",
            'If this process was forked from one that had used the GPU, start it with "spawn" instead.',
        )
    if "Driver" in detail:
        return _Obstacle(
            f"the NVIDIA driver is missing or does not suit this CuPy ({detail})",
            "A container needs `--gpus all`. Else install or update the driver, or use CuPy for its CUDA version.",
            is_fault=_nvidia_gpu_present(),
        )
    return _Obstacle(
        f"there is no usable CUDA device ({detail})",
        "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES; start a container with `--gpus all`.",
        is_fault=_nvidia_gpu_present(),
    )


def _without_cupy(error: ImportError, gpu_present: bool) -> _Obstacle:
    absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
    reason = "CuPy is not installed" if absent else f"CuPy cannot be imported ({_summary(error)})"
    if gpu_present:
        return _Obstacle(reason, _INSTALL)
    return _Obstacle(f"no NVIDIA GPU was found, and {reason}", f"On a machine with one: {_INSTALL}", is_fault=False)


def _nvidia_gpu_present() -> bool:
    """Whether this process has been given an NVIDIA GPU, judged without CuPy and without starting CUDA."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    if sys.platform == "win32":
        return Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32", "nvcuda.dll").exists()
    # Device nodes rather than /proc, which also lists the host's cards in a container that was given none.
    return any(Path("/dev").glob("nvidia[0-9]*")) or Path("/usr/lib/wsl/lib/libcuda.so.1").exists()


def _probe_device(cupy: Any, ordinal: int) -> _Probe:
    count = cupy.cuda.runtime.getDeviceCount()
    if ordinal >= count:
        return _Probe(None, _Obstacle(f"there is no CUDA device {ordinal}", f"Choose from 0 to {count - 1}."))
    card = capability = None
    # Compilers and loaders fail with exceptions of every type. Each is reported, not swallowed.
    try:
        card = cupy.cuda.runtime.getDeviceProperties(ordinal)["name"].decode()
        with cupy.cuda.Device(ordinal) as device:
            capability = int(device.compute_capability)
            # A compiled kernel and cuBLAS: CuPy loads the libraries for each only on first use.
            square = cupy.asarray(np.ones((2, 2), np.float32)).astype(np.float64)  # a kernel that fits need anyway
            (square @ square).get()
    except Exception as error:
        return _Probe(None, _without_kernels(cupy, capability, error), card)
    if capability < OLDEST_FUSED_CAPABILITY:
        reason = f"the card (sm_{capability}) is too old for the fused kernels"
        return _Probe(
            ArrayBackend(GpuDevice(ordinal)), _Obstacle(reason, "They need sm_80 (Ampere) or later.", False), card
        )
    try:
        with cupy.cuda.Device(ordinal):
            return _Probe(_start_fused_backend(ordinal), None, card)
    except Exception as error:
        return _Probe(ArrayBackend(GpuDevice(ordinal)), _without_triton(error), card)


def _without_kernels(cupy: Any, capability: int | None, error: Exception) -> _Obstacle:
    if _is_busy(error):
        return _CARD_BUSY
    if capability and capability < OLDEST_CUDA_13_CAPABILITY and cupy.cuda.runtime.runtimeGetVersion() >= 13000:
        return _Obstacle(
            f"CUDA 13 cannot compile for this card (sm_{capability})",
            'Run `pip uninstall cupy-cuda13x`, then `pip install ".[cuda12]"` in the clone. The driver can stay.',
        )
    cure = f"CUDA's libraries may be missing. {_INSTALL}"
    return _Obstacle(f"CuPy cannot compile or run a kernel ({_summary(error)})", cure)


def _is_busy(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_BUSY.search(str(error)))


def _start_fused_backend(ordinal: int) -> Backend:
    ensure_writable_caches()
    from gpu_kmeans.backends.cuda.backend import TritonBackend

    backend = TritonBackend(ordinal, partial(_give_up_kernels, ordinal))
    backend.self_test()
    return backend


def _give_up_kernels(ordinal: int, error: Exception) -> None:
    """A kernel has failed in some job. Later ones get array code from the start."""
    obstacle = _Obstacle(
        f"a kernel failed on this card ({_summary(error)})",
        "Results are still exact. Run `gpu-kmeans check` and report its output; another Triton or driver may cure it.",
    )
    with _lock:
        known = _probes.get(ordinal, _Probe(None))
        probe = replace(
            known, backend=ArrayBackend(GpuDevice(ordinal)), obstacle=_CARD_BUSY if _is_busy(error) else obstacle
        )
        _probes[ordinal] = probe
    _warn_once(probe)


def _without_triton(error: Exception) -> _Obstacle:
    if _is_busy(error):
        return _CARD_BUSY
    if not (isinstance(error, ModuleNotFoundError) and error.name == "triton"):
        return _Obstacle(
            f"Triton cannot compile or run a kernel ({_summary(error)})",
            "It must be version 3.6 or later, and needs a C compiler and Python.h (`apt install gcc python3-dev`).",
        )
    if sys.platform == "linux":
        return _Obstacle("Triton is not installed", 'Run `pip install "triton>=3.6"`.')
    return _Obstacle("Triton is released only for Linux", "On Windows, use WSL 2.", is_fault=False)


def _summary(error: Exception) -> str:
    """One line from what may be pages of compiler output, which tends to end with the cause."""
    text = " ".join(str(error).replace("==", "").split())
    return f"{type(error).__name__}: {text if len(text) <= 300 else f'{text[:100]} ... {text[-200:]}'}"


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("gpu-kmeans", "numpy", "numba", "scikit-learn", "triton"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    if cupy := sys.modules.get("cupy"):  # Its distribution's name varies with the CUDA version.
        versions["cupy"] = cupy.__version__
        with contextlib.suppress(RuntimeError):
            if driver := cupy.cuda.runtime.driverGetVersion():
                versions["cuda-driver"] = f"{driver // 1000}.{driver % 1000 // 10}"
    return versions
