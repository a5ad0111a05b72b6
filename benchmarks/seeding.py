"""What each seeding costs, in Lloyd iterations, and the SSE that it leads to beside greedy k-means++.

    python -m benchmarks.seeding [--device cpu] [--seeds 3] [--cpu-time]

The SSE is that after at most 20 iterations. The last column is the share of 16 distant clusters, of 5 rows each, that
end up with a centre of their own.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.workloads import WORKLOADS, Workload
from gpu_kmeans.algorithms.lloyd import Stopping, lloyd
from gpu_kmeans.algorithms.seeding import SEEDINGS
from gpu_kmeans.backends.select import describe_backend, import_cupy
from gpu_kmeans.datasets.resident import Dataset
from gpu_kmeans.estimators.inputs import check_rows, opened

GPU_SHAPES = [*(WORKLOADS[name] for name in "DEF"), Workload("wide", "mix", 4_000_000, 128, 65_536)]
CPU_SHAPES = [
    *(Workload("reduced", kind, 50_000, 128, 256) for kind in ("mix", "noise", "blobs")),
    Workload("narrow", "mix", 100_000, 3, 256),
]
INITS = ["k-means++", "k-means||", "bisecting"]
ITERATIONS = 20
MOST_PLUSPLUS_CLUSTERS = 4096  # it makes a pass over the rows for each
DISTANT_CLUSTERS, DISTANT_ROWS = 16, 5


def distant_clusters(n_rows: int, n_features: int) -> np.ndarray:
    """A few tight clusters, on a circle or a sphere well outside the `n_rows` Gaussian rows that follow them."""
    random = np.random.default_rng(0)
    angles = np.arange(DISTANT_CLUSTERS) * 2 * np.pi / DISTANT_CLUSTERS
    places = random.normal(size=(DISTANT_CLUSTERS, n_features))
    places[:, :2] = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    places *= 4 * np.sqrt(n_features) / np.linalg.norm(places, axis=1, keepdims=True)
    small = random.normal(places.repeat(DISTANT_ROWS, axis=0), 0.05)
    return np.concatenate([small, random.normal(size=(n_rows, n_features))]).astype(np.float32)


def share_found(labels: np.ndarray) -> float:
    """The share of `distant_clusters` that have a cluster nearly to themselves."""
    own = labels[: DISTANT_CLUSTERS * DISTANT_ROWS : DISTANT_ROWS]
    return float((np.bincount(labels)[own] < 2 * DISTANT_ROWS).mean())


def measure(data: Dataset, k: int, init: str, seed: int, clock: Callable[[], float]) -> list[float]:
    """Seconds to seed, seconds for an iteration, the final SSE, and the share of distant clusters found."""
    start = clock()
    centers = SEEDINGS[init](data, k, [np.random.RandomState(seed)])
    seeded = clock()
    found = lloyd(data, centers, Stopping(ITERATIONS))
    iteration = (clock() - seeded) / found.n_iter[0]
    return [seeded - start, iteration, found.sse[0], share_found(data.backend.to_host(found.labels))]


def compare(X: Any, k: int, device: str, seeds: int, clock: Callable[[], float]) -> dict[str, np.ndarray]:
    figures = {}
    with opened(check_rows(X), k, device=device) as data:
        for init in INITS if k <= MOST_PLUSPLUS_CLUSTERS else INITS[1:]:
            if device != "cpu":
                measure(data, k, init, 0, clock)  # compiles the kernels
            figures[init] = np.mean([measure(data, k, init, seed, clock) for seed in range(seeds)], axis=0)
    return figures


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for a busy machine")
    options = parser.parse_args(arguments)
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    info = describe_backend(options.device)
    if options.device == "cuda" and info.device == "cpu":
        parser.error(f"{info.reason}. {info.cure}")
    xp = np if info.device == "cpu" else import_cupy()

    def clock() -> float:
        if xp is not np:
            xp.cuda.runtime.deviceSynchronize()
        return time.process_time() if options.cpu_time else time.perf_counter()

    def report(title: str, X: Any, k: int, distant: bool) -> None:
        figures = compare(X, k, info.device, options.seeds, clock)
        for init, (seconds, iteration, sse, found) in figures.items():
            excess = f"{sse / figures[INITS[0]][2] - 1:+.2%}" if INITS[0] in figures else ""
            name = "`" + init.replace("|", r"\|") + "`"
            cells = [title, name, f"{1e3 * seconds:,.1f}", f"{seconds / iteration:.1f}", f"{sse:.6g}", excess]
            print("|", " | ".join([*cells, f"{found:.0%}" if distant else ""]), "|", flush=True)
            title = ""

    print(f"On {info.card or 'the CPU'}.\n")
    print("| Data | `init` | ms | In iterations | SSE | Above k-means++ | Found |\n|---|---" + "|---:" * 5 + "|")
    for workload in CPU_SHAPES if xp is np else GPU_SHAPES:
        report(str(workload), workload.generate(xp), workload.clusters, distant=False)
    for n_features in (2, 32):
        report(f"distant: 20,080 x {n_features}, k=128", distant_clusters(20_000, n_features), 128, distant=True)


if __name__ == "__main__":
    main()
