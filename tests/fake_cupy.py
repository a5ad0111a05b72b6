"""A strict stand-in for CuPy, backed by NumPy, so that device code can be tested with no GPU.

    with fake_cupy.install() as machine:
        ...  # `import cupy` and `import cupyx` give the stand-ins
        assert machine.bytes_moved("download") == 0

It offers a subset of CuPy 14.2's names and keywords. It refuses what CuPy refuses, and also what CuPy accepts at a
hidden price: host index arrays (an upload), and float sums whose order a device does not fix.
"""

import contextlib
import ctypes
import operator
import sys
import types
import weakref
from typing import NamedTuple

import numpy as np

GARBAGE = 0x7B  # As a byte pattern this is a huge number in every type.
POOL_GRAIN = 512
DLPACK_CUDA = 2
SCALARS = (bool, int, float, np.generic, type(None))


class CUDARuntimeError(RuntimeError):
    pass


class CompileException(Exception):
    pass


class Transfer(NamedTuple):
    kind: str  # "upload", "download", or "sync" for a wait that moves no array
    nbytes: int
    cause: str


class Machine:
    """The simulated computer: its cards, its faults, and a record of what was done on it."""

    def __init__(self, devices=1, capability="90", driver=True, compiles=True, shared_memory=232_448, memory=2**34):
        self.devices, self.capability, self.driver, self.compiles = devices, capability, driver, compiles
        self.shared_memory, self.memory = shared_memory, memory
        self.transfers = []
        self.launches = 0  # of array operations, each counted once, though some take CuPy several kernels
        self.live_bytes = self.peak_bytes = 0
        self.device = 0
        self.stream = Stream.null
        self.pending = []  # (stream, what completes the copy) for each asynchronous copy not yet waited for
        self.pinned = weakref.WeakValueDictionary()
        self.memory_hooks = []
        self._allocations = {}

    def bytes_moved(self, kind):
        return sum(transfer.nbytes for transfer in self.transfers if transfer.kind == kind)

    def waits(self):
        """The transfers during which the host stood still."""
        return [each for each in self.transfers if each.kind != "upload" and each.cause != "get_async"]

    def reset_peak(self):
        self.peak_bytes = self.live_bytes

    def device_count(self):
        if not self.driver:
            raise CUDARuntimeError("cudaErrorInsufficientDriver: CUDA driver version is insufficient")
        if not self.devices:
            raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
        return self.devices

    def set_device(self, device):
        if not 0 <= device < self.device_count():
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        self.device = device

    def account(self, memory, owned=True):
        self.device_count()
        key = id(memory)
        if key in self._allocations:
            return
        size = -(-memory.nbytes // POOL_GRAIN) * POOL_GRAIN if owned else 0

        def release(_):
            self.live_bytes -= size
            del self._allocations[key]

        self._allocations[key] = weakref.ref(memory, release)
        self.live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        for hook in self.memory_hooks:
            hook.malloc_postprocess(size=size)

    def allocations(self):
        """The NumPy arrays that hold the device's memory."""
        return [memory for reference in list(self._allocations.values()) if (memory := reference()) is not None]

    def queued(self, stream):
        return [copy for copy in self.pending if copy[0] == stream]

    def wait(self, cause, copies=None, kind="sync", nbytes=0):
        self.transfers.append(Transfer(kind, nbytes, cause))
        for copy in self.queued(self.stream) if copies is None else copies:
            if copy in self.pending:
                self.pending.remove(copy)
                copy[1]()


class Stream:
    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        self.ptr = 0 if null else id(self)

    @classmethod
    def from_external(cls, obj):
        stream = cls()
        _, stream.ptr = obj.__cuda_stream__()
        return stream

    def __eq__(self, other):
        return self.ptr == other.ptr

    def __enter__(self):
        self._outer, machine.stream = machine.stream, self
        return self

    def __exit__(self, *_):
        machine.stream = self._outer

    def synchronize(self):
        machine.wait("Stream.synchronize", machine.queued(self))

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        machine.pending.append((self, event._complete))


Stream.null = Stream(null=True)


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._copies = []

    def record(self, stream=None):
        self._copies = machine.queued(stream or machine.stream)

    def synchronize(self):
        machine.wait("Event.synchronize", self._copies)

    def _complete(self):
        self.synchronize()
        machine.transfers.pop()

    @property
    def done(self):
        """False the first time that there is something to wait for, so that both answers get exercised."""
        finished = not any(copy in machine.pending for copy in self._copies)
        self._complete()
        return finished


class Device:
    def __init__(self, device=None):
        self.id = machine.device if device is None else int(device)
        self._outer = []

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return self.id == other.id

    def __enter__(self):
        self._outer.append(machine.device)
        machine.set_device(self.id)
        return self

    def __exit__(self, *_):
        machine.device = self._outer.pop()

    def synchronize(self):
        machine.wait("Device.synchronize", list(machine.pending))

    compute_capability = property(lambda _: machine.capability)
    mem_info = property(lambda _: (machine.memory - machine.live_bytes, machine.memory))
    attributes = property(
        lambda _: {"MultiProcessorCount": 2, "MaxSharedMemoryPerBlockOptin": machine.shared_memory, "WarpSize": 32}
    )


class MemoryHook:
    def __enter__(self):
        machine.memory_hooks.append(self)

    def __exit__(self, *_):
        machine.memory_hooks.pop()


def allocation_of(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _to_device(result, device=None, owned=True):
    if isinstance(result, tuple | list):
        return type(result)(_to_device(part, device) for part in result)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    array = object.__new__(ndarray)
    array._values = np.asarray(result)
    array._device = machine.device if device is None else device
    if array.dtype.kind in "OSUMm":
        raise ValueError(f"Unsupported dtype {array.dtype}")
    machine.account(allocation_of(array._values), owned)
    return array


def values_of(value):
    """What NumPy computes with in place of an operand, if CuPy would accept that operand."""
    if isinstance(value, ndarray):
        if value._device != machine.device:
            raise ValueError(f"The array is on device {value._device}, but device {machine.device} is current")
        return value._values
    if isinstance(value, SCALARS):
        return value
    raise TypeError(f"Unsupported type {type(value)}")


def _option(value):
    return values_of(value) if isinstance(value, ndarray | np.ndarray) else value


def _index(key):
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    if isinstance(key, slice) or key is Ellipsis:
        return key
    if isinstance(key, ndarray) and key.dtype == bool:
        machine.wait("boolean mask")
    return values_of(key)


def _run(function, *arguments, **keywords):
    """Do what would be a kernel on a device: it needs compiling, and it never warns of overflow."""
    if not machine.compiles:
        raise CompileException("NVRTC_ERROR_COMPILATION: cannot open source file")
    machine.launches += 1
    out = keywords.get("out")
    with np.errstate(all="ignore"):
        result = function(*map(_option, arguments), **{name: _option(value) for name, value in keywords.items()})
    return _to_device(result) if out is None else out


def _require_fixed_order(name, dtype):
    if np.dtype(dtype).kind == "f":
        raise TypeError(f"{name} on floats is not repeatable on a device")


def _function(name, operands, keywords, implementation=None):
    """CuPy's `name`, whose first `operands` arguments must be device arrays or scalars."""
    implementation = implementation or getattr(np, name)
    allowed = set(keywords.split())

    def function(*arguments, **options):
        if unknown := options.keys() - allowed:
            raise TypeError(f"{name}() got an unexpected keyword argument {unknown.pop()!r}")
        for argument in arguments[:operands]:
            values_of(argument)
        if name in WAITING:
            machine.wait(name)
        return _run(implementation, *arguments, **options)

    return function


class ufunc:
    def __init__(self, name):
        self.name = name
        self._numpy = getattr(np, name)
        self._call = _function(name, self._numpy.nargs, "out dtype casting")
        self.outer = _function(name, 2, "out dtype", self._numpy.outer)

    def __call__(self, *arguments, **keywords):
        return self._call(*arguments, **keywords)

    def _require(self, method, supported):
        if self.name not in supported.split():
            raise NotImplementedError(f"`{self.name}.{method}` is not supported yet")

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        self._require("reduce", "add multiply")
        return _run(self._numpy.reduce, _to_checked(array), axis, dtype, out=out, keepdims=keepdims)

    def reduceat(self, array, indices, axis=0, dtype=None, out=None):
        self._require("reduceat", "add")
        _require_fixed_order("add.reduceat", dtype or array.dtype)
        return _run(self._numpy.reduceat, _to_checked(array), _to_checked(indices), axis, dtype, out=out)

    def at(self, a, indices, b=None):
        self._require("at", "add maximum minimum")
        if self.name == "add":
            _require_fixed_order("add.at", a.dtype)
        elif a.dtype == np.float64:  # CuPy's atomicMin and atomicMax for double call fminf and fmaxf.
            raise TypeError(f"cupy.{self.name}.at rounds float64 to float32")
        if a.dtype.itemsize < 4 or a.dtype == np.int64:  # Some releases take int64 and some do not.
            raise TypeError(f"cupy.{self.name}.at does not support {a.dtype}")
        _run(lambda: self._numpy.at(values_of(a), _index(indices), np.asarray(values_of(b)).astype(a.dtype)))


def _to_checked(array):
    values_of(array)
    return array


class MemoryPointer(NamedTuple):
    ptr: int

    def copy_from_device_async(self, src, size, stream=None):
        machine.launches += 1
        ctypes.memmove(self.ptr, src.ptr, size)


class ndarray:
    __slots__ = ("_device", "_values")
    __array_priority__ = 100
    __hash__ = None

    device = property(lambda self: Device(self._device))
    data = property(lambda self: MemoryPointer(self._values.ctypes.data))
    T = property(lambda self: self.transpose())

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, function, method, *arguments, **keywords):
        return getattr(getattr(cupy, function.__name__), method)(*arguments, **keywords)

    def __array_function__(self, function, _, arguments, keywords):
        ours = getattr(cupy, function.__name__, None)
        return NotImplemented if ours is None else ours(*arguments, **keywords)

    @property
    def __cuda_array_interface__(self):
        return {**self._values.__array_interface__, "stream": machine.stream.ptr or 1}

    def __dlpack_device__(self):
        return DLPACK_CUDA, self._device

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if stream is None:  # Only a consumer on the host names no stream, and the capsule would let it read.
            raise BufferError("Unsupported device in DLTensor.")
        return self._values.__dlpack__(max_version=max_version)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key):
        key = _index(key)
        parts = key if isinstance(key, tuple) else (key,)
        machine.launches += any(isinstance(part, np.ndarray) for part in parts)
        # The Ellipsis makes one element a 0-d view, as it is in CuPy.
        view = self._values[parts if any(part is Ellipsis for part in parts) else (*parts, ...)]
        return _to_device(view, self._device)

    def __setitem__(self, key, value):
        key, value, values = _index(key), values_of(value), values_of(self)
        _run(lambda: values.__setitem__(key, value))
        parts = key if isinstance(key, tuple) else (key,)
        if np.ndim(value) and any(isinstance(part, np.ndarray) and part.dtype != bool for part in parts):
            written = values[key]
            with np.errstate(all="ignore"):
                wanted = np.broadcast_to(value.astype(self.dtype), written.shape)
            if not np.array_equal(written, wanted, equal_nan=True):
                raise ValueError("Different values stored at one index: the winner is not repeatable on a device")

    def __reduce__(self):
        return _unpickle, (self.get(),)

    def __deepcopy__(self, _):
        return self.copy()

    def __repr__(self):
        return f"device {self._values!r}"

    def _download(self, cause):
        machine.wait(cause, kind="download", nbytes=self.nbytes)
        return self._values

    def get(self, stream=None, order="C", out=None, blocking=True):
        if out is None:
            out = _garbage(self.shape, self.dtype, "F" if order == "F" else "C")
        if not isinstance(out, np.ndarray) or (out.dtype, out.shape) != (self.dtype, self.shape):
            raise TypeError("`out` must be a NumPy array of the same dtype and shape")
        if not (out.flags.c_contiguous or out.flags.f_contiguous):
            raise RuntimeError("`out` cannot be specified when copying to non-contiguous ndarray")
        if blocking:
            out[...] = self._download("get")
        else:
            snapshot = self._values.copy()
            machine.transfers.append(Transfer("download", self.nbytes, "get_async"))
            machine.pending.append((stream or machine.stream, lambda: np.copyto(out, snapshot)))
        return out

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("Only a NumPy array of the same dtype and shape can be set")
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        self._values[...] = arr
        _record_upload(arr, stream)

    def astype(self, dtype, order="K", copy=True):
        if not copy and self._values.astype(dtype, order, copy=False) is self._values:
            return self
        return _run(np.ndarray.astype, self, dtype, order)

    def copy(self, order="C"):
        machine.launches += 1
        return _to_device(self._values.copy(order))

    def fill(self, value):
        self[...] = value

    def sort(self, axis=-1, kind=None):
        self[...] = cupy.sort(self, axis, kind)

    def clip(self, min=None, max=None, out=None):
        return cupy.clip(self, min, max, out=out)


