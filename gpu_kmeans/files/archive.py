"""A ZIP archive of one JSON document and some arrays. Nothing in it is ever run or unpickled."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpu_kmeans.files.paths import PathLike, atomic_output

DOCUMENT = "model.json"
_ZIP_START, _PICKLE_START = b"PK\x03\x04", b"\x80"
# What `zipfile`, `json` and NumPy raise on bytes that are not what they should be.
_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)


def write_archive(
    path: PathLike, document: Mapping[str, Any], arrays: Mapping[str, np.ndarray], *, quick: bool = False
) -> None:
    """Members carry no date, so that the same contents give the same bytes. `quick` spends no time on their looks."""
    text = json.dumps(document, indent=None if quick else 1)
    with atomic_output(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            # Floats hardly shrink, and take long to try.
            member.compress_type = zipfile.ZIP_STORED if quick or array.dtype.kind == "f" else zipfile.ZIP_DEFLATED
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


class Archive:
    """An archive open for reading. Every member is compared with its checksum before it is parsed."""

    def __init__(self, path: PathLike, members: zipfile.ZipFile, what: str) -> None:
        self._path, self._members, self._what = path, members, what

    def document(self) -> Any:
        if DOCUMENT not in self._members.namelist():
            raise ValueError(f"{self._path} is not a {self._what}: it is a ZIP archive without {DOCUMENT}")
        with _damage_named(self._path):
            return json.loads(self._members.read(DOCUMENT))

    def array(self, name: str) -> np.ndarray:
        with _damage_named(self._path):
            array = np.lib.format.read_array(io.BytesIO(self._members.read(f"{name}.npy")), allow_pickle=False)
        return array.astype(array.dtype.newbyteorder("="), copy=False)


@contextmanager
def open_archive(path: PathLike, what: str = "saved model") -> Iterator[Archive]:
    with open(path, "rb") as stream:
        start = stream.read(len(_ZIP_START))
        if start != _ZIP_START:
            hint = "it is empty" if not start else "it was not written by save"
            hint = "it looks like a pickle, which load never opens" if start[:1] == _PICKLE_START else hint
            raise ValueError(f"{path} is not a {what}: {hint}")
        with _damage_named(path):
            if not zipfile.is_zipfile(stream):
                raise EOFError("its end is missing")
            members = zipfile.ZipFile(stream)
        with members:
            yield Archive(path, members, what)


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
