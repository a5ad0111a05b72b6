"""An RDD or a DataFrame's column as blocks, one for each partition, that Spark keeps on its executors."""

import pickle
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any
from zipimport import zipimporter

import numpy as np
import pyarrow as pa
from pyspark import RDD, StorageLevel
from pyspark.sql import DataFrame, functions, types

from gpu_kmeans.backends.block import runs_of
from gpu_kmeans.datasets.errors import renumbered
from gpu_kmeans.distributed.cluster import BlockStep, Cluster, WorkerCache, placed
from gpu_kmeans.distributed.lazy import SOURCE
from gpu_kmeans.distributed.spark_cache import abandon, cache_of, deposit, deposit_of, discard
from gpu_kmeans.distributed.spark_vectors import from_column, from_vectors, stacked

BATCH_ROWS = 10_000  # as Spark's own Arrow batches


def batches(rows: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(rows)
    while batch := list(islice(remaining, BATCH_ROWS)):
        yield batch


def features_of(data: DataFrame, name: str) -> Any:
    """The column, checked to hold vectors or arrays of numbers."""
    kind, column = _type_of(data, name), _column(name)
    if type(kind).__name__ == "VectorUDT":
        return column
    if not (isinstance(kind, types.ArrayType) and isinstance(kind.elementType, types.NumericType)):
        raise TypeError(f"Column {name!r} holds {kind.simpleString()}, not vectors or arrays of numbers.")
    return column.cast("array<double>") if isinstance(kind.elementType, types.DecimalType) else column


def _column(name: str) -> Any:
    """Quoted, or Spark would take a dot for the way into a struct."""
    return functions.col(f"`{name.replace('`', '``')}`")


def _type_of(data: DataFrame, name: str) -> types.DataType:
    if name not in data.columns:
        raise ValueError(f"There is no column {name!r}; the DataFrame has {', '.join(data.columns)}.")
    return data.schema[name].dataType


class SparkCluster(Cluster):
    """Rows are made into matrices once, and each partition's go to a file on its executor.

    Steps then run on a cached RDD with one placeholder (a *ticket*) for each partition. Spark schedules them on that
    executor, and no row is copied from the JVM to Python. A step that runs elsewhere is repeated on Spark's own copy.
    """

    def __init__(self, data: Any, features_col: str, weight_col: str | None, *, reused: bool = True) -> None:
        if isinstance(data, DataFrame):
            columns = [features_of(data, features_col).alias("features")]
            if weight_col is not None:
                if not isinstance(kind := _type_of(data, weight_col), types.NumericType):
                    raise TypeError(f"Column {weight_col!r} holds {kind.simpleString()}, not weights.")
                columns.append(_column(weight_col).cast("double").alias("weight"))
            packed = data.select(*columns).mapInArrow(_pack_columns, "batch binary").rdd.map(lambda row: row[0])
        elif not isinstance(data, RDD):
            raise TypeError(f"data must be an RDD or a Spark DataFrame, not {type(data).__name__}.")
        elif weight_col is not None:
            raise ValueError("weight_col needs a DataFrame; an RDD has no columns.")
        else:
            packed = data.mapPartitions(lambda rows: _packed(batches(rows), lambda batch: (from_vectors(batch), None)))
        self._packed, self._name, self._swept = packed, uuid.uuid4().hex, False
        self._tickets = None
        if reused:
            packed.persist(StorageLevel.DISK_ONLY)
            self._tickets = packed.mapPartitionsWithIndex(partial(_deposit, self._name)).cache()

    def sweep(self, step: BlockStep) -> list[Any]:
        return list(self._results(step, self._packed.getNumPartitions()))

    def iter_results(self, step: BlockStep) -> Iterator[Any]:
        """A job for as many partitions as can run at once, since a job's results all come together."""
        return self._results(step, self._packed.context.defaultParallelism)

    def _results(self, step: BlockStep, at_once: int) -> Iterator[Any]:
        self._swept = False
        on_rows = first = self._packed.mapPartitionsWithIndex(partial(_run_on_rows, step))
        if self._tickets is not None:
            first = self._tickets.mapPartitionsWithIndex(partial(_run_on_deposit, self._name, step))
        numbers = range(self._packed.getNumPartitions())
        for turn in runs_of(len(numbers), max(1, at_once)):
            results = _collect(first, numbers[turn])
            if strays := [number for number, result in results.items() if result is _Elsewhere]:
                results |= _collect(on_rows, strays)
            yield from results.values()
        self._swept = True

    def close(self) -> None:
        if self._tickets is None:
            return
        try:
            if self._swept:
                self._tickets.mapPartitions(partial(_clean, discard, self._name)).collect()
            else:
                self._abandon()
        finally:
            self._tickets.unpersist()
            self._packed.unpersist()
            self._tickets = None

    def _abandon(self) -> None:
        """After a failed job the tickets may fail too, so a task goes to every core of the cluster instead."""
        context = self._packed.context
        with suppress(Exception):  # the first error matters more, and Spark removes the files when it stops
            n_tasks = 2 * max(context.defaultParallelism, self._packed.getNumPartitions())
            context.parallelize([], n_tasks).mapPartitions(partial(_clean, abandon, self._name)).collect()


def _collect(results: RDD, numbers: Sequence[int]) -> dict[int, Any]:
    """The one result of each of these partitions."""
    whole = len(numbers) == results.getNumPartitions()
    return dict(
        zip(numbers, results.collect() if whole else results.context.runJob(results, iter, [*numbers]), strict=True)
    )


def _packed(parts: Iterable[Any], convert: Callable[[Any], tuple[Any, Any]]) -> Iterator[bytes]:
    """Each batch's values and weights, or its refusal, pickled."""
    first_row = 0
    for part in parts:
        try:
            yield pickle.dumps(convert(part), protocol=5)
        except ValueError as refusal:
            yield pickle.dumps(renumbered(refusal, first_row))
        first_row += len(part)


def _pack_columns(parts: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    def convert(part: pa.RecordBatch) -> tuple[Any, Any]:
        return from_column(part[0]), part[1].to_numpy(zero_copy_only=False) if part.num_columns > 1 else None

    for packed in _packed((part for part in parts if len(part)), convert):
        yield pa.record_batch([pa.array([packed], pa.binary())], ["batch"])


def _unpacked(packed: Iterable[bytes]) -> tuple[Any, Any]:
    parts = [pickle.loads(part) for part in packed]
    for part in parts:
        if isinstance(part, Exception):
            raise part
    if not parts:
        return np.empty((0, 0)), None
    values, weights = zip(*parts, strict=True)
    return stacked(list(values)), None if weights[0] is None else np.concatenate(weights)


class _Elsewhere:
    """The answer of a task that Spark ran on another executor than the one with its partition's file."""


def _deposit(name: str, number: int, packed: Iterable[bytes]) -> list[bool]:
    deposit(name, number, list(packed))
    return [True]


def _clean(remove: Callable[[str], None], name: str, ticket: Iterable[bool]) -> list[bool]:
    remove(name)
    return list(ticket)


def _run_on_deposit(name: str, step: BlockStep, number: int, ticket: Iterable[bool]) -> list[Any]:
    list(ticket)  # Spark ends a Python worker that leaves its input unread
    _forget_zip_importers()
    file = deposit_of(name, number)
    if not file.exists():
        return [_Elsewhere]
    with cache_of(name, number, file.stat().st_size) as cache:
        if SOURCE in cache:
            return [step(number, None, cache)]
        return [_run(step, number, pickle.loads(file.read_bytes()), cache)]


def _run_on_rows(step: BlockStep, number: int, packed: Iterable[bytes]) -> list[Any]:
    return [_run(step, number, list(packed), {})]


def _run(step: BlockStep, number: int, packed: list[bytes], cache: WorkerCache) -> Any:
    try:
        block = _unpacked(packed)
    except ValueError as refusal:
        return placed(refusal, number, np.nan)
    packed.clear()
    return step(number, block, cache)


def _forget_zip_importers() -> None:
    """Spark makes each cached zip importer reread its archive before every task. Imports recreate them if needed."""
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            sys.path_importer_cache.pop(path, None)
