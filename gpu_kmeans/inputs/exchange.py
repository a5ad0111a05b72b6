"""Take arrays from the caller's library and hand results back in it, with no copy through the host.

No library is imported to recognise its arrays: a caller who holds one has imported it already.
"""

import contextlib
import copy
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gpu_kmeans.backends.select import import_cupy, warn_cupy_missing
from gpu_kmeans.backends.staging import fetch, to_device
from gpu_kmeans.inputs.device_frames import frame_as_array, is_device_frame

_DLPACK_CUDA_TYPES = (2, 13)  # Device memory and managed memory.


@dataclass(frozen=True)
class Kind:
    """The type of array that the caller gave and expects back. `device` is a CUDA ordinal, or None for the host."""

    library: Literal["numpy", "cupy", "torch"] = "numpy"
    device: int | None = None

    def wrap(self, array: Any) -> Any:
        """A NumPy or CuPy result as the caller's type on the caller's device, sharing memory if it is there already.

        For PyTorch, int32 labels become int64, the only type that its `one_hot` and `cross_entropy` take.
        """
        if self.library == "numpy":
            return to_numpy(array)
        if self.library == "cupy":
            cupy = import_cupy()
            with cupy.cuda.Device(self.device):
                return to_device(cupy, array)
        tensor = self._as_tensor(array)
        return tensor.long() if array.dtype == np.int32 else tensor

    def _as_tensor(self, array: Any) -> Any:
        torch = sys.modules["torch"]
        if self.device is not None and _is_instance(array, "cupy", "ndarray"):
            array = Kind("cupy", self.device).wrap(array)
            with array.device:  # DLPack makes PyTorch's stream wait for CuPy's stream on the current device.
                return torch.from_dlpack(array)
        tensor = torch.from_numpy(np.require(to_numpy(array), requirements=["C", "W"]))
        return tensor if self.device is None else tensor.to(f"cuda:{self.device}")

    @contextlib.contextmanager
    def streams(self) -> Iterator[None]:
        """Queue CuPy's work on the caller's stream. Enclose both the work and `wrap` in this.

        Both libraries reuse freed memory at once within a stream. That is safe for memory which they share only if
        they share the stream too. CuPy's own stream is ordered before and after, for arrays that came from it.
        """
        cupy = sys.modules.get("cupy")
        if self.library != "torch" or self.device is None or cupy is None:
            yield
            return
        handle = sys.modules["torch"].cuda.current_stream(self.device).cuda_stream
        with cupy.cuda.Device(self.device):
            own = cupy.cuda.get_current_stream()
            if own.ptr == handle:
                yield
                return
            theirs = cupy.cuda.Stream.from_external(_ForeignStream(handle))
            theirs.wait_event(own.record())
            try:
                with theirs:
                    yield
            finally:
                own.wait_event(theirs.record())


@dataclass(frozen=True)
class _ForeignStream:
    """The CUDA stream protocol, which only recent PyTorch streams speak for themselves."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@dataclass(frozen=True)
class Unwrapped:
    """`array` is a CuPy array on CUDA device `device`, or host data if that is None.

    If `bfloat16` is set, it holds the bits of bfloat16 values as int16.
    """

    array: Any
    bfloat16: bool
    device: int | None
    kind: Kind


def unwrap(X: Any) -> Unwrapped:
    """View a tensor or device array as NumPy or CuPy, ready to read on CuPy's stream. Pass anything else through."""
    if is_dask(X) or is_spark(X):
        raise TypeError(
            "Distributed data is never collected, and cannot be used here. KMeans and BisectingKMeans fit a Dask array "
            "or DataFrame, and gpu_kmeans.spark.train takes Spark's. For anything else, collect it or a sample of it."
        )
    if is_tensor(X):
        return _unwrap_tensor(X)
    if is_device_frame(X):
        X = frame_as_array(X)
    on_device = _speaks_cuda_dlpack(X)
    if (on_device or hasattr(X, "__cuda_array_interface__")) and (cupy := _cupy_or_warn()):
        if not isinstance(X, cupy.ndarray):
            X = cupy.from_dlpack(X) if on_device else cupy.asarray(X)
        bfloat16 = _holds_bfloat16(X)
        return Unwrapped(X.view(np.int16) if bfloat16 else X, bfloat16, X.device.id, Kind("cupy", X.device.id))
    bfloat16 = _holds_bfloat16(X)
    return Unwrapped(np.asarray(X).view(np.int16) if bfloat16 else X, bfloat16, None, Kind())


