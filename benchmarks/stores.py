"""Time passes over shards in an S3 server on loopback, beside a plain download and beside local files.

    python -m benchmarks stores [--megabytes 1000] [--shards 8] [--format npy]

It needs the s3 extra, and rclone as the server. A pass reads every row, as a streamed fit does, and computes nothing.
The first includes listing and opening the shards. So does `predict`, which streams them past 8 centres. The plain
downloads save the same objects to the local disk.
"""

from __future__ import annotations

import argparse
import shutil
import tempfile
import urllib.request
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from benchmarks.s3_server import KEY, SECRET, pointed_at, s3_server, why_unavailable
from benchmarks.timing import timed
from gpu_kmeans import KMeans, open_shards
from gpu_kmeans.backends.block import runs_of
from gpu_kmeans.backends.staging import stream
from gpu_kmeans.datasets.source import RowSource
from gpu_kmeans.files.disk_cache import scratch_folder

WIDTH, WINDOW_BYTES = 256, 1 << 25
PLAIN = ("plain download: s3fs get", "plain download: urllib, a thread for each object")


def write_shards(folder: Path, megabytes: int, count: int, kind: str) -> None:
    random = np.random.default_rng(0)
    for number in range(count):
        rows = random.random((megabytes * 10**6 // (4 * WIDTH * count), WIDTH), np.float32)
        if kind == "npy":
            np.save(folder / f"part-{number}.npy", rows)
        else:
            cells = pa.table({"vector": pa.FixedSizeListArray.from_arrays(rows.ravel(), WIDTH)})
            pyarrow.parquet.write_table(cells, folder / f"part-{number}.parquet", 1 << 14, use_dictionary=False)


def one_pass(rows: RowSource) -> RowSource:
    deque(stream(np, rows, runs_of(len(rows), WINDOW_BYTES // rows.row_bytes)), maxlen=0)
    return rows


def download(urls: Sequence[str], folder: str) -> None:
    def save(number: int, url: str) -> None:
        with urllib.request.urlopen(url) as answer, open(f"{folder}/{number}", "wb") as file:
            shutil.copyfileobj(answer, file, 1 << 20)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(save, range(len(urls)), urls))


def signed_urls(system: Any) -> list[str]:
    signer = type(system)(key=KEY, secret=SECRET, config_kwargs={"signature_version": "s3v4"})
    return [signer.url(key) for key in system.find("bucket/shards")]


def measure(system: Any, local: Path) -> dict[str, float]:
    """The seconds that each way takes."""
    seconds, urls = {}, signed_urls(system)
    downloads: list[Callable[[str], object]] = [partial(system.get, "bucket/shards/*"), partial(download, urls)]
    for name, fetch in zip(PLAIN, downloads, strict=True):
        with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
            seconds[name] = timed(partial(fetch, f"{folder}/"))[0]
    seconds["first pass"], remote = timed(lambda: one_pass(open_shards("s3://bucket/shards")))
    seconds["later pass"] = timed(partial(one_pass, remote))[0]
    seconds["pass over local files"] = timed(partial(one_pass, open_shards(local)))[0]
    del remote
    model = KMeans.from_centers(np.eye(8, WIDTH, dtype=np.float32)).set_params(device="cpu", memory_limit="200MB")
    for name, shards in (("predict from local files", local), ("predict from the server", "s3://bucket/shards")):
        seconds[name] = timed(partial(model.predict, shards))[0]
    return seconds


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks stores", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--shards", type=int, default=8)
    parser.add_argument("--format", choices=["npy", "parquet"], default="npy")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(arguments)
    if reason := why_unavailable():
        parser.error(f"it {reason}")

    with (
        tempfile.TemporaryDirectory(dir=scratch_folder()) as name,
        s3_server() as endpoint,
        pointed_at(endpoint) as system,
    ):
        write_shards(folder := Path(name), options.megabytes, options.shards, options.format)
        n_bytes = sum(path.stat().st_size for path in folder.iterdir())
        system.mkdir("bucket")
        for path in folder.iterdir():
            system.put_file(str(path), f"bucket/shards/{path.name}")
        rounds = [measure(system, folder) for _ in range(options.repeats)]
    rates = {name: n_bytes / 1e6 / min(each[name] for each in rounds) for name in rounds[0]}
    print(f"{n_bytes / 1e6:,.0f} MB in {options.shards} {options.format} shards")
    for name, rate in rates.items():
        print(f"{name:52}{rate:8,.0f} MB/s")
    for name in PLAIN:
        print(f"first pass / {name}: {rates['first pass'] / rates[name]:.0%}")
    print(f"later pass / pass over local files: {rates['later pass'] / rates['pass over local files']:.0%}")
