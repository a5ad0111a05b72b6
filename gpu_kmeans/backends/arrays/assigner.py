"""The assignment step in array code: a float32 product, a float64 one for rows in doubt, then direct differences."""

import numpy as np

from gpu_kmeans.backends.arrays.bounds import DistanceBounds
from gpu_kmeans.backends.arrays.far_groups import find_far_groups
from gpu_kmeans.backends.arrays.near_ties import NearTies, decide, first_of_equals
from gpu_kmeans.backends.arrays.scoring import MetricScorer, PackedCenters, Scorer, Scores
from gpu_kmeans.backends.arrays.tables import cells_of, flagged, highest, of_rows
from gpu_kmeans.backends.block import Array, Chunk, pick, runs_of

# Direct differences to one centre cost about as much as this many float64 scores (Zen 5).
DIRECT_COST = 32
FINER_CALLS = 1 << 12  # and the calls for a float64 product as much as this many
# Up to so many candidates of a chunk wait for those of up to so many others, which spares calls.
WAITING_PAIRS, WAITING_CHUNKS = 1 << 10, 64


class ArrayAssigner:
    """Labels a block's rows, again and again as the centres move. The first of equally near centres wins."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._block, self._xp = scorer, scorer.block, scorer.xp
        self._labels = scorer.xp.empty(scorer.block.n_rows, np.int32)
        self._centers: Array = None
        self._first_labels: Array = None
        self._far_groups: list[tuple[Array, ArrayAssigner]] = []  # the positions of rows that are labelled apart
        self._coarse = False  # whether the scorer left most rows in doubt

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        """Relabel the active segments. The next call overwrites the result."""
        block, backend, k = self._block, self._scorer.backend, centers.shape[1]
        before, self._centers = self._centers, centers
        if before is None:
            self._first_labels = self._xp.arange(0, block.n_segments * k, k, dtype=np.int32)
            self._margins = DistanceBounds(self._scorer, k)
        else:
            active = active & backend.to_host((centers != before).any(axis=(1, 2)))
        if isinstance(self._scorer, MetricScorer):
            for chunk in self._scorer.chunks(k, active):  # not cut by threads, which could change a function's bits
                self._store(chunk, self._scorer.measure(chunk, centers).argmin(axis=0))
        elif k == 1:
            self._labels[:] = backend.by_row(block, self._first_labels)
        else:
            for positions, far_group in self._far_groups:
                self._labels[positions] = far_group.assign(centers, active)
            self._score(
                None if before is None else self._margins.expired(self._labels, centers - before, active), active
            )
        return self._labels

    def _score(self, positions: list[Array] | None, active: np.ndarray) -> None:
        """Label the rows at `positions`, or else all of the active segments."""
        if self._coarse:
            self._scorer, self._coarse = self._finer(reused=True), False
        scorer, k = self._scorer, self._centers.shape[1]
        if positions is None:
            chunks = scorer.backend.shared_chunks(self._block, scorer.chunk_rows(k), active)
        else:
            chunks = self._gathered(positions, scorer, k)
            positions.clear()  # or they would be held twice
        packed_centers = scorer.prepare(self._centers)
        self._settle(list(filter(None, scorer.backend.map(lambda chunk: self._screen(chunk, packed_centers), chunks))))

    def _screen(self, chunk: Chunk, packed_centers: PackedCenters) -> NearTies | None:
        """Label the chunk, and return what is in doubt."""
        xp, scores, margins = self._xp, self._scorer.scores(chunk, packed_centers), self._margins.values
        if margins is None and scores.table.flags.c_contiguous:
            return self._search(chunk, scores)
        if margins is None:
            favorite = scores.table.argmax(axis=0)
        else:
            favorite = pick(self._labels, chunk.rows) - self._block.spread(self._first_labels, chunk)
        flat, cells = cells_of(xp, scores.table, favorite)
        own = flat.take(cells)
        flat[cells] = -np.inf
        rival = highest(xp, scores.table)
        if margins is None:
            self._store(chunk, favorite)
        else:
            margins[chunk.rows] = self._scorer.margins(scores, own, rival)
        challenged = (own - rival <= scores.slack).nonzero()[0]
        if not len(challenged):
            return None
        flat[cells.take(challenged)] = own.take(challenged)
        contest = Scores(of_rows(scores.table, challenged), scores.slack.take(challenged), None)
        return self._search(Chunk(chunk.positions(challenged), len(challenged), []), contest)

    def _search(self, chunk: Chunk, scores: Scores, eligible: Array | None = None) -> NearTies | None:
        """Give each row its last candidate, and return those that have several. Unlike argmax, this vectorises."""
        xp, k = self._xp, len(scores.table)
        bar = scores.table.max(axis=0)
        bar -= scores.slack
        candidates = scores.table >= bar
        if eligible is not None:
            candidates &= eligible
        flags, counter = candidates.view(np.uint8), np.min_scalar_type(k)
        self._store(chunk, (flags * xp.arange(k, dtype=counter)[:, None]).max(axis=0))
        counts = flags.sum(axis=0, dtype=counter)
        doubtful = (counts > 1).nonzero()[0]
        if not len(doubtful):
            return None
        positions, n_pairs = chunk.positions(doubtful), int(counts.take(doubtful).sum())
        if eligible is None and n_pairs * DIRECT_COST > (k + DIRECT_COST) * len(doubtful) + FINER_CALLS:
            return NearTies(positions)
        centers, rows = flagged(of_rows(candidates, doubtful))
        near_ties = NearTies(positions, rows, centers)
        # A memory limit makes chunks small and many, and what waits for all of them must stay small beside the rows.
        if len(rows) < min(WAITING_PAIRS, self._scorer.chunk_rows(k) // 2):
            return near_ties
        self._decide([near_ties])
        return None

    def _settle(self, near_ties: list[NearTies]) -> None:
        crowded = [each.positions for each in near_ties if each.rows is None]
        listed = [each for each in near_ties if each.rows is not None]
        if crowded and self._block.n_segments == 1:
            crowded = [self._separate(self._xp.concatenate(crowded))]
        if any(map(len, crowded)):
            backend, k = self._scorer.backend, self._centers.shape[1]
            finer = self._finer(reused=False)
            packed_centers, distinct = finer.prepare(self._centers), first_of_equals(self._xp, self._centers).T

            def refine(chunk: Chunk) -> NearTies | None:
                return self._search(
                    chunk, finer.scores(chunk, packed_centers), self._block.spread(distinct, chunk, axis=1)
                )

            listed += filter(None, backend.map(refine, self._gathered(crowded, finer, k)))
            self._coarse = self._scorer.dtype != finer.dtype and 2 * sum(map(len, crowded)) > self._block.n_rows
        if listed:
            self._scorer.backend.map(self._decide, [listed[run] for run in runs_of(len(listed), WAITING_CHUNKS)])

    def _separate(self, positions: Array) -> Array:
        """Label tight, far groups of these rows in origins of their own, from now on. Returns the other rows."""
        scorer, k = self._scorer, self._centers.shape[1]
        for members, block, shift_scale in find_far_groups(scorer, positions, self._labels.take(positions), k):
            far_group = ArrayAssigner(scorer.backend.scorer(block, shift_scale, scorer.dtype, reused=scorer.reused))
            self._far_groups.append((members, far_group))
            self._labels[members] = far_group.assign(self._centers, np.ones(1, bool))
            self._margins.exempt(members)
        return self._margins.without_exempt(positions)

    def _decide(self, near_ties: list[NearTies]) -> None:
        decide(self._scorer, near_ties, self._centers, self._labels)

    def _finer(self, *, reused: bool) -> Scorer:
        return self._scorer.backend.scorer(self._block, self._scorer.shift_scale, np.float64, reused=reused)

    def _gathered(self, parts: list[Array], scorer: Scorer, k: int) -> list[Chunk]:
        """Chunks of the rows at the ascending positions `parts`."""
        if not any(map(len, parts)):
            return []
        positions = self._xp.concatenate(parts)
        chunks = scorer.backend.shared_chunks(scorer.backend.subset(self._block, positions), scorer.chunk_rows(k))
        return [chunk._replace(rows=positions[chunk.rows]) for chunk in chunks]

    def _store(self, chunk: Chunk, nearest: Array) -> None:
        if self._block.n_segments > 1 and chunk.pieces:
            nearest = nearest + self._block.spread(self._first_labels, chunk)
        elif self._block.n_segments > 1:  # rows that have a label already
            labels = self._labels.take(chunk.rows)
            nearest = nearest + (labels - labels % self._centers.shape[1])
        self._labels[chunk.rows] = nearest
