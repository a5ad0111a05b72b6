"""Hamerly's pruning (2010): a row is not scored again until the centres' moves could have used up its margin.

A row's *margin* is a lower bound on how much nearer its centre is than any other, in scaled units.
"""

from collections.abc import Callable

import numpy as np

from gpu_kmeans.backends.arrays.assigner import ArrayAssigner, find_candidates
from gpu_kmeans.backends.arrays.reductions import even_chunks
from gpu_kmeans.backends.arrays.scoring import PackedCenters, Scorer, Scores
from gpu_kmeans.backends.block import Array, Chunk

FARTHEST = 2.0**200  # of squared distances behind a margin, which must fit float32
# Gathering rows costs so much that all are scored if more than this share have to be. It affects only speed.
GATHERED_SHARE = 0.7


class PruningAssigner(ArrayAssigner):
    """The first pass labels the rows. The second gives them margins, and later ones score those that have none left."""

    def __init__(self, scorer: Scorer, make_float64_scorer: Callable[[], Scorer], k: int) -> None:
        super().__init__(scorer, make_float64_scorer, k)
        self._centers: Array | None = None
        self._margins: Array = None  # float32 (rows,)

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        before, self._centers = self._centers, centers
        if before is None:
            return super().assign(centers, active)
        if self._margins is None:
            self._margins = self._xp.zeros(self._block.n_rows, np.float32)
        expired = self._spend_margins(centers - before, active)
        if len(expired) > GATHERED_SHARE * (self._block.sizes @ active):
            return super().assign(centers, active)
        if len(expired):
            self._label(self._chunks_at(expired, self._scorer), centers)
        return self._labels

    def _spend_margins(self, steps: Array, active: np.ndarray) -> Array:
        """Allow for the centres' `steps`. Returns the ascending positions of the active rows that have no margin."""
        device, xp = self._device, self._xp
        steps *= self._scorer.shift_scale.scale[:, None, None]
        steps *= steps
        moves = xp.sqrt(steps.sum(axis=2))  # (segments, k)
        # A row loses its own centre's move and the longest move. The constants here and below outweigh the rounding.
        losses = (moves + moves.max(axis=1, keepdims=True)) * 1.0001 + 2.0**-100
        losses = losses.astype(np.float32).reshape(-1)

        def spend(chunk: Chunk) -> Array:
            margins = self._margins[chunk.rows]
            margins *= 1 - 2.0**-22
            margins -= losses.take(self._labels[chunk.rows])
            return chunk.positions((~(margins > 0)).nonzero()[0])  # NaN is no margin

        found = device.map(spend, even_chunks(device, self._block, device.chunk_rows(16), active))
        return xp.concatenate(found) if found else xp.empty(0, np.int64)

    def _filter(self, chunk: Chunk, packed: PackedCenters) -> Array | None:
        """Renew the margins, and relabel the rows whose centre is not clearly still the best."""
        if self._margins is None:
            return super()._filter(chunk, packed)
        xp, scores = self._xp, self._scorer.scores(chunk, packed)
        numbers = (self._labels[chunk.rows] - self._first_labels[chunk.rows]).astype(np.int64)
        cells = numbers * chunk.size + xp.arange(chunk.size)
        flat = scores.table.reshape(-1)
        own = flat.take(cells)
        flat[cells] = -np.inf
        rival = scores.table.max(axis=0)
        flat[cells] = own
        self._margins[chunk.rows] = self._margins_of(scores, own, rival)

        challenged = (own - rival <= scores.slack).nonzero()[0]
        if not len(challenged):
            return None
        candidates = find_candidates(Scores(*(part.take(challenged, axis=-1) for part in scores)))
        rows = Chunk(chunk.positions(challenged), len(challenged), [])
        return self._choose(rows, candidates, packed.centers, may_defer=True)

    def _margins_of(self, scores: Scores, own: Array, rival: Array) -> Array:
        """For a centre that scores `own`, where the others score up to `rival`. Not positive if one could be nearer."""
        xp, scorer, error = self._xp, self._scorer, 2 * scores.slack
        near = scores.squares - 2 * own + error
        far = xp.minimum(scores.squares - 2 * rival - error, min(scorer.limit, FARTHEST))
        far *= 1 - 16 * scorer.roundoff  # the error of a centre beyond the slack's reach is relative to its distance
        return xp.sqrt(far) - xp.sqrt(near)
