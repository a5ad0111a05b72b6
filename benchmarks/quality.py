"""How near the best known SSE each method gets, and whether it finds the true clusters.

    python -m benchmarks quality DATA_FOLDER [--seeds 10] [--only birch2] [--device cpu] [--cpu-time]

DATA_FOLDER holds best_sse.csv, with the columns file, k and sse. Each file is rows of numbers; under mssc/ the first
line gives the shape. NAME.labels0.gz beside NAME.data.gz holds the true classes. bkmeans runs if it is installed.

A cell is the median SSE above the best known, the runs that found every true cluster, and the median time.
"""

import argparse
import csv
import importlib.util
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sklearn.cluster
from scipy.spatial.distance import cdist

import gpu_kmeans


class Case(NamedTuple):
    name: str
    X: np.ndarray
    k: int
    best_sse: float
    true_centers: np.ndarray | None


class Score(NamedTuple):
    excess: float
    found: int
    judged: int  # runs on data with true classes
    seconds: float

    def __str__(self) -> str:
        found = f" {self.found}/{self.judged}," if self.judged else ""
        return f"{round(self.excess, 5) + 0.0:.3%},{found} {1e3 * self.seconds:,.0f} ms"


def read_cases(folder: Path, only: Sequence[str] | None) -> Iterator[Case]:
    for line in csv.DictReader((folder / "best_sse.csv").read_text().splitlines()):
        path = folder / line["file"]
        name = path.name.split(".")[0]
        if only and name not in only:
            continue
        X, classes = np.loadtxt(path, skiprows=int(path.parent.name == "mssc")), path.with_name(f"{name}.labels0.gz")
        centers = None
        if classes.exists():
            truth = np.loadtxt(classes, int)
            centers = np.array([X[truth == label].mean(axis=0) for label in np.unique(truth)])
        yield Case(name, X, int(line["k"]), float(line["sse"]), centers)


def methods(device: str) -> dict[str, Callable[..., Any]]:
    ours = partial(gpu_kmeans.KMeans, device=device)
    table = {
        "ours": ours,
        "ours, breathing": partial(ours, algorithm="breathing"),
        "ours, bisecting": partial(gpu_kmeans.BisectingKMeans, device=device),
        "ours, bisecting then Lloyd": partial(ours, init="bisecting"),
        "scikit-learn": sklearn.cluster.KMeans,
        "scikit-learn, 10 runs": partial(sklearn.cluster.KMeans, n_init=10),
        "scikit-learn, bisecting": sklearn.cluster.BisectingKMeans,
    }
    if importlib.util.find_spec("bkmeans"):
        table["bkmeans"] = importlib.import_module("bkmeans").BKMeans
    return table


def finds_every_cluster(centers: np.ndarray, true_centers: np.ndarray) -> bool:
    """Whether the centroid index is 0: every centre on either side is the nearest of one on the other."""
    table = cdist(centers, true_centers)
    return len(set(table.argmin(axis=0))) == len(centers) and len(set(table.argmin(axis=1))) == len(true_centers)


def score(method: Callable[..., Any], case: Case, seeds: int, clock: Callable[[], float]) -> Score:
    excesses, times, verdicts = [], [], []
    for seed in range(seeds):
        start = clock()
        model = method(n_clusters=case.k, random_state=seed).fit(case.X)
        times.append(clock() - start)
        excesses.append(((case.X - model.cluster_centers_[model.labels_]) ** 2).sum() / case.best_sse - 1)
        if case.true_centers is not None:
            verdicts.append(finds_every_cluster(model.cluster_centers_, case.true_centers))
    return Score(float(np.median(excesses)), sum(verdicts), len(verdicts), float(np.median(times)))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks quality", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="data sets, by file name up to the first dot")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for a busy machine")
    options = parser.parse_args(arguments)
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    try:
        cases = list(read_cases(options.folder, options.only))
    except OSError as error:
        parser.error(str(error))
    if not cases:
        parser.error("best_sse.csv lists no such data set")
    clock = time.process_time if options.cpu_time else time.perf_counter

    table, scores = methods(options.device), []
    print("| Data | k |", " | ".join(table), "|\n|---" + "|---:" * (len(table) + 1) + "|")
    for case in cases:
        scores.append([score(method, case, options.seeds, clock) for method in table.values()])
        print(f"| {case.name} | {case.k} |", " | ".join(map(str, scores[-1])), "|", flush=True)
    totals = [
        Score(excess / len(cases), int(found), int(judged), seconds)
        for excess, found, judged, seconds in np.sum(scores, axis=0)
    ]
    print("| Mean SSE, all runs, summed time | |", " | ".join(map(str, totals)), "|")
