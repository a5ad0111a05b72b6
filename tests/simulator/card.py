"""The CUDA runtime and driver as CuPy calls them. Device memory is host memory, and work is done as it is queued."""

import ctypes
import itertools
import math
import mmap
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cupy_backends.cuda.api import driver, runtime

from tests.fake_cupy import GARBAGE
from tests.native import shared_library
from tests.simulator.capsules import divert
from tests.simulator.ptx import translate

DEVICES, MEMORY, CUDA_VERSION = 2, 2**34, 13000
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # attributes that CuPy has no name for
# An H100's.
ATTRIBUTES = {
    CAPABILITY_MAJOR: 9,
    CAPABILITY_MINOR: 0,
    runtime.cudaDevAttrMaxThreadsPerBlock: 1024,
    runtime.cudaDevAttrMaxSharedMemoryPerBlock: 49_152,
    runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin: 232_448,
    runtime.cudaDevAttrMultiProcessorCount: 132,
    runtime.cudaDevAttrWarpSize: 32,
}
INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE = 1, 2, 101  # CUDA's error codes
# New memory is filled with garbage only so far, so that a large buffer that is hardly used costs little.
GARBAGE_BYTES = 2**24

_RUNTIME = Path(__file__).with_name("runtime.h").read_text()
# PTX's integers wrap round, its memory has no type, and it states each fused multiply-add and each rounding mode.
_C_OPTIONS = ("-O1", "-w", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-frounding-math")


class Allocation(NamedTuple):
    memory: mmap.mmap
    kind: int
    device: int


class _Current(threading.local):
    device = 0


class Card:
    """Methods have the names and parameters of the functions that they replace."""

    def __init__(self):
        self._allocations = {}  # by address
        self._current = _Current()
        self._handles = itertools.count(16)  # the first few are CUDA's own streams
        self._modules, self._kernels = {}, {}
        self.launched = []  # the handle of each kernel that has run

    def _do_nothing(self, *_, **__):
        pass

    def _zero(self, *_):
        return 0

    def _new_handle(self, *_):
        return next(self._handles)

    # Devices

    _ensure_context = _deviceEnsurePeerAccess = _do_nothing

    def driverGetVersion(self):
        return CUDA_VERSION

    runtimeGetVersion = driverGetVersion

    def getDeviceCount(self):
        return DEVICES

    def getDevice(self):
        return self._current.device

    ctxGetDevice = getDevice

    def setDevice(self, device):
        if not 0 <= device < DEVICES:
            raise runtime.CUDARuntimeError(INVALID_DEVICE)
        self._current.device = device

    def getDeviceProperties(self, device):
        return {"name": b"Simulated card", "totalGlobalMem": MEMORY, "warpSize": 32}

    def deviceGetAttribute(self, attribute, device):
        return ATTRIBUTES.get(attribute, 0)

    # Without peer access, CuPy refuses an array that is not on the current device.
    deviceCanAccessPeer = _zero

    # Streams and events

    streamCreate = streamCreateWithFlags = streamCreateWithPriority = eventCreate = eventCreateWithFlags = _new_handle
    streamQuery = streamIsCapturing = streamGetFlags = streamGetPriority = eventQuery = _zero
    deviceSynchronize = streamSynchronize = streamWaitEvent = streamDestroy = _do_nothing
    eventRecord = eventSynchronize = eventDestroy = _do_nothing

    # Memory

    def malloc(self, size):
        if size > self.memGetInfo()[0]:
            raise runtime.CUDARuntimeError(OUT_OF_MEMORY)
        return self._allocate(size, runtime.memoryTypeDevice)

    def hostAlloc(self, size, flags):
        return self._allocate(size, runtime.memoryTypeHost)

    def _allocate(self, size, kind):
        memory = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
        values = np.frombuffer(memory, np.uint8)
        values[:GARBAGE_BYTES] = GARBAGE
        self._allocations[values.ctypes.data] = Allocation(memory, kind, self.getDevice())
        return values.ctypes.data

    def free(self, address):
        self._allocations.pop(address, None)

    freeHost = free

    def memGetInfo(self):
        here = runtime.memoryTypeDevice, self.getDevice()
        used = sum(len(each.memory) for each in self._allocations.copy().values() if (each.kind, each.device) == here)
        return MEMORY - used, MEMORY

    def pointerGetAttributes(self, address):
        for start, allocation in self._allocations.copy().items():
            if start <= address < start + len(allocation.memory):
                return runtime.PointerAttributes(allocation.device, address, address, allocation.kind)
        return runtime.PointerAttributes(runtime.cudaInvalidDeviceId, 0, address, runtime.memoryTypeUnregistered)

    def pointerGetMemoryType(self, address):
        return self.pointerGetAttributes(address).type

    def memcpy(self, target, source, size, kind, stream=0):
        ctypes.memmove(target, source, size)

    def memcpyPeer(self, target, target_device, source, source_device, size, stream=0):
        ctypes.memmove(target, source, size)

    def memset(self, target, value, size, stream=0):
        ctypes.memset(target, value, size)

    memcpyAsync, memcpyPeerAsync, memsetAsync = memcpy, memcpyPeer, memset

    # Kernels

    moduleUnload = funcSetAttribute = _do_nothing

    def moduleLoadData(self, image):
        source = _RUNTIME + translate(image.decode().rstrip("\0"))
        handle = self._new_handle()
        # A PyDLL keeps the global lock during a call, so one kernel runs at a time.
        self._modules[handle] = ctypes.PyDLL(str(shared_library(source, *_C_OPTIONS)))
        return handle

    def moduleGetFunction(self, module, name):
        handle = self._new_handle()
        self._kernels[handle] = name, self._modules[module][f"launch_{name}"]
        return handle

    def launchKernel(self, function, *configuration):
        *shape, _shared_bytes, _stream, arguments, _extra = configuration
        grid, block = shape[:3], shape[3:]
        if 0 in shape or math.prod(block) > 1024 or max(grid[1:]) > 65_535:
            raise driver.CUDADriverError(INVALID_VALUE)
        name, launch = self._kernels[function]
        self.launched.append(function)
        if not launch((ctypes.c_uint32 * 3)(*grid), (ctypes.c_uint32 * 3)(*block), ctypes.c_void_p(arguments)):
            raise RuntimeError(f"The kernel {name} trapped, or its threads wait for each other for ever")


CARD = Card()


def install():
    divert(runtime, CARD)
    divert(driver, CARD)
