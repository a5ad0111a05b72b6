"""`train`, and the model that it returns."""

from contextlib import closing
from functools import partial
from typing import Any, Self

import numpy as np
from pyspark import RDD
from pyspark.sql import DataFrame

from gpu_kmeans.distributed.portable import PortableModel
from gpu_kmeans.distributed.spark_cluster import SparkCluster
from gpu_kmeans.distributed.spark_vectors import from_vectors
from gpu_kmeans.estimators.bisecting import BisectingKMeans
from gpu_kmeans.estimators.kmeans import KMeans
from gpu_kmeans.estimators.loading import load
from gpu_kmeans.inputs.exchange import device_name, is_spark
from gpu_kmeans.spark.labelling import label_column, label_vectors
from gpu_kmeans.storage.archive import FileOrName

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
    """Cluster Spark's data on its executors. The rows are never collected.

    Parameters
    ----------
    data : pyspark.RDD or pyspark.sql.DataFrame
        An RDD of vectors, or a DataFrame with a column of vectors or arrays.
    k : int
        The number of clusters.
    max_iterations : int, default=100
        The most iterations of a run.
    algorithm : {"lloyd", "breathing", "bisecting"}, default="lloyd"
        "bisecting" fits a `BisectingKMeans`, and the others a `KMeans`.
    features_col : str, default="features"
        The column of a DataFrame that holds the rows.
    weight_col : str, optional
        The column of a DataFrame that holds each row's weight.
    seed : int, optional
        The estimator's `random_state`.
    **parameters
        For the estimator: `init`, `n_init`, `tol`, `metric`, `device`, `checkpoint` and so on.

    Returns
    -------
    model : KMeansModel
        The fitted model.

    Examples
    --------
    >>> from gpu_kmeans.spark import train
    >>> model = train(table, 64, features_col="embedding", seed=0)  # doctest: +SKIP
    >>> model.transform(table).groupBy("prediction").count().show()  # doctest: +SKIP
    """
    if algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm must be one of {', '.join(ALGORITHMS)}, not {algorithm!r}.")
    estimator = BisectingKMeans() if algorithm == "bisecting" else KMeans(algorithm=algorithm)
    estimator.set_params(n_clusters=k, max_iter=max_iterations, random_state=seed, **parameters)._validate_params()
    with closing(SparkCluster(data, features_col, weight_col, device=device_name(estimator.device))) as blocks:
        return KMeansModel(estimator.fit(blocks), features_col)


class KMeansModel:
    """A fitted model for use on Spark's data, in the manner of MLlib's.

    Parameters
    ----------
    estimator : KMeans, BisectingKMeans or MiniBatchKMeans
        Any fitted estimator of this package, wherever it was fitted.
    features_col : str, default="features"
        The column of a DataFrame that holds the rows.
    """

    def __init__(self, estimator: Any, features_col: str = "features") -> None:
        self.estimator, self.features_col, self._portable = estimator, features_col, PortableModel(estimator)

    @property
    def centers(self) -> np.ndarray:
        """The centres, as an ndarray of shape (k, n_features)."""
        return self._portable.centers

    @property
    def k(self) -> int:
        """The number of clusters."""
        return len(self.centers)

    @property
    def training_cost(self) -> float:
        """The SSE of the fit, which is the estimator's `inertia_`."""
        return self.estimator.inertia_

    def compute_cost(self, data: Any, weight_col: str | None = None) -> float:
        """Add up the rows' costs under this model.

        Parameters
        ----------
        data : pyspark.RDD or pyspark.sql.DataFrame
            An RDD of vectors, or a DataFrame with a column of vectors or arrays.
        weight_col : str, optional
            The column of a DataFrame that holds each row's weight.

        Returns
        -------
        cost : float
            The weighted sum of squared distances to the centres, or of 1 - cosine for that metric.
        """
        blocks = SparkCluster(data, self.features_col, weight_col, device=self._portable.device, reused=False)
        with closing(blocks):
            return self._portable.cost(blocks)

    def predict(self, x: Any) -> Any:
        """Find the cluster of one vector, or of each vector of an RDD.

        Parameters
        ----------
        x : vector of shape (n_features,), or pyspark.RDD of them
            A vector is a list, a NumPy array, or one of Spark's. For a DataFrame, use `transform`.

        Returns
        -------
        labels : int or pyspark.RDD of int
            An RDD is lazy.
        """
        if isinstance(x, RDD):
            return x.mapPartitions(partial(label_vectors, self._portable))
        if is_spark(x):
            raise TypeError("predict takes one vector or an RDD. Use transform for a DataFrame.")
        return int(self._portable.rebuilt().predict(from_vectors([x]))[0])

    def transform(self, data: DataFrame, prediction_col: str = "prediction") -> DataFrame:
        """Add a column with each row's cluster, lazily.

        Parameters
        ----------
        data : pyspark.sql.DataFrame
            A table with the model's `features_col`.
        prediction_col : str, default="prediction"
            The new column's name, which must not be taken.

        Returns
        -------
        labelled : pyspark.sql.DataFrame
            `data` with one more column, of integers.
        """
        if not isinstance(data, DataFrame):
            raise TypeError(f"transform takes a Spark DataFrame, not {type(data).__name__}. Use predict for an RDD.")
        if taken := [name for name in data.columns if name.lower() == prediction_col.lower()]:  # as Spark compares
            raise ValueError(f"The DataFrame already has a column {taken[0]!r}. Give another prediction_col.")
        return data.withColumn(prediction_col, label_column(self._portable, data, self.features_col))

    def save(self, path: FileOrName) -> None:
        """Write the estimator to a file, for `KMeansModel.load` or `gpu_kmeans.load`.

        Parameters
        ----------
        path : str, path-like or binary file
            A file on the driver, a URL, or a file object.
        """
        self.estimator.save(path)

    @classmethod
    def load(cls, path: FileOrName, features_col: str = "features", **parameters: Any) -> Self:
        """Open any saved model of this package for use on Spark.

        Parameters
        ----------
        path : str, path-like or binary file
            A file on the driver, a URL, or a file object.
        features_col : str, default="features"
            The column of a DataFrame that holds the rows.
        **parameters
            Replace saved parameters, as in `gpu_kmeans.load`.

        Returns
        -------
        model : KMeansModel
            The fitted model.
        """
        return cls(load(path, **parameters), features_col)
