"""The update step in array code: a segmented sum of the rows that moved, and the means."""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from gpu_kmeans.backends.arrays.scoring import ordered_sum, squared_norms
from gpu_kmeans.backends.block import Array, Block, Positions, runs_of
from gpu_kmeans.backends.fixed_point import FixedPointScale, Tail

if TYPE_CHECKING:
    from gpu_kmeans.backends.base import Assigner, Backend


class Figures(NamedTuple):
    """What an assignment and the update after it did, by segment."""

    moved: np.ndarray
    assignment_gain: np.ndarray  # the fall in squared error; 0 for the first assignment
    shift: np.ndarray  # summed over the centres, squared
    update_gain: np.ndarray
    empty: np.ndarray


class Update(NamedTuple):
    """New centres. On a device they may still be in the making: `figures` waits for them, and for nothing later."""

    centers: Array
    figures: Callable[[], Figures]


def round_centers(block: Block, centers: Array) -> Array:
    """Centres as the user will get them: of unit length if spherical, and rounded to the output precision."""
    if block.spherical:
        lengths = block.xp.sqrt(squared_norms(block.xp, centers))[..., None]
        centers = centers / block.xp.where(lengths > 0, lengths, 1.0)
    return block.to_float64(block.to_precision(centers))


class ClusterSums:
    """Each cluster's exact sum, kept in step with the labels."""

    def __init__(self, backend: "Backend", block: Block, fixed_point: FixedPointScale, k: int) -> None:
        self.backend, self.block, self.fixed_point, self.k = backend, block, fixed_point, k
        self.labels: Array | None = None
        self._sums = self._allocate()
        self._prepare_rows()

    def over(self, block: Block, labels: Array | None) -> Self:
        """A tally of some of the rows, with the `labels` recorded for them so far, that shares these sums."""
        part = copy(self)
        part.block, part.labels = block, labels
        part._prepare_rows()
        return part

    def totals(self) -> Array:
        return self._sums

    def assign_and_record(self, assigner: "Assigner", centers: Array, active: np.ndarray) -> None:
        """Relabel the active segments, and record that."""
        self.record(assigner.assign(centers, active), centers, active)

    def moves(self) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
        """Each segment's rows moved and gain at the latest record. On a device only the call waits for them."""
        moves = self._moved, self._gain
        return lambda: moves

    def record(self, labels: Array, centers: Array, active: np.ndarray) -> None:
        """Take up the labels that `centers` gave to the active segments."""
        backend, block, xp, before = self.backend, self.block, self.block.xp, self.labels
        step = backend.sum_rows(block.row_width)
        if before is None:
            self.labels = labels.copy()
            self._moved[:] = block.sizes
            runs = runs_of(block.n_rows, backend.shared(block.n_rows, step))
            backend.map(lambda run: self.add(self._sums, run, labels[run]), runs)
            return
        found = backend.map(
            lambda chunk: chunk.positions((labels[chunk.rows] != before[chunk.rows]).nonzero()[0]),
            backend.shared_chunks(block, backend.chunk_rows(4), active),
        )
        if not found:
            return
        positions = found[0] if len(found) == 1 else xp.concatenate(found)
        gains = xp.empty(len(positions))

        def move(part: slice) -> None:
            at = positions[part]
            new = labels.take(at)
            gains[part] = self._move(at, new, before.take(at), centers)
            before[at] = new

        backend.map(move, runs_of(len(positions), backend.shared(len(positions), step)))
        moved, gain = backend.subset_sums(block, positions, gains)
        np.copyto(self._moved, moved, where=active)
        np.copyto(self._gain, gain, where=active)

    def add(self, sums: Array, at: Positions, new: Array, old: Array | None = None, rows: Array | None = None) -> None:
        """Add the rows at `at` to the clusters `new` of `sums`, and take them from `old`."""
        block, fixed_point, weights = self.block, self.fixed_point, self.block.weights_at(at)
        scaled = fixed_point.scaled(block.read(at, block.exact_type) if rows is None else rows, weights)
        tails: list[Tail] = []
        self.backend.scatter_add(sums[:, :, :-1], fixed_point.digits(block, scaled, tails), new, old)
        for place, cells, digits in tails:
            row, column, width = cells // block.n_features, cells % block.n_features, np.int64(sums.shape[2])
            ends = (None if labels is None else labels.take(row) * width + column for labels in (new, old))
            self.backend.scatter_add(sums.reshape(len(sums), -1, 1)[place:], digits, *ends)
        self.backend.scatter_add(sums[:, :, -1:], fixed_point.weight_digits(block, weights, len(new)), new, old)

    def update(self, centers: Array, active: np.ndarray) -> Update:
        """Move the active segments' centres to their means. An empty cluster keeps its centre."""
        return self.update_from(self._sums, centers, active)

    def update_from(self, sums: Array, centers: Array, active: np.ndarray) -> Update:
        """As `update`, from any sums. The gain is that of the recorded labels all the same."""
        block, xp, totals = self.block, self.block.xp, self.totals()
        old = centers.reshape(-1, block.n_features)
        new, table = xp.empty_like(old), xp.empty((3, len(old)))
        running = xp.asarray(active.repeat(self.k))

        def move(clusters: slice) -> None:
            means, weights = self.fixed_point.means(block, sums[:, clusters])
            start, end, usable = old[clusters], new[clusters], running[clusters] & (weights > 0)
            table[2, clusters] = running[clusters] != usable
            if block.spherical:
                usable &= squared_norms(xp, means) > 0  # rows that cancel out give no direction
            end[...] = xp.where(usable[:, None], round_centers(block, means), start)
            if sums is not totals:
                means, weights = self.fixed_point.means(block, totals[:, clusters])
            step = end - start
            table[0, clusters] = squared_norms(xp, step)
            means -= end
            means *= step
            table[1, clusters] = weights * (table[0, clusters] + 2 * ordered_sum(xp, means))

        self.backend.map(move, runs_of(len(old), self.backend.chunk_rows(32 * block.n_features, least=1)))
        return self._finish_update(new.reshape(centers.shape), table)

    def _finish_update(self, centers: Array, table: Array) -> Update:
        """`table` is (3, clusters): each one's squared shift, its gain, and 1 if it is empty."""
        by_segment = self.backend.to_host(table.reshape(3, -1, self.k).sum(axis=2))
        figures = Figures(self._moved.copy(), self._gain.copy(), *by_segment)
        return Update(centers, lambda: figures)

    def verify(self) -> bool:
        """False if kernels turn out to have gone wrong during this run. The backend then stops using them."""
        return True

    def last_gain(self) -> np.ndarray:
        """The fall in squared error at each segment's latest assignment."""
        return self._gain

    def _move(self, at: Array, new: Array, old: Array, centers: Array) -> Array:
        """Move rows between clusters, and return how much nearer each one's new centre is."""
        xp, flat = self.block.xp, centers.reshape(-1, self.block.n_features)
        rows = self.block.read(at, self.block.exact_type)
        self.add(self._sums, at, new, old, rows)
        differences = flat.take(xp.concatenate([old, new]), axis=0).reshape(2, *rows.shape)
        differences -= rows
        distances = squared_norms(xp, differences)
        return distances[0] - distances[1]

    def _prepare_rows(self) -> None:
        self._moved, self._gain = np.zeros((2, self.block.n_segments))

    def _allocate(self) -> Array:
        shape = (self.fixed_point.n_digits, self.block.n_segments * self.k, self.block.n_features + 1)
        return self.block.xp.zeros(shape, np.int64)
