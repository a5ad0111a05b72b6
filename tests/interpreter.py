"""Run the real kernels with no GPU: in Triton's interpreter, and through its compiler for a named card.

TRITON_INTERPRET is not used, because it decides for the whole process, at import. Here kernels stay ordinary
`@triton.jit` functions and only `interpreting()` diverts them, so one process can interpret, compile and use a GPU.
"""

import contextlib
import functools
import threading
import types
from dataclasses import dataclass
from unittest import mock

import numpy as np
import triton.language as tl
from numpy.lib.array_utils import byte_bounds
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction, MockTensor, create_function_from_signature

from gpu_kmeans.backends.cuda import driver, launch, self_check
from tests import fake_cupy

# The most shared memory that one block may ask for, in bytes, from the CUDA C++ Programming Guide.
SHARED_MEMORY = {80: 163 * 1024, 86: 99 * 1024, 89: 99 * 1024, 90: 227 * 1024, 100: 227 * 1024, 120: 99 * 1024}
CHECKS = ("check_variant", "check_ranking", "check_shortlists", "check_sums")

_compile_and_run = JITFunction.run
_patch_language = interpreter._patch_lang
_numpy_scalar_type = functools.cache(interpreter._get_np_dtype)  # which builds a table on each call
_language = contextlib.ExitStack()  # Holds the interpreter's changes to triton.language, which are slow to make.
_one_at_a_time = threading.RLock()  # The interpreter keeps its program id in a global.
_state = types.SimpleNamespace(language_patched=False, extents=None, recordings=[])


