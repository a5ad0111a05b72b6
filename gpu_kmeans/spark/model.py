"""`train`, and the model that it returns."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark import RDD, TaskContext
from pyspark.sql import DataFrame, functions, types

from gpu_kmeans.distributed.fitting import placed, renumbered
from gpu_kmeans.distributed.portable import PortableModel
from gpu_kmeans.distributed.spark_cluster import SparkCluster, batches, features_of
from gpu_kmeans.distributed.spark_vectors import from_column, from_vectors
from gpu_kmeans.estimators.bisecting import BisectingKMeans
from gpu_kmeans.estimators.kmeans import KMeans
from gpu_kmeans.estimators.loading import load
from gpu_kmeans.files.paths import PathLike
from gpu_kmeans.inputs.exchange import is_spark, to_numpy

ALGORITHMS = ("lloyd", "breathing", "bisecting")


def train(
    data: Any,
    k: int,
    max_iterations: int = 100,
    *,
    algorithm: str = "lloyd",
    features_col: str = "features",
    weight_col: str | None = None,
    seed: int | None = None,
    **parameters: Any,
) -> "KMeansModel":
    """Cluster an RDD of vectors, or a DataFrame's column of vectors or arrays, on the executors.

    `algorithm` is "lloyd", "breathing" or "bisecting". `parameters` are those of `KMeans`, or of `BisectingKMeans`
    for "bisecting": `init`, `n_init`, `tol`, `metric`, `device` and so on.
    """
    if algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm must be one of {', '.join(ALGORITHMS)}, not {algorithm!r}.")
    estimator = BisectingKMeans() if algorithm == "bisecting" else KMeans(algorithm=algorithm)
    estimator.set_params(n_clusters=k, max_iter=max_iterations, random_state=seed, **parameters)._validate_params()
    with closing(SparkCluster(data, features_col, weight_col)) as blocks:
        return KMeansModel(estimator.fit(blocks), features_col)


class KMeansModel:
    """Any fitted `estimator` of this package, for use on Spark's data. A DataFrame's rows are in `features_col`."""

    def __init__(self, estimator: Any, features_col: str = "features") -> None:
        self.estimator, self.features_col, self._portable = estimator, features_col, PortableModel(estimator)

    @property
    def centers(self) -> np.ndarray:
        """The (k, features) centres."""
        return self._portable.centers

    @property
    def k(self) -> int:
        return len(self.centers)

    @property
    def training_cost(self) -> float:
        return self.estimator.inertia_

    def compute_cost(self, data: Any, weight_col: str | None = None) -> float:
        """The within-set sum of squared errors of an RDD or a DataFrame (of 1 - cosine, for that metric)."""
        with closing(SparkCluster(data, self.features_col, weight_col, reused=False)) as blocks:
            return self._portable.cost(blocks)

    def predict(self, x: Any) -> Any:
        """The cluster of one vector, or a lazy RDD of the clusters of an RDD's vectors."""
        if isinstance(x, RDD):
            return x.mapPartitions(partial(_predict_rows, self._portable))
        if is_spark(x):
            raise TypeError("predict takes one vector or an RDD. Use transform for a DataFrame.")
        return int(self._portable.rebuilt().predict(from_vectors([x]))[0])

    def transform(self, data: DataFrame, prediction_col: str = "prediction") -> DataFrame:
        """The DataFrame with one more column, lazily: each row's cluster."""
        if not isinstance(data, DataFrame):
            raise TypeError(f"transform takes a Spark DataFrame, not {type(data).__name__}. Use predict for an RDD.")
        if taken := [name for name in data.columns if name.lower() == prediction_col.lower()]:  # as Spark compares
            raise ValueError(f"The DataFrame already has a column {taken[0]!r}. Give another prediction_col.")
        return data.withColumn(prediction_col, _predictor(self._portable)(features_of(data, self.features_col)))

    def save(self, path: PathLike) -> None:
        """Write the estimator to a file on the driver, for `KMeansModel.load` or `gpu_kmeans.load`."""
        self.estimator.save(path)

    @classmethod
    def load(cls, path: PathLike, features_col: str = "features", **parameters: Any) -> Self:
        return cls(load(path, **parameters), features_col)


def _labelled(model: PortableModel, parts: Iterable[Any], convert: Callable[[Any], Any]) -> Iterator[np.ndarray]:
    """The labels of each batch of a partition that has rows."""
    estimator, first_row = model.rebuilt(), 0
    for part in filter(len, parts):
        try:
            yield to_numpy(estimator.predict(convert(part)))
        except ValueError as refusal:
            task = TaskContext.get()
            raise placed(renumbered(refusal, first_row), task.partitionId() if task else 0, np.nan) from None
        first_row += len(part)


def _predict_rows(model: PortableModel, rows: Iterable[Any]) -> Iterator[int]:
    for labels in _labelled(model, batches(rows), from_vectors):
        yield from labels.tolist()


def _predictor(model: PortableModel) -> Any:
    """A function of the features' column alone, since Arrow cannot carry every other column."""

    def predict(parts: Iterator[pa.Array]) -> Iterator[pa.Array]:
        for labels in _labelled(model, parts, from_column):
            yield pa.array(labels, pa.int32())

    # Or Spark may move it ahead of a join or filter that removes bad rows, and run it once for each use.
    return functions.arrow_udf(predict, types.IntegerType()).asNondeterministic()
