"""An estimator and a model for `pyspark.ml` pipelines, with the parameters of MLlib's `KMeans`."""

from copy import copy
from typing import Any, Self

import numpy as np
from pyspark import keyword_only
from pyspark.ml import Estimator, Model
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import HasFeaturesCol, HasMaxIter, HasPredictionCol, HasSeed, HasTol, HasWeightCol
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
    MLReadable,
    MLWritable,
)
from pyspark.sql import DataFrame

from gpu_kmeans.spark import model as plain
from gpu_kmeans.spark.saving import read_estimator, write_estimator

__all__ = ["KMeans", "KMeansModel"]

_DEFAULTS = {
    "k": 2,
    "maxIter": 20,
    "tol": 1e-4,
    "seed": 0,
    "initMode": "k-means||",
    "distanceMeasure": "euclidean",
    "algorithm": "lloyd",
    "nInit": 1,
    "device": "auto",
}


def _param(name: str, description: str, convert: Any = TypeConverters.toString) -> Param:
    return Param(Params._dummy(), name, description, convert)


def _getter(name: str) -> Any:
    def get(self: Params) -> Any:
        return self.getOrDefault(name)

    get.__doc__ = f"Give the value of `{name}`."
    return get


def _setter(name: str) -> Any:
    def set_value(self: Params, value: Any) -> Params:
        return self._set(**{name: value})

    set_value.__doc__ = f"Set `{name}`, and return this object."
    return set_value


class _KMeansParams(HasFeaturesCol, HasPredictionCol, HasWeightCol, HasMaxIter, HasTol, HasSeed):
    k = _param("k", "the number of clusters", TypeConverters.toInt)
    initMode = _param("initMode", "the seeding: k-means||, k-means++ or random")
    distanceMeasure = _param("distanceMeasure", "euclidean or cosine")
    algorithm = _param("algorithm", "lloyd, breathing or bisecting")
    nInit = _param("nInit", "the number of runs, of which the best is kept", TypeConverters.toInt)
    device = _param("device", "auto, cpu or cuda: where each task computes")

    getK, getInitMode, getDistanceMeasure = _getter("k"), _getter("initMode"), _getter("distanceMeasure")
    getAlgorithm, getNInit, getDevice = _getter("algorithm"), _getter("nInit"), _getter("device")
    setFeaturesCol, setPredictionCol, setDevice = _setter("featuresCol"), _setter("predictionCol"), _setter("device")

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(**_DEFAULTS)


