"""What the kernels for compressed rows are given, beside the tuples of `arguments.py`."""

from typing import NamedTuple

from gpu_kmeans.backends.cpu.arguments import LANES, Bytes, Float64s, Int32s, Int64s

# A distance under this share of the centre's squared length loses digits in the expanded form.
CANCELLATION = 2.0**-6
# A centre's squares are added in runs of so many, and then those sums, so the error hardly grows with the columns.
LENGTH_RUN = 1024
TASK_ROWS = 64  # of a product
TABLE_COLUMNS = 64  # of the centres, that are transposed at once


def length_depth(n_features: int) -> int:
    """No term of a centre's squared length is rounded more often than this."""
    return (LENGTH_RUN + n_features // LENGTH_RUN) // LANES + 10


class Entries(NamedTuple):
    """A `SparseBlock`'s rows."""

    data: Bytes
    stored_type: int
    item_size: int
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
    n_rows: int


class Vectors(NamedTuple):
    values: Float64s  # (vectors, width)
    width: int
    in_order: int = 1  # whether `sparse_dots` must add in the order of the entries, which is slower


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


class Margins(NamedTuple):
    """For `split_sparse_leaf`."""

    squares: Float64s  # (rows,): their squared lengths
    bounds: Float64s  # scratch: (rows,), at most each row's margin
    n_features: int
    length_depth: int
