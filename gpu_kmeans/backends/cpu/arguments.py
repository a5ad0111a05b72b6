"""What the kernels are given. Python holds arrays in these tuples, and a kernel sees pointers to their data.

An array may also be given as its address. An absent one is None, and a null pointer in a kernel.
"""

import ctypes
import struct
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeAlias, cast, get_type_hints

import numpy as np

Flags: TypeAlias = Annotated[Any, np.dtype(bool)]
Bytes: TypeAlias = Annotated[Any, np.dtype(np.uint8)]
Int32s: TypeAlias = Annotated[Any, np.dtype(np.int32)]
Int64s: TypeAlias = Annotated[Any, np.dtype(np.int64)]
Float32s: TypeAlias = Annotated[Any, np.dtype(np.float32)]
Float64s: TypeAlias = Annotated[Any, np.dtype(np.float64)]

# Types of stored values, and of the filters' arithmetic.
FLOAT32, FLOAT64, FLOAT16, BFLOAT16, UINT8, INT8, INT16 = range(7)

LANES = 8  # columns that are read at once
CENTER_STEP = 4  # centres that a tile is scored against at once
HEADER_WORDS = 4  # before the integers of a packed vector
NARROW_WIDTH = 24  # the most columns that `trial_distances` takes
LEVELS = 16  # a row is scored against a whole number of sixteenths of the centres
LINE_BYTES = 64  # of the cache
SLOT_WORDS = 16  # between values that different threads write, so that they share no pair of cache lines
FINISHED, STOP = range(2)  # words of a schedule's control
BUSY = 1  # a word of a mailbox


class Schedule(NamedTuple):
    """Each thread has an equal run of the tasks, so that its rows stay in its own cache from pass to pass.

    It takes `batch` tasks at a time from that run and then from the others, and returns after `quota` batches.
    """

    control: Int64s  # (1 + threads, SLOT_WORDS): the flags FINISHED and STOP, then the tasks taken from each run
    n_tasks: int
    n_threads: int
    batch: int
    thread: int
    quota: int


class Rows(NamedTuple):
    """A `Block`'s rows."""

    data: Bytes
    n_values: int
    item_size: int
    stored_type: int
    n_features: int
    index: Int32s
    weights: Float64s
    inverse_norms: Float64s


class Tasks(NamedTuple):
    """Each task is a run of rows within one segment."""

    table: Int64s  # (tasks, 3): start, stop, segment


class Centers(NamedTuple):
    values: Float64s  # (segments, k, features)
    k: int
    active: Flags  # (segments,)


class Filter(NamedTuple):
    """Rows and centres, shifted, scaled and rounded for fast scoring. `packing.py` describes their layout."""

    kind: int  # FLOAT32, INT16 or INT8
    n_words: int  # of a packed vector that hold values
    stride: int  # words from one packed vector to the next
    origin: Float64s  # (segments, features padded to LANES)
    scale: Float64s  # (segments,)
    is_float32: int  # whether rows, centres and origins are. The float32 filter then has origins of 0, and is exact.
    rows: Int32s  # (rows, stride), packed when first scored; None to pack them each time
    centers: Int32s  # (segments, k padded to CENTER_STEP, stride)


class Bounds(NamedTuple):
    """Distances in the filter's units, by which rows are skipped. All are None for a single assignment."""

    valid: int  # 0 in the first pass
    upper: Float32s  # (rows,): to the row's own centre
    lower: Float32s  # (rows,): to every other centre
    previous: Float64s  # (segments, k, features): the centres that the bounds refer to
    drifts: Float32s  # (segments, k): how far each centre has moved from there
    order: Int32s  # (segments, k padded to CENTER_STEP): by falling drift; None to score all centres or none


class Labels(NamedTuple):
    values: Int32s  # (rows,)


class Workspace(NamedTuple):
    """One thread's scratch."""

    counts: Int64s  # (2,): direct distances taken, and tiles with a row too far out to be scored
    floats: Float32s  # (features, tile rows): rows on their way to an integer filter
    tile: Int32s  # (stride, tile rows): packed rows, transposed
    scores: Float32s  # (k, tile rows)
    queue: Int32s  # positions of the rows to score
    levels: Int32s  # for each of them, how many sixteenths of the centres
    spare: Int32s  # for sorting both


class Sums(NamedTuple):
    """Exact sums by cluster, in the digits of a `FixedPointScale`. The last column is the weight."""

    cells: Int64s  # (replicas, clusters, digits, features + 1 padded to LANES)
    n_replicas: int
    replica_stride: int  # in cells
    n_clusters: int
    n_digits: int
    base: float  # of the digits
    value_scale: float
    weight_scale: float


