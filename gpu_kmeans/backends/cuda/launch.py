"""Run Triton kernels on CuPy arrays, without PyTorch."""

import atexit
import inspect
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import triton.language as tl
from joblib import cpu_count

from gpu_kmeans.backends.cuda.driver import CupyDriver, override

_ELEMENT_TYPES = {
    np.dtype(name): getattr(tl, name)
    for name in ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint32", "uint64")
} | {np.dtype(bool): tl.int1}

_driver = CupyDriver()
# For each kind of call seen so far: the compiled kernel, and the values of the parameters after the positional ones.
_compiled: dict[tuple[Any, ...], tuple[Any, tuple[Any, ...]]] = {}
# Callers on several threads, such as a Dask worker's, would each load the same kernel. Triton 3.9 unloads the copy that
# is dropped, which may still be queued.
_compiling = threading.Lock()


class KernelError(RuntimeError):
    """A kernel cannot be used. One that did not compile, load or launch has written nothing."""


class _Deferred(threading.local):
    calls: dict[tuple[Any, ...], tuple["Launcher", tuple[Any, ...]]] | None = None


_deferred = _Deferred()


class Pointer:
    """A CuPy array in the form that Triton takes for a pointer argument."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.dtype = _ELEMENT_TYPES[array.dtype]

    def data_ptr(self) -> int:
        return self.array.data.ptr


class Launcher:
    """`launch` with its leading arguments given once. A call supplies the others, and spends time only on those.

    Only the first call of each kind goes through Triton's dispatch, whose cost in Python would dominate a small fit.
    A kind holds all that Triton specialises on: element types, 16-byte alignment, and for an integer its width and
    whether it is 1 or a multiple of 16.
    """

    def __init__(self, kernel: Any, programs: int, *args: Any, **constants: Any) -> None:
        self._kernel, self._programs, self._args, self._constants = kernel, programs, args, constants
        self._device = _driver.get_current_device()
        traits, self._values = _inspect(args)
        self._kind = (kernel.fn, self._device, *constants.items(), *traits)
        # Fused into a sum across lanes, a product is rounded in one lane and not in its partner, and the lanes then
        # hold different sums. Kernels call `tl.fma` where it pays.
        constants.setdefault("enable_fp_fusion", False)

    def __call__(self, *args: Any) -> None:
        if self._programs == 0:
            return
        traits, values = _inspect(args)
        kind = (*self._kind, *traits)
        compiled, trailing = _compiled.get(kind, (None, ()))
        if _deferred.calls is not None:
            _deferred.calls[kind] = self, args
        elif compiled is None:
            with _compiling:
                self.dispatch(kind, args, warmup=False)
        else:
            override.driver = _driver
            try:
                stream = _driver.get_current_stream(self._device)
                compiled[self._programs, 1, 1](*self._values, *values, *trailing, stream=stream)
            except Exception as error:
                raise self._failure(error) from error
            finally:
                override.driver = None

    def dispatch(self, kind: tuple[Any, ...], args: tuple[Any, ...], *, warmup: bool) -> None:
        """Have Triton compile and load the kernel, and run it unless this is a `warmup`. Any thread may call this."""
        args = (*self._args, *args)
        trailing = _trailing_values(self._kernel, len(args), self._constants)
        wrapped = [each if each is None or type(each) is int else Pointer(each) for each in args]
        _driver.set_current_device(self._device)
        override.driver = _driver
        try:
            compiled = self._kernel.run(*wrapped, grid=(self._programs,), warmup=warmup, **self._constants)
            if warmup and compiled is not None:
                compiled[self._programs, 1, 1]  # loads it, for which Triton 3.6 runs the C compiler
            _compiled[kind] = compiled, trailing
        except Exception as error:  # compilers and loaders raise every type
            raise self._failure(error) from error
        finally:
            override.driver = None

    def _failure(self, error: Exception) -> KernelError:
        return KernelError(f"{self._kernel.fn.__name__}: {type(error).__name__}: {error}")


@contextmanager
def compile_only() -> Iterator[list[Any]]:
    """This thread's launches do not run. Their kernels are compiled side by side when the context ends.

    So the code inside must not depend on what a kernel writes. A kernel that fails to compile is left for its real
    launch, which raises the error. The list that is yielded then gets the compiled kernels, with None for such a one.
    """
    calls = _deferred.calls = {}
    kernels: list[Any] = []
    try:
        yield kernels
    finally:
        _deferred.calls = None
    # Triton 3.6 saves, changes and restores the warning filters as it compiles. Overlapping threads leave them changed.
    with _compiling, warnings.catch_warnings(), ThreadPoolExecutor(cpu_count(), "gpu_kmeans_compiler") as pool:
        for kind, (launcher, args) in calls.items():
            if kind not in _compiled:
                pool.submit(launcher.dispatch, kind, args, warmup=True)
    kernels += [_compiled.get(kind, (None,))[0] for kind in calls]


def launch(kernel: Any, programs: int, *args: Any, **constants: Any) -> None:
    """Queue `programs` instances of a `@triton.jit` kernel on CuPy's current device and stream.

    `args` are CuPy arrays, Python ints or None. `constants` are the kernel's `tl.constexpr` parameters, and options
    such as `num_warps`. Raises `KernelError` if the kernel does not compile, load or launch.
    """
    Launcher(kernel, programs, *args, **constants)()


def _inspect(args: tuple[Any, ...]) -> tuple[list[Any], list[int | None]]:
    """What each argument adds to a call's kind, and what a compiled kernel takes for it."""
    traits: list[Any] = []
    values = []
    for argument in args:
        if type(argument) is int:
            traits.append((argument == 1, argument % 16 == 0, -(2**31) <= argument < 2**31))
        elif argument is None:
            traits.append(None)
        else:
            dtype, argument = argument.dtype, argument.data.ptr
            traits.append((dtype, argument % 16 == 0))
        values.append(argument)
    return traits, values


def _trailing_values(kernel: Any, positional: int, constants: dict[str, Any]) -> tuple[Any, ...]:
    parameters = list(inspect.signature(kernel.fn).parameters.values())
    for parameter in parameters[:positional]:
        # Its value would be no part of the call's kind, so a later call would run the wrong kernel.
        if "constexpr" in str(parameter.annotation):
            raise TypeError(f"{kernel.fn.__name__}: pass the constant {parameter.name} by keyword")
    return tuple(constants.get(parameter.name, parameter.default) for parameter in parameters[positional:])


@atexit.register
def _abandon_modules() -> None:
    # Newer Tritons unload a dying kernel through their default driver, which cannot be made during shutdown, nor at
    # all beside a CPU-only PyTorch. The end of the process frees the modules anyway.
    for compiled, _ in _compiled.values():
        if compiled is not None:
            compiled.module = None
