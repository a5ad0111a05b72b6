"""The compiled kernels of this process: from the cache on disk, or else from the compiler, which runs apart."""

import ctypes
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any, NamedTuple

from gpu_kmeans.backends.cpu.arguments import HANDOVER
from gpu_kmeans.backends.cpu.cache import cache_paths, read_code
from gpu_kmeans.backends.cpu.target import TARGET_VARIABLE, Target, current_target


class KernelSet(NamedTuple):
    """Kernels that are compiled together, so that a job waits only for those that it needs."""

    kernels: tuple[str, ...]  # each one's path within the package, such as "backends.cpu.sweep.sweep"
    check: Callable[["Library"], None]  # raises unless newly compiled code agrees with array code


class Library:
    """Machine code in memory. ctypes releases the global lock while a kernel runs."""

    def __init__(self, target: Target, kernels: Sequence[str], code: bytes) -> None:
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        names = [kernel.rpartition(".")[2] for kernel in kernels]
        for name in (*names, *HANDOVER):
            builder.export_symbol(name)
        self.target, self._engine = target, binding.create_lljit_compiler()
        self.addresses = builder.link(self._engine, "kernels")
        parameters: dict[str, list[Any]] = {name: [ctypes.c_char_p] for name in names}
        parameters |= {name: [ctypes.c_int64] * count for name, count in HANDOVER.items()}
        self.functions = {
            name: ctypes.CFUNCTYPE(None, *kinds)(self.addresses[name]) for name, kinds in parameters.items()
        }


def compile_kernels(target: Target, kernels: Sequence[str], output: Path, *options: str) -> None:
    """Write an object file for `read_code`. In a process of its own, Numba stays out of the user's."""
    folders = [str(Path(__file__).parents[3]), *(entry for entry in sys.path if entry and isinstance(entry, str))]
    variables = {
        TARGET_VARIABLE: json.dumps(astuple(target)),
        "NUMBA_CPU_NAME": target.cpu,
        "NUMBA_CPU_FEATURES": target.features,
        "NUMBA_OPT": "0",  # `compiler.py` optimises once, where Numba would for each function and each caller
        "PYTHONPATH": os.pathsep.join(folders),
    }
    command = [sys.executable, "-P", "-m", f"{__package__}.compiler", str(output), *kernels, *options]
    # In a session of its own, it outlives a Ctrl-C that was meant for something else.
    streams: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | variables, start_new_session=True, **streams) as compiler:
        lines = compiler.communicate()[1].decode(errors="replace").strip().splitlines()
    if compiler.returncode:
        errors = [line for line in lines if "Error" in line] or lines
        raise RuntimeError(errors[-1] if errors else f"the compiler ended with status {compiler.returncode}")


class Loader:
    """Gets a library once. `failure` says why it cannot be had. New code is cached once it has passed its check."""

    def __init__(self, kernel_set: KernelSet) -> None:
        self._kernels, self._check = kernel_set
        self.library: Library | None = None
        self.failure: Exception | None = None
        self.forget_threads()

    def forget_threads(self) -> None:
        """After a fork, only the thread that called it exists."""
        self._lock = threading.Lock()
        self._background: threading.Thread | None = None

    def load(self, *, compiles: bool) -> Library | None:
        """Without `compiles`, it takes only what is cached, and waits for nothing."""
        if self.library is None and self.failure is None and self._lock.acquire(blocking=compiles):
            try:
                self._load(compiles)
            except Exception as error:  # LLVM and the compiler fail in many ways. The caller reports it.
                self.failure = error
            finally:
                self._lock.release()
        return self.library

    def compile_in_background(self) -> None:
        if self._background is None:
            self._background = threading.Thread(target=self.load, kwargs={"compiles": True}, daemon=True)
            self._background.start()

    def _load(self, compiles: bool) -> None:
        if self.library is not None or self.failure is not None:
            return
        if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):
            raise RuntimeError("NUMBA_DISABLE_JIT is set")
        target = current_target()
        paths = cache_paths(target, self._kernels)
        if code := next(filter(None, map(read_code, paths)), None):
            self.library = Library(target, self._kernels, code)
        elif compiles:
            self.library = self._build(target, paths[-1])

    def _build(self, target: Target, path: Path) -> Library:
        """Of many workers that start at once, one compiles. Code that an earlier process did not wait for is used."""
        from filelock import FileLock

        path.parent.mkdir(parents=True, exist_ok=True)
        unchecked = path.with_suffix(".new")
        with FileLock(path.with_suffix(".lock")):
            if code := read_code(path):
                return Library(target, self._kernels, code)
            if read_code(unchecked) is None:
                compile_kernels(target, self._kernels, unchecked)
            library = Library(target, self._kernels, read_code(unchecked) or b"")
            self._check(library)
            os.replace(unchecked, path)
        return library
