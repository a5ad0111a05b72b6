"""The assignment step: filter by a matrix product, then verify by direct differences.

A centre is a row's *candidate* if rounding could hide that it is the nearest. Nearly all rows have one. A row with
several is a *near tie*, and is measured directly against each. Where that would take long, a float64 product first
thins out the candidates.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_kmeans.backends.arrays.reductions import even_chunks, first_true
from gpu_kmeans.backends.arrays.scoring import PackedCenters, Scorer, Scores, nonzero
from gpu_kmeans.backends.block import Array, Chunk

# Both count float64 scores (Zen 5), and affect only speed.
DIRECT_COST = 32  # of the direct differences to one centre
PRODUCT_OVERHEAD = 1 << 12  # of the calls for a float64 product


class ArrayAssigner:
    """An `Assigner`. The first of equally near centres wins."""

    def __init__(self, scorer: Scorer, make_float64_scorer: Callable[[], Scorer], k: int) -> None:
        self._scorer, self._make_float64_scorer, self._k = scorer, make_float64_scorer, k
        self._device, self._block, self._xp = scorer.device, scorer.block, scorer.xp
        self._first_labels = self._block.first_labels(k)
        self._labels = self._first_labels.copy()

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        if self._k > 1:
            self._label(even_chunks(self._device, self._block, self._scorer.chunk_rows(self._k), active), centers)
        return self._labels

    def _label(self, chunks: list[Chunk], centers: Array) -> None:
        packed = self._scorer.pack(centers)
        left = self._device.map(lambda chunk: self._filter(chunk, packed), chunks)
        if crowded := [positions for positions in left if positions is not None]:
            self._refine(self._xp.concatenate(crowded), centers)

    def _filter(self, chunk: Chunk, packed: PackedCenters) -> Array | None:
        """Label a chunk. Returns the positions of its near ties instead of deciding them, if they are crowded."""
        candidates = find_candidates(self._scorer.scores(chunk, packed))
        return self._choose(chunk, candidates, packed.centers, may_defer=True)

    def _refine(self, positions: Array, centers: Array) -> None:
        """Label the rows at ascending `positions` from float64 scores."""
        scorer = self._make_float64_scorer()
        packed = scorer.pack(centers)
        distinct = first_of_equals(self._xp, centers).T  # (k, segments)

        def refine(chunk: Chunk) -> None:
            candidates = find_candidates(scorer.scores(chunk, packed))
            candidates &= self._block.spread(distinct, chunk, axis=1)
            self._choose(chunk, candidates, centers, may_defer=False)

        self._device.map(refine, self._chunks_at(positions, scorer))

    def _choose(self, chunk: Chunk, candidates: Array, centers: Array, *, may_defer: bool) -> Array | None:
        """Give each row the nearest of its (k, rows) `candidates`."""
        xp, k = self._xp, self._k
        self._labels[chunk.rows] = self._first_labels[chunk.rows] + first_true(xp, candidates)
        counts = candidates.view(np.uint8).sum(axis=0, dtype=np.min_scalar_type(k))
        tied = (counts > 1).nonzero()[0]
        if not len(tied):
            return None
        positions = chunk.positions(tied)
        n_pairs = int(counts.take(tied).sum())
        if may_defer and n_pairs * DIRECT_COST > (k + DIRECT_COST) * len(tied) + PRODUCT_OVERHEAD:
            return positions

        center, row = nonzero(candidates.take(tied, axis=1))
        first = self._first_labels[positions]
        distances = xp.full((len(tied), k), np.inf)
        distances[row, center] = self._scorer.direct(positions.take(row), centers, first.take(row) + center)
        self._labels[positions] = first + distances.argmin(axis=1)
        return None

    def _chunks_at(self, positions: Array, scorer: Scorer) -> list[Chunk]:
        """Chunks of the rows at ascending `positions`."""
        chunks = even_chunks(self._device, self._block.subset(positions), scorer.chunk_rows(self._k))
        return [chunk._replace(rows=positions[chunk.rows]) for chunk in chunks]


def find_candidates(scores: Scores) -> Array:
    """A (k, rows) mask of the centres that score within a row's slack of its best."""
    return scores.table >= scores.table.max(axis=0) - scores.slack


def first_of_equals(xp: Any, centers: Array) -> Array:
    """A (segments, k) mask, false for centres that equal an earlier one and so lose every tie. It may miss a few."""
    n_segments, k, n_features = centers.shape
    keys = (centers * xp.sqrt(xp.arange(2.0, n_features + 2))).sum(axis=2)  # sorting by these puts equals side by side
    order = (xp.argsort(keys, axis=1, kind="stable") + xp.arange(0, n_segments * k, k)[:, None]).reshape(-1)
    ordered = centers.reshape(-1, n_features).take(order, axis=0)
    starts_segment = xp.arange(1, n_segments * k) % k == 0
    distinct = xp.ones(n_segments * k, bool)
    distinct[order[1:]] = (ordered[1:] != ordered[:-1]).any(axis=1) | starts_segment
    return distinct.reshape(n_segments, k)
