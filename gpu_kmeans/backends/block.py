"""A block of rows as the backends see it, and the ways to cut it up.

| Word | Some rows that ... |
|---|---|
| block | a backend is given in one call |
| segment | are one clustering problem. A block holds several for restarts, bisecting and `fit_many`. |
| span | are added up first in a float sum: up to `SPAN_ROWS` of one segment. This fixes the order of the sum. |
| chunk | array code takes at once, as many as fit its scratch. It has one *piece* for each segment that it touches. |

A *position* is a row's number in its block. A *run* is a slice of any sequence.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from gpu_kmeans.backends import subnormals
from gpu_kmeans.backends.metric import COSINE, EUCLIDEAN, DistanceFunction, Metric

Array: TypeAlias = Any
"""A NumPy or CuPy array, whichever the backend uses. `np.ndarray` marks those that are always on the host."""

Positions: TypeAlias = Any
"""Rows of a block: a slice or an integer `Array`."""

SPAN_ROWS = 1024


def runs_of(n_rows: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def pick(by_row: Array, positions: Positions) -> Array:
    """`by_row[positions]`: NumPy's `take` is several times faster than its indexing."""
    return by_row[positions] if isinstance(positions, slice) else by_row.take(positions, axis=0)


def _widened(halves: np.ndarray) -> np.ndarray:
    """Float16 as float32, by moving its bits: over six times faster than NumPy's cast (Zen 5)."""
    bits = halves.view(np.int16)
    if (bits & 0x7C00).max(initial=0) == 0x7C00:  # infinity or NaN
        return halves.astype(np.float32)
    moved = bits.astype(np.int32)
    moved <<= 13
    moved &= ~0x70000000  # the copies of the sign
    widened = moved.view(np.float32)
    widened *= 2.0 ** (127 - 15)  # the two exponents' biases
    return widened


class Spans(NamedTuple):
    """Runs of at most `SPAN_ROWS` rows within one segment. Float sums go span by span, which fixes their order."""

    start: np.ndarray
    stop: np.ndarray
    segment: np.ndarray
    first: np.ndarray  # each segment's first span, then the number of spans

    def by_segment(self, by_span: np.ndarray) -> np.ndarray:
        """Add up one value a span, in their order."""
        return np.bincount(self.segment, by_span, len(self.first) - 1)

    def table(self) -> np.ndarray:
        """Each span's start, stop and segment, as (spans, 3)."""
        return np.array(self[:3], np.int64).T.copy()


class Chunk(NamedTuple):
    """Rows that array code handles at once, and the (segment, slice of the chunk) pieces that they consist of."""

    rows: Positions
    size: int
    pieces: list[tuple[int, slice]]

    def positions(self, rows: Array) -> Array:
        """Where some of its rows are in the block."""
        return rows + self.rows.start if isinstance(self.rows, slice) else self.rows.take(rows)


