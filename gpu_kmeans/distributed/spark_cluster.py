"""An RDD or a DataFrame's column as blocks, one for each partition, that Spark keeps on its executors."""

import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from pyspark import RDD, StorageLevel, TaskContext
from pyspark.sql import DataFrame, functions, types

from gpu_kmeans.backends.block import runs_of
from gpu_kmeans.datasets.errors import renumbered
from gpu_kmeans.distributed.cluster import BlockStep, Cluster, WorkerCache, placed
from gpu_kmeans.distributed.lazy import SOURCE
from gpu_kmeans.distributed.spark_cache import abandon, cache_of, deposit, deposit_of, discard
from gpu_kmeans.distributed.spark_gpu import task_gpu
from gpu_kmeans.distributed.spark_vectors import from_column, from_vectors, stacked
from gpu_kmeans.distributed.spark_worker import restore_worker, shorten_tasks

BATCH_ROWS = 10_000  # as Spark's own Arrow batches

Batch: TypeAlias = tuple[Any, Any] | ValueError
"""The (rows, features) values of some rows and their weights or None, or else their refusal."""


def batches(rows: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(rows)
    while batch := list(islice(remaining, BATCH_ROWS)):
        yield batch


def features_of(data: DataFrame, name: str) -> Any:
    """The column, checked to hold vectors or arrays of numbers. Vectors become structs of their fields."""
    kind, column = _type_of(data, name), _column(name)
    if type(kind).__name__ == "VectorUDT":
        # A dense vector's indices are null, and Spark takes quadratic time to write a run of null lists to Arrow.
        fields = functions.unwrap_udt(column)
        return fields.withField("indices", functions.coalesce(fields["indices"], functions.array().cast("array<int>")))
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
    """Rows are made into a matrix once, and each partition's goes to a file on its executor.

    Steps then run on a cached RDD with one placeholder (a *ticket*) for each partition. Spark schedules them on that
    executor, and no row is copied from the JVM to Python. A step that runs elsewhere is repeated on Spark's own copy.
    """

    def __init__(
        self, data: Any, features_col: str, weight_col: str | None, *, device: str = "auto", reused: bool = True
    ) -> None:
        self._name, self._device, self._swept = uuid.uuid4().hex, device, False
        self._tickets = self._copy = None
        if isinstance(data, DataFrame):
            self._source = _selected(data, features_col, weight_col)
        elif not isinstance(data, RDD):
            raise TypeError(f"data must be an RDD or a Spark DataFrame, not {type(data).__name__}.")
        elif weight_col is not None:
            raise ValueError("weight_col needs a DataFrame; an RDD has no columns.")
        else:
            self._source = data.mapPartitions(_convert_vectors)
        if not reused:
            return
        if isinstance(data, RDD) or not (_is_cached(data) or _is_cached(self._source)):
            self._copy = self._source.persist(StorageLevel.DISK_ONLY)
        try:
            self._tickets = self._deposited().cache()
        except BaseException:  # Spark runs a DataFrame's shuffles as soon as its RDD is asked for
            self.close()
            raise

    def _deposited(self) -> RDD:
        """The tickets. A DataFrame's rows are written where they leave Arrow, and never go back to the JVM."""
        if isinstance(self._source, RDD):
            return self._source.mapPartitionsWithIndex(partial(_deposit, self._name))
        return self._source.mapInArrow(partial(_deposit_columns, self._name), "ticket boolean").rdd

    @cached_property
    def _batches(self) -> RDD:
        """Spark's own rows, as an RDD of `Batch`."""
        if isinstance(self._source, RDD):
            return self._source
        return self._source.mapInArrow(_pickle_columns, "batch binary").rdd.map(lambda row: pickle.loads(row[0]))

    @property
    def _partitions(self) -> RDD:
        return self._batches if self._tickets is None else self._tickets

    def sweep(self, step: BlockStep) -> list[Any]:
        return list(self._results(step, self._partitions.getNumPartitions()))

    def iter_results(self, step: BlockStep) -> Iterator[Any]:
        """A job for as many partitions as can run at once, since a job's results all come together."""
        return self._results(step, self._partitions.context.defaultParallelism)

    def _results(self, step: BlockStep, at_once: int) -> Iterator[Any]:
        self._swept = False
        on_rows = partial(_run_on_rows, self._device, step)
        on_deposit = partial(_run_on_deposit, self._name, self._device, step)
        first = self._partitions.mapPartitionsWithIndex(on_rows if self._tickets is None else on_deposit)
        numbers = range(self._partitions.getNumPartitions())
        for turn in runs_of(len(numbers), max(1, at_once)):
            results = _collect(first, numbers[turn])
            if strays := [number for number, result in results.items() if result is _Elsewhere]:
                results |= _collect(self._batches.mapPartitionsWithIndex(on_rows), strays)
            yield from results.values()
        self._swept = True

    def close(self) -> None:
        try:
            if self._tickets is not None and self._swept:
                self._tickets.mapPartitions(partial(_clean, discard, self._name)).collect()
            elif self._tickets is not None:
                self._abandon()
        finally:
            for held in (self._tickets, self._copy):
                if held is not None:
                    held.unpersist()
            self._tickets = self._copy = None

    def _abandon(self) -> None:
        """After a failed job the tickets may fail too, so a task goes to every core of the cluster instead."""
        context = self._partitions.context
        with suppress(Exception):  # the first error matters more, and Spark removes the files when it stops
            n_tasks = 2 * max(context.defaultParallelism, self._partitions.getNumPartitions())
            context.parallelize([], n_tasks).mapPartitions(partial(_clean, abandon, self._name)).collect()


def _collect(results: RDD, numbers: Sequence[int]) -> dict[int, Any]:
    """The one result of each of these partitions."""
    whole = len(numbers) == results.getNumPartitions()
    return dict(
        zip(numbers, results.collect() if whole else results.context.runJob(results, iter, [*numbers]), strict=True)
    )


def _selected(data: DataFrame, features_col: str, weight_col: str | None) -> DataFrame:
    columns = [features_of(data, features_col).alias("features")]
    if weight_col is not None:
        if not isinstance(kind := _type_of(data, weight_col), types.NumericType):
            raise TypeError(f"Column {weight_col!r} holds {kind.simpleString()}, not weights.")
        columns.append(_column(weight_col).cast("double").alias("weight"))
    return data.select(*columns)


def _is_cached(data: DataFrame) -> bool:
    level = data.storageLevel
    return level.useMemory or level.useDisk


# The rest runs on the executors.


def _converted(parts: Iterable[Any], convert: Callable[[Any], tuple[Any, Any]]) -> Iterator[Batch]:
    first_row = 0
    for part in filter(len, parts):
        try:
            yield convert(part)
        except ValueError as refusal:
            yield renumbered(refusal, first_row)
        first_row += len(part)


def _convert_vectors(rows: Iterable[Any]) -> Iterator[Batch]:
    return _converted(batches(rows), lambda batch: (from_vectors(batch), None))


def _convert_columns(parts: Iterable[pa.RecordBatch]) -> Iterator[Batch]:
    def convert(part: pa.RecordBatch) -> tuple[Any, Any]:
        return from_column(part[0]), part[1].to_numpy(zero_copy_only=False) if part.num_columns > 1 else None

    return _converted(parts, convert)


def _pickle_columns(parts: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in _convert_columns(parts):
        yield pa.record_batch([pa.array([pickle.dumps(batch, protocol=5)], pa.binary())], ["batch"])


def _joined(converted: Iterable[Batch]) -> Batch:
    """A partition's batches as one, or its first refusal."""
    parts = []
    for part in list(converted):  # Spark ends a Python worker that leaves its input unread
        if isinstance(part, ValueError):
            return part
        parts.append(part)
    if not parts:
        return np.empty((0, 0)), None
    values, weights = zip(*parts, strict=True)
    try:
        return stacked(list(values)), None if weights[0] is None else np.concatenate(weights)
    except ValueError as refusal:
        return refusal


class _Elsewhere:
    """The answer of a task that Spark ran on another executor than the one with its partition's file."""


def _deposit(name: str, number: int, converted: Iterable[Batch]) -> list[bool]:
    deposit(name, number, _joined(converted))
    return [True]


def _deposit_columns(name: str, parts: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    ticket = _deposit(name, TaskContext.get().partitionId(), _convert_columns(parts))
    yield pa.record_batch([pa.array(ticket)], ["ticket"])


def _clean(remove: Callable[[str], None], name: str, ticket: Iterable[Any]) -> list[Any]:
    shorten_tasks()
    list(ticket)
    remove(name)
    restore_worker()
    return [True]


def _run_on_deposit(name: str, device: str, step: BlockStep, number: int, ticket: Iterable[Any]) -> list[Any]:
    shorten_tasks()
    list(ticket)  # Spark ends a Python worker that leaves its input unread
    file = deposit_of(name, number)
    if not file.exists():
        return [_Elsewhere]
    with task_gpu(device) as gpu, cache_of(name, number, gpu, file.stat().st_size) as cache:
        if SOURCE in cache:
            return [step(number, None, cache)]
        with file.open("rb") as stream:
            return [_run(step, number, pickle.load(stream), cache)]


def _run_on_rows(device: str, step: BlockStep, number: int, converted: Iterable[Batch]) -> list[Any]:
    with task_gpu(device):
        return [_run(step, number, _joined(converted), {})]


def _run(step: BlockStep, number: int, block: Batch, cache: WorkerCache) -> Any:
    return placed(block, number, np.nan) if isinstance(block, ValueError) else step(number, block, cache)
