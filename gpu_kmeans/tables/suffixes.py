"""The formats that files' names stand for."""

from __future__ import annotations

from gpu_kmeans.files.paths import PARQUET_FORMATS, FilePath, format_of

ARROW_FORMATS = (".arrow", ".arrows", ".feather", ".ipc")
HDF5_FORMATS = (".h5", ".hdf5", ".hdf")
JSON_FORMATS = (".jsonl", ".ndjson", ".json")
WORKBOOK_FORMATS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# With the type of their values.
VECS_FORMATS = {".fvecs": "<f4", ".bvecs": "u1"}
BIN_FORMATS = {".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1"}

# A folder of several formats stands for the files of the first.
SHARD_FORMATS = {
    ".npy": (".npy",),
    "Parquet": PARQUET_FORMATS,
    "Arrow": ARROW_FORMATS,
    **{suffix: (suffix,) for suffix in (*VECS_FORMATS, *BIN_FORMATS)},
    "HDF5": HDF5_FORMATS,
    "safetensors": (".safetensors",),
    ".npz": (".npz",),
}

FROM_PYTORCH = "convert it with numpy.save('rows.npy', torch.load(FILE, weights_only=True).float().numpy(force=True))"
FROM_PICKLE = "if you trust it, load it in Python and save it with numpy.save or DataFrame.to_parquet"
_PICKLE_FORMATS = {
    **dict.fromkeys((".pt", ".pth", ".ckpt"), FROM_PYTORCH),
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), FROM_PICKLE),
}


def shard_format(path: FilePath) -> str | None:
    """The key of `SHARD_FORMATS` for a file that can be a shard."""
    if format_of(path) in PARQUET_FORMATS:  # which alone may name its compression
        return "Parquet"
    return next((name for name, suffixes in SHARD_FORMATS.items() if path.suffix.lower() in suffixes), None)


def is_columnar(path: FilePath) -> bool:
    """Whether a file has named columns, of which some can be read without the others."""
    return shard_format(path) in ("Parquet", "Arrow")


def refuse_pickle(path: FilePath) -> None:
    if cure := _PICKLE_FORMATS.get(format_of(path)):
        raise ValueError(f"{format_of(path)} files are pickles, which can run code, and are not read: {cure}")
