"""The assignment step in array code: a float32 product, a float64 one for rows in doubt, then direct differences."""

from functools import cache
from typing import Any

import numpy as np

from gpu_kmeans.backends.block import Array, Chunk
from gpu_kmeans.backends.scoring import MetricScorer, Scorer

# From here on, checking a row's last label is faster than searching all scores (2-core Zen 5, 3 to 128 columns).
CHECK_CLUSTERS = 48
# Beyond this many candidates a row, a float64 product is cheaper than direct differences.
DIRECT_CANDIDATES = 4


class Assigner:
    """Labels a block's rows, again and again as the centres move. The first of equally near centres wins."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._labels = scorer.xp.empty(scorer.block.n_rows, np.int32)
        self._centers: Array | None = None

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        """Relabel the active segments. The next call overwrites the result."""
        scorer, block, xp, k = self._scorer, self._scorer.block, self._scorer.xp, centers.shape[1]
        checking = self._centers is not None and k >= CHECK_CLUSTERS
        if self._centers is not None:
            active = active & scorer.backend.to_host((centers != self._centers).any(axis=(1, 2)))
        self._centers = centers
        probes = scorer.prepare(centers)
        first_labels = xp.arange(0, block.n_segments * k, k, dtype=np.int32)

        def store(chunk: Chunk, nearest: Array) -> None:
            self._labels[chunk.rows] = (
                nearest if len(first_labels) == 1 else nearest + block.spread(first_labels, chunk)
            )

        def screen(chunk: Chunk) -> Array | None:
            """Label the chunk, and return the positions that are in doubt."""
            if isinstance(scorer, MetricScorer):
                return store(chunk, scorer.measure(chunk, centers).argmin(axis=0))
            scores, slack = scorer.scores(chunk, probes)
            if checking:
                nearest = self._labels[chunk.rows] - block.spread(first_labels, chunk)
                challenged = _challenged(xp, scores, slack, nearest)
                nearest[challenged], counts = _search(xp, scores.take(challenged, axis=1), slack[challenged])
                doubtful = challenged[counts > 1]
            else:
                nearest, counts = _search(xp, scores, slack)
                doubtful = (counts > 1).nonzero()[0]
            store(chunk, nearest)
            return (doubtful + chunk.rows.start).astype(np.int32) if len(doubtful) else None

        found = scorer.backend.map(screen, scorer.chunks(k, active), parallel=scorer.parallel)
        if doubtful := [positions for positions in found if positions is not None]:
            positions = xp.concatenate(doubtful)
            size = scorer.backend.chunk_rows(16 * (k + block.row_width))
            chunks = scorer.backend.subset(block, positions).chunks(size)
            chunks = [chunk._replace(rows=positions[chunk.rows]) for chunk in chunks]
            finer = scorer.backend.scorer(block, scorer.frame, np.float64)
            finer_probes = cache(lambda: finer.prepare(centers))

            def settle(chunk: Chunk) -> None:
                candidates = _candidates(*scorer.scores(chunk, probes))
                if xp.count_nonzero(candidates) > DIRECT_CANDIDATES * chunk.size + 256:
                    candidates = _candidates(*finer.scores(chunk, finer_probes()))
                store(chunk, _nearest_candidate(scorer, chunk, candidates, centers))

            scorer.backend.map(settle, chunks)
        return self._labels


def _challenged(xp: Any, scores: Array, slack: Array, last: Array) -> Array:
    """The rows whose last centre is not certainly the nearest still."""
    flat, cells = scores.reshape(-1), last.astype(np.intp) * len(last) + xp.arange(len(last))
    own = flat[cells]
    flat[cells] = -np.inf
    challenged = (scores.max(axis=0) >= own - slack).nonzero()[0]
    flat[cells[challenged]] = own[challenged]
    return challenged


def _candidates(scores: Array, slack: Array) -> Array:
    bar = scores.max(axis=0)
    bar -= slack
    return scores >= bar


def _search(xp: Any, scores: Array, slack: Array) -> tuple[Array, Array]:
    """Each row's last candidate, and how many it has. Unlike argmax, all of this vectorises."""
    counter, flags = np.min_scalar_type(len(scores)), _candidates(scores, slack).view(np.uint8)
    last = (flags * xp.arange(len(scores), dtype=counter)[:, None]).max(axis=0)
    return last, flags.sum(axis=0, dtype=counter)


def _nearest_candidate(scorer: Scorer, chunk: Chunk, candidates: Array, centers: Array) -> Array:
    xp = scorer.xp
    pairs = xp.flatnonzero(candidates)
    center, row = pairs // chunk.size, pairs % chunk.size
    table = xp.full((chunk.size, len(candidates)), np.inf)
    table[row, center] = scorer.direct(chunk, row, center, centers)
    return table.argmin(axis=1)
