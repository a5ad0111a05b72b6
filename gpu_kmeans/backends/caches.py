"""Somewhere writable for compiled kernels, even in a container with a read-only home or an unknown user id."""

import atexit
import contextlib
import os
import shutil
import stat
import tempfile
from pathlib import Path


def ensure_writable_caches() -> None:
    """Point CuPy's and Triton's caches at a private directory if their usual ones cannot be written.

    Call this before importing CuPy, which creates its cache on import and fails if it cannot. A cache that the user
    has placed with the library's own variable is left alone.
    """
    home = os.path.expanduser("~")
    usual = {
        "CUPY_CACHE_DIR": Path(home, ".cupy", "kernel_cache"),
        "TRITON_CACHE_DIR": Path(os.environ.get("TRITON_HOME", home), ".triton", "cache"),
    }
    homeless = [variable for variable, path in usual.items() if variable not in os.environ and not _can_write(path)]
    if homeless:
        parent = _private_directory()
        for variable in homeless:
            os.environ[variable] = str(parent / variable.partition("_")[0].lower())


def cpu_kernel_caches() -> list[Path]:
    """The usual folder for the compiled CPU kernels, and then a private one if that can only be read."""
    parent = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    usual = Path(parent, "gpu_kmeans")
    if _can_write(usual):
        return [usual]
    return [usual, _private_directory() / "cpu"] if usual.is_absolute() else [_private_directory() / "cpu"]


def _can_write(directory: Path) -> bool:
    # With no HOME and no passwd entry, "~" stays as it is and would be made in the working directory.
    if directory.parts[0] == "~":
        return False
    nearest = next(path for path in (directory, *directory.parents) if os.path.exists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _private_directory() -> Path:
    """A directory that only this user can have written to: the caches hold code that gets loaded and run."""
    if hasattr(os, "geteuid"):
        # A fixed name lets later processes reuse the kernels, but anyone could have taken it first.
        lasting = Path(tempfile.gettempdir(), f"gpu-kmeans-{os.geteuid()}")
        with contextlib.suppress(OSError):
            lasting.mkdir(mode=0o700, exist_ok=True)
            if _is_private(lasting):
                return lasting
    fresh = Path(tempfile.mkdtemp(prefix="gpu-kmeans-"))
    atexit.register(_remove, fresh, os.getpid())
    return fresh


def _is_private(directory: Path) -> bool:
    status = directory.lstat()
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and stat.S_IMODE(status.st_mode) == 0o700


def _remove(directory: Path, owner_process: int) -> None:
    if os.getpid() == owner_process:  # A forked child inherits the exit handlers.
        shutil.rmtree(directory, ignore_errors=True)