class KMeans(Estimator, _KMeansParams, DefaultParamsReadable, DefaultParamsWritable):
    """`gpu_kmeans.spark.train` as a stage of a `Pipeline`, in the place of `pyspark.ml.clustering.KMeans`.

    Parameters
    ----------
    featuresCol : str, default="features"
        The column of vectors or arrays.
    predictionCol : str, default="prediction"
        The column of clusters that the model adds.
    k : int, default=2
        The number of clusters.
    initMode : {"k-means||", "k-means++", "random"}, default="k-means||"
        The seeding.
    tol : float, default=1e-4
        As in `gpu_kmeans.KMeans`: relative to the variance of the columns.
    maxIter : int, default=20
        The most iterations of a run.
    seed : int, default=0
        Any whole number. The same one gives the same model.
    distanceMeasure : {"euclidean", "cosine"}, default="euclidean"
        The metric.
    weightCol : str, optional
        The column of each row's weight.
    algorithm : {"lloyd", "breathing", "bisecting"}, default="lloyd"
        As in `train`.
    nInit : int, default=1
        The number of runs, of which the best is kept.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Where each task computes. A GPU is the one that Spark gave it.

    Examples
    --------
    >>> from gpu_kmeans.spark.ml import KMeans
    >>> fitted = Pipeline(stages=[assembler, KMeans(k=64)]).fit(table)  # doctest: +SKIP
    >>> fitted.save("hdfs:///models/segments")  # doctest: +SKIP
    """

    setK, setInitMode, setDistanceMeasure = _setter("k"), _setter("initMode"), _setter("distanceMeasure")
    setMaxIter, setTol, setSeed = _setter("maxIter"), _setter("tol"), _setter("seed")
    setWeightCol, setAlgorithm, setNInit = _setter("weightCol"), _setter("algorithm"), _setter("nInit")

    @keyword_only
    def __init__(
        self,
        *,
        featuresCol: str = "features",
        predictionCol: str = "prediction",
        k: int = 2,
        initMode: str = "k-means||",
        tol: float = 1e-4,
        maxIter: int = 20,
        seed: int | None = 0,
        distanceMeasure: str = "euclidean",
        weightCol: str | None = None,
        algorithm: str = "lloyd",
        nInit: int = 1,
        device: str = "auto",
    ) -> None:
        super().__init__()
        self.setParams(**self._input_kwargs)

    def setParams(self, **values: Any) -> Self:
        """Set any of the parameters, and return this object. As in MLlib, None leaves one as it is."""
        return self._set(**{name: value for name, value in values.items() if value is not None})

    def _fit(self, dataset: DataFrame) -> "KMeansModel":
        weight_col = self.getWeightCol() if self.isDefined("weightCol") else None
        trained = plain.train(
            dataset,
            self.getK(),
            self.getMaxIter(),
            algorithm=self.getAlgorithm(),
            features_col=self.getFeaturesCol(),
            weight_col=weight_col or None,
            seed=self.getSeed() % 2**32,  # MLlib's seeds are signed, and have 64 bits
            init=self.getInitMode(),
            n_init=self.getNInit(),
            tol=self.getTol(),
            metric=self.getDistanceMeasure(),
            device=self.getDevice(),
        )
        return self._copyValues(KMeansModel(trained.estimator))


class KMeansModel(Model, _KMeansParams, MLReadable, MLWritable):
    """What `KMeans.fit` returns. Its `transform` adds a column of clusters, lazily.

    Parameters
    ----------
    estimator : KMeans, BisectingKMeans or MiniBatchKMeans
        Any fitted estimator of `gpu_kmeans`, wherever it was fitted.
    """

    def __init__(self, estimator: Any) -> None:
        super().__init__()
        self.estimator = estimator
        self._set(k=plain.KMeansModel(estimator).k)
        if isinstance(estimator.metric, str):
            self._set(distanceMeasure=estimator.metric)

    def clusterCenters(self) -> list[np.ndarray]:
        """Give the k centres, each of shape (n_features,)."""
        return list(self._plain().centers)

    def predict(self, value: Any) -> int:
        """Find the cluster of one vector: a list, a NumPy array, or one of Spark's."""
        return self._plain().predict(value)

    def computeCost(self, dataset: DataFrame) -> float:
        """Add up the rows' squared distances to their centres, or 1 - cosine for that metric. Weights are not used."""
        return self._plain().compute_cost(dataset)

    def write(self) -> DefaultParamsWriter:
        """Give a writer, for any path that Spark can write."""
        return _Writer(self)

    @classmethod
    def read(cls) -> DefaultParamsReader:
        """Give a reader, for any path that Spark can read."""
        return _Reader(cls)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self._plain().transform(dataset, self.getPredictionCol())

    def _plain(self) -> plain.KMeansModel:
        # Copies of this model share the estimator, so the device is not set on that.
        estimator = copy(self.estimator).set_params(device=self.getDevice())
        return plain.KMeansModel(estimator, self.getFeaturesCol())


class _Writer(DefaultParamsWriter):
    def saveImpl(self, path: str) -> None:
        super().saveImpl(path)
        write_estimator(self.instance.estimator, self.sparkSession, f"{path}/data")


class _Reader(DefaultParamsReader):
    def load(self, path: str) -> KMeansModel:
        metadata = self.loadMetadata(path, self.sc, f"{self.cls.__module__}.{self.cls.__name__}")
        model = self.cls(read_estimator(self.sparkSession, f"{path}/data"))
        model._resetUid(metadata["uid"])
        self.getAndSetParams(model, metadata)
        return model
