"""From checked arrays to a dataset, refusing values that cannot be clustered."""

from dataclasses import replace
from functools import cache
from typing import NoReturn, TypeAlias

import numpy as np

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.fixed_point import FixedPointScale, Magnitudes
from gpu_kmeans.backends.metric import DistanceFunction
from gpu_kmeans.backends.protocol import Backend
from gpu_kmeans.backends.sparse.selection import sparse_backend
from gpu_kmeans.backends.sparse_block import Compressed, SparseBlock
from gpu_kmeans.backends.work import assignment_work
from gpu_kmeans.datasets.errors import RowError
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.placement import default_limit, limited, place
from gpu_kmeans.datasets.source import RowSource
from gpu_kmeans.datasets.streamed import StreamedDataset
from gpu_kmeans.datasets.windows import StreamedRows

MetricArgument: TypeAlias = str | DistanceFunction

MAX_ROWS = 2**31 - 1
# Squared distances between such values, and their sums, stay within float64's normal range.
MAX_MAGNITUDE = 1e140
# Beside a larger value, subnormal float32 numbers are beyond even float64's precision.
TINY_MAGNITUDE = 2.0**-70
# For rows that are never summed.
UNMEASURED, NO_FIXED_POINT = Magnitudes(0.0, 0.0), FixedPointScale(0, 0, 0.0, 0.0)


def is_compressed(values: Array) -> bool:
    """Whether this is a sparse matrix, of SciPy or of CuPy."""
    return hasattr(type(values), "tocsr")


def count_values(values: Array) -> int:
    return int(values.nnz if is_compressed(values) else values.shape[0] * values.shape[1])


