"""A partition's shelf, on an executor that gives each task to any one of its Python workers.

Loaded blocks are cached in each worker. Per-row arrays, such as the last labels, go to the executor's own folder as
well, so that a worker which did not run the step before need not repeat it.
"""

import os
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from pyspark import SparkFiles

from gpu_kmeans.datasets.distributed.lineage import Shelf

# Of stored rows in one Python worker; with packed copies and per-row state it holds two or three times as much.
CACHE_BYTES = 1 << 28

_cached: OrderedDict[tuple[str, int], tuple[Shelf, int]] = OrderedDict()


@contextmanager
def shelf_of(fit: str, number: int, n_bytes: int) -> Iterator[Shelf]:
    """The shelf for a partition of `n_bytes`. Whatever fails to be shared is made again, so no such failure matters."""
    shelf = _cached.pop((fit, number), ({}, 0))[0]
    while _cached and n_bytes + sum(size for _, size in _cached.values()) > CACHE_BYTES:
        _cached.popitem(last=False)
    folder = Path(SparkFiles.getRootDirectory(), f"gpu-kmeans-{fit}-{number}")
    for file in folder.glob("*.npy"):
        with suppress(OSError):
            shelf.setdefault(int(file.stem), np.asarray(np.load(file, mmap_mode="r")))
    yield shelf
    with suppress(OSError):
        _share(shelf, folder)
    if shelf:
        _cached[fit, number] = shelf, n_bytes


def _share(shelf: Shelf, folder: Path) -> None:
    arrays = {folder / f"{key}.npy": value for key, value in shelf.items() if isinstance(value, np.ndarray)}
    present = set(folder.glob("*.npy"))
    for file in present - arrays.keys():
        file.unlink()
    for file in arrays.keys() - present:
        folder.mkdir(exist_ok=True)
        unfinished = file.with_suffix(f".{os.getpid()}")
        with unfinished.open("wb") as stream:
            np.save(stream, arrays[file])
        unfinished.replace(file)
    if not shelf:
        folder.rmdir()
