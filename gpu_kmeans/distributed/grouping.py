"""A bisecting fit's groups as one `Grouping` for each block. No row changes its block."""

from dataclasses import replace

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.grouping import Grouping, Groups, Halves
from gpu_kmeans.datasets.resident import Dataset
from gpu_kmeans.distributed.block import DistributedBlock, PerRow, Piece
from gpu_kmeans.distributed.lazy import ByBlock


class DistributedGrouping:
    """`Groups.slots` and `Halves.order` are remote: each block's own `Groups` and `Halves`."""

    def __init__(self, data: Dataset) -> None:
        assert isinstance(data.block, DistributedBlock)
        self._data, self._block, self._session = data, data.block, data.block.values.session
        self._groupings = data.block.derive(_start)
        # For each place at which a group begins or ends, that place in every block's own grouping.
        places = np.pad(data.block.counts.cumsum(axis=1), [(0, 0), (1, 0)])
        self._cuts = dict(zip(data.block.offsets.tolist(), places.T, strict=True))

    def order(self) -> None:
        """It stays on the workers."""

    def take(self, starts: np.ndarray, sizes: np.ndarray) -> Groups:
        own_starts, counts = self._runs(starts, sizes)
        groups = self._session.derive(_take, self._groupings, ByBlock(own_starts), ByBlock(counts))
        block = self._block.regrouped(self._session.derive(_piece, groups, ByBlock(counts)), counts)
        return Groups(replace(self._data, block=block), starts, groups, None)

    def halve(self, groups: Groups, labels: PerRow) -> Halves:
        block, starts = labels.block, groups.starts
        halved = block.derive(_halve, self._block.values, self._groupings, groups.slots, labels)
        counts = block.by_segment(_sizes, halved)
        self._groupings = self._session.derive(_latest, self._groupings, halved)
        sizes = counts.sum(axis=0)
        middles = starts + sizes[:, 0]
        for start, middle, firsts in zip(starts.tolist(), middles.tolist(), counts[:, :, 0].T, strict=True):
            self._cuts[middle] = self._cuts[start] + firsts
        return Halves(np.column_stack([starts, middles]).ravel(), sizes.ravel(), halved)

    def measure(self, groups: Groups, halves: Halves, costs: PerRow) -> tuple[np.ndarray, np.ndarray]:
        found = costs.block.by_segment(_measure, groups.slots, halves.order, costs).sum(axis=0)
        return found[:, 0].ravel(), found[:, 1].ravel()

    def labels(self, starts: np.ndarray, sizes: np.ndarray, values: np.ndarray) -> PerRow:
        return self._block.per_row(_labels, self._groupings, *map(ByBlock, self._runs(starts, sizes)), values)

    def _runs(self, starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The groups' starts and sizes in each block, as (blocks, groups)."""
        begin, end = (np.column_stack([self._cuts[at] for at in cuts.tolist()]) for cuts in (starts, starts + sizes))
        return begin, end - begin


def _start(piece: Piece) -> Grouping:
    return Grouping(piece.data)


def _take(grouping: Grouping, starts: np.ndarray, sizes: np.ndarray) -> Groups | None:
    return grouping.take(starts[sizes > 0], sizes[sizes > 0]) if sizes.any() else None


def _piece(groups: Groups, sizes: np.ndarray) -> Piece:
    return Piece(groups.data, np.flatnonzero(sizes))


def _halve(piece: Piece, whole: Piece, grouping: Grouping, groups: Groups, labels: Array) -> tuple[Grouping, Halves]:
    grouping = Grouping(whole.data, grouping.order())
    return grouping, grouping.halve(groups, piece.from_whole(labels, 2))


def _sizes(piece: Piece, halved: tuple[Grouping, Halves]) -> np.ndarray:
    return halved[1].sizes.reshape(-1, 2)


def _latest(grouping: Grouping, halved: tuple[Grouping, Halves] | None) -> Grouping:
    return grouping if halved is None else halved[0]


def _measure(piece: Piece, groups: Groups, halved: tuple[Grouping, Halves], costs: Array) -> np.ndarray:
    grouping, halves = halved
    figures = grouping.measure(groups, halves, costs)
    return np.stack([figure.reshape(-1, 2) for figure in figures], axis=1)


def _labels(piece: Piece, grouping: Grouping, starts: np.ndarray, sizes: np.ndarray, values: np.ndarray) -> Array:
    return grouping.labels(starts, sizes, values)
