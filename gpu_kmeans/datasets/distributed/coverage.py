"""The state behind k-means++ as one `Coverage` for each block. A draw picks a block, and then a row of it."""

from copy import copy

import numpy as np

from gpu_kmeans.backends.coverage import Coverage, locate_mass
from gpu_kmeans.backends.frame import Frame
from gpu_kmeans.datasets.distributed.block import DistributedBlock, Piece


class DistributedCoverage:
    def __init__(self, block: DistributedBlock, frame: Frame) -> None:
        self._block, self._kept = block, block.derive(_start, frame)
        self._masses = block.by_segment(_total, self._kept)

    def sample(self, fractions: np.ndarray) -> np.ndarray:
        block, segments = self._block, np.arange(len(fractions))[:, None]
        owners, fractions = locate_mass(self._masses.T[:, None], fractions)
        ranks = block.by_segment(_sample, self._kept, fractions)
        return block.starts[owners, segments] + np.take_along_axis(ranks, owners[None], axis=0)[0]

    def total(self) -> np.ndarray:
        return self._masses.sum(axis=0)

    def trial(self, candidates: np.ndarray) -> np.ndarray:
        self._tried = self._block.derive(_trial, self._kept, candidates)
        self._trial_masses = self._block.by_segment(_trial_masses, self._tried)
        return self._trial_masses.sum(axis=0)

    def keep(self, winners: np.ndarray) -> None:
        self._kept = self._block.derive(_keep, self._tried, winners)
        self._masses = self._trial_masses[:, np.arange(len(winners)), winners]


def _start(piece: Piece, frame: Frame) -> Coverage:
    return piece.framed(frame).coverage()


def _total(piece: Piece, coverage: Coverage) -> np.ndarray:
    return coverage.total()


def _sample(piece: Piece, coverage: Coverage, fractions: np.ndarray) -> np.ndarray:
    return coverage.sample(fractions[piece.segments]) - piece.data.block.offsets[:-1, None]


def _trial(piece: Piece, coverage: Coverage, candidates: np.ndarray) -> tuple[Coverage, np.ndarray]:
    tried = copy(coverage)  # it shares only scratch with the original
    return tried, tried.trial(piece.centers(candidates))


def _trial_masses(piece: Piece, tried: tuple[Coverage, np.ndarray]) -> np.ndarray:
    return tried[1]


def _keep(piece: Piece, tried: tuple[Coverage, np.ndarray], winners: np.ndarray) -> Coverage:
    kept = copy(tried[0])
    kept.keep(winners[piece.segments])
    return kept
