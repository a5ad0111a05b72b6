"""What a file holds, by its first bytes, and how to get at the bytes of a compressed one."""

from __future__ import annotations

import codecs
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from gpu_kmeans.files.paths import FilePath, compression_of
from gpu_kmeans.files.remote import RemotePath
from gpu_kmeans.tables.suffixes import FROM_PICKLE, FROM_PYTORCH

PARQUET_MAGIC = b"PAR1"
MATRIX_MARKET_MAGIC = b"%%matrixmarket"

_SAVE = "save the data as CSV, Parquet or .npy"
_NOT_TABLES = {
    rb"CDF[\x01\x02\x05]": "a NetCDF file",
    rb"MATLAB \d\.\d MAT": "a MATLAB file",
    rb"SQLite format 3\0": "an SQLite database",
    rb".{8}DUCK.\0": "a DuckDB database",
    rb"ORC[\0-\x1f]": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"RD[AX][23]\n|X\n\0\0": "an R data file",
    rb"<stata_dta>": "a Stata file",
    rb"\$FL[23]@": "an SPSS file",
    rb"\0{12}\xc2\xea\x81\x60": "a SAS file",
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP": "a picture",
    rb".{257}ustar": "a tar archive",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive",
    rb'\s*\[\s*\{\s*"[^"\n]*"\s*:|\s*\[\s*\[[^\n]*\],': "a JSON document",
    rb"\s*<(\?xml|(?i:!doctype|html|table))": "XML or HTML",
    rb"(#[^\n]*\n)*([-+0-9.,]+( qid:\d+)?( \d+:[-+0-9.e]+){2,} ?\r?\n){2}": "sparse LIBSVM text",
}
_PICKLES = {
    rb"PK\x03\x04.*data\.pkl": f"a PyTorch file, whose pickle can run code: {FROM_PYTORCH}",
    rb"\x80[\x02-\x05]": f"a Python pickle, which can run code: {FROM_PICKLE}",
}
# Formats that are read, but only under their own extension.
_MISNAMED_TABLES = {
    rb"PK\x03\x04.*(\[Content_Types\]|xl/|opendocument)": ("a workbook or another office document", ".xlsx or .ods"),
    rb"\xd0\xcf\x11\xe0": ("an Excel workbook or another Office document", ".xls"),
    rb"PK\x03\x04.{26}[^\0]*\.npy": ("an archive of arrays", ".npz"),
    rb"ARROW1|FEA1|\xff{4}": ("an Arrow or Feather file", ".arrow"),
    rb"\x89HDF": ("an HDF5 file", ".h5"),
    rb'.{4}\0{4}\{"': ("a safetensors file", ".safetensors"),
    rb'\s*\{\s*"[^"\n]*"\s*:': ("JSON", ".jsonl"),
}
_MISNAMED = {
    rb"\x1f\x8b": ".gz",
    rb"BZh[1-9]1AY": ".bz2",
    rb"\x28\xb5\x2f\xfd": ".zst",
    rb"\xfd7zXZ": ".xz",
    rb"PK\x03\x04": ".zip",
    rb"\x93NUMPY": ".npy",
    PARQUET_MAGIC: ".parquet",
}
_SIGNATURE_BYTES = 1 << 14


@contextmanager
def open_bytes(path: FilePath) -> Iterator[Any]:
    """A binary stream of the file's content, decompressed as its name says."""
    try:
        if path.suffix.lower() == ".zip":
            with path.open("rb") as file, zipfile.ZipFile(file) as archive, archive.open(_only_member(archive)) as one:
                yield one
        elif path.suffix.lower() == ".xz":
            with path.open("rb") as file, lzma.open(file) as stream:
                yield stream
        elif isinstance(path, RemotePath):
            with path.open("rb") as file, pa.input_stream(file, compression=compression_of(path)) as stream:
                yield io.BufferedReader(stream)  # so that no caller takes it for a stream that is free of Python
        else:
            with pa.input_stream(path, compression=compression_of(path)) as stream:
                yield stream
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError) as error:
        raise ValueError(f"it is damaged, or not what its name says ({error})") from error


def _only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    # macOS adds notes of its own to an archive.
    members = [one for one in archive.infolist() if not one.is_dir() and not _is_note(PurePosixPath(one.filename))]
    if len(members) != 1:
        raise ValueError(f"it is an archive of {len(members)} files: unpack it, and name the table")
    if members[0].flag_bits & 1:
        raise ValueError("it is an archive with a password: unpack it, and name the table")
    return members[0]


def _is_note(name: PurePosixPath) -> bool:
    return name.parts[0] == "__MACOSX" or name.name.startswith(".")


def first_bytes(path: FilePath, count: int = _SIGNATURE_BYTES) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(count)


def check_is_text(head: bytes, encoding: str) -> None:
    """Raise a ValueError that says what a file is, if these first bytes are not those of delimited text."""
    head = head[:_SIGNATURE_BYTES].removeprefix(codecs.BOM_UTF8)
    for signature, name in _PICKLES.items():
        if re.match(signature, head, re.DOTALL):
            raise ValueError(f"it is {name}")
    for signature, (name, suffix) in _MISNAMED_TABLES.items():
        if re.match(signature, head, re.DOTALL):
            raise ValueError(f"it is {name}: unpack it if it is packed, and end its name in {suffix}")
    for signature, name in _NOT_TABLES.items():
        if re.match(signature, head, re.DOTALL):
            raise ValueError(f"it is {name}, which is not read as a table: {_SAVE}")
    for signature, suffix in _MISNAMED.items():
        if re.match(signature, head):
            raise ValueError(f"it holds a {suffix} file: unpack it if it is packed, or end its name in {suffix}")
    text = head.decode(encoding, "replace")
    if "\0" in text and len(re.findall("[\0-\x08\x0e-\x1f]", text)) > max(1, len(text) // 20):  # not a stray one
        raise ValueError(f"it is binary data of an unknown kind: {_SAVE}, or give --encoding if it is text")
