"""The assignment step for rows that may only go to a centre on their shortlist."""

import numpy as np

from gpu_kmeans.backends.block import Array, Block, pick
from gpu_kmeans.backends.protocol import Backend


class ShortlistAssigner:
    """An `Assigner` for a block with `shortlists`. Of equally near centres, the one listed first wins."""

    def __init__(self, backend: Backend, block: Block) -> None:
        self._backend, self._block = backend, block
        self._lists = pick(block.shortlists, block.sources(slice(0, block.n_rows)))

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        xp = self._block.xp
        labels, least = xp.zeros(self._block.n_rows, np.int32), xp.full(self._block.n_rows, np.inf)
        for rank in range(self._lists.shape[1]):
            rivals = xp.ascontiguousarray(self._lists[:, rank])
            squares = self._backend.own_distances(self._block, centers, rivals)
            labels = xp.where(squares < least, rivals, labels)
            least = xp.minimum(squares, least)
        return labels
