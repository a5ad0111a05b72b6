"""How far each row is from the centres chosen so far: the state behind k-means++."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import numpy as np

from gpu_kmeans.backends.arrays.scoring import Scorer, distance_ceiling
from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block, Chunk
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.backends.sparse_block import SparseBlock

if TYPE_CHECKING:
    from gpu_kmeans.backends.base import Backend

# A worst case: the usual error is a few thousand times smaller, and these distances only set probabilities.
RTOL = {np.dtype(np.float32): 0.05, np.dtype(np.float64): 1e-9}
NARROW_FEATURES = 24  # up to here, the CPU kernels take differences faster than BLAS takes products (Zen 3)


class SeedDistances:
    """A row's mass is its weight times its squared distance to the nearest chosen centre; at first, its weight."""

    def __init__(
        self, backend: "Backend", block: Block, shift_scale: ShiftScale, measure: Callable[..., None] | None = None
    ) -> None:
        """`measure` stands in for the method of that name, where the block's rows are not resident."""
        self.backend, self.block, self.shift_scale = backend, block, shift_scale
        self._closest: Array | None = None
        self._trials = block.xp.empty((0, block.n_rows), block.precision)
        self._trial_masses = np.empty((0, 0))
        if measure is None:
            self._prepare()
        else:
            self._measure = measure

    @cached_property
    def _span_masses(self) -> np.ndarray:
        return self.backend.span_sums(self.block, self.block.xp.ones((1, self.block.n_rows), self.block.precision))[0]

    @cached_property
    def _slots(self) -> np.ndarray:
        """Each segment's spans in a line, filled up with the number of spans."""
        first = self.block.spans.first
        slots = first[:-1, None, None] + np.arange(np.diff(first).max())
        return np.where(slots < first[1:, None, None], slots, first[-1])

    def resumed(self, closest: Array | None) -> Self:
        """A copy in which `closest` is each row's squared distance to the chosen centres, if there are any."""
        seed_distances = copy(self)
        if closest is not None:
            seed_distances._closest = closest
            seed_distances._span_masses = self.backend.span_sums(self.block, closest[None])[0]
        return seed_distances

    def sample(self, fractions: np.ndarray) -> np.ndarray:
        """The positions at which each segment's running mass passes `fractions`, of shape (segments, draws)."""
        block, xp, spans = self.block, self.block.xp, self.block.spans
        span = spans.first[:-1, None]
        if self._slots.shape[2] > 1:
            slot, fractions = locate_mass(np.append(self._span_masses, 0.0).take(self._slots), fractions)
            span = span + slot
        start, last = spans.start.take(span), spans.stop.take(span)[..., None] - 1
        rows = start[..., None] + np.arange(min(SPAN_ROWS, block.sizes.max()))
        positions = xp.asarray(np.minimum(rows, last))
        found = xp.ones(rows.shape) if self._closest is None else self._closest.take(positions)
        if block.weights is not None:
            found = found * block.weights_at(positions)
        masses = self.backend.to_host(found).astype(np.float64, copy=False)
        masses[rows > last] = 0
        return start + _passing(masses.cumsum(axis=-1), fractions)[0]

    def total(self) -> np.ndarray:
        """Each segment's mass."""
        return np.add.reduceat(self._span_masses, self.block.spans.first[:-1])

    def trial(self, candidates: Array) -> np.ndarray:
        """Each segment's mass were each of its candidates (segments, trials, features) added."""
        if len(self._trials) != candidates.shape[1]:
            self._trials = self.block.xp.empty((candidates.shape[1], self.block.n_rows), self.block.precision)
        self.measure(candidates, self._closest, self._trials)
        self._trial_masses = self.backend.span_sums(self.block, self._trials)
        return np.add.reduceat(self._trial_masses, self.block.spans.first[:-1], axis=1).T

    def keep(self, winners: np.ndarray) -> None:
        """Add one candidate of the last trial to each segment."""
        block, xp, spans = self.block, self.block.xp, self.block.spans
        self._span_masses = self._trial_masses[winners[spans.segment], np.arange(len(spans.segment))]
        if (winners == winners[0]).all():
            self._closest = self._trials[int(winners[0])].copy()
        else:
            self._closest = self._trials[self.backend.by_row(block, xp.asarray(winners)), xp.arange(block.n_rows)]

    def _prepare(self) -> None:
        backend, block = self.backend, self.block
        if is_narrow(block):
            self._measure = partial(narrow_distances, backend, block, self.shift_scale.scale)
        else:
            self._measure = partial(_score, backend.scorer(block, self.shift_scale, block.precision, reused=True))

    def measure(self, candidates: Array, closest: Array | None, out: Array) -> None:
        """Fill `out` with each row's squared distance to each candidate, or its `closest` if that is less."""
        self._measure(candidates, closest, out)


def is_narrow(block: Block) -> bool:
    return block.n_features <= NARROW_FEATURES and block.metric is None and not isinstance(block, SparseBlock)


def narrow_distances(
    backend: "Backend", block: Block, scale: Array, candidates: Array, closest: Array | None, out: Array
) -> None:
    """`SeedDistances.measure` by float64 differences, added column by column."""
    xp = block.xp

    def measure(chunk: Chunk) -> None:
        rows, squares = block.read(chunk.rows), xp.zeros((len(out), chunk.size))  # (trials, rows)
        for column in range(block.n_features):
            squares += (rows[:, column] - block.spread(candidates[..., column].T, chunk, axis=1)) ** 2
        squares *= block.spread(scale, chunk) ** 2
        limit = distance_ceiling(out.dtype) if closest is None else closest[chunk.rows]
        out[:, chunk.rows] = xp.minimum(squares, limit)

    backend.map(measure, block.chunks(backend.chunk_rows(32 * len(out) + 8 * block.n_features)))


def _score(scorer: Scorer, candidates: Array, closest: Array | None, out: Array) -> None:
    packed_centers = scorer.prepare(candidates)

    def measure(chunk: Chunk) -> None:
        distances = scorer.distances(chunk, packed_centers, RTOL[scorer.dtype])
        scorer.xp.minimum(distances, np.inf if closest is None else closest[chunk.rows], out=out[:, chunk.rows])

    scorer.backend.map(measure, scorer.chunks(candidates.shape[1]), parallel=scorer.parallel)


def _passing(running: np.ndarray, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The entries of the last axis at which the `running` mass passes each fraction of it, and those masses."""
    total = running[..., -1]
    # Staying below the total means that an entry without mass is never drawn, unless all are without.
    target = np.minimum(fractions * total, np.nextafter(total, -np.inf))
    return (running > target[..., None]).argmax(axis=-1), target


def locate_mass(masses: np.ndarray, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (segments, 1, entries) `masses`, the entry that holds each fraction, and the fraction of that entry."""
    running = masses.cumsum(axis=-1, dtype=np.float64)
    entry, target = _passing(running, fractions)
    cells = entry + np.arange(0, masses.size, masses.shape[2])[:, None]
    mass = masses.take(cells)
    return entry, np.maximum(1 - (running.take(cells) - target) / np.where(mass > 0, mass, np.inf), 0)