class Moves(NamedTuple):
    """How one thread brings the sums in step with new labels."""

    recorded: Int32s  # (rows,): the labels that the sums reflect
    is_first: int  # whether there are none yet
    figures: Float64s  # (tasks, 2): rows moved, and the fall in squared error
    replica: int
    locks: Int32s  # (replicas, clusters); None if no threads share a replica


class Means(NamedTuple):
    """How one thread moves centres to their means."""

    figures: Float64s  # (3, clusters): squared shift, fall in squared error, and 1 if empty
    n_features: int
    is_float32: int
    is_spherical: int
    scratch: Float64s  # one thread's: a row padded to LANES


class Trials(NamedTuple):
    """Squared distances for k-means++, as float32 or float64."""

    closest: Bytes  # (rows,): the most that a result can be; if None, `ceiling`
    out: Bytes  # (trials, rows)
    is_float32: int
    n_rows: int
    scale: Float64s  # (segments,)
    ceiling: float


class Replay(NamedTuple):
    """Iterations of a small job. The jobs' own arguments point to the same arrays."""

    jobs: Int64s  # the addresses of three jobs: move the centres, pack them, sweep
    control: Int64s  # of their `Schedule`
    n_segments: int
    k: int
    n_values: int
    centers: Float64s  # (segments, k, features)
    means: Float64s  # the same shape
    by_cluster: Float64s  # `Means.figures`
    by_span: Float64s  # `Moves.figures`
    first_spans: Int64s  # (segments + 1,)
    cost_factor: float
    shift_tol: Float64s  # (segments,)
    cost_tol: Float64s  # (segments,)
    n_earlier: int  # steps before these
    most_steps: int
    running: Flags  # (segments,)
    n_iter: Int64s  # (segments,)
    steps: Float64s  # (most_steps, 3, segments)
    n_taken: Int64s  # (1,)


class Ranking(NamedTuple):
    """Each row's m first centres, by squared distance plus price."""

    m: int
    prices: Float64s  # (segments, k)
    scaled_prices: Float32s  # in the filter's units, rounded down
    numbers: Int32s  # (rows, m)
    squares: Float64s  # (rows, m)


class RankingScratch(NamedTuple):
    """One thread's."""

    guesses: Int32s  # (m, tile rows), ascending: the high bits of a score, and the low bits a centre's number
    keys: Float64s  # (tile rows, m): the least squared distances plus prices so far, in order
    listed: Int64s  # (k + 1, 2): a centre to measure, and a bit for each row


class Shortlists(NamedTuple):
    """The centres that each row may go to, and bounds on their scaled distances."""

    m: int
    numbers: Int32s  # (stored rows, m)
    scale: float
    upper: Float32s  # (rows,): to the row's own centre
    lower: Float32s  # (rows, m)
    drifts: Float32s  # (k,): how far each centre has moved since the bounds were set


class Output(NamedTuple):
    values: Float64s


HANDOVER = {"offer": 4, "serve": 1, "collect": 2}  # functions that take so many integers or addresses


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@cache
def field_types(group: type) -> list[Any]:
    """For each field `int`, `float`, or an array's dtype."""
    hints = get_type_hints(group, include_extras=True).values()
    return [hint if hint in (int, float) else hint.__metadata__[0] for hint in hints]


@cache
def _layout(group: Any) -> tuple[struct.Struct, list[tuple[int, np.dtype]]]:
    """The C struct, and the place and type of each array in it."""
    kinds = field_types(group)
    codes = "".join("d" if kind is float else "q" if kind is int else "Q" for kind in kinds)
    return struct.Struct(f"={codes}"), [(at, kind) for at, kind in enumerate(kinds) if isinstance(kind, np.dtype)]


class Packed:
    """A tuple as the C struct that a kernel takes: 8 bytes a field. It keeps its arrays, and their `owner`, alive."""

    def __init__(self, group: Any, owner: object = None) -> None:
        layout, arrays = _layout(group.__class__)
        values = list(group)
        for at, dtype in arrays:
            if (array := values[at]) is None:
                values[at] = 0
            elif not isinstance(array, int):
                if array.dtype != dtype:
                    raise TypeError(f"{type(group).__name__}.{group._fields[at]} must be {dtype}, not {array.dtype}.")
                values[at] = address(array)
        self.group, self._owner, self.data = group, owner, layout.pack(*values)


@cache
def absent(group: Any) -> Packed:
    """A tuple of null pointers and zeros, for a part of a kernel that is not to run."""
    return Packed(group(*(0 if kind is int or kind is float else None for kind in field_types(group))))


def address(array: np.ndarray) -> int:
    try:  # in a quarter of the time of `ctypes.data`
        return ctypes.addressof(ctypes.c_char.from_buffer(cast(bytearray, array)))
    except (TypeError, ValueError):  # it is read-only, empty or strided
        if not array.flags.c_contiguous:
            raise TypeError(f"A kernel needs a C-ordered array, not one with strides {array.strides}.") from None
        return int(array.ctypes.data)
