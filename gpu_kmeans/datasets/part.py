"""One part of a dataset that is not all in one block: a window of streamed rows, or a worker's share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.fixed_point import Magnitudes
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.datasets.base import BaseDataset
from gpu_kmeans.datasets.lloyd_state import BaseLloydState
from gpu_kmeans.datasets.local import LocalDataset


class Part(NamedTuple):
    """Some rows as a dataset of their own, with only the `segments` of the whole that they touch."""

    data: LocalDataset
    segments: np.ndarray

    @property
    def all_active(self) -> np.ndarray:
        return np.ones(len(self.segments), bool)

    def pick(self, by_segment: Array) -> Array:
        """Its entries, on its device, of an array with one for each segment of the whole."""
        xp = self.data.xp
        entries = xp.asarray(by_segment)
        return entries if len(entries) == len(self.segments) else entries[xp.asarray(self.segments)]

    def scaled_like(self, whole: ShiftScale) -> LocalDataset:
        """Its rows with the shift and scale of the whole, so that distances from different parts can be compared."""
        return self.data.with_shift_scale(ShiftScale(*map(self.pick, whole)))

    def nearest(self, centers: Array, whole: ShiftScale) -> Array:
        """Its rows' labels among the centres of the whole, numbered as there."""
        return self.to_whole(self.scaled_like(whole).nearest(self.pick(centers)), centers.shape[1])

    def to_whole(self, labels: Array, k: int) -> Array:
        """A copy of its own labels, numbered as in the whole."""
        return labels + self._label_shifts(k)

    def from_whole(self, labels: Array, k: int) -> Array:
        """The inverse of `to_whole`."""
        return labels - self._label_shifts(k)

    def _label_shifts(self, k: int) -> Array:
        skipped = self.segments - np.arange(len(self.segments))
        if skipped[0] == skipped[-1]:
            return int(skipped[0]) * k
        return self.data.by_row(self.data.xp.asarray(skipped * k, np.int32))


def joined_magnitudes(parts: list[Magnitudes]) -> Magnitudes:
    return Magnitudes.over(np.array([(smallest or np.inf, largest) for smallest, largest in parts]))


class PartedLloydState(BaseLloydState):
    """All parts share one fixed-point scale, so their exact sums add up to those of the whole, in any order."""

    def __init__(self, data: BaseDataset, k: int) -> None:
        super().__init__(data, k)
        self._moved, self._gain = np.zeros((2, data.n_segments))

    def _start(self) -> None:
        super()._start()
        self._labels: Array | None = None

    def _begin_pass(self, active: np.ndarray) -> None:
        self._moved[active] = self._gain[active] = 0

    def _add_moves(self, segments: np.ndarray, moved: np.ndarray, gain: np.ndarray) -> None:
        """Count the rows that moved in one part's `segments`, and the fall in their squared error."""
        self._moved[segments] += moved
        self._gain[segments] += gain

    def _current_labels(self) -> Array:
        return self._labels

    def _moves(self, figures: object) -> tuple[np.ndarray, np.ndarray]:
        return self._moved.copy(), self._gain.copy()

    def _last_gain(self) -> Callable[[], np.ndarray]:
        return lambda: self._gain
