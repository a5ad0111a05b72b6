"""The Python side of libcuda.c. It reads each launch as a card would, and runs it in Triton's interpreter.

The arguments are taken from the bytes that reach the driver, and the constants from the compiled kernel that was
launched. So a result is right only if both were.
"""

import contextlib
import ctypes
import os
import traceback
import weakref
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import triton.language as tl
from numpy.lib.array_utils import byte_bounds
from triton.compiler import CompiledKernel

from tests import fake_cupy, native
from tests.interpreter import interpret_once, pointer_to

LIBRARY = "libcuda.so.1"
LAUNCH_FAILED = 719
_INTEGERS = {"i32": ctypes.c_int32, "i64": ctypes.c_int64, "u64": ctypes.c_uint64}


class _Config(ctypes.Structure):
    """The start of a CUlaunchConfig."""

    _fields_ = [
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_size_t),
    ]


_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_Config), ctypes.c_size_t, ctypes.POINTER(ctypes.c_void_p))


class Received(NamedTuple):
    name: str
    stream: int


class MockDriver:
    def __init__(self, path):
        self.launches = []
        self.executes = True
        self.observer = None  # if set, it gets each launch's compiled kernel, grid, and arguments by name
        self.kernels = weakref.WeakValueDictionary()  # by handle; weak, so that a kernel that is dropped is unloaded
        # Once it is loaded, whatever asks for the library by name gets this copy.
        self._library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        self._callback = _Callback(self._receive)
        ctypes.c_void_p.in_dll(self._library, "on_launch").value = ctypes.cast(self._callback, ctypes.c_void_p).value

    def count(self, counter):
        """One of "loads", "unloads" and "pointer_queries"."""
        return ctypes.c_long.in_dll(self._library, counter).value

    def _receive(self, config, function, parameters):
        try:
            source = self.kernels[function].src
            self.launches.append(Received(source.name, config.contents.stream))
            arguments = list(_arguments(source, parameters))
            if self.observer is not None:
                by_name = dict(zip(source.signature, arguments, strict=True))
                self.observer(self.kernels[function], config.contents.grid[0], by_name)
            if self.executes:
                extents = [byte_bounds(each) for each in fake_cupy.machine.allocations() if each.size]
                interpret_once(source.fn, tuple(config.contents.grid), arguments, extents)
        except Exception:  # It cannot pass through C, so Triton raises the driver's error in its place.
            traceback.print_exc()
            return LAUNCH_FAILED
        return 0


def _arguments(source, parameters):
    passed = 0
    for place, (name, kind) in enumerate(source.signature.items()):
        if kind == "constexpr":
            yield source.constants[(place,)]
            continue
        is_pointer = kind.startswith("*")
        value = _INTEGERS["u64" if is_pointer else kind].from_address(parameters[passed]).value
        passed += 1
        divisor = dict(source.attrs.get((place,), [])).get("tt.divisibility", 1)
        if value % divisor:
            raise ValueError(f"{source.name} was compiled for a {name} that is a multiple of {divisor}")
        yield pointer_to(value, tl.str_to_ty(kind, None).element_ty) if is_pointer else value


@contextlib.contextmanager
def mock_driver():
    source = Path(__file__).with_name("libcuda.c").read_text()
    path = native.shared_library(source, f"-Wl,-soname,{LIBRARY}", name=LIBRARY)
    driver, load = MockDriver(path), CompiledKernel._init_handles

    def load_and_note(kernel):
        load(kernel)
        driver.kernels[kernel.function] = kernel

    # What Triton links against the mock stays out of the user's cache.
    variables = {"TRITON_LIBCUDA_PATH": str(path.parent), "TRITON_CACHE_DIR": str(native.CACHE / "triton")}
    with mock.patch.dict(os.environ, variables), mock.patch.object(CompiledKernel, "_init_handles", load_and_note):
        yield driver
