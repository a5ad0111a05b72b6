"""Time reading each format into a matrix, beside the library that owns it.

    python -m benchmarks formats [--megabytes 100] [--only NAME ...] [--folder DIR]

Both sides end with a row-major matrix in NumPy's memory. The slow formats get fewer values.
The files are in the page cache.
"""

from __future__ import annotations

import argparse
import functools
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.json
import python_calamine
import safetensors.numpy
import scipy.sparse

from benchmarks.machine import positive
from benchmarks.reading import read_matrix
from benchmarks.timing import timed
from gpu_kmeans.tables.reading import as_table
from gpu_kmeans.tables.shards.opening import as_source
from gpu_kmeans.tables.writing import write_table

WIDTH, TABLE_WIDTH = 128, 16


class Format(NamedTuple):
    library: str
    write: Callable[[Path, np.ndarray], object]
    theirs: Callable[[Path], Any]
    ours: Callable[[Path], Any] = read_matrix
    share: float = 1  # of the values


def _as_bytes(X: np.ndarray) -> np.ndarray:
    return X.view(np.uint8).reshape(-1, WIDTH)


def _write_vecs(path: Path, X: np.ndarray) -> None:
    np.hstack([np.full((len(X), 1), WIDTH, np.int32).view(X.dtype), X]).tofile(path)


def _read_vecs(path: Path, dtype: str) -> np.ndarray:
    lead = 4 // np.dtype(dtype).itemsize
    return np.fromfile(path, dtype).reshape(-1, lead + WIDTH)[:, lead:].copy()


def _write_bin(path: Path, X: np.ndarray) -> None:
    path.write_bytes(np.array(X.shape, np.uint32).tobytes() + X.tobytes())


def _read_bin(path: Path, dtype: str) -> np.ndarray:
    return np.fromfile(path, dtype, offset=8).reshape(-1, WIDTH)


def _write_hdf5(path: Path, X: np.ndarray, **options: Any) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=X, **options)


def _read_hdf5(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        return file["X"][:]


def _vectors(X: np.ndarray) -> pa.Table:
    return pa.table({"v": pa.FixedSizeListArray.from_arrays(X.ravel(), WIDTH)})


def _columns(X: np.ndarray) -> pa.Table:
    return pa.table({f"x{at}": column for at, column in enumerate(X.reshape(-1, TABLE_WIDTH).T)})


def _to_matrix(cells: pa.Table) -> np.ndarray:
    if cells.num_columns > 1:
        return np.column_stack([column.to_numpy() for column in cells.columns])
    return np.concatenate([chunk.flatten().to_numpy() for chunk in cells[0].chunks]).reshape(-1, WIDTH)


def _write_lines(path: Path, cells: pa.Table) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in cells.to_pylist()))


def _read_sheet(path: Path) -> np.ndarray:
    sheet = python_calamine.CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
    return np.array(sheet.to_python()[1:])


def _arrow(make: Callable[[np.ndarray], pa.Table], compression: str) -> Format:
    return Format(
        "pyarrow.feather",
        lambda path, X: pyarrow.feather.write_feather(make(X), path, compression=compression),
        lambda path: _to_matrix(pyarrow.feather.read_table(path)),
    )


def _lines(make: Callable[[np.ndarray], pa.Table]) -> Format:
    return Format(
        "pyarrow.json",
        lambda path, X: _write_lines(path, make(X)),
        lambda path: _to_matrix(pyarrow.json.read_json(path)),
        share=0.1,
    )


FORMATS = {
    "dense.npz": Format("numpy.load", np.savez, lambda path: np.load(path)["arr_0"]),
    "compressed.npz": Format("numpy.load", np.savez_compressed, lambda path: np.load(path)["arr_0"], share=0.2),
    "sparse.npz": Format(
        "scipy.sparse.load_npz",
        lambda path, X: scipy.sparse.save_npz(path, scipy.sparse.csr_array(X * (X > 1.5))),
        scipy.sparse.load_npz,
        as_source,
    ),
    "rows.fvecs": Format("numpy.fromfile", _write_vecs, functools.partial(_read_vecs, dtype="f4")),
    "rows.bvecs": Format(
        "numpy.fromfile", lambda path, X: _write_vecs(path, _as_bytes(X)), functools.partial(_read_vecs, dtype="u1")
    ),
    "rows.fbin": Format("numpy.fromfile", _write_bin, functools.partial(_read_bin, dtype="f4")),
    "rows.u8bin": Format(
        "numpy.fromfile", lambda path, X: _write_bin(path, _as_bytes(X)), functools.partial(_read_bin, dtype="u1")
    ),
    "plain.h5": Format("h5py", _write_hdf5, _read_hdf5),
    "gzip.h5": Format("h5py", functools.partial(_write_hdf5, compression="gzip"), _read_hdf5, share=0.2),
    "rows.safetensors": Format(
        "safetensors",
        lambda path, X: safetensors.numpy.save_file({"X": X}, path),
        lambda path: safetensors.numpy.load_file(path)["X"],
    ),
    "vectors.arrow": _arrow(_vectors, "uncompressed"),
    "vectors.feather": _arrow(_vectors, "lz4"),
    "columns.feather": _arrow(_columns, "lz4"),
    "vectors.jsonl": _lines(_vectors),
    "columns.jsonl": _lines(_columns),
    "columns.xlsx": Format(
        "python-calamine", lambda path, X: write_table(path, as_table(_columns(X)), {}), _read_sheet, share=0.01
    ),
}


def compare(path: Path, form: Format, X: np.ndarray, repeats: int) -> None:
    form.write(path, X[: max(8, int(form.share * len(X)))])
    if (form.ours(path) != form.theirs(path)).sum():
        raise AssertionError(f"{path.name} is read otherwise than by {form.library}")
    # Taking turns spreads any other load on the machine over both.
    turns = [[timed(functools.partial(read, path))[0] for read in (form.theirs, form.ours)] for _ in range(repeats)]
    theirs, ours = np.min(turns, axis=0)
    cells = [f"{path.stat().st_size / 1e6:.0f}", f"{1e3 * theirs:.1f}", f"{1e3 * ours:.1f}", f"{ours / theirs:.2f}"]
    print(f"| {path.name} | {form.library} | {' | '.join(cells)} |", flush=True)
    path.unlink()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks formats", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--megabytes", type=positive, default=100)
    parser.add_argument("--only", nargs="+", choices=FORMATS, default=list(FORMATS), metavar="NAME")
    parser.add_argument("--repeats", type=positive, default=5)
    parser.add_argument("--folder", type=Path, help="where to put the temporary files")
    options = parser.parse_args(arguments)

    X = np.random.default_rng(0).standard_normal((options.megabytes * 10**6 // (4 * WIDTH), WIDTH), np.float32)
    print("| File | Library | MB | Its ms | Our ms | Times as long |\n|---|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for name in options.only:
            compare(Path(folder) / name, FORMATS[name], X, options.repeats)
