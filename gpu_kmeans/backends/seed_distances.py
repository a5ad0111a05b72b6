"""How far each row is from the centres chosen so far: the state behind k-means++."""

import math
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block
from gpu_kmeans.backends.protocol import Backend, TrialDistances

# A segment's units in all: 512 a row at the most rows, and room in int64 for 2**23 segments.
COST_UNITS = 2.0**40


def unit_targets(totals: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """The units that lie at (segments, draws) `fractions` of each segment's total."""
    return np.minimum((fractions * totals[:, None]).astype(np.int64), totals[:, None] - 1)


def usual_trials(k: int) -> int:
    """The rows that greedy k-means++ tries for each centre, as in scikit-learn."""
    return 2 + int(math.log(k))


def plusplus_draws(generators: Sequence[np.random.RandomState], k: int, n_trials: int) -> np.ndarray:
    """For each run, a uniform draw for its first centre, and then `n_trials` for each other."""
    return np.array([generator.random_sample(1 + (k - 1) * n_trials) for generator in generators])


class SeedDistances:
    """Draws rows by D^2 sampling (Arthur and Vassilvitskii, 2007), with each segment on its own.

    A row's *mass* is its weight times its squared distance to the nearest chosen centre; at first, its weight. The host
    keeps only each span's mass, so a draw first picks a span, and then fetches that span's rows.
    """

    def __init__(self, backend: Backend, block: Block, measure: TrialDistances) -> None:
        self.backend, self.block = backend, block
        self.measure = measure
        self._closest: Array | None = None  # (rows,) squared distances to the chosen centres
        # (trials, rows): the same, with each candidate added to the chosen centres.
        self._trials = block.xp.empty((0, block.n_rows), block.precision)
        self._trial_masses = np.empty((0, 0))  # (trials, spans)

    @cached_property
    def _span_masses(self) -> np.ndarray:
        return self.backend.span_sums(self.block, self.block.xp.ones((1, self.block.n_rows), self.block.precision))[0]

    @cached_property
    def _slots(self) -> np.ndarray:
        """(segments, 1, most spans): each segment's spans, padded with the number of spans."""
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
        masses = self.backend.device.to_host(found).astype(np.float64, copy=False)
        masses[rows > last] = 0
        return start + _passing(masses.cumsum(axis=-1), fractions)[0]

    def total(self) -> np.ndarray:
        """Each segment's mass."""
        return np.add.reduceat(self._span_masses, self.block.spans.first[:-1])

    def trial(self, candidates: Array) -> np.ndarray:
        """(segments, trials): the mass that would be left by each of the `candidates` (segments, trials, features)."""
        if len(self._trials) != candidates.shape[1]:
            self._trials = self.block.xp.empty((candidates.shape[1], self.block.n_rows), self.block.precision)
        self.measure(candidates, self._closest, self._trials)
        self._trial_masses = self.backend.span_sums(self.block, self._trials)
        return np.add.reduceat(self._trial_masses, self.block.spans.first[:-1], axis=1).T

    def keep(self, winners: np.ndarray) -> None:
        """Choose for each segment the candidate of the last trial that `winners` (segments,) names."""
        block, xp, spans = self.block, self.block.xp, self.block.spans
        self._span_masses = self._trial_masses[winners[spans.segment], np.arange(len(spans.segment))]
        if (winners == winners[0]).all():
            self._closest = self._trials[int(winners[0])].copy()
        else:
            self._closest = self._trials[block.by_row(xp.asarray(winners)), xp.arange(block.n_rows)]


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
