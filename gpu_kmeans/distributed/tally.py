"""Lloyd's two steps in one round trip: the centres go out, and the changes to the exact sums come back."""

from typing import NamedTuple

import numpy as np

from gpu_kmeans.backends.arrays.cluster_sums import ClusterSums
from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.distributed.block import DistributedBlock, PerRow, Piece

# Beyond this, the blocks' sums are fetched a few at a time, which takes more round trips.
GATHERED_BYTES = 1 << 28


class DistributedAssigner:
    """A segment that is not active has kept its centres, so labels are a function of the centres alone."""

    def __init__(self, block: DistributedBlock, shift_scale: ShiftScale, k: int, reused: bool) -> None:
        self._block, self._labeller = block, block.derive(_Labeller, shift_scale, k, reused)

    def assign(self, centers: Array, active: np.ndarray) -> PerRow:
        return self._block.per_row(_labels, self._labeller, centers.astype(self._block.precision))


class _Labeller:
    """A worker's assigner, with its packed copy and margins. What it saw before affects only its speed."""

    def __init__(self, piece: Piece, shift_scale: ShiftScale, k: int, reused: bool) -> None:
        data = piece.with_shift_scale(shift_scale)
        self._assigner = data.backend.assigner(data.block, data.shift_scale, k, reused=reused)
        self._centers: np.ndarray | None = None

    def labels(self, piece: Piece, centers: np.ndarray) -> Array:
        own = centers[piece.segments]
        changed = piece.everywhere if self._centers is None else (own != self._centers).any(axis=(1, 2))
        labels = self._assigner.assign(piece.centers(centers), changed)
        self._centers = own
        return piece.to_whole(labels, centers.shape[1])


def _labels(piece: Piece, labeller: _Labeller, centers: np.ndarray) -> Array:
    return labeller.labels(piece, centers)


class _Changes(NamedTuple):
    clusters: np.ndarray  # those whose sums changed
    sums: np.ndarray
    moved: np.ndarray
    gain: np.ndarray


class DistributedTally(ClusterSums):
    """The sums are on the driver. All blocks share one grid, so their sums add up to those of the whole."""

    block: DistributedBlock

    def record(self, labels: Array, centers: Array, active: np.ndarray) -> None:
        block = self.block
        # The labels' recipe holds these very centres, and then they travel once.
        sent = None if self.labels is None else labels.recipe.arguments[-1]
        moved, gain = np.zeros((2, block.n_segments))
        call = _changes, labels, self.labels, sent, self.k
        large = len(block.counts) * self._sums.nbytes > GATHERED_BYTES
        for number, changes in block.iter_results(*call) if large else block.run(*call).items():
            self._sums[:, changes.clusters] += changes.sums
            moved[block.counts[number] > 0] += changes.moved
            gain[block.counts[number] > 0] += changes.gain
        self.labels, self._moved[active], self._gain[active] = labels, moved[active], gain[active]


def _changes(piece: Piece, labels: Array, before: Array | None, centers: np.ndarray | None, k: int) -> _Changes:
    backend, block, xp = piece.data.backend, piece.data.block, piece.data.block.xp
    cluster_sums, moved = backend.cluster_sums(block, piece.data.fixed_point, k), block.sizes
    if before is not None:
        moved = backend.subset(block, xp.flatnonzero(labels != before)).sizes
        cluster_sums.labels = piece.from_whole(before, k)  # with sums of zero, which so become the changes
    cluster_sums.record(
        piece.from_whole(labels, k), None if centers is None else piece.centers(centers), piece.everywhere
    )
    sums = cluster_sums.totals()
    changed = xp.flatnonzero(sums.any(axis=(0, 2)))
    segments, clusters = np.divmod(backend.to_host(changed), k)
    whole = piece.segments[segments] * k + clusters
    return _Changes(whole, backend.to_host(sums.take(changed, axis=1)), moved, cluster_sums.last_gain())
