"""Distributed rows as a dataset: each block does what a local dataset would, and the driver joins the answers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpu_kmeans.backends.block import Array, runs_of
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.seed_distances import unit_targets
from gpu_kmeans.backends.shift_scale import ShiftScale, sample_positions, shift_scale_around
from gpu_kmeans.datasets.base import BaseDataset
from gpu_kmeans.datasets.local import SAMPLE_VALUE_BYTES, LocalDataset, points_dataset
from gpu_kmeans.datasets.part import Part
from gpu_kmeans.datasets.protocol import Generators
from gpu_kmeans.datasets.resuming import Pass
from gpu_kmeans.datasets.sampling import rows_at_units, rows_by_cost, running_units, without_repeats
from gpu_kmeans.distributed.grouping import DistributedGrouping
from gpu_kmeans.distributed.lazy import ByBlock
from gpu_kmeans.distributed.lloyd_state import DistributedLloydState, add_changes
from gpu_kmeans.distributed.rows import PerRow, RemoteRows, own_centers, refuse_to_collect
from gpu_kmeans.distributed.seed_distances import DistributedSeedDistances

FETCH_BYTES = 1 << 26  # of sampled rows in one round trip


@dataclass(eq=False)
class DistributedDataset(BaseDataset):
    """Per-row values are `PerRow`. Centres are on the driver, whose `backend` is NumPy's and `block` has no rows."""

    rows: RemoteRows = field(kw_only=True)
    distributed = True

    @cached_property
    def shift_scale(self) -> ShiftScale:
        sample = self._fetch_rows(sample_positions(self.block))
        return shift_scale_around(sample, self.magnitudes.largest, self.block.exact_type)

    # Views.

    def with_rows(self, rows: RemoteRows) -> Self:
        """A dataset like this one, of some of its rows."""
        return replace(self, block=replace(self.block, offsets=rows.offsets), rows=rows)

    def repeated(self, times: int) -> Self:
        if times > 1:
            refuse_to_collect()
        return self

    def unweighted(self) -> Self:
        data = super().unweighted()
        return data.with_rows(RemoteRows(self.rows.derive(_unweighted, data.fixed_point), self.rows.counts))

    def weighted_part(self) -> Self:
        if not self.weighted:
            return self
        both = self.rows.derive(_weighted_rows)
        counts = self.rows.by_segment(_item, both, 1)
        return self.with_rows(RemoteRows(self.rows.derive(_item, both, 0), counts))

    # Centres.

    def centers_at(self, positions: np.ndarray) -> np.ndarray:
        rows = self._fetch_rows(positions)
        return self.as_centers(rows) if self.metric.spherical else rows

    def of_points(self, points: Array, index: np.ndarray, offsets: np.ndarray, like: np.ndarray) -> LocalDataset:
        return points_dataset(self, points, index, offsets, like)

    def _fetch_rows(self, positions: np.ndarray) -> np.ndarray:
        return self.rows.fetch(positions, _rows).astype(np.float64, copy=False)

    # Passes over the rows.

    def nearest(self, centers: np.ndarray) -> PerRow:
        return self.rows.per_row(_nearest, centers.astype(self.precision), self.shift_scale)

    def costs(self, centers: np.ndarray, labels: PerRow) -> PerRow:
        return self.rows.per_row(_costs, centers, labels)

    def cluster_totals(self, labels: PerRow, k: int) -> np.ndarray:
        totals = np.zeros((self.fixed_point.n_digits, self.n_segments * k, self.n_features + 1), np.int64)
        add_changes(totals, self.rows, k, labels)
        return totals

    def moments(self, origin: np.ndarray) -> tuple[np.ndarray, PerRow]:
        both = self.rows.derive(_moments, origin)
        return self.rows.by_segment(_item, both, 0).sum(axis=0), self.rows.per_row(_item, both, 1)

    def column_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        ranges = self.weighted_part().rows.by_segment(_column_ranges, absent=np.nan)
        return np.nanmin(ranges[:, :, 0], axis=0), np.nanmax(ranges[:, :, 1], axis=0)

    def each(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return list(self.rows.run(_call, self.shift_scale, function, *arguments).values())

    # Per-row values.

    def full(self, value: float, dtype: Any = np.float64) -> PerRow:
        return self.rows.per_row(_full, value, dtype)

    def by_row(self, by_segment: np.ndarray) -> PerRow:
        return self.rows.per_row(_by_row, by_segment)

    def row_weights(self) -> PerRow | None:
        return self.rows.per_row(_weights) if self.weighted else None

    def weighted_sums(self, values: PerRow) -> np.ndarray:
        return self.rows.by_segment(_weighted_sums, values).sum(axis=0)

    # Draws.

    def rows_by_units(self, units: PerRow, fractions: np.ndarray) -> np.ndarray:
        running = self.rows.derive(_running_units, units)
        totals = self.rows.by_segment(_item, running, 1)  # (blocks, segments)
        ends = totals.cumsum(axis=0)
        targets = unit_targets(totals.sum(axis=0), fractions)
        owners = np.array([np.searchsorted(*pair, side="right") for pair in zip(ends.T, targets, strict=True)])
        ranks = self.rows.by_segment(_ranks_at_units, running, targets, ByBlock(ends - totals))
        return self.rows.positions(owners, ranks)

    def distinct_by_weight(self, k: int, generators: Generators) -> list[np.ndarray]:
        """Draw with replacement, and again for the repeats among the rows left, as `RandomState.choice` does."""
        free, chosen = self.full(1.0), [np.empty(0, np.int64) for _ in generators]
        while any(len(rows) < k for rows in chosen):
            totals = self.weighted_sums(free)
            missing = [k - len(rows) if total > 0 else 0 for rows, total in zip(chosen, totals, strict=True)]
            if not any(missing):
                break
            fractions = [np.resize(rng.random_sample(count), k) for rng, count in zip(generators, missing, strict=True)]
            for segment, drawn in enumerate(rows_by_cost(self, free, totals, np.stack(fractions))):
                chosen[segment] = np.append(chosen[segment], without_repeats(drawn[: missing[segment]]))
            taken = np.concatenate(chosen)
            free = free.replaced(taken, np.zeros(len(taken)))
        return [rows - start for rows, start in zip(chosen, self.offsets[:-1], strict=True)]

    def map_samples(self, work: Callable[[slice, Array], None], positions: np.ndarray) -> None:
        line_bytes = SAMPLE_VALUE_BYTES * positions.shape[1] * self.n_features
        for lines in runs_of(len(positions), max(1, FETCH_BYTES // line_bytes)):
            work(lines, self._fetch_rows(positions[lines]))

    # The state of an algorithm.

    def seed_distances(self) -> DistributedSeedDistances:
        return DistributedSeedDistances(self.rows, self.shift_scale)

    def grouping(self, order: Array | None = None) -> DistributedGrouping:
        return DistributedGrouping(self.rows, self.with_rows)

    def _new_lloyd_state(self, k: int, passes: list[Pass] | None) -> DistributedLloydState:
        return DistributedLloydState(self, self.rows, k)


# The rest runs on the workers.


def _item(part: Part, items: tuple[Any, ...], index: int) -> Any:
    return items[index]


def _unweighted(part: Part, fixed_point: FixedPointScale) -> Part:
    return part._replace(data=replace(part.data.unweighted(), fixed_point=fixed_point))


def _weighted_rows(part: Part) -> tuple[Part | None, np.ndarray]:
    """The rows that have any weight, and how many each of the part's segments has."""
    data = part.data
    positions = data.xp.flatnonzero(data.row_weights())
    sizes = data.block.subset(positions).sizes
    if not sizes.any():
        return None, sizes
    return Part(data.select(positions, sizes[sizes > 0]), part.segments[sizes > 0]), sizes


def _rows(part: Part, positions: Array) -> Array:
    return part.data.block.read(positions, part.data.block.exact_type)


def _nearest(part: Part, centers: np.ndarray, shift_scale: ShiftScale) -> Array:
    return part.nearest(own_centers(part, centers), shift_scale)


def _costs(part: Part, centers: np.ndarray, labels: Array) -> Array:
    return part.data.costs(own_centers(part, centers), part.from_whole(labels, centers.shape[1]))


def _moments(part: Part, origin: np.ndarray) -> tuple[np.ndarray, Array]:
    return part.data.moments(part.pick(origin))


def _column_ranges(part: Part) -> np.ndarray:
    return np.stack(part.data.column_ranges(), axis=1)


def _call(part: Part, shift_scale: ShiftScale, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(part.scaled_like(shift_scale), *arguments)


def _full(part: Part, value: float, dtype: Any) -> Array:
    return part.data.full(value, dtype)


def _by_row(part: Part, by_segment: np.ndarray) -> Array:
    return part.data.by_row(part.pick(by_segment))


def _weights(part: Part) -> Array:
    return part.data.row_weights()


def _weighted_sums(part: Part, values: Array) -> np.ndarray:
    return part.data.weighted_sums(values)


def _running_units(part: Part, units: Array) -> tuple[Array, np.ndarray]:
    return running_units(part.data, units)


def _ranks_at_units(
    part: Part, running: tuple[Array, np.ndarray], targets: np.ndarray, before: np.ndarray
) -> np.ndarray:
    own = (targets - before[:, None])[part.segments]
    return rows_at_units(part.data, *running, own) - part.data.offsets[:-1, None]
