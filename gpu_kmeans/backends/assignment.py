"""The assignment step in array code: a float32 product, a float64 one for rows in doubt, then direct differences."""

from typing import Any, NamedTuple

import numpy as np

from gpu_kmeans.backends.block import Array, Chunk, pick
from gpu_kmeans.backends.colonies import find_colonies
from gpu_kmeans.backends.scoring import MetricScorer, Probes, Scorer, Scores, squared_norms
from gpu_kmeans.backends.tables import cells_of, flagged, highest, of_rows
from gpu_kmeans.backends.thrift import Thrift

# Direct differences to one centre cost about as much as this many float64 scores (Zen 5).
DIRECT_COST = 32


class Doubts(NamedTuple):
    """Rows that a product could not decide, with the centres that could be nearest if those are few."""

    positions: Array
    rows: Array = None  # for each candidate, its row's place in `positions`
    centers: Array = None  # and its number within the segment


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
        self._first_labels: Array = None
        self._colonies: list[tuple[Array, Assigner]] = []  # the positions of rows that are labelled apart
        self._coarse = False  # whether the scorer left most rows in doubt

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        """Relabel the active segments. The next call overwrites the result."""
        block, xp, k = self._block, self._xp, centers.shape[1]
        before, self._centers = self._centers, centers
        if before is None:
            self._first_labels = xp.arange(0, block.n_segments * k, k, dtype=np.int32)
            self._thrift = Thrift(block, k)
        else:
            active = active & self._scorer.backend.to_host((centers != before).any(axis=(1, 2)))
        if self._coarse:
            self._scorer, self._coarse = self._finer(reused=True), False
        scorer = self._scorer
        chunks = scorer.backend.shared_chunks(block, scorer.chunk_rows(k), active)
        if isinstance(scorer, MetricScorer):
            for chunk in scorer.chunks(k, active):  # not cut by threads, which could change a function's bits
                self._store(chunk, scorer.measure(chunk, centers).argmin(axis=0))
            return self._labels

        if k == 1:
            self._labels[:] = scorer.backend.by_row(block, self._first_labels)
            return self._labels

        for positions, colony in self._colonies:
            self._labels[positions] = colony.assign(centers, active)
        if self._margins is not None:
            expired = self._spend_margins(before, active)
            if self._colonies or sum(map(len, expired)) < self._thrift.gather_share * sum(
                chunk.size for chunk in chunks
            ):
                chunks = self._gathered(expired, scorer, k)
            del expired
        elif before is not None and self._thrift.margins_pay(self._labels, active):
            self._margins = xp.zeros(block.n_rows, np.float32)
        probes = scorer.prepare(centers)
        doubts = scorer.backend.map(lambda chunk: self._screen(chunk, probes), chunks)
        self._settle([each for each in doubts if each is not None])
        return self._labels

    def _spend_margins(self, before: Array, active: np.ndarray) -> list[Array]:
        """Take off the own centre's move and the longest move. Returns the rows that have no margin left."""
        backend = self._scorer.backend
        moves = self._xp.sqrt(
            squared_norms(self._xp, (self._centers - before) * self._scorer.frame.scale[:, None, None])
        )
        # The constants here and below outweigh the rounding.
        losses = ((moves + moves.max(axis=1, keepdims=True)) * 1.0001 + 2.0**-100).astype(np.float32).reshape(-1)

        def spend(chunk: Chunk) -> Array:
            margins = self._margins[chunk.rows]
            margins *= 1 - 2.0**-22
            margins -= losses.take(self._labels[chunk.rows])
            return chunk.positions((~(margins > 0)).nonzero()[0])

        return backend.map(spend, backend.shared_chunks(self._block, backend.chunk_rows(16), active))

    def _screen(self, chunk: Chunk, probes: Probes) -> Doubts | None:
        """Label the chunk, and return what is in doubt."""
        xp, scores = self._xp, self._scorer.scores(chunk, probes)
        if self._margins is None and scores.table.flags.c_contiguous:
            return self._search(chunk, scores)
        if self._margins is None:
            favorite = scores.table.argmax(axis=0)
        else:
            favorite = pick(self._labels, chunk.rows) - self._block.spread(self._first_labels, chunk)
        flat, cells = cells_of(xp, scores.table, favorite)
        own = flat.take(cells)
        flat[cells] = -np.inf
        rival = highest(xp, scores.table)
        if self._margins is None:
            self._store(chunk, favorite)
        else:
            self._margins[chunk.rows] = self._scorer.margins(scores, own, rival)
        challenged = (own - rival <= scores.slack).nonzero()[0]
        if not len(challenged):
            return None
        flat[cells.take(challenged)] = own.take(challenged)
        contest = Scores(of_rows(scores.table, challenged), scores.slack.take(challenged), None)
        return self._search(Chunk(chunk.positions(challenged), len(challenged), []), contest)

    def _search(self, chunk: Chunk, scores: Scores, eligible: Array | None = None) -> Doubts | None:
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
        if eligible is None and n_pairs * DIRECT_COST > (k + DIRECT_COST) * len(doubtful) + 2**12:
            return Doubts(positions)
        centers, rows = flagged(of_rows(candidates, doubtful))
        doubts = Doubts(positions, rows, centers)
        if len(rows) < 2**10:  # so few are quicker to measure along with those of other chunks
            return doubts
        self._measure([doubts])
        return None

    def _settle(self, doubts: list[Doubts]) -> None:
        crowded = [each.positions for each in doubts if each.rows is None]
        listed = [each for each in doubts if each.rows is not None]
        if crowded and self._block.n_segments == 1:
            crowded = self._colonize(self._xp.concatenate(crowded))
        if any(map(len, crowded)):
            backend, k = self._scorer.backend, self._centers.shape[1]
            finer = self._finer(reused=False)
            probes, distinct = finer.prepare(self._centers), _first_of_equals(self._xp, self._centers).T

            def refine(chunk: Chunk) -> Doubts | None:
                return self._search(chunk, finer.scores(chunk, probes), self._block.spread(distinct, chunk, axis=1))

            listed += filter(None, backend.map(refine, self._gathered(crowded, finer, k)))
            self._coarse = self._scorer.dtype != finer.dtype and 2 * sum(map(len, crowded)) > self._block.n_rows
        if listed:
            self._scorer.backend.map(self._measure, [listed[at : at + 64] for at in range(0, len(listed), 64)])

    def _colonize(self, positions: Array) -> list[Array]:
        """Label tight, far groups of these rows in frames of their own, from now on. Returns the other rows."""
        scorer, xp = self._scorer, self._xp
        for members, block, frame in find_colonies(
            scorer, positions, self._labels.take(positions), self._centers.shape[1]
        ):
            colony = Assigner(scorer.backend.scorer(block, frame, scorer.dtype, reused=scorer.reused))
            self._colonies.append((members, colony))
            self._labels[members] = colony.assign(self._centers, np.ones(1, bool))
            if self._margins is None:
                self._margins = xp.zeros(self._block.n_rows, np.float32)
            self._margins[members] = np.inf
        return [positions if self._margins is None else positions[self._margins.take(positions) != np.inf]]

    def _measure(self, doubts: list[Doubts]) -> None:
        """Decide between the candidates by direct differences."""
        xp, k = self._xp, self._centers.shape[1]
        positions, rows, centers = doubts[0]
        if len(doubts) > 1:
            firsts = np.cumsum([0, *(len(each.positions) for each in doubts)]).tolist()
            shifted = (each._replace(rows=each.rows + first) for each, first in zip(doubts, firsts, strict=False))
            positions, rows, centers = map(xp.concatenate, zip(*shifted, strict=True))
        labels = self._labels.take(positions)
        candidates = ((labels - labels % k).take(rows) + centers).astype(np.int32)
        # CuPy's `minimum.at` rounds float64 to float32. The bits of distances are in the same order as their values.
        distances = self._scorer.direct(positions.take(rows), candidates, self._centers).view(np.uint64)
        least = xp.full(len(positions), np.inf).view(np.uint64)
        xp.minimum.at(least, rows, distances)
        nearest = (distances == least.take(rows)).nonzero()[0]
        xp.minimum.at(labels, rows.take(nearest), candidates.take(nearest))  # they began as the last candidates
        self._labels[positions] = labels

    def _finer(self, *, reused: bool) -> Scorer:
        return self._scorer.backend.scorer(self._block, self._scorer.frame, np.float64, reused=reused)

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


def _first_of_equals(xp: Any, centers: Array) -> Array:
    """False for centres that equal an earlier one of their segment, and so lose every tie. It may miss a few."""
    n_segments, k, n_features = centers.shape
    keys = (centers * xp.sqrt(xp.arange(2.0, n_features + 2))).sum(axis=2)
    order = (xp.argsort(keys, axis=1, kind="stable") + xp.arange(0, n_segments * k, k)[:, None]).reshape(-1)
    ordered, distinct = centers.reshape(-1, n_features).take(order, axis=0), xp.ones(n_segments * k, bool)
    distinct[order[1:]] = (ordered[1:] != ordered[:-1]).any(axis=1) | (xp.arange(1, n_segments * k) % k == 0)
    return distinct.reshape(n_segments, k)