@dataclass
class Launch:
    """One specialisation of a kernel: what a GPU would have to compile."""

    kernel: JITFunction
    arguments: list
    constants: dict
    precompiled: bool  # whether it was compiled before its first launch

    @property
    def name(self):
        return self.kernel.fn.__name__

    def compile(self, capability):
        """Compile for a card (90 for sm_90) by Triton's own dispatch, so specialised just as it would be there."""
        card = types.SimpleNamespace(
            get_current_device=lambda: f"sm_{capability}",
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
        _language.close()
        driver.override.driver = card
        try:
            return _compile_and_run(self.kernel, *self.arguments, grid=(1,), warmup=True, **self.constants)
        finally:
            driver.override.driver = None

    def shared_memory(self, capability):
        return self.compile(capability).metadata.shared


@contextlib.contextmanager
def recording(execute=True):
    """Yield a list that fills with the distinct `Launch`es made under `interpreting()`.

    With `execute=False` the kernels are only recorded, which allows shapes too large to interpret.
    """
    record = types.SimpleNamespace(launches=[], seen=set(), execute=execute)
    _state.recordings.append(record)
    try:
        yield record.launches
    finally:
        _state.recordings.pop()


@contextlib.contextmanager
def interpreting():
    """Make `launch` interpret kernels on arrays in host memory, and fail on any access outside them.

    The arrays are `fake_cupy`'s, or CuPy's own on the simulated card. Planted rows are not labelled first, as that
    would take longer than most tests: test_self_check.py turns it back on.
    """
    with (
        mock.patch.object(launch, "_compiled", {}),
        mock.patch.object(JITFunction, "run", _interpret),
        mock.patch.multiple(self_check, **dict.fromkeys(CHECKS, _skip_check)),
        _adapted(),
    ):
        yield


def _skip_check(*_):
    """Unlike a mock, this keeps no argument alive."""


def interpret_once(kernel, grid, args, extents):
    """Interpret one launch, which may touch only the (start, stop) addresses in `extents`. Leaves Triton as it was."""
    with _one_at_a_time, _adapted():
        _execute(kernel, grid, args, {}, extents)


def pointer_to(address, dtype):
    """A kernel's argument that keeps no array alive."""
    pointer = MockTensor(dtype)
    pointer.data_ptr = lambda: address
    return pointer


@contextlib.contextmanager
def _adapted():
    """Let Triton's interpreter run ordinary kernels, in place and with its memory accesses checked."""
    builder = interpreter.InterpreterBuilder
    patches = [
        (JITFunction, "__call__", lambda kernel, *args, **keywords: _rewritten(kernel.fn)(*args, **keywords)),
        (interpreter, "_patch_lang", _patch_language_once),
        (interpreter.GridExecutor, "_init_args_hst", lambda _, args, keywords: (args, keywords)),
        (interpreter.GridExecutor, "_restore_args_dev", lambda *_: None),
        # For speed. Outside its debug mode Triton works out each overflow check, and then ignores the answer.
        (interpreter.interpreter_builder, "options", interpreter.InterpreterOptions(sanitize_overflow=False)),
        (interpreter, "_get_np_dtype", _numpy_type),
        (builder, "create_masked_load", _bounds_checked(builder.create_masked_load, 0, 1)),
        (builder, "create_masked_store", _bounds_checked(builder.create_masked_store, 0, 2)),
        (builder, "create_atomic_rmw", _bounds_checked(builder.create_atomic_rmw, 1, 3)),
    ]
    with contextlib.ExitStack() as stack:
        for target, name, replacement in patches:
            stack.enter_context(mock.patch.object(target, name, replacement))
        stack.callback(_language.close)
        yield


def _interpret(kernel, *args, grid, warmup, **constants):
    if not fake_cupy.machine.compiles:
        raise RuntimeError("Failed to find C compiler")
    extents = [_extent(each.array) for each in args if isinstance(each, launch.Pointer)]
    for record in _state.recordings:
        _record(record, kernel, args, constants, warmup)
    if not warmup and all(record.execute for record in _state.recordings):
        _execute(kernel, grid, args, constants, extents)


def _execute(kernel, grid, args, constants, extents):
    with _one_at_a_time, np.errstate(all="ignore"):
        _state.extents = np.array(sorted(extents), np.uint64)
        interpreter.GridExecutor(_rewritten(kernel.fn), kernel.arg_names, grid)(*args, **constants)


def _extent(array):
    """The start and stop addresses of the allocation that an array is part of."""
    if isinstance(array, fake_cupy.ndarray):
        return byte_bounds(fake_cupy.allocation_of(fake_cupy.values_of(array)))
    memory = array.data.mem
    return memory.ptr, memory.ptr + memory.size


def _record(record, kernel, args, constants, warmup):
    _, specialisation, options = _binder(kernel)(*args, **constants)
    key = kernel.fn, str(specialisation), str(sorted(options.items()))
    if key not in record.seen:
        record.seen.add(key)
        arguments = [
            pointer_to(each.data_ptr(), each.dtype) if isinstance(each, launch.Pointer) else each for each in args
        ]
        record.launches.append(Launch(kernel, arguments, constants, warmup))


def _binder(kernel):
    return create_function_from_signature(kernel.signature, kernel.params, make_backend(GPUTarget("cuda", 90, 32)))


@functools.cache
def _rewritten(function):
    return interpreter.InterpretedFunction(function).rewrite()


def _numpy_type(triton_type):
    scalar = triton_type.scalar
    return np.dtype(np.uint64) if scalar.is_ptr() else _numpy_scalar_type(scalar)


def _patch_language_once(_):
    if not _state.language_patched:
        scope = _patch_language(types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
        _state.language_patched = True
        _language.callback(setattr, _state, "language_patched", False)
        _language.callback(scope.restore)
        _language.enter_context(mock.patch.object(JITFunction, "__get__", _as_method, create=True))
        # Triton 3.6 calls int() on an array of one value, which NumPy 2.4 refuses.
        _language.enter_context(mock.patch.object(tl.tensor, "__index__", lambda x: int(x.handle.data.item())))
    return types.SimpleNamespace(restore=lambda: None)


def _as_method(kernel, tensor, _):
    """Let `x.sum()` pass `x`, which the compiler does by itself."""
    return kernel if tensor is None else types.MethodType(kernel, tensor)


def _bounds_checked(access, pointers_at, mask_at):
    def checked(builder, *args, **keywords):
        pointers, mask = np.broadcast_arrays(args[pointers_at].data, args[mask_at].data)
        addresses = pointers[mask.astype(bool)]
        starts, ends = _state.extents.T
        inside = np.searchsorted(starts, addresses, side="right") - 1
        if (inside < 0).any() or (addresses >= ends[inside]).any():
            raise IndexError("The kernel reached outside the arrays that it was given")
        return access(builder, *args, **keywords)

    return checked
