"""The folder of a checkpoint. One fit has it at a time, and only files with the checkpoint's name are touched."""

import errno
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpu_kmeans.files.paths import PathLike, check_output, remove_leftovers

NAME = "gpu-kmeans.checkpoint"


def checkpoint_path(folder: PathLike) -> Path:
    name = os.fspath(folder)
    if not name:
        raise ValueError("checkpoint must name a folder, and is empty")
    # A `Path` has turned a URL's two slashes into one. A scheme has two letters at least, unlike a Windows drive.
    if re.match(r"[A-Za-z][\w+.-]+(::[\w+.:-]+)?:([/\\]|$)", name):
        raise ValueError(f"cannot keep a checkpoint in {name}: it is a URL, so give a local or mounted folder")
    return Path(name).expanduser().absolute() / NAME


@contextmanager
def claimed(folder: PathLike) -> Iterator[Path]:
    """Make and lock the folder, and give its checkpoint's path. The lock ends with the process, however that ends."""
    path = checkpoint_path(folder)
    if path.parent.exists() and not path.parent.is_dir():
        raise ValueError(f"cannot keep a checkpoint in {folder}: it is a file, not a folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    check_output(path)
    # The lock file stays. Were it removed, two runs could each lock a file of their own.
    with path.with_name(f"{NAME}.lock").open("ab") as file:
        try:
            _lock(file.fileno(), True)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                raise RuntimeError(f"another fit is using the checkpoint in {folder}: give each its own") from None
            warnings.warn(f"{folder} cannot be locked ({error.strerror}), so see that one fit uses it.", stacklevel=1)
            yield path
            return
        try:
            remove_leftovers(path)
            yield path
        finally:
            _lock(file.fileno(), False)  # closing would leave it to any forked child


def _lock(descriptor: int, wanted: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if wanted else msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if wanted else fcntl.LOCK_UN)
