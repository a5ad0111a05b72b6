"""Pruning in array code: a row is not scored again until the centres' moves could have used up its margin."""

import numpy as np

from gpu_kmeans.backends.arrays.scoring import Scorer, squared_norms
from gpu_kmeans.backends.block import Array, Chunk

# Times are nanoseconds for a row on Zen 5. They decide when margins are used, and affect no label.
UPKEEP = 8  # of a margin, for a row that is scored
CALLS = 200_000  # what all rows must take to score before margins are worth their few dozen calls
WATCHED_ROWS = 1024
# For each row that moves, about this many times the root of the columns use up their margins.
EXPIRIES = 6


class DistanceBounds:
    """How much nearer each row's centre is than any other, at least, in scaled units."""

    def __init__(self, scorer: Scorer, k: int) -> None:
        self.values: Array = None  # until they pay
        self._backend, self._block, self._scale = scorer.backend, scorer.block, scorer.shift_scale.scale
        self._watched: Array = None
        width = scorer.block.n_features
        self._scoring = 2 + k * (0.25 + width / 60) + 0.12 * width
        self._rescoring = self._scoring + UPKEEP + (8 + 0.2 * width)  # the last term gathers the row
        self._any_exempt = False

    def expired(self, labels: Array, steps: Array, active: np.ndarray) -> list[Array] | None:
        """The ascending positions to score after the centres' `steps`, or None if it is quicker to score all."""
        backend, block, xp = self._backend, self._block, self._block.xp
        n_rows = int(block.sizes @ active)
        if self.values is None:
            if self._pay(labels, n_rows):
                self.values = xp.zeros(block.n_rows, np.float32)
            return None
        moves = xp.sqrt(squared_norms(xp, steps * self._scale[:, None, None]))
        # A row loses its own centre's move and the longest move. The constants here and below outweigh the rounding.
        losses = ((moves + moves.max(axis=1, keepdims=True)) * 1.0001 + 2.0**-100).astype(np.float32).reshape(-1)

        def spend(chunk: Chunk) -> Array:
            margins = self.values[chunk.rows]
            margins *= 1 - 2.0**-22
            margins -= losses.take(labels[chunk.rows])
            return chunk.positions((~(margins > 0)).nonzero()[0])

        found = backend.map(spend, backend.shared_chunks(block, backend.chunk_rows(16), active))
        few = sum(map(len, found)) * self._rescoring < n_rows * (self._scoring + UPKEEP)
        return found if few or self._any_exempt else None

    def exempt(self, positions: Array) -> None:
        """These rows are labelled elsewhere from now on."""
        if self.values is None:
            self.values = self._block.xp.zeros(self._block.n_rows, np.float32)
        self.values[positions], self._any_exempt = np.inf, True

    def without_exempt(self, positions: Array) -> Array:
        return positions[self.values.take(positions) != np.inf] if self._any_exempt else positions

    def _pay(self, labels: Array, n_rows: int) -> bool:
        """Where scoring is cheap, margins pay only once few rows move."""
        block = self._block
        if n_rows * self._scoring < CALLS:
            return False
        if self._scoring > 10 * UPKEEP:
            return True
        before, self._watched = self._watched, labels[:: block.n_rows // WATCHED_ROWS | 1].copy()
        if before is None:
            return False
        moved = int(block.xp.count_nonzero(before != self._watched)) / len(before) * block.n_rows / n_rows
        return moved * EXPIRIES * block.n_features**0.5 < self._scoring / self._rescoring
