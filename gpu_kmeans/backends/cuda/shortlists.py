"""The assignment step for a block with `shortlists`, by direct differences to the few centres listed."""

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.cuda.launch import Launcher
from gpu_kmeans.backends.cuda.rows import direct_distances, locate, row_arguments, source_rows, tile_count, tile_shape

TILE_VALUES = 1024


class ListedAssigner:
    def __init__(self, block: Block, k: int) -> None:
        xp, shape = block.xp, tile_shape(block, TILE_VALUES)
        assert block.shortlists is not None
        self._labels = xp.empty(block.n_rows, np.int32)
        self._narrow = xp.empty((1, k, block.n_features), np.float32) if block.exact_type == np.float32 else None
        lists = xp.ascontiguousarray(block.shortlists)
        arguments = (*row_arguments(block), lists, lists.shape[1], self._labels, self._narrow)
        self._labelling = Launcher(nearest_listed, tile_count(block, shape["ROWS"]), *arguments, **shape)

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        if self._narrow is not None:
            self._narrow[...] = centers
        self._labelling(centers)
        return self._labels


@triton.jit
def _scan_list(
    values: tl.tensor,
    inverse_norms: tl.tensor,
    sources: tl.tensor,
    shortlists: tl.tensor,
    m: tl.tensor,
    centers: tl.tensor,
    D: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    """The first nearest centre listed, and the two least squared distances, in the centres' type."""
    best = tl.full(sources.shape, float("inf"), centers.dtype.element_ty)
    second = best
    nearest = tl.load(shortlists + sources * m)
    for rank in range(m):
        listed = tl.load(shortlists + sources * m + rank)
        distance = direct_distances(values, inverse_norms, sources, centers, listed, D, COLUMNS)
        nearest = tl.where(distance < best, listed, nearest)
        second = tl.minimum(second, tl.maximum(best, distance))
        best = tl.minimum(best, distance)
    return nearest, best, second


@triton.jit(do_not_specialize=["m"])
def nearest_listed(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    spans: tl.tensor,
    shortlists: tl.tensor,
    m: int,
    labels: tl.tensor,
    narrow_centers: tl.tensor,
    centers: tl.tensor,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Labels for ROWS rows: in float32 if `narrow_centers` is given, and in float64 if any of them is a near tie.

    A float32 square takes 3 roundings, then one for each step along the row, and at most 7 in the sum across lanes.
    The test for certainty allows twice that for each of two distances, and for overflow and underflow.
    """
    start, stop, _segment = locate(spans, tl.program_id(0), ROWS)
    if start < stop:
        positions = start + tl.arange(0, ROWS)
        sources = source_rows(index, tl.minimum(positions, stop - 1))
        if narrow_centers is None:
            nearest = _scan_list(values, inverse_norms, sources, shortlists, m, centers, D, COLUMNS)[0]
        else:
            nearest, best, second = _scan_list(
                values, inverse_norms, sources, shortlists, m, narrow_centers, D, COLUMNS
            )
            certain = second > best * (1 + (D // COLUMNS + 11) * 2.0**-22) + 2.0**-110
            if tl.min(certain.to(tl.int32), 0) == 0:
                nearest = _scan_list(values, inverse_norms, sources, shortlists, m, centers, D, COLUMNS)[0]
        tl.store(labels + positions, nearest, positions < stop)
