"""The assignment step in array code: a float32 product, a float64 one for rows in doubt, then direct differences."""

from functools import cache
from typing import Any

import numpy as np

from gpu_kmeans.backends.block import Array, Chunk
from gpu_kmeans.backends.scoring import MetricScorer, Probes, Scorer, Scores, squared_norms

# With fewer centres and columns than these, scoring a row costs less than keeping its margin (2-core Zen 5).
PRUNING_CLUSTERS, PRUNING_FEATURES = 48, 24
# With a larger share of the rows left to score, gathering them costs more than scoring all.
GATHER_SHARE = 0.7
# Beyond this many candidates a row, a float64 product is cheaper than direct differences.
DIRECT_CANDIDATES = 4


class Assigner:
    """Labels a block's rows, again and again as the centres move. The first of equally near centres wins.

    A row's margin is how much nearer its centre is than any other, at least. It is not scored again until the
    centres' moves could have used that up.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._block, self._xp = scorer, scorer.block, scorer.xp
        self._labels = scorer.xp.empty(scorer.block.n_rows, np.int32)
        self._margins: Array = None
        self._centers: Array = None

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        """Relabel the active segments. The next call overwrites the result."""
        scorer, block, xp, k = self._scorer, self._block, self._xp, centers.shape[1]
        before, self._centers = self._centers, centers
        self._first_labels = xp.arange(0, block.n_segments * k, k, dtype=np.int32)
        if before is not None:
            active = active & scorer.backend.to_host((centers != before).any(axis=(1, 2)))
        chunks = scorer.chunks(k, active)
        if isinstance(scorer, MetricScorer):
            for chunk in chunks:
                self._store(chunk, scorer.measure(chunk, centers).argmin(axis=0))
            return self._labels

        if self._margins is not None:
            expired = self._spend_margins(before, active)
            if sum(map(len, expired)) < GATHER_SHARE * sum(chunk.size for chunk in chunks):
                chunks = self._gathered(expired, scorer.chunk_rows(k))
            del expired
        elif before is not None and (k >= PRUNING_CLUSTERS or block.n_features >= PRUNING_FEATURES):
            self._margins = xp.zeros(block.n_rows, np.float32)
        probes = scorer.prepare(centers)
        self._settle(scorer.backend.map(lambda chunk: self._screen(chunk, probes), chunks), probes)
        return self._labels

    def _spend_margins(self, before: Array, active: np.ndarray) -> list[Array]:
        """Take off the own centre's move and the longest move. Returns the rows that have no margin left."""
        moves = self._xp.sqrt(squared_norms(self._xp, self._centers - before)) * self._scorer.frame.scale[:, None]
        # The factors here and below outweigh the rounding.
        losses = ((moves + moves.max(axis=1, keepdims=True)) * 1.0001).astype(np.float32).reshape(-1)

        def spend(chunk: Chunk) -> Array:
            margins = self._margins[chunk.rows]
            margins *= 1 - 2.0**-22
            margins -= losses.take(self._labels[chunk.rows])
            return chunk.positions((~(margins > 0)).nonzero()[0])

        return self._scorer.backend.map(spend, self._block.chunks(self._scorer.backend.chunk_rows(16), active))

    def _screen(self, chunk: Chunk, probes: Probes) -> Array:
        """Label the chunk, and return the positions that are in doubt."""
        xp, scores = self._xp, self._scorer.scores(chunk, probes)
        if self._margins is None:
            nearest, counts = _search(xp, scores)
            doubtful = (counts > 1).nonzero()[0]
        else:
            nearest = self._labels[chunk.rows] - self._block.spread(self._first_labels, chunk)
            flat, cells = scores.table.reshape(-1), nearest.astype(np.intp) * chunk.size + xp.arange(chunk.size)
            own = flat.take(cells)
            flat[cells] = -np.inf
            margins = self._scorer.margins(scores, own, scores.table.max(axis=0))
            self._margins[chunk.rows] = margins
            challenged = (~(margins > 0)).nonzero()[0]
            flat[cells[challenged]] = own[challenged]
            nearest[challenged], counts = _search(xp, Scores(*(part.take(challenged, axis=-1) for part in scores)))
            doubtful = challenged[counts > 1]
        self._store(chunk, nearest)
        return chunk.positions(doubtful)

    def _settle(self, doubtful: list[Array], probes: Probes) -> None:
        scorer, block, xp, centers = self._scorer, self._block, self._xp, self._centers
        chunks = self._gathered(doubtful, scorer.backend.chunk_rows(16 * (centers.shape[1] + block.row_width)))
        if not chunks:
            return
        finer = scorer.backend.scorer(block, scorer.frame, np.float64)
        finer_probes = cache(lambda: finer.prepare(centers))

        def settle(chunk: Chunk) -> None:
            candidates = _candidates(scorer.scores(chunk, probes))
            if xp.count_nonzero(candidates) > DIRECT_CANDIDATES * chunk.size + 256:
                candidates = _candidates(finer.scores(chunk, finer_probes()))
            pairs = xp.flatnonzero(candidates)
            center, row = pairs // chunk.size, pairs % chunk.size
            table = xp.full((chunk.size, len(candidates)), np.inf)
            table[row, center] = scorer.direct(chunk, row, center, centers)
            self._store(chunk, table.argmin(axis=1))

        scorer.backend.map(settle, chunks)

    def _gathered(self, parts: list[Array], size: int) -> list[Chunk]:
        """Chunks of the rows at the ascending positions `parts`."""
        if not any(map(len, parts)):
            return []
        positions = self._xp.concatenate(parts)
        chunks = self._scorer.backend.subset(self._block, positions).chunks(size)
        return [chunk._replace(rows=positions[chunk.rows]) for chunk in chunks]

    def _store(self, chunk: Chunk, nearest: Array) -> None:
        if self._block.n_segments > 1:
            nearest = nearest + self._block.spread(self._first_labels, chunk)
        self._labels[chunk.rows] = nearest


def _candidates(scores: Scores) -> Array:
    bar = scores.table.max(axis=0)
    bar -= scores.slack
    return scores.table >= bar


def _search(xp: Any, scores: Scores) -> tuple[Array, Array]:
    """Each row's last candidate, and how many it has. Unlike argmax, all of this vectorises."""
    flags = _candidates(scores).view(np.uint8)
    counter = np.min_scalar_type(len(flags))
    last = (flags * xp.arange(len(flags), dtype=counter)[:, None]).max(axis=0)
    return last, flags.sum(axis=0, dtype=counter)
