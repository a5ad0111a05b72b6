"""The compiled kernels of this process: from the cache on disk, or else from the compiler, which runs apart."""

import contextlib
import ctypes
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path
from typing import Any

from gpu_kmeans.backends.caches import cpu_kernel_cache
from gpu_kmeans.backends.cpu.arguments import HANDOVER, KERNELS
from gpu_kmeans.backends.cpu.target import TARGET_VARIABLE, Target, current_target

DIGEST_BYTES = 32


class Library:
    """Machine code in memory. ctypes releases the global lock while a kernel runs."""

    def __init__(self, target: Target, code: bytes) -> None:
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in (*KERNELS, *HANDOVER):
            builder.export_symbol(name)
        self.target, self._engine = target, binding.create_lljit_compiler()
        self.addresses = builder.link(self._engine, "kernels")
        parameters: dict[str, list[Any]] = {name: [ctypes.c_char_p] for name in KERNELS}
        parameters |= {name: [ctypes.c_int64] * count for name, count in HANDOVER.items()}
        self.functions = {
            name: ctypes.CFUNCTYPE(None, *kinds)(self.addresses[name]) for name, kinds in parameters.items()
        }


def compile_kernels(target: Target, *options: str) -> bytes:
    """An object file. In a process of its own, Numba's settings and its memory stay out of the user's."""
    variables = {
        TARGET_VARIABLE: json.dumps(astuple(target)),
        "NUMBA_CPU_NAME": target.cpu,
        "NUMBA_CPU_FEATURES": target.features,
        "NUMBA_OPT": "0",  # `compiler.py` optimises once, where Numba would for each function and each caller
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[3]), *filter(None, sys.path)]),
    }
    command = [sys.executable, "-P", "-m", f"{__package__}.compiler", *options]
    done = subprocess.run(command, env=os.environ | variables, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        errors = [line for line in lines if "Error" in line] or lines
        raise RuntimeError(errors[-1] if errors else f"the compiler ended with status {done.returncode}")
    return done.stdout


class CachedCode:
    """The object file for one target and one version of the sources, behind its checksum."""

    def __init__(self, target: Target) -> None:
        import llvmlite

        key = hashlib.sha256(repr((target, llvmlite.__version__)).encode())
        for source in sorted(Path(__file__).parent.glob("*.py")):
            key.update(source.read_bytes())
        self.target, self.path = target, cpu_kernel_cache() / f"kernels-{key.hexdigest()[:32]}"

    def read(self) -> bytes | None:
        with contextlib.suppress(OSError):
            stored = self.path.read_bytes()
            digest, code = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
            if hashlib.sha256(code).digest() == digest:
                return code
        return None

    def write(self, code: bytes) -> None:
        with contextlib.suppress(OSError):  # on a full disk, the next process compiles again
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.path.parent, delete=False) as file:
                file.write(hashlib.sha256(code).digest() + code)
            os.replace(file.name, self.path)


class Loader:
    """Gets the library once. `failure` says why it cannot be had. New code is cached if `check` does not raise."""

    def __init__(self, check: Callable[[Library], None]) -> None:
        self._check = check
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
        cached = CachedCode(current_target())
        if code := cached.read():
            self.library = Library(cached.target, code)
        elif compiles:
            code = compile_kernels(cached.target)
            library = Library(cached.target, code)
            self._check(library)
            cached.write(code)
            self.library = library
