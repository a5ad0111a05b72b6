"""Time fits with and without a checkpoint, and the return of a finished one.

    python -m benchmarks checkpoints [--workloads cpu6 cpu9] [--iterations 200] [--device cpu] [--folder DIR]

Each workload is fitted by Lloyd's algorithm from memory and from shards, and bisected. Two fits differ by a few per
cent by chance, so the time in the checksums and in the saves is also measured directly.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from sklearn.base import clone

from benchmarks.workloads import WORKLOADS, write_shards
from gpu_kmeans import BisectingKMeans, KMeans
from gpu_kmeans.datasets.placement import ROW_STATE_BYTES
from gpu_kmeans.storage.checkpoint import Checkpoint
from gpu_kmeans.storage.fingerprint import Fingerprint


@contextmanager
def timing(owner: type, name: str, clock: Callable[[], float]) -> Iterator[list[float]]:
    method, durations = getattr(owner, name), []

    def timed(*arguments: Any) -> Any:
        start = clock()
        result = method(*arguments)
        durations.append(clock() - start)
        return result

    with mock.patch.object(owner, name, timed):
        yield durations


def measure(model: Any, X: Any, folder: Path, clock: Callable[[], float]) -> str:
    def seconds(checkpoint: Path | None) -> float:
        start = clock()
        clone(model).set_params(checkpoint=checkpoint).fit(X)
        return clock() - start

    clone(model).set_params(max_iter=1).fit(X)  # compiles kernels, and fills the page cache
    plain = seconds(None)
    with timing(Checkpoint, "_save", clock) as saves, timing(Fingerprint, "record", clock) as checksums:
        kept = seconds(folder)
    shares = f"{sum(checksums) / kept:9.1%} {sum(saves) / kept:7.1%} {len(saves):6}"
    return f"{plain:8.2f} {kept:10.2f} {shares} {seconds(folder):9.3f}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks checkpoints",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["cpu4", "cpu6", "cpu8"])
    parser.add_argument("--iterations", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--folder", help="where to write: the disk that is to be measured")
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for a busy machine")
    options = parser.parse_args(argv)
    clock = time.process_time if options.cpu_time else time.perf_counter
    for workload in map(WORKLOADS.__getitem__, options.workloads):
        X = workload.generate()
        common = {"max_iter": options.iterations, "tol": 0, "n_init": 1, "random_state": 0, "device": options.device}
        limit = 2 * ROW_STATE_BYTES * len(X) + X.nbytes // 4
        print(f"\n{workload}\n{'':10} plain, s checkpoint checksums  saving  saves  finished")
        with tempfile.TemporaryDirectory(dir=options.folder) as name:
            shards = write_shards(Path(name), X)
            fits = {
                "resident": (KMeans(workload.clusters, **common), X),
                "bisecting": (BisectingKMeans(workload.clusters, **common), X),
                "shards": (KMeans(workload.clusters, memory_limit=limit, **common), shards),
            }
            for title, (model, rows) in fits.items():
                print(f"{title:10} {measure(model, rows, Path(name, title), clock)}", flush=True)