@dataclass(frozen=True)
class Block:
    """Rows, split into segments that are clustered independently.

    Segment `s` is positions `offsets[s]:offsets[s + 1]`, and position `p` is `values[index[p]]`, so rows can be
    repeated or regrouped without a copy. Centres are float64 arrays of shape (segments, k, features), and a label
    is the flat cluster number `s * k + j`.
    """

    xp: Any
    values: Array
    precision: np.dtype  # what centres are rounded to
    offsets: np.ndarray
    index: Array | None = None
    weights: Array | None = None  # float64, by row of `values`
    inverse_norms: Array | None = None  # float64, by row of `values`: set to cluster the rows' directions
    shortlists: Array | None = None  # int32 (rows of `values`, m): the only centres that an assigner may give a row
    distance_function: DistanceFunction | None = None
    bfloat16: bool = False  # `values` holds the bits as int16, as NumPy has no such type
    duplicate: bool = False  # `values` is a copy of a host array that the caller holds in another order or type
    tiny: bool = False  # float32 rows on a device, so small that CuPy's flushing of subnormal numbers would matter
    check_values: Callable[[], object] | None = None  # if the values may be bad, this raises for the first that is

    @property
    def n_rows(self) -> int:
        return int(self.offsets[-1])

    @property
    def n_features(self) -> int:
        return int(self.values.shape[1])

    @cached_property
    def row_width(self) -> int:
        """How many numbers a row takes to store."""
        return self.n_features

    @property
    def n_segments(self) -> int:
        return len(self.offsets) - 1

    @property
    def metric(self) -> Metric:
        if self.distance_function is not None:
            return Metric(self.distance_function)
        return COSINE if self.spherical else EUCLIDEAN

    @property
    def spherical(self) -> bool:
        return self.inverse_norms is not None

    @property
    def exact_type(self) -> np.dtype:
        """The narrowest float type that holds the rows and the centres without rounding."""
        return np.dtype(np.float64) if self.spherical or self.tiny else self.precision

    def to_precision(self, values: Array) -> Array:
        """Float64 centres or distances, as a copy in the output's type."""
        return subnormals.to_float32(self.xp, values) if self.tiny else values.astype(self.precision)

    def to_float64(self, values: Array) -> Array:
        """Centres or rows of any type, as a float64 copy."""
        if self.tiny and values.dtype == np.float32:
            return subnormals.to_float64(self.xp, values)
        return values.astype(np.float64)

    def round_centers(self, means: Array) -> Array:
        """Float64 centres as the user will get them: normalised by the metric, and rounded to `precision`."""
        return self.to_float64(self.to_precision(self.metric.normalize(self.xp, means)))

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def spans(self) -> Spans:
        return self.cut(SPAN_ROWS)

    def cut(self, size: int) -> Spans:
        """Runs of at most `size` rows within one segment."""
        if self.n_segments == 1:  # the same in a third of the time, which small jobs notice
            edges = np.arange(0, self.n_rows + size, size)
            edges[-1] = self.n_rows
            return Spans(edges[:-1], edges[1:], np.zeros(len(edges) - 1, np.int64), np.array([0, len(edges) - 1]))
        counts = -(-self.sizes // size)
        first = np.concatenate([[0], counts.cumsum()])
        segment = np.arange(self.n_segments).repeat(counts)
        start = self.offsets[segment] + (np.arange(first[-1]) - first[segment]) * size
        return Spans(start, np.minimum(start + size, self.offsets[segment + 1]), segment, first)

    @cached_property
    def span_table(self) -> Array:
        """Each span's start, stop and segment, on the device."""
        return self.xp.asarray(self.spans.table())

    def sources(self, positions: Positions) -> Positions:
        return positions if self.index is None else pick(self.index, positions)

    def read(self, positions: Positions, dtype: Any = np.float64) -> Array:
        """The rows as floats. This may be a view of the caller's data: never write to it."""
        rows = self.stored(positions)
        if self.inverse_norms is not None:
            rows = rows * self.inverse_norms[self.sources(positions)][:, None]
        return rows.astype(dtype, copy=False)

    def stored(self, positions: Positions) -> Array:
        """Dense rows at their own length, in any type that array code is quick on. This too may be a view."""
        rows = pick(self.values, self.sources(positions))
        if self.bfloat16:
            rows = (rows.astype(np.int32) << 16).view(np.float32)
        if self.tiny:
            return self.to_float64(rows)
        return _widened(rows) if self.xp is np and rows.dtype == np.float16 else rows

    def gather(self, positions: np.ndarray) -> Array:
        """The float64 rows at host `positions` of any shape."""
        return self.read(self.xp.asarray(positions.ravel())).reshape(*positions.shape, -1)

    def weights_at(self, positions: Positions) -> Array | None:
        return None if self.weights is None else self.weights[self.sources(positions)]

    def select(self, positions: Array, offsets: np.ndarray) -> Self:
        """The rows at `positions`, in segments that begin at `offsets`."""
        return replace(self, index=self.sources(positions).astype(np.int32, copy=False), offsets=offsets)

    def subset(self, positions: Array) -> Self:
        """The rows at ascending `positions`, each in the segment that it was in."""
        if self.n_segments == 1:
            return self.select(positions, np.array([0, len(positions)]))
        offsets = self.xp.searchsorted(positions, self.xp.asarray(self.offsets))
        return self.select(positions, offsets if self.xp is np else offsets.get())

    def by_row(self, by_segment: Array) -> Array:
        """Give each row its segment's value. This may be a view: never write to it."""
        if self.n_segments == 1:
            return self.xp.broadcast_to(by_segment, (self.n_rows,))
        starts = self.xp.zeros(self.n_rows, np.int32)
        starts[self.xp.asarray(self.offsets[1:-1])] = 1
        return by_segment[starts.cumsum(dtype=np.int32)]

    def first_labels(self, k: int) -> Array:
        """For each row, the label of its segment's first cluster. Never write to them."""
        return self.by_row(self.xp.arange(0, self.n_segments * k, k, dtype=np.int32))

    def chunks(self, size: int, active: np.ndarray | None = None) -> list[Chunk]:
        """Cut the active segments into chunks of up to `size` rows. Small neighbours share a chunk."""
        offsets = self.offsets.tolist()
        if len(offsets) == 2 and 0 < offsets[1] <= size and (active is None or active[0]):
            return [Chunk(slice(*offsets), offsets[1], [(0, slice(*offsets))])]  # spares small fits the loops
        found: list[tuple[int, list[tuple[int, slice]]]] = []
        end = -1
        for segment in range(self.n_segments) if active is None else active.nonzero()[0].tolist():
            low, high = offsets[segment], offsets[segment + 1]
            parts = math.ceil((high - low) / size) or 1
            even = math.ceil((high - low) / parts) or 1  # so that threads end together
            for start in range(low, high, even):
                stop = min(start + even, high)
                if start != end or stop - found[-1][0] > size:
                    found.append((start, []))
                origin, pieces = found[-1]
                pieces.append((segment, slice(start - origin, stop - origin)))
                end = stop
        return [Chunk(slice(at, at + pieces[-1][1].stop), pieces[-1][1].stop, pieces) for at, pieces in found]

    def spread(self, by_segment: Array, chunk: Chunk, axis: int = 0) -> Array:
        """Values for each segment along `axis`, in a form that broadcasts against the chunk's rows."""
        if len(chunk.pieces) == 1:
            segment = chunk.pieces[0][0]
            return by_segment[:, segment : segment + 1] if axis else by_segment[segment : segment + 1]
        segments = np.array([segment for segment, _ in chunk.pieces])
        counts = [piece.stop - piece.start for _, piece in chunk.pieces]
        if self.xp is np:
            return by_segment.take(segments, axis).repeat(counts, axis)
        return by_segment.take(self.xp.asarray(segments.repeat(counts)), axis=axis)