def load_dataset(
    backend: Backend,
    values: Array,
    precision: np.dtype,
    *,
    weights: Array | None = None,
    metric: MetricArgument = "euclidean",
    bfloat16: bool = False,
    memory_limit: int | None = None,
    n_clusters: int = 1,
    summed: bool = True,
) -> LocalDataset:
    """One segment of the rows `values`, with float64 `weights`. Neither is ever written to.

    `values` may be a `RowSource`. `n_clusters` says how much of the free memory to leave for the model. Rows that
    are only to be labelled or measured, and not `summed`, are checked faster.
    """
    n_rows = values.shape[0]
    if n_rows > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows; the limit is {MAX_ROWS:,}.")
    # Labelling host rows where they lie takes next to no memory, and asking the system takes half a millisecond.
    in_place = backend.device.xp is np and type(values) is np.ndarray and values.flags.c_contiguous
    if memory_limit is None and (summed or not in_place):
        memory_limit = default_limit(backend, values.shape, count_values(values), n_clusters)
    backend = limited(backend, n_rows, memory_limit)
    block: Block
    if is_compressed(values):
        backend = sparse_backend(backend, assignment_work(n_rows, count_values(values) // n_rows, n_clusters))
        entries, columns, starts = map(backend.device.upload, (values.data, values.indices, values.indptr))
        block = SparseBlock(
            backend.device.xp, Compressed(entries, columns, starts, values.shape[1]), precision, np.array([0, n_rows])
        )
    else:
        backend, block = place(backend, values, precision, bfloat16=bfloat16)
    weight_range = None
    if weights is not None:
        block = replace(block, weights=backend.device.upload(weights))
        weight_range = _weight_range(backend, block.weights)
    streamed = isinstance(block.values, StreamedRows)
    kind = StreamedDataset if streamed else LocalDataset
    if not summed and weights is None and metric == "euclidean" and backend.checks_while_labelling and not streamed:
        # A pass of its own would take as long as labelling the rows with a few centres.
        check = cache(lambda: _checked_magnitudes(kind(backend, block, UNMEASURED, NO_FIXED_POINT), values))
        return kind(backend, replace(block, check_values=check), UNMEASURED, NO_FIXED_POINT)
    data = kind(backend, block, UNMEASURED, NO_FIXED_POINT)
    magnitudes = _checked_magnitudes(data, values)
    if backend.device.xp is not np and precision == np.float32 and magnitudes.largest < TINY_MAGNITUDE:
        block = _as_tiny(block)
        data = replace(data, block=block)
        magnitudes = data.measure_magnitudes()  # the first look may have flushed them
    if metric == "cosine":
        block, magnitudes = _directions(data, magnitudes, values)
    elif callable(metric):
        block = replace(block, distance_function=metric)
    if weight_range is not None:
        _require_representable_sse(block, magnitudes, weight_range, summed=summed)
    return kind(backend, block, magnitudes, FixedPointScale.covering(block, magnitudes, weight_range))


def _as_tiny(block: Block) -> Block:
    block = replace(block, tiny=True)
    if isinstance(block, SparseBlock):  # whose code computes on the stored values as they are
        return replace(block, values=block.values._replace(data=block.to_float64(block.values.data)))
    return block


def _checked_magnitudes(data: LocalDataset, given: Array) -> Magnitudes:
    magnitudes = data.measure_magnitudes()
    if not magnitudes.largest <= MAX_MAGNITUDE:
        _refuse_first_bad_value(data, given)
    return magnitudes


def _locate(given: Array, row: int) -> tuple[int, str]:
    """The number by which the caller knows a row, and what a message should add to it."""
    return (given.first_row + row, given.whereabouts(row)) if isinstance(given, RowSource) else (row, "")


def _refuse_first_bad_value(data: LocalDataset, given: Array) -> NoReturn:
    row, end = 0, data.n_rows
    while end - row > 1:  # halve the range that holds the first bad row
        middle = (row + end) // 2
        half = data.subset(data.xp.arange(row, middle, dtype=np.int32))
        row, end = (middle, end) if half.measure_magnitudes().largest <= MAX_MAGNITUDE else (row, middle)
    values = data.to_host(data.block.read(slice(row, end))[0])
    column = int((np.abs(values) <= MAX_MAGNITUDE).argmin())
    row, whereabouts = _locate(given, row)
    value, rest = values[column], f", column {column}{whereabouts}"
    if np.isfinite(value):
        raise RowError(
            f"Input X holds {value:g} at row", row, f"{rest}; the limit is {MAX_MAGNITUDE:g}. Rescale the data."
        )
    raise RowError(f"Input X contains {'NaN' if np.isnan(value) else 'infinity'}, first at row", row, f"{rest}.")


def _weight_range(backend: Backend, weights: Array) -> Magnitudes:
    xp = backend.device.xp
    faults = xp.flatnonzero(~((weights >= 0) & (weights <= MAX_MAGNITUDE)))
    if len(faults):
        row = int(faults[0])
        value = float(weights[row])
        raise RowError(f"sample_weight contains {_describe_bad_weight(value)}, first at row", row, ".")
    largest = float(weights.max())
    require_weight(largest)
    return Magnitudes(float(xp.where(weights > 0, weights, np.inf).min()), largest)


def _describe_bad_weight(value: float) -> str:
    if value < 0:
        return "a negative weight"
    if np.isnan(value):
        return "NaN"
    return "infinity" if np.isinf(value) else f"a weight over {MAX_MAGNITUDE:g}"


def require_weight(largest: float) -> None:
    if not largest:
        raise ValueError("Every sample weight is zero: at least one must be a non-zero number.")
    if largest < 1 / MAX_MAGNITUDE:
        raise ValueError(f"Every sample weight is under {1 / MAX_MAGNITUDE:g}, too small to use. Rescale the weights.")


def _require_representable_sse(block: Block, values: Magnitudes, weights: Magnitudes, *, summed: bool) -> None:
    """Values and weights can each be within their limits while a weight times a squared distance is not."""
    cost = values.largest * values.largest * weights.largest
    too_large = 4 * cost * block.n_features * block.n_rows > np.finfo(np.float64).max
    if too_large or (summed and values.largest >= 1 / MAX_MAGNITUDE and cost < MAX_MAGNITUDE**-2):
        raise ValueError(
            f"With values up to {values.largest:g} and weights up to {weights.largest:g}, the SSE is too "
            f"{'large' if too_large else 'small'} for float64. Rescale the data or the weights."
        )


def refuse_direction(row: int, name: str, *, all_zeros: bool) -> NoReturn:
    if all_zeros:
        raise RowError("Row", row, f" of {name} is all zeros, so it has no direction for metric='cosine'.")
    raise RowError(
        "Row", row, f" of {name} is shorter than {1 / MAX_MAGNITUDE:g}, too small to square. Rescale that row."
    )


def _directions(data: LocalDataset, magnitudes: Magnitudes, given: Array) -> tuple[Block, Magnitudes]:
    block, xp = data.block, data.xp
    squares = data.squared_distances(xp.zeros((1, 1, block.n_features)), xp.zeros(block.n_rows, np.int32))
    if float(squares.min()) < MAX_MAGNITUDE**-2:
        shortest = int(squares.argmin())
        row, whereabouts = _locate(given, shortest)
        refuse_direction(row, f"X{whereabouts}", all_zeros=not block.read(slice(shortest, shortest + 1)).any())
    smallest = magnitudes.smallest / float(squares.max()) ** 0.5
    return replace(block, inverse_norms=1 / xp.sqrt(squares, out=squares)), Magnitudes(smallest, 1.0)
