"""`SmallProblems` on the CPU kernels, with a task for each run."""

import numpy as np

from gpu_kmeans.backends.cpu.arguments import Packed, padded
from gpu_kmeans.backends.cpu.launch import Launch
from gpu_kmeans.backends.cpu.lazy import LazyKernels
from gpu_kmeans.backends.cpu.library import KernelSet, Library
from gpu_kmeans.backends.cpu.small_arguments import TILE_ROWS, Draws, DrawScratch, Runs, RunScratch, Tiles
from gpu_kmeans.backends.device import HOST
from gpu_kmeans.backends.small_problems import LEAST_REST, MAX_PASSES, SmallProblems, Solutions

USUAL_PASSES = 8


class KernelSmallProblems(SmallProblems):
    def __init__(self, library: Library, rows: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(rows, weights)
        self._library = library
        n_problems, n_rows, width = rows.shape
        n_padded = padded(n_rows, TILE_ROWS)
        all_rows, all_weights = np.zeros((n_problems, n_padded, width)), np.zeros((n_problems, n_padded))
        all_rows[:, :n_rows], all_weights[:, :n_rows] = self.rows, self.weights
        values = all_rows.reshape(-1, TILE_ROWS, width).transpose(0, 2, 1).copy()
        self._tiles = Tiles(values, all_weights, n_rows, n_padded, width, 1)
        self._scratch: list[tuple[Packed]] = []  # for each thread

    def plusplus(self, fractions: np.ndarray, k: int, n_trials: int) -> np.ndarray:
        chosen = np.empty((len(fractions), k), np.int64)
        launch, tiles = self._launch("plusplus_run", len(fractions), k * n_trials)
        scratch = np.empty((launch.n_threads, 2 + n_trials, self._tiles.n_padded))
        own = [(Packed(DrawScratch(lines[0], lines[1], lines[2:])),) for lines in scratch]
        launch.run((tiles, Packed(Draws(np.ascontiguousarray(fractions), k, n_trials, chosen))), own)
        return chosen

    def hartigan(self, starts: np.ndarray, least_gain: float) -> Solutions:
        n_runs, k, _ = starts.shape
        assert k <= self._tiles.n_rows  # the scratch has room for no more
        found = Solutions(starts.copy(), np.empty((n_runs, k)), np.empty((n_runs, k)))
        launch, tiles = self._launch("hartigan_run", n_runs, k * USUAL_PASSES)
        while len(self._scratch) < launch.n_threads:
            lines = np.empty((len(RunScratch._fields), self._tiles.n_padded))
            self._scratch.append((Packed(RunScratch(*lines[:2].view(np.int64), *lines[2:])),))
        runs = Runs(found.centers, k, MAX_PASSES, least_gain, LEAST_REST, found.errors, found.utilities)
        launch.run((tiles, Packed(runs)), self._scratch)
        return found

    def _launch(self, kernel: str, n_runs: int, distances_per_row: int) -> tuple[Launch, Packed]:
        tiles = self._tiles._replace(runs_per_problem=n_runs // len(self.rows))
        cycles = n_runs * tiles.n_rows * distances_per_row * (tiles.n_features + 3) / 4
        return Launch(self._library, kernel, n_runs, cycles, HOST.kernel_threads()), Packed(tiles)


def _check(library: Library) -> None:
    random = np.random.default_rng(0)
    rows, weights, fractions = random.normal(size=(2, 75, 3)), random.random((2, 75)), random.random((4, 13))
    results = []
    for problems in SmallProblems(rows, weights), KernelSmallProblems(library, rows, weights):
        results.append([problems.plusplus(fractions, 5, 3), *problems.hartigan(problems.rows[:, :5], 0.0)])
    if not all(map(np.array_equal, *results)):
        raise RuntimeError(f"the kernels for small problems on {library.target.cpu} disagree with array code")


SMALL_KERNELS = LazyKernels(
    KernelSet(("backends.cpu.small_kernels.plusplus_run", "backends.cpu.small_kernels.hartigan_run"), _check)
)
