"""A model file as a Parquet table of its bytes, which Spark can keep wherever it keeps the rest of a pipeline."""

import io
from typing import Any

from pyspark.sql import SparkSession

from gpu_kmeans.backends.block import runs_of
from gpu_kmeans.estimators.loading import load

PIECE_BYTES = 1 << 24  # one to a task, well under Spark's limit on a message


def write_estimator(estimator: Any, spark: SparkSession, path: str) -> None:
    file = io.BytesIO()
    estimator.save(file, labels=False)
    content = file.getvalue()
    pieces = [(run.start, bytearray(content[run])) for run in runs_of(len(content), PIECE_BYTES)]
    rows = spark.sparkContext.parallelize(pieces, len(pieces))
    spark.createDataFrame(rows, "offset long, bytes binary").write.parquet(path)


def read_estimator(spark: SparkSession, path: str) -> Any:
    pieces = sorted(spark.read.parquet(path).select("offset", "bytes").collect())
    file = io.BytesIO(b"".join(content for _, content in pieces))
    return load(file, device="auto")  # the stage's own parameter chooses the device