def own_device(array: Any) -> contextlib.AbstractContextManager[object]:
    """CuPy computes on the current device, wherever an array is. In this context that is the array's own."""
    return array.device if _is_instance(array, "cupy", "ndarray") else contextlib.nullcontext()


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def is_spark(X: Any) -> bool:
    """Whether this is an RDD or one of Spark's DataFrames."""
    return type(X).__module__.startswith("pyspark.") and hasattr(type(X), "sample")


def to_numpy(x: Any) -> np.ndarray:
    """Anything that `unwrap` takes as a NumPy array, copied only if need be. bfloat16 becomes float32."""
    # A tensor can bring itself to the host, with or without CuPy.
    unwrapped = unwrap(x.detach().cpu() if is_tensor(x) else x)
    host = np.asarray(unwrapped.array) if unwrapped.device is None else fetch(unwrapped.array)
    return widen_bfloat16(host) if unwrapped.bfloat16 else host


def widen_bfloat16(bits: Any) -> Any:
    """The float32 values of bfloat16 bits that are held as int16."""
    return (bits.astype(np.int32) << 16).view(np.float32)


def is_tensor(X: Any) -> bool:
    return _is_instance(X, "torch", "Tensor")


def device_name(device: Any) -> Any:
    """The string for a device of PyTorch or CuPy. Anything else is returned as it is."""
    if _is_instance(device, "torch", "device"):
        return "cpu" if device.type == "cpu" else str(device)  # the CPU may have an index too
    cupy = sys.modules.get("cupy")
    return f"cuda:{device.id}" if cupy is not None and isinstance(device, cupy.cuda.Device) else device


def deep_copy(value: Any, memo: dict[int, Any]) -> Any:
    """As `copy.deepcopy`, but for what that refuses: a tensor in the middle of a graph, and CuPy's devices."""
    if is_tensor(value) and not value.is_leaf:
        return value.detach().clone()
    return value if device_name(value) is not value else copy.deepcopy(value, memo)


def _unwrap_tensor(tensor: Any) -> Unwrapped:
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided:
        raise ValueError(f"A sparse tensor ({tensor.layout}) was given, but dense data is required: use .to_dense()")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    bfloat16 = tensor.dtype == torch.bfloat16
    if bfloat16:
        tensor = tensor.view(torch.int16)
    elif not hasattr(np, str(tensor.dtype).removeprefix("torch.")):
        raise ValueError(f"Tensors of type {tensor.dtype} are not supported: convert with .float()")
    # ROCm builds of PyTorch call their devices "cuda" too. They, and other accelerators, go by way of the host.
    kind = Kind("torch", tensor.device.index if tensor.is_cuda and torch.version.hip is None else None)
    if kind.device is not None and (cupy := _cupy_or_warn()):
        with torch.cuda.device(kind.device):  # PyTorch exports only from its current device.
            return Unwrapped(cupy.from_dlpack(tensor), bfloat16, kind.device, kind)
    return Unwrapped(tensor.cpu().numpy(), bfloat16, None, kind)


def _cupy_or_warn() -> Any:
    try:
        return import_cupy()
    except ImportError as error:
        warn_cupy_missing(error)
        return None


def _is_instance(value: Any, module: str, class_name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def _speaks_cuda_dlpack(value: Any) -> bool:
    try:
        return value.__dlpack_device__()[0] in _DLPACK_CUDA_TYPES
    except (AttributeError, BufferError, TypeError):  # Arrow, for one, refuses to answer for some of its types.
        return False


def _holds_bfloat16(array: Any) -> bool:
    dtype = getattr(array, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.type.__name__ == "bfloat16"
