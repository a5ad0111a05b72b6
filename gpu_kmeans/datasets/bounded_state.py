"""The steps of Lloyd's algorithm under size bounds (Bradley, Bennett and Demiriz, 2000), for one segment."""

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.cpu.transport import SizeBounds
from gpu_kmeans.datasets.bounded_assigner import BoundedAssigner
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.part import Part, PartedLloydState
from gpu_kmeans.datasets.protocol import Outcome
from gpu_kmeans.datasets.streamed import StreamedDataset

# Seeds are single rows. Their prices are worse than none for the first means, which are far nearer to every row.
COLD_ASSIGNMENTS = 2


class BoundedLloydState(PartedLloydState):
    """Every assignment meets the bounds. The last is optimal, and so is any that moves no row and so ends the run."""

    _data: LocalDataset

    def __init__(self, data: LocalDataset, bounds: SizeBounds) -> None:
        self._bounds = bounds
        super().__init__(data, len(bounds.size_min))

    @property
    def prices(self) -> np.ndarray:
        return self._assigner.prices

    def assign(self, centers: Array, active: np.ndarray) -> None:
        if centers is self._centers:
            return
        assigner, before = self._assigner, self._assigner.labels
        if self._n_assignments < COLD_ASSIGNMENTS:
            assigner.restart_prices(centers)
        self._n_assignments += 1
        self._is_optimal = assigner.improve(centers)
        if not self._is_optimal and np.array_equal(assigner.labels, before):
            self._is_optimal = assigner.improve(centers, to_optimum=True)
        self._centers = centers
        self._begin_pass(active)
        self._record()

    def finish(self) -> Outcome | None:
        if not self._is_optimal:
            self._assigner.improve(self._centers, to_optimum=True)
            self._record()
        return super().finish()

    def _start(self) -> None:
        super()._start()
        self._assigner = BoundedAssigner(self._data, self._bounds)
        self._n_assignments, self._is_optimal = 0, False

    def _record(self) -> None:
        """Bring the sums in step with the assigner's labels."""
        data, before = self._data, self._labels
        labels = data.xp.asarray(self._assigner.labels).copy()
        parts = data.parts() if isinstance(data, StreamedDataset) else [(Part(data, np.zeros(1, int)), slice(None))]
        for part, positions in parts:
            sums = self._sums.over(part.data.block, None if before is None else before[positions])
            sums.record(labels[positions], self._centers, part.all_active)
            self._add_moves(part.segments, *sums.moves()())
        self._labels = labels

    def _costliest(self, costs: Array, counts: np.ndarray) -> Array:
        """A cluster at its minimum has no row to give to an empty one."""
        has_spare = np.bincount(self._assigner.labels, minlength=self._k) > self._bounds.size_min
        return super()._costliest(costs * self._data.xp.asarray(has_spare)[self._labels], counts)
