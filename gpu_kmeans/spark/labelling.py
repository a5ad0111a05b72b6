"""A fitted model's labels, found on the executors a batch at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame, functions, types

from gpu_kmeans.datasets.errors import renumbered
from gpu_kmeans.distributed.cluster import placed
from gpu_kmeans.distributed.portable import PortableModel
from gpu_kmeans.distributed.spark_cluster import batches, features_of
from gpu_kmeans.distributed.spark_gpu import task_gpu
from gpu_kmeans.distributed.spark_vectors import as_column, from_column, from_vectors
from gpu_kmeans.inputs.exchange import to_numpy


def label_vectors(model: PortableModel, rows: Iterable[Any]) -> Iterator[int]:
    """The labels of one partition of an RDD."""
    for labels in _labelled(model, batches(rows), from_vectors):
        yield from labels.tolist()


def label_column(model: PortableModel, data: DataFrame, features_col: str) -> Column:
    """The labels as a function of the features' column alone, since Arrow cannot carry every other column."""

    def on_arrow(parts: Iterator[pa.Array]) -> Iterator[pa.Array]:
        for labels in _labelled(model, parts, from_column):
            yield pa.array(labels, pa.int32())

    def on_pandas(parts: Iterator[pd.Series]) -> Iterator[pd.Series]:
        return map(pd.Series, _labelled(model, map(as_column, parts), from_column))

    if hasattr(functions, "arrow_udf"):  # from Spark 4.1
        predict = functions.arrow_udf(on_arrow, types.IntegerType())
    else:
        predict = functions.pandas_udf(on_pandas, types.IntegerType())
    # Or Spark may move it ahead of a join or filter that removes bad rows, and run it once for each use.
    return predict.asNondeterministic()(features_of(data, features_col))


def _labelled(model: PortableModel, parts: Iterable[Any], convert: Callable[[Any], Any]) -> Iterator[np.ndarray]:
    """The labels of each batch of a partition that has rows."""
    estimator, first_row = model.rebuilt(), 0
    for part in filter(len, parts):
        try:
            with task_gpu(model.device):
                labels = to_numpy(estimator.predict(convert(part)))
        except ValueError as refusal:
            task = TaskContext.get()
            raise placed(renumbered(refusal, first_row), task.partitionId() if task else 0, np.nan) from None
        yield labels
        first_row += len(part)
