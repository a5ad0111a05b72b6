"""What the bisecting kernels are given, beside the tuples of `arguments.py`."""

from typing import NamedTuple

from gpu_kmeans.backends.cpu.arguments import Flags, Float32s, Float64s, Int32s, Int64s

LEAF_TILE = 32  # rows of a leaf that are scored at once


class Samples(NamedTuple):
    values: Float64s  # (segments, rows, features), which are overwritten
    n_rows: int
    n_features: int
    seeds: Float64s  # (segments, 2, features): the result
    scratch: Float64s  # (features + 2 * rows, planes): normals, sides and products


class Leaves(NamedTuple):
    """Each segment's run of Lloyd's algorithm, and the fields of `Splits`."""

    turns: Int64s  # (segments,): the segment of each task
    offsets: Int64s  # (segments + 1,)
    k: int  # 1 or 2
    max_iter: int
    cost_tol: Float64s  # (segments,)
    cost_factor: float
    centers: Float64s  # (segments, k, features): the seeds, and then the result
    n_iter: Int64s  # (segments,): stays 0 where the kernel gives up
    labels: Int32s  # (rows,), counted within the segment
    recorded: Int32s  # scratch: (rows,)
    active: Flags  # true, for the update
    order: Int64s  # (rows,); only scratch if they are compressed
    # These are for dense rows only.
    costs: Float64s  # (rows,), or None
    figures: Float64s  # (segments * k, 3): size, weight and SSE


class LeafScratch(NamedTuple):
    """One thread's."""

    tiles: Float32s  # (tiles, features + 1, LEAF_TILE), and LANES more lines; none for compressed rows
    vector: Float64s  # (features padded to LANES,): the tiles' origin, or for compressed rows the plane's normal
    normal: Float32s  # likewise long: the plane's normal, for the tiles
    moved_centers: Float64s  # (k, features)
