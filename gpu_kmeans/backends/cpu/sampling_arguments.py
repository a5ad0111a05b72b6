"""What the kernels of `sampling_kernels.py` are given."""

from typing import NamedTuple

from gpu_kmeans.backends.cpu.arguments import Bytes, Float64s, Int32s, Int64s


class Offers(NamedTuple):
    offered: Float64s  # (rows,)
    labels: Int32s  # (rows,)
    first_label: int
    costs: Float64s  # (rows,), lowered in place
    nearest: Int32s  # (rows,), changed in place


class Odds(NamedTuple):
    """A row's units are its weight times its cost, over its segment's total, times `scale`, rounded down."""

    costs: Float64s  # (rows,)
    weights: Float64s  # (rows,), or None
    totals: Float64s  # (segments,)
    scale: float


class Terms(NamedTuple):
    values: Bytes  # (lines, rows), float32 or float64
    is_float32: int
    n_lines: int
    n_rows: int
    weights: Float64s  # (rows,), or None
    sums: Float64s  # (spans, lines): the result


class Targets(NamedTuple):
    spans: Int64s  # (draws,)
    units: Float64s  # (draws,): counted from the start of the span
    positions: Int64s  # (draws,): the result
