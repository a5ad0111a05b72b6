"""A partition's cache, on an executor that gives each task to any one of its Python workers.

Loaded blocks are cached in each worker. Per-row arrays, such as the last labels, go to the executor's own folder as
well, so that a worker which did not run the step before need not repeat it.
"""

import os
import pickle
import shutil
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gpu_kmeans.distributed.cluster import WorkerCache

# Of stored rows in one Python worker; with packed copies and per-row state it holds two or three times as much.
CACHE_BYTES = 1 << 28

# By fit, partition and GPU: a block that lies on one card is of no use to a task that was given another.
_cached: OrderedDict[tuple[str, int, int | None], tuple[WorkerCache, int]] = OrderedDict()


def _local_folder() -> Path:
    """The executor's scratch folder, which Spark removes with it, unlike a standalone cluster's work folder."""
    return Path(os.environ["SPARK_LOCAL_DIRS"].split(",")[0])


def _folder(fit: str, number: int) -> Path:
    return _local_folder() / f"gpu-kmeans-{fit}-{number}"


def _abandoned_mark(fit: str) -> Path:
    return _local_folder() / f"abandoned-{fit}"


def deposit_of(fit: str, number: int) -> Path:
    return _folder(fit, number) / "rows"


def deposit(fit: str, number: int, rows: Any) -> None:
    _folder(fit, number).mkdir(exist_ok=True)
    _write(deposit_of(fit, number), lambda stream: pickle.dump(rows, stream, protocol=5))
    if _abandoned_mark(fit).exists():  # a task can outlive its failed job
        discard(fit)


def discard(fit: str) -> None:
    """Remove all that this executor holds for a fit."""
    for folder in _local_folder().glob(f"gpu-kmeans-{fit}-*"):
        shutil.rmtree(folder, ignore_errors=True)
    for key in [key for key in _cached if key[0] == fit]:
        del _cached[key]


def abandon(fit: str) -> None:
    """As `discard`, while some of the fit's tasks may still be running."""
    _abandoned_mark(fit).touch()
    discard(fit)


@contextmanager
def cache_of(fit: str, number: int, gpu: int | None, n_bytes: int) -> Iterator[WorkerCache]:
    """The cache for a partition of `n_bytes`. Whatever fails to be shared is made again, so no such failure matters."""
    cache = _cached.pop((fit, number, gpu), ({}, 0))[0]
    while _cached and n_bytes + sum(size for _, size in _cached.values()) > CACHE_BYTES:
        _cached.popitem(last=False)
    folder = _folder(fit, number)
    for file in folder.glob("*.npy"):
        with suppress(OSError):
            cache.setdefault(int(file.stem), np.asarray(np.load(file, mmap_mode="r")))
    yield cache
    with suppress(OSError):
        _share(cache, folder)
    if cache:
        _cached[fit, number, gpu] = cache, n_bytes


def _share(cache: WorkerCache, folder: Path) -> None:
    arrays = {folder / f"{key}.npy": value for key, value in cache.items() if isinstance(value, np.ndarray)}
    present = set(folder.glob("*.npy"))
    for file in present - arrays.keys():
        file.unlink()
    for file in arrays.keys() - present:
        _write(file, partial(np.save, arr=arrays[file]))


def _write(file: Path, write: Callable[[BinaryIO], None]) -> None:
    unfinished = file.with_suffix(f".{os.getpid()}")
    with unfinished.open("wb") as stream:
        write(stream)
    unfinished.replace(file)
