"""How far each row is from the centres chosen so far: the state behind k-means++."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block, Chunk
from gpu_kmeans.backends.frame import Frame

if TYPE_CHECKING:
    from gpu_kmeans.backends.base import Backend

# A worst case: the usual error is a few thousand times smaller, and these distances only set probabilities.
RTOL = {np.dtype(np.float32): 0.05, np.dtype(np.float64): 1e-9}


class Coverage:
    """A row's mass is its weight times its squared distance to the nearest chosen centre; at first, its weight."""

    def __init__(self, backend: "Backend", block: Block, frame: Frame) -> None:
        self.backend, self.block, self.frame = backend, block, frame
        self._closest: Array | None = None
        self._trials = block.xp.empty((0, block.n_rows), block.precision)
        self._trial_masses = np.empty((0, 0))
        self._prepare()

    @cached_property
    def _span_masses(self) -> np.ndarray:
        return self.backend.span_sums(self.block, self.block.xp.ones((1, self.block.n_rows), self.block.precision))[0]

    def sample(self, fractions: np.ndarray) -> np.ndarray:
        """The positions at which each segment's running mass passes `fractions`, of shape (segments, draws)."""
        block, xp, spans = self.block, self.block.xp, self.block.spans
        slots = spans.first[:-1, None] + np.arange(np.diff(spans.first).max())
        masses = np.where(slots < spans.first[1:, None], self._span_masses.take(slots, mode="clip"), 0.0)
        slot, fractions = locate_mass(masses[:, None], fractions)
        span = spans.first[:-1, None] + slot
        rows = spans.start[span][..., None] + np.arange(min(SPAN_ROWS, block.sizes.max()))
        last = spans.stop[span][..., None] - 1
        positions = xp.asarray(np.minimum(rows, last))
        found = xp.ones(rows.shape) if self._closest is None else self._closest[positions]
        if block.weights is not None:
            found = found * block.weights_at(positions)
        return rows[..., 0] + locate_mass(np.where(rows <= last, self.backend.to_host(found), 0.0), fractions)[0]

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
        self._scorer = self.backend.scorer(self.block, self.frame, self.block.precision, reused=True)

    def measure(self, candidates: Array, closest: Array | None, out: Array) -> None:
        """Fill `out` with each row's squared distance to each candidate, or its `closest` if that is less."""
        scorer, probes = self._scorer, self._scorer.prepare(candidates)

        def measure(chunk: Chunk) -> None:
            distances = scorer.distances(chunk, probes, RTOL[self.block.precision])
            self.block.xp.minimum(distances, np.inf if closest is None else closest[chunk.rows], out=out[:, chunk.rows])

        self.backend.map(measure, scorer.chunks(candidates.shape[1]), parallel=scorer.parallel)


def locate_mass(masses: np.ndarray, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The entry of the last axis that holds each fraction of the mass, and the fraction of that entry."""
    running = np.cumsum(masses, axis=-1, dtype=np.float64)
    total = running[..., -1]
    # Staying below the total means that an entry without mass is never drawn, unless all are without.
    target = np.minimum(fractions * total, np.nextafter(total, -np.inf))
    entry = (running <= target[..., None]).sum(axis=-1)
    mass = np.take_along_axis(masses, entry[..., None], axis=-1)[..., 0]
    beyond = np.take_along_axis(running, entry[..., None], axis=-1)[..., 0] - target
    return entry, np.clip(1 - beyond / np.where(mass > 0, mass, np.inf), 0, 1)
