"""When margins save time in array code. The times are nanoseconds for a row on Zen 5, and affect no label."""

import numpy as np

from gpu_kmeans.backends.block import Array, Block

UPKEEP = 8  # of a margin, for a row that is scored
CALLS = 200_000  # what all rows must take to score before margins are worth their few dozen calls
WATCHED_ROWS = 1024
# For each row that moves, about this many times the root of the columns use up their margins.
EXPIRIES = 6


class Thrift:
    def __init__(self, block: Block, k: int) -> None:
        self._block = block
        self._scoring = 2 + k * (0.25 + block.n_features / 60) + 0.12 * block.n_features
        gathering = 8 + 0.2 * block.n_features
        self._rescoring = self._scoring + UPKEEP + gathering
        # With a larger share of the rows left to score, gathering them costs more than scoring all.
        self.gather_share = 1 - gathering / self._rescoring
        self._watched: Array = None

    def margins_pay(self, labels: Array, active: np.ndarray) -> bool:
        """Whether to keep margins from now on. Where scoring is cheap, they pay only once few rows move."""
        block = self._block
        n_rows = int(block.sizes @ active)
        if n_rows * self._scoring < CALLS:
            return False
        if self._scoring > 10 * UPKEEP:
            return True
        before, self._watched = self._watched, labels[:: block.n_rows // WATCHED_ROWS | 1].copy()
        if before is None:
            return False
        moved = int(block.xp.count_nonzero(before != self._watched)) / len(before) * block.n_rows / n_rows
        return moved * EXPIRIES * block.n_features**0.5 < self._scoring / self._rescoring
