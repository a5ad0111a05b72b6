"""Time Lloyd iterations on two local workers beside dask-ml and MLlib: python -m benchmarks scale_out

Both sides get the same data, already held by the cluster, and one short fit to warm up. CPU seconds are those of this
process and all its descendants, and say more than the clock does on a busy machine.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet
from sklearn.metrics import pairwise_distances_argmin_min

import gpu_kmeans
from benchmarks.clusters import local_dask, local_spark
from benchmarks.workloads import Workload

Fits = dict[str, Callable[[int], tuple[int, np.ndarray]]]
"""By library: from the most iterations, to the iterations made and the centres."""


def _on_dask(X: np.ndarray, k: int, n_blocks: int) -> Iterator[Fits]:
    import dask.array as da
    from dask_ml.cluster import KMeans
    from distributed import wait

    def fit(estimator: type, iterations: int) -> tuple[int, np.ndarray]:
        model = estimator(k, init=X[:k].copy(), max_iter=iterations, tol=0).fit(rows)
        return model.n_iter_, model.cluster_centers_

    with local_dask() as client:
        parts = np.array_split(X, n_blocks)
        held = zip(client.scatter(parts), parts, strict=True)
        rows = da.concatenate([da.from_delayed(future, part.shape, X.dtype) for future, part in held]).persist()
        wait(rows)
        yield {"gpu_kmeans": partial(fit, gpu_kmeans.KMeans), "dask-ml": partial(fit, KMeans)}


def _on_spark(X: np.ndarray, k: int, n_blocks: int) -> Iterator[Fits]:
    """MLlib's DataFrame interface takes no starting centres, so both sides start from random rows."""
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.functions import array_to_vector

    from gpu_kmeans.spark import train

    def ours(iterations: int) -> tuple[int, np.ndarray]:
        model = train(table, k, iterations, init="random", n_init=1, tol=0, seed=0)
        return model.estimator.n_iter_, model.centers

    def theirs(solver: str, iterations: int) -> tuple[int, np.ndarray]:
        model = KMeans(k=k, maxIter=iterations, initMode="random", tol=0, seed=0, solver=solver).fit(table)
        return model.summary.numIter, np.array(model.clusterCenters())

    with local_spark(memory="2g") as spark, tempfile.TemporaryDirectory() as folder:
        for number, part in enumerate(np.array_split(X, n_blocks)):
            column = pa.FixedSizeListArray.from_arrays(part.ravel(), X.shape[1])
            pyarrow.parquet.write_table(pa.table({"row": column}), f"{folder}/{number}.parquet")
        table = (
            spark.read.parquet(folder).repartition(n_blocks).select(array_to_vector("row").alias("features")).cache()
        )
        table.count()
        yield {
            "gpu_kmeans": ours,
            **{f"MLlib, {solver} solver": partial(theirs, solver) for solver in ("row", "block")},
        }


def _cpu_seconds() -> float:
    total = 0.0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def main(arguments: Sequence[str] | None = None) -> None:
    clusters = {"dask": _on_dask, "spark": _on_spark}
    parser = argparse.ArgumentParser(prog="python -m benchmarks scale_out", description=__doc__)
    parser.add_argument("--on", nargs="+", choices=clusters, default=list(clusters))
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--columns", type=int, default=64)
    parser.add_argument("-k", type=int, default=256)
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--blocks", type=int, default=2)
    options = parser.parse_args(arguments)

    workload = Workload("Rows", "mix", options.rows, options.columns, options.k, "float64")
    X = workload.generate()
    print(f"{workload}, in {options.blocks} blocks\n")
    print("| Cluster | Library | Iterations | Seconds | CPU seconds | SSE |\n|---|---|---|---|---|---|")
    for name in options.on:
        for fits in clusters[name](X, options.k, options.blocks):
            for library, fit in fits.items():
                fit(1)
                start, used = time.perf_counter(), _cpu_seconds()
                iterations, centers = fit(options.iterations)
                seconds, used = time.perf_counter() - start, _cpu_seconds() - used
                sse = (pairwise_distances_argmin_min(X, centers)[1] ** 2).sum()
                print(f"| {name} | {library} | {iterations} | {seconds:.2f} | {used:.2f} | {sse:.1f} |", flush=True)
