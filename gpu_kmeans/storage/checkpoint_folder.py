"""The folder of a checkpoint, on a disk or in a bucket. Only files with the checkpoint's name are touched.

On a disk a lock keeps a second fit out, and a rename replaces the one file. A bucket has neither, so there each save
gets a new, numbered name, and the saves before it are deleted once it is whole.
"""

import errno
import re
import secrets
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpu_kmeans.files.paths import FilePath, PathLike, as_path, check_output
from gpu_kmeans.files.remote import RemotePath
from gpu_kmeans.files.writing import abilities_at, remove_leftovers
from gpu_kmeans.storage.archive import is_whole

NAME = "gpu-kmeans.checkpoint"
# The random part keeps apart two fits that reach one number together. Names sort in the order of their saves.
_SAVE = re.compile(re.escape(NAME) + r"(?:\.([0-9]{8})-[0-9a-f]{8})?")


class InUseError(RuntimeError):
    def __str__(self) -> str:
        return f"another fit is using the checkpoint in {self.args[0]}: give each its own"


class CheckpointFolder:
    """`latest` is the newest whole save, or None."""

    def __init__(self, path: FilePath, *, numbered: bool = False) -> None:
        self.path, self._numbered = path, numbered
        saves = self._saves()
        self._known = {save.name for save in saves}
        # A kill can cut a numbered save short on a mounted bucket. Any other fault is for the reader to report.
        whole = (save for save in reversed(saves) if save.name == NAME or is_whole(save))
        try:
            self.latest = next(whole, None)
        except FileNotFoundError:  # it was listed a moment ago
            raise InUseError(path) from None
        if self.latest is None and saves and _number(saves[-1]) > 1:
            self.latest = saves[-1]

    @contextmanager
    def saving(self) -> Iterator[FilePath]:
        """Where to write the next save. Raises `InUseError` if another fit has saved since this one last did."""
        earlier, path = self._saves(), self.path / NAME
        if self._numbered:
            last = "" if self.latest is None else self.latest.name
            if any(save.name > last and save.name not in self._known for save in earlier):
                raise InUseError(self.path)
            number = 1 if self.latest is None else _number(self.latest) + 1
            path = self.path / f"{NAME}.{number:08}-{secrets.token_hex(4)}"
            self._known.add(path.name)  # an upload can be reported as failed, and still arrive
        yield path
        self.latest = path
        # These were listed before this save began, so two fits never delete each other's newest.
        for save in earlier:
            if save.name != path.name:
                with suppress(OSError):  # the next save tries again
                    save.unlink(missing_ok=True)

    def _saves(self) -> list[FilePath]:
        found: Iterable[FilePath] = self.path.glob(f"{NAME}*")
        return sorted((path for path in found if _SAVE.fullmatch(path.name)), key=lambda path: path.name)


def _number(save: FilePath) -> int:
    return int(save.name[len(NAME) + 1 :].partition("-")[0] or 0)


def folder_path(name: PathLike) -> FilePath:
    if name == "":
        raise ValueError("checkpoint must name a folder, and is empty")
    path = as_path(name).expanduser().absolute()
    if isinstance(path, RemotePath) and path.url.has_secrets:  # the estimator would show them, and be saved with them
        raise ValueError(f"cannot keep a checkpoint in {path}: take the credentials or the query out of its URL")
    return path


@contextmanager
def claimed(name: PathLike) -> Iterator[CheckpointFolder]:
    """Make the folder, and lock it if it is on a disk."""
    folder = folder_path(name)
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"cannot keep a checkpoint in {name}: it is a file, not a folder")
    if isinstance(folder, Path):
        folder.mkdir(parents=True, exist_ok=True)
    check_output(folder / NAME)
    if isinstance(folder, Path) and abilities_at(folder / NAME).is_like_a_disk:
        with _locked(folder):
            yield CheckpointFolder(folder)
    else:
        yield CheckpointFolder(folder, numbered=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock ends with the process, however that ends."""
    # The lock file stays. Were it removed, two runs could each lock a file of their own.
    with (folder / f"{NAME}.lock").open("ab") as file:
        try:
            _lock(file.fileno(), True)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                raise InUseError(folder) from None
            warnings.warn(f"{folder} cannot be locked ({error.strerror}), so see that one fit uses it.", stacklevel=1)
            yield
            return
        try:
            remove_leftovers(folder / NAME)
            yield
        finally:
            _lock(file.fileno(), False)  # closing would leave it to any forked child


def _lock(descriptor: int, wanted: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if wanted else msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if wanted else fcntl.LOCK_UN)
