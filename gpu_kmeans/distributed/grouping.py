"""A bisecting fit's groups as one `Grouping` for each block. No row changes its block."""

from collections.abc import Callable
from typing import cast

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.part import Part
from gpu_kmeans.datasets.protocol import Dataset, Grouping, Groups, Halves
from gpu_kmeans.distributed.lazy import ByBlock
from gpu_kmeans.distributed.rows import PerRow, RemoteRows


class DistributedGrouping:
    """`Groups.rows` and `Halves.rows` are remote: each block's own `Groups` and `Halves`."""

    def __init__(self, rows: RemoteRows, as_dataset: Callable[[RemoteRows], Dataset]) -> None:
        self._rows, self._session, self._as_dataset = rows, rows.session, as_dataset
        self._groupings = rows.derive(_start)
        # For each place at which a group begins or ends, that place in every block's own grouping.
        places = np.pad(rows.counts.cumsum(axis=1), [(0, 0), (1, 0)])
        self._cuts = dict(zip(rows.offsets.tolist(), places.T, strict=True))

    def order(self) -> None:
        """It stays on the workers."""

    def take(self, starts: np.ndarray, sizes: np.ndarray) -> Groups:
        own_starts, counts = self._runs(starts, sizes)
        groups = self._session.derive(_take, self._groupings, ByBlock(own_starts), ByBlock(counts))
        rows = RemoteRows(self._session.derive(_part, groups, ByBlock(counts)), counts)
        return Groups(self._as_dataset(rows), starts, groups)

    def split(self, groups: Groups, labels: PerRow) -> Halves:
        rows, starts = labels.rows, groups.starts
        halved = rows.derive(_split, self._rows.parts, self._groupings, groups.rows, labels)
        counts = rows.by_segment(_sizes, halved)
        self._groupings = self._session.derive(_latest, self._groupings, halved)
        sizes = counts.sum(axis=0)
        middles = starts + sizes[:, 0]
        for start, middle, firsts in zip(starts.tolist(), middles.tolist(), counts[:, :, 0].T, strict=True):
            self._cuts[middle] = self._cuts[start] + firsts
        return Halves(np.column_stack([starts, middles]).ravel(), sizes.ravel(), halved)

    def measure(self, groups: Groups, halves: Halves, costs: PerRow) -> tuple[np.ndarray, np.ndarray]:
        found = costs.rows.by_segment(_measure, groups.rows, halves.rows, costs).sum(axis=0)
        return found[:, 0].ravel(), found[:, 1].ravel()

    def labels(self, starts: np.ndarray, sizes: np.ndarray, values: np.ndarray) -> PerRow:
        return self._rows.per_row(_labels, self._groupings, *map(ByBlock, self._runs(starts, sizes)), values)

    def _runs(self, starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The groups' starts and sizes in each block, as (blocks, groups)."""
        begin, end = (np.column_stack([self._cuts[at] for at in cuts.tolist()]) for cuts in (starts, starts + sizes))
        return begin, end - begin


def _start(part: Part) -> Grouping:
    return part.data.grouping()


def _take(grouping: Grouping, starts: np.ndarray, sizes: np.ndarray) -> Groups | None:
    return grouping.take(starts[sizes > 0], sizes[sizes > 0]) if sizes.any() else None


def _part(groups: Groups, sizes: np.ndarray) -> Part:
    return Part(cast(LocalDataset, groups.data), np.flatnonzero(sizes))


def _split(part: Part, whole: Part, grouping: Grouping, groups: Groups, labels: Array) -> tuple[Grouping, Halves]:
    grouping = whole.data.grouping(grouping.order())
    return grouping, grouping.split(groups, part.from_whole(labels, 2))


def _sizes(part: Part, halved: tuple[Grouping, Halves]) -> np.ndarray:
    return halved[1].sizes.reshape(-1, 2)


def _latest(grouping: Grouping, halved: tuple[Grouping, Halves] | None) -> Grouping:
    return grouping if halved is None else halved[0]


def _measure(part: Part, groups: Groups, halved: tuple[Grouping, Halves], costs: Array) -> np.ndarray:
    grouping, halves = halved
    figures = grouping.measure(groups, halves, costs)
    return np.stack([figure.reshape(-1, 2) for figure in figures], axis=1)


def _labels(part: Part, grouping: Grouping, starts: np.ndarray, sizes: np.ndarray, values: np.ndarray) -> Array:
    return grouping.labels(starts, sizes, values)
