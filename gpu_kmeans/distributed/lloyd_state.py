"""Lloyd's two steps in one round trip: the centres go out, and the changes to the exact sums come back."""

from typing import NamedTuple

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.datasets.base import BaseDataset
from gpu_kmeans.datasets.lloyd_state import costliest, leading
from gpu_kmeans.datasets.part import Part, PartedLloydState
from gpu_kmeans.distributed.rows import PerRow, RemoteRows, own_centers

# Beyond this, the blocks' sums are fetched a few at a time, which takes more round trips.
GATHERED_BYTES = 1 << 28


class DistributedLloydState(PartedLloydState):
    """The sums are on the driver. An inactive segment keeps its centres, so labels depend on the centres alone."""

    def __init__(self, data: BaseDataset, rows: RemoteRows, k: int) -> None:
        self._rows = rows
        self._assigners = rows.derive(_Assigner, data.shift_scale, k)
        super().__init__(data, k)

    def assign(self, centers: Array, active: np.ndarray) -> None:
        if centers is self._centers:
            return
        sent = centers.astype(self._data.precision)  # both recipes hold this one array, so it travels once
        labels = self._rows.per_row(_labels, self._assigners, sent)
        # The driver's array code hands out its sums themselves, not a copy.
        moved, gain = add_changes(self._sums.totals(), self._rows, self._k, labels, self._labels, sent)
        self._labels, self._centers = labels, centers
        self._begin_pass(active)
        self._add_moves(np.flatnonzero(active), moved[active], gain[active])

    def _release(self) -> None:
        del self._assigners, self._sums

    def _costliest(self, costs: Array, counts: np.ndarray) -> Array:
        found = self._rows.run(_costliest, costs, counts)
        starts = self._rows.starts
        parts = [(starts[block, segments] + ranks, top, segments) for block, (ranks, top, segments) in found.items()]
        positions, values, segments = map(np.concatenate, zip(*parts, strict=True))
        return positions[leading(np, positions, values, segments, counts)[0]]

    def _move_rows(self, totals: Array, rows: Array, takers: Array) -> None:
        labels = self._current_labels()
        if len(rows):
            add_changes(totals, self._rows, self._k, labels.replaced(rows, takers), labels, self._centers)


def add_changes(
    totals: np.ndarray,
    rows: RemoteRows,
    k: int,
    labels: PerRow,
    before: PerRow | None = None,
    centers: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Move the rows in `totals` from the clusters `before`, if any, to `labels`.

    Returns each segment's rows moved, and the fall in their squared distances to `centers`.
    """
    moved, gain = np.zeros((2, rows.counts.shape[1]))
    call = _changes, labels, before, None if before is None else centers, k
    large = len(rows.counts) * totals.nbytes > GATHERED_BYTES
    for number, changes in rows.iter_results(*call) if large else rows.run(*call).items():
        held = rows.counts[number] > 0
        totals[:, changes.clusters] += changes.sums
        moved[held] += changes.moved
        gain[held] += changes.gain
    return moved, gain


class _Assigner:
    """A worker's assigner, with its packed copy and bounds. What it saw before affects only its speed."""

    def __init__(self, part: Part, shift_scale: ShiftScale, k: int) -> None:
        self._assigner = part.scaled_like(shift_scale).assigner(k)
        self._centers: np.ndarray | None = None

    def labels(self, part: Part, centers: np.ndarray) -> Array:
        own = centers[part.segments]
        changed = part.all_active if self._centers is None else (own != self._centers).any(axis=(1, 2))
        labels = self._assigner.assign(own_centers(part, centers), changed)
        self._centers = own
        return part.to_whole(labels, centers.shape[1])


def _labels(part: Part, assigner: _Assigner, centers: np.ndarray) -> Array:
    return assigner.labels(part, centers)


class _Changes(NamedTuple):
    clusters: np.ndarray  # those whose sums changed
    sums: np.ndarray  # (digits, clusters, features + 1)
    moved: np.ndarray
    gain: np.ndarray


def _changes(part: Part, labels: Array, before: Array | None, centers: np.ndarray | None, k: int) -> _Changes:
    data, own_labels = part.data, part.from_whole(labels, k)
    if before is None or centers is None:
        sums, moved, gain = data.cluster_totals(own_labels, k), data.sizes, np.zeros(data.n_segments)
    else:
        moved = data.block.subset(data.xp.flatnonzero(labels != before)).sizes
        sums, gain = data.changes_in_totals(own_labels, part.from_whole(before, k), own_centers(part, centers))
    changed = data.xp.flatnonzero(sums.any(axis=(0, 2)))
    segments, clusters = np.divmod(data.to_host(changed), k)
    return _Changes(part.segments[segments] * k + clusters, data.to_host(sums.take(changed, axis=1)), moved, gain)


def _costliest(part: Part, costs: Array, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ranks among the block's rows of their segments, the costs, and the segments."""
    data = part.data
    found = costliest(data, costs, counts[part.segments])
    positions = data.to_host(found)
    own = np.searchsorted(data.offsets, positions, side="right") - 1
    return positions - data.offsets[own], data.to_host(costs[found]), part.segments[own]
