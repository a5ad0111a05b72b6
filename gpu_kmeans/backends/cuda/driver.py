"""A Triton driver that follows CuPy's current device and stream, seen only by the thread that asks for it.

Triton has one active driver for the whole process, and its own takes the device and stream from PyTorch. Replacing
it, even for the length of a launch, would send another thread's PyTorch kernels to CuPy's stream. So it is never
replaced: the lookup is made to consult a thread-local override first.
"""

import functools
import threading
from typing import Any

from triton.backends.nvidia.driver import CudaDriver, CudaLauncher, CudaUtils
from triton.runtime import driver as triton_drivers


class CupyDriver(CudaDriver):
    launcher_cls = CudaLauncher

    def __init__(self) -> None:
        """Skip the parent's set-up, which imports PyTorch."""

    @functools.cached_property
    def utils(self) -> Any:
        return CudaUtils()  # Runs the C compiler, so it waits until a kernel has to be loaded.

    def get_current_device(self) -> int:
        import cupy

        return cupy.cuda.runtime.getDevice()

    def set_current_device(self, device: int) -> None:
        import cupy

        cupy.cuda.runtime.setDevice(device)

    def get_current_stream(self, device: int) -> int:
        import cupy

        return cupy.cuda.get_current_stream(device).ptr

    def get_device_capability(self, device: int) -> tuple[int, int]:
        import cupy

        return divmod(int(cupy.cuda.Device(device).compute_capability), 10)


class _Override(threading.local):
    driver: Any = None


override = _Override()
"""While `override.driver` is set, Triton uses that driver on this thread."""

_DriverConfig: Any = type(triton_drivers)


class _OverridableDriverConfig(_DriverConfig):
    @property
    def active(self) -> Any:
        return override.driver or super().active


# Triton's modules have each imported the object by now, so it has to change in place.
triton_drivers.__class__ = _OverridableDriverConfig
