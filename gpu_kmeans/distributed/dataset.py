"""Distributed rows as a dataset: each block does what a resident dataset would, and the driver joins the answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.datasets.grouping import grouped
from gpu_kmeans.datasets.lloyd_state import costliest, leading
from gpu_kmeans.datasets.masses import distinct_by_weight, draw_rows
from gpu_kmeans.datasets.resident import Dataset
from gpu_kmeans.datasets.units import rows_at_units, rows_by_units, running_units, unit_targets
from gpu_kmeans.distributed.backend import part_of
from gpu_kmeans.distributed.block import DistributedBlock, PerRow, Piece
from gpu_kmeans.distributed.grouping import DistributedGrouping
from gpu_kmeans.distributed.lazy import ByBlock


@dataclass(frozen=True)
class DistributedDataset(Dataset):
    """Centres are on the driver, and per-row results are `PerRow`."""

    block: DistributedBlock
    distributed: ClassVar[bool] = True

    def each(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return list(self.block.run(_in_frame, self.shift_scale, function, *arguments).values())

    def full(self, value: float, dtype: Any = np.float64) -> Array:
        return self.block.per_row(_full, value, dtype)

    def costs(self, centers: Array, labels: Array) -> Array:
        return self.block.per_row(_costs, centers, labels)

    def weighted_part(self) -> Self:
        block = self.block
        if block.weights is None:
            return self
        both = block.derive(_weighted_rows)
        counts = block.by_segment(part_of, both, 1)
        return replace(self, block=block.regrouped(block.derive(part_of, both, 0), counts))

    def column_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        ranges = self.weighted_part().block.by_segment(_column_ranges, absent=np.nan)
        return np.nanmin(ranges[:, :, 0], axis=0), np.nanmax(ranges[:, :, 1], axis=0)


@grouped.register
def _(data: DistributedDataset, order: None = None) -> Any:
    return DistributedGrouping(data)


@costliest.register
def _(data: DistributedDataset, costs: PerRow, counts: np.ndarray) -> Array:
    found = data.block.run(_costliest, costs, counts)
    parts = [(data.block.starts[block, owners] + ranks, top, owners) for block, (ranks, top, owners) in found.items()]
    positions, values, segments = map(np.concatenate, zip(*parts, strict=True))
    return positions[leading(np, positions, values, segments, counts)[0]]


@rows_by_units.register
def _(data: DistributedDataset, units: PerRow, fractions: np.ndarray) -> np.ndarray:
    block, segments = data.block, np.arange(data.n_segments)[:, None]
    running = block.derive(_running_units, units)
    totals = block.by_segment(part_of, running, 1)
    ends, targets = totals.cumsum(axis=0), unit_targets(totals.sum(axis=0), fractions)
    owners = np.array([np.searchsorted(*pair, side="right") for pair in zip(ends.T, targets, strict=True)])
    ranks = block.by_segment(_ranks_at_units, running, targets, ByBlock(ends - totals))
    return block.starts[owners, segments] + np.take_along_axis(ranks, owners[None], axis=0)[0]


@distinct_by_weight.register
def _(data: DistributedDataset, k: int, generators: Sequence[np.random.RandomState]) -> list[np.ndarray]:
    """Draw with replacement, and again for the repeats among the rows left, as `RandomState.choice` does."""
    free, chosen = data.full(1.0), [np.empty(0, np.int64) for _ in generators]
    while any(len(rows) < k for rows in chosen):
        totals = data.backend.weighted_sums(data.block, free)
        missing = [k - len(rows) if total > 0 else 0 for rows, total in zip(chosen, totals, strict=True)]
        if not any(missing):
            break
        fractions = [np.resize(rng.random_sample(count), k) for rng, count in zip(generators, missing, strict=True)]
        for segment, drawn in enumerate(draw_rows(data, free, totals, np.stack(fractions))):
            firsts = np.unique(drawn[: missing[segment]], return_index=True)[1]
            chosen[segment] = np.append(chosen[segment], drawn[np.sort(firsts)])
        free[np.concatenate(chosen)] = 0.0
    return [rows - start for rows, start in zip(chosen, data.block.offsets, strict=False)]


def _in_frame(piece: Piece, shift_scale: ShiftScale, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(piece.with_shift_scale(shift_scale), *arguments)


def _full(piece: Piece, value: float, dtype: Any) -> Array:
    return piece.data.full(value, dtype)


def _costs(piece: Piece, centers: np.ndarray, labels: Array) -> Array:
    return piece.data.costs(piece.centers(centers), piece.from_whole(labels, centers.shape[1]))


def _weighted_rows(piece: Piece) -> tuple[Piece | None, np.ndarray]:
    data, block = piece.data, piece.data.block
    positions = block.xp.flatnonzero(block.weights_at(slice(None)))
    sizes = data.backend.subset(block, positions).sizes
    return Piece(data.select(positions, sizes[sizes > 0]), piece.segments[sizes > 0]) if sizes.any() else None, sizes


def _column_ranges(piece: Piece) -> np.ndarray:
    return np.stack(piece.data.column_ranges(), axis=1)


def _costliest(piece: Piece, costs: Array, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ranks among the block's rows of their segments, the costs, and the segments."""
    data, offsets = piece.data, piece.data.block.offsets
    found = costliest(data, costs, counts[piece.segments])
    positions = data.backend.to_host(found)
    own = np.searchsorted(offsets, positions, side="right") - 1
    return positions - offsets[own], data.backend.to_host(costs[found]), piece.segments[own]


def _running_units(piece: Piece, units: Array) -> tuple[Array, np.ndarray]:
    return running_units(piece.data, units)


def _ranks_at_units(
    piece: Piece, running: tuple[Array, np.ndarray], targets: np.ndarray, before: np.ndarray
) -> np.ndarray:
    own = (targets - before[:, None])[piece.segments]
    return rows_at_units(piece.data, *running, own) - piece.data.block.offsets[:-1, None]
