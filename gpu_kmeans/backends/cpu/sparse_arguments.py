"""What the kernels for compressed rows are given, beside the tuples of `arguments.py`."""

from typing import NamedTuple

from gpu_kmeans.backends.cpu.arguments import Bytes, Float64s, Int32s, Int64s

TASK_ROWS = 64  # of a product
TABLE_COLUMNS = 64  # of the centres, that are transposed at once


class Entries(NamedTuple):
    """A `SparseBlock`'s rows."""

    data: Bytes
    stored_type: int
    columns: Int32s
    column_words: int  # 2 for int64, of which the low word is read
    starts: Bytes
    start_bytes: int
    index: Int32s
    weights: Float64s
    inverse_norms: Float64s


class Picks(NamedTuple):
    """Some rows, each with a number: of a vector, a segment or a cluster."""

    positions: Int64s
    numbers: Int32s
    count: int


class Vectors(NamedTuple):
    values: Float64s  # (vectors, width)
    width: int
    run: int  # columns to a task, for `square_sums`


class Table(NamedTuple):
    """`SparseScorer`'s packed centres."""

    values: Bytes  # (segments, features + 1, k)
    is_float32: int
    n_features: int
    k: int
    factors: Float64s  # (segments,) for the rows, when scoring; (segments, k) for the centres, when packing


class Result(NamedTuple):
    values: Bytes


class Departures(NamedTuple):
    """Task `t` changes the sums of the clusters whose number is `t` modulo `n_tasks`, so none needs a lock."""

    old: Int32s  # for each pick, the cluster that it leaves; None if the rows are only added
    n_tasks: int
    n_features: int