def _add_array_methods():
    def view(name):
        return lambda self, *args, **options: _to_device(getattr(self._values, name)(*args, **options), self._device)

    def download(name):
        return lambda self, *args: getattr(self._download(name), name)(*args)

    def call(name):
        return lambda self, *args, **options: getattr(cupy, name)(self, *args, **options)

    def binary(function, reflected=False):
        def method(self, other):
            operands = values_of(self), values_of(other)
            return _run(lambda: function(*(operands[::-1] if reflected else operands)))

        return method

    def in_place(function):
        return lambda self, other: (binary(function)(self, other), self)[1]

    for name in ["shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "flags"]:
        setattr(ndarray, name, property(operator.attrgetter(f"_values.{name}")))
    for name in ["reshape", "ravel", "flatten", "transpose", "squeeze", "swapaxes", "view", "diagonal"]:
        setattr(ndarray, name, view(name))
    for name in ["item", "tolist", "tobytes", "__bool__", "__int__", "__float__", "__format__"]:
        setattr(ndarray, name, download(name))
    for name in _words("sum prod mean var std max min any all argmax argmin cumsum argsort argpartition searchsorted",
                       "nonzero take repeat round dot"):  # fmt: skip
        setattr(ndarray, name, call(name))
    for name, function in {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}.items():
        setattr(ndarray, f"__{name}__", call(function))
    for name in _words("lt le eq ne gt ge"):
        setattr(ndarray, f"__{name}__", binary(getattr(operator, name)))
    for name in _words("add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"):
        setattr(ndarray, f"__{name}__", binary(getattr(operator, f"__{name}__")))
        setattr(ndarray, f"__r{name}__", binary(getattr(operator, f"__{name}__"), reflected=True))
        setattr(ndarray, f"__i{name}__", in_place(getattr(operator, f"__i{name}__")))


def _words(*lines):
    return " ".join(lines).split()


def _unpickle(values):
    import cupy

    return cupy.asarray(values)


def _garbage(shape, dtype=float, order="C"):
    values = np.empty(shape, dtype, order)
    values.ravel("K").view(np.uint8).fill(GARBAGE)
    return values


def _zeros(shape, dtype=float, order="C"):
    machine.launches += 1
    return _to_device(np.zeros(shape, dtype, order))


def _empty_like(prototype, dtype=None, order="K", shape=None):
    values = np.empty_like(prototype, dtype, order, shape=shape)
    return _garbage(values.shape, values.dtype, "C" if values.flags.c_contiguous else "F")


def _empty_pinned(shape, dtype=float, order="C"):
    values = _garbage(shape, dtype, order)
    machine.pinned[id(values)] = values
    return values


def _record_upload(source, stream=None):
    machine.transfers.append(Transfer("upload", source.nbytes, "upload"))
    if id(allocation_of(source)) in machine.pinned:  # A device reads pinned memory later, not during the call.
        sent = source.tobytes()

        def check():
            if source.tobytes() != sent:
                raise RuntimeError("A pinned buffer was overwritten before its upload was waited for")

        machine.pending.append((stream or machine.stream, check))


def _array(obj, dtype=None, copy=True, order="K", *, blocking=False):
    if not isinstance(obj, ndarray) and hasattr(obj, "__cuda_array_interface__"):
        memory = types.SimpleNamespace(__array_interface__=obj.__cuda_array_interface__, owner=obj)
        obj = _to_device(np.asarray(memory), owned=False)
    if isinstance(obj, ndarray):
        values = np.array(obj._values, dtype, copy=True if copy or obj._device != machine.device else None, order=order)
        return obj if values is obj._values else _to_device(values)
    if isinstance(obj, list | tuple) and obj and all(isinstance(part, ndarray) for part in obj):
        return _to_device(np.array([values_of(part) for part in obj], dtype))
    values = np.array(obj, dtype, order=order)
    _record_upload(obj if isinstance(obj, np.ndarray) and obj.dtype == values.dtype else values)
    return _to_device(values)


def _from_dlpack(array, *, copy=None):
    device_type, device = array.__dlpack_device__()
    if device_type != DLPACK_CUDA:
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    capsule = array.__dlpack__(stream=machine.stream.ptr or 1, max_version=(1, 0), copy=copy)
    return _to_device(np.from_dlpack(types.SimpleNamespace(__dlpack__=lambda **_: capsule)), device, owned=False)


def _cumsum(a, axis=None, dtype=None, out=None):
    if axis is None or a.ndim == 1:
        _require_fixed_order("1-D cumsum", dtype or a.dtype)
    return np.cumsum(a, axis, dtype, out)


def _bincount(x, weights=None, minlength=None):
    if weights is not None:
        _require_fixed_order("weighted bincount", float)
    return np.bincount(x, minlength=minlength or 0)


def _stable(sort):
    def function(a, axis=-1, kind=None):
        if kind not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        return sort(a, axis, kind="stable")

    return function


def _joining(join):
    return lambda arrays, *args, **options: join([values_of(array) for array in arrays], *args, **options)


def _default_rng(seed=None):
    host = np.random.default_rng(seed)
    draws = {name: _function(name, 0, "size dtype", getattr(host, name)) for name in ["random", "standard_normal"]}
    return types.SimpleNamespace(**draws)


def _einsum(subscripts, *operands, dtype=None, optimize=False):
    return _run(np.einsum, subscripts, *map(_to_checked, operands), dtype=dtype)


# The size of these functions' results depends on the data, so the host has to wait for it.
WAITING = {"nonzero", "flatnonzero", "unique", "bincount"}
# (names, how many leading arguments are arrays, keywords)
FUNCTIONS = [
    ("sum prod mean", 1, "axis dtype out keepdims"),
    ("var std", 1, "axis dtype out ddof keepdims"),
    ("max min amax amin nanmax nanmin any all argmax argmin median ptp", 1, "axis out keepdims"),
    ("count_nonzero squeeze expand_dims flip", 1, "axis"),
    ("partition argpartition", 1, "kth axis"),
    ("nonzero flatnonzero lexsort ravel transpose broadcast_to tile swapaxes moveaxis diag", 1, ""),
    ("reshape copy", 1, "order"),
    ("unique", 1, "return_index return_inverse return_counts axis"),
    ("diff", 1, "n axis prepend append"),
    ("round", 1, "decimals out"),
    ("nan_to_num", 1, "copy nan posinf neginf"),
    ("zeros_like ones_like", 1, "dtype order shape"),
    ("full_like", 2, "fill_value dtype order shape"),
    ("searchsorted", 2, "side sorter"),
    ("take", 2, "axis out"),
    ("take_along_axis repeat", 2, "axis"),
    ("put_along_axis", 3, "axis"),
    ("dot outer", 2, "out"),
    ("matmul", 2, "out dtype"),
    ("isin", 2, "assume_unique invert"),
    ("isclose", 2, "rtol atol equal_nan"),
    ("copyto", 2, "casting where"),
    ("fill_diagonal", 2, ""),
    ("where", 3, ""),
    ("clip", 3, "out"),
    ("ones", 0, "dtype order"),
    ("full", 0, "fill_value dtype order"),
    ("arange", 3, "step dtype"),
    ("linspace", 2, "num endpoint dtype"),
    ("eye", 0, "k dtype"),
]
UFUNCS = _words(
    "abs absolute add subtract multiply divide true_divide floor_divide remainder mod power negative positive sign",
    "reciprocal sqrt square exp log log2 log10 log1p hypot floor ceil rint trunc frexp ldexp nextafter copysign",
    "signbit maximum minimum fmax fmin isfinite isinf isnan equal not_equal less less_equal greater greater_equal",
    "logical_and logical_or logical_not logical_xor bitwise_and bitwise_or bitwise_xor invert left_shift right_shift",
)
SHARED_WITH_NUMPY = _words(
    "bool bool_ int8 int16 int32 int64 intp uint8 uint16 uint32 uint64 float16 float32 float64 floating integer",
    "dtype finfo iinfo issubdtype promote_types inf nan pi newaxis",
)


def _module(name, **contents):
    module = types.ModuleType(name)
    vars(module).update(contents)
    return module


machine = Machine()
_add_array_methods()
_pool = types.SimpleNamespace(
    used_bytes=lambda: machine.live_bytes,
    total_bytes=lambda: machine.live_bytes,
    free_bytes=lambda: 0,
    get_limit=lambda: 0,
    free_all_blocks=lambda: None,
)
_runtime = _module(
    "cupy.cuda.runtime",
    CUDARuntimeError=CUDARuntimeError,
    getDeviceCount=lambda: machine.device_count(),
    getDevice=lambda: machine.device_count() and machine.device,
    setDevice=lambda device: machine.set_device(device),
    deviceSynchronize=lambda: Device().synchronize(),
    getDeviceProperties=lambda device: {"name": b"Simulated GPU", "totalGlobalMem": 2**34},
    driverGetVersion=lambda: 13000 if machine.driver else 0,
    runtimeGetVersion=lambda: 13000,
)
_cuda = _module(
    "cupy.cuda",
    runtime=_runtime,
    Device=Device,
    Stream=Stream,
    Event=Event,
    MemoryHook=MemoryHook,
    get_current_stream=lambda device_id=-1: machine.stream,
)
cupyx = _module("cupyx", empty_pinned=_empty_pinned)
cupy = _module(
    "cupy",
    __version__="14.2.0",
    cuda=_cuda,
    ndarray=ndarray,
    get_default_memory_pool=lambda: _pool,
    get_array_module=lambda *arrays: cupy if any(isinstance(array, ndarray) for array in arrays) else np,
    result_type=lambda *items: np.result_type(*(getattr(item, "_values", item) for item in items)),
    empty=lambda shape, dtype=float, order="C": _to_device(_garbage(shape, dtype, order)),
    zeros=_zeros,
    empty_like=_function("empty_like", 1, "dtype order shape", _empty_like),
    array=_array,
    asarray=lambda a, dtype=None, order=None, *, blocking=False: _array(a, dtype, False, order or "K"),
    ascontiguousarray=lambda a, dtype=None: _array(_to_checked(a), dtype, False, "C"),
    asfortranarray=lambda a, dtype=None: _array(_to_checked(a), dtype, False, "F"),
    asnumpy=lambda a, **options: a.get(**options) if isinstance(a, ndarray) else np.asarray(a),
    from_dlpack=_from_dlpack,
    einsum=_einsum,
    array_equal=_function("array_equal", 2, "equal_nan", lambda *args, **kw: np.bool_(np.array_equal(*args, **kw))),
    cumsum=_function("cumsum", 1, "axis dtype out", _cumsum),
    bincount=_function("bincount", 2, "weights minlength", _bincount),
    sort=_function("sort", 1, "axis kind", _stable(np.sort)),
    argsort=_function("argsort", 1, "axis kind", _stable(np.argsort)),
    random=_module("cupy.random", default_rng=_default_rng),
    linalg=_module("cupy.linalg", norm=_function("norm", 1, "ord axis keepdims", np.linalg.norm)),
    **{name: _function(name, 0, "axis out dtype", _joining(getattr(np, name))) for name in ["concatenate", "stack"]},
    **{name: _function(name, 0, "", _joining(getattr(np, name))) for name in ["vstack", "hstack", "column_stack"]},
    **{name: _function(name, count, keywords) for names, count, keywords in FUNCTIONS for name in names.split()},
    **{name: ufunc(name) for name in UFUNCS},
    **{name: getattr(np, name) for name in SHARED_WITH_NUMPY},
)


@contextlib.contextmanager
def install(**hardware):
    """Stand in for CuPy on a fresh `Machine(**hardware)`, which is yielded."""
    global machine
    modules = {module.__name__: module for module in (cupy, cupyx, _cuda, _runtime)}
    displaced = {name: sys.modules[name] for name in modules if name in sys.modules}
    outer, machine = machine, Machine(**hardware)
    sys.modules.update(modules)
    try:
        yield machine
    finally:
        machine = outer
        for name in modules:
            sys.modules.pop(name, None)
        sys.modules.update(displaced)
