"""A ZIP archive of one JSON document and some arrays. Nothing in it is ever run or unpickled."""

import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from gpu_kmeans.files.errors import naming
from gpu_kmeans.files.npy import read_npy_header
from gpu_kmeans.files.paths import PathLike, as_path, atomic_output, is_name
from gpu_kmeans.version import __version__

FileOrName: TypeAlias = PathLike | BinaryIO

DOCUMENT = "model.json"
_ZIP_START, _PICKLE_START = b"PK\x03\x04", b"\x80"
# What `zipfile`, `json` and NumPy raise on bytes that are not what they should be.
_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)
_HEADER_BYTES = 1 << 12
# A member may unpack to _FREE_BYTES, and beyond that to this many times its packed size. Only labels, which can all
# be equal, come near deflate's own limit.
_FREE_BYTES, _EXPANSION, _LABEL_EXPANSION = 1 << 22, 64, 1032


def write_archive(
    target: FileOrName, document: Mapping[str, Any], arrays: Mapping[str, np.ndarray], *, quick: bool = False
) -> None:
    """Members carry no date, so that the same contents give the same bytes. `quick` skips indenting and deflating."""
    if is_name(target):
        with atomic_output(target) as temporary:
            _write_members(temporary, document, arrays, quick)
        return
    stream = _binary(target, "write")
    content = io.BytesIO()  # `zipfile` seeks backwards, which a pipe or an upload cannot
    _write_members(content, document, arrays, quick)
    rest = content.getvalue()
    while rest:  # an unbuffered file may take a part
        count = stream.write(rest)
        rest = rest[count:] if isinstance(stream, io.RawIOBase) else b""


def _write_members(
    file: Path | BinaryIO, document: Mapping[str, Any], arrays: Mapping[str, np.ndarray], quick: bool
) -> None:
    text = json.dumps(document, indent=None if quick else 1)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text, _method(len(text)))
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            if not quick and array.dtype.kind != "f":  # floats hardly shrink, and take long to try
                member.compress_type = zipfile.ZIP_DEFLATED if name == "labels" else _method(array.nbytes)
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def _binary(file: Any, method: str) -> BinaryIO:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"expected a path, a URL or a file that is open in binary mode, not {type(file).__name__}")
    return file


def name_of(source: FileOrName) -> str:
    """What messages call it."""
    return str(as_path(source)) if is_name(source) else "the file object"


def _method(n_bytes: int) -> int:
    """A large member is stored as it is. Deflated, one that repeats itself would look padded, and be refused."""
    return zipfile.ZIP_DEFLATED if n_bytes + _HEADER_BYTES <= _FREE_BYTES else zipfile.ZIP_STORED


class Archive:
    """An archive open for reading. A member's size is checked before it is read, and its checksum as it is."""

    def __init__(self, path: PathLike, members: zipfile.ZipFile, what: str) -> None:
        self._path, self._members, self._what = path, members, what
        self._arrays: dict[str, np.ndarray] = {}

    def document(self) -> Any:
        if DOCUMENT not in self._members.namelist():
            raise ValueError(f"{self._path} is not a {self._what}: it is a ZIP archive without {DOCUMENT}")
        with _damage_named(self._path):
            member = self._member(DOCUMENT, _EXPANSION)
            with self._members.open(member) as stream:
                return json.loads(stream.read(member.file_size))

    def array(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            with _damage_named(self._path):
                member = self._member(f"{name}.npy", _LABEL_EXPANSION if name == "labels" else _EXPANSION)
                with self._members.open(member) as stream:
                    _check_header(member, io.BytesIO(stream.read(_HEADER_BYTES)))
                    stream.seek(0)
                    array = np.lib.format.read_array(stream, allow_pickle=False)
            self._arrays[name] = array.astype(array.dtype.newbyteorder("="), copy=False)
        return self._arrays[name]

    def _member(self, name: str, expansion: int) -> zipfile.ZipInfo:
        member = self._members.getinfo(name)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is packed by another method than deflate")
        if member.file_size > _FREE_BYTES + expansion * member.compress_size:
            raise ValueError(f"{name} would unpack from {member.compress_size:,} bytes to {member.file_size:,}")
        return member


def _check_header(member: zipfile.ZipInfo, start: io.BytesIO) -> None:
    """The header of a `.npy` member must describe numbers that fill it exactly."""
    shape, _, dtype = read_npy_header(start)
    if dtype.kind not in "biuf":
        raise ValueError(f"{member.filename} holds {dtype} values, not numbers")
    if start.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
        raise ValueError(f"{member.filename} has {member.file_size:,} bytes, which do not fit its shape {shape}")


def is_whole(path: PathLike) -> bool:
    """Whether the archive was written to its end."""
    with _seekable(path) as stream:
        return zipfile.is_zipfile(stream)


@contextmanager
def open_archive(source: FileOrName, what: str = "saved model") -> Iterator[Archive]:
    path = name_of(source)
    with _seekable(source) as stream:
        start, size = stream.read(len(_ZIP_START)), stream.seek(0, os.SEEK_END)
        if start != _ZIP_START:
            hint = "it is empty" if not start else "it was not written by save"
            hint = "it looks like a pickle, which load never opens" if start[:1] == _PICKLE_START else hint
            raise ValueError(f"{path} is not a {what}: {hint}")
        with _damage_named(path):
            if not zipfile.is_zipfile(stream):
                raise EOFError("its end is missing")
            members = zipfile.ZipFile(stream)
            if sum(member.compress_size for member in members.infolist()) > size:
                raise EOFError("its members claim more bytes than it has")
        with members:
            yield Archive(path, members, what)


def _seekable(source: FileOrName) -> BinaryIO:
    """All but a local file are read first, so that a failing network is not taken for damage."""
    if not is_name(source):
        return io.BytesIO(_binary(source, "read").read())
    path = as_path(source)
    if isinstance(path, Path):
        return path.open("rb")
    with naming(path):
        return io.BytesIO(path.read_bytes())


class DamagedFileError(ValueError):
    def __init__(self, path: PathLike, fault: object) -> None:
        super().__init__(path, fault)

    def __str__(self) -> str:
        return "{} is damaged: {}".format(*self.args)


@contextmanager
def _damage_named(path: PathLike) -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        raise DamagedFileError(path, str(error).strip('"') or type(error).__name__) from error


@contextmanager
def entries_checked(path: PathLike) -> Iterator[None]:
    """Blame the file for what goes wrong in taking its document apart."""
    try:
        yield
    except DamagedFileError:
        raise
    except KeyError as error:
        raise DamagedFileError(path, f"it has no entry {error}") from error
    except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
        raise DamagedFileError(path, error) from error


def check_version(path: PathLike, document: Any, form: str, newest: int, what: str) -> None:
    """Raise unless `document` has the format `form`, in a version up to `newest`. Messages call it a `what`."""
    if not isinstance(document, dict) or document.get("format") != form:
        raise ValueError(f"{path} is not a {what}: another program wrote it")
    version = document.get("version")
    if not isinstance(version, int) or version < 1:
        raise DamagedFileError(path, f"its format version is {version!r}")
    if version > newest:
        raise ValueError(
            f"{path} has format version {version}, from gpu-kmeans {document.get('written_by')}, but this is "
            f"{__version__}, which reads up to version {newest}: upgrade gpu-kmeans"
        )
