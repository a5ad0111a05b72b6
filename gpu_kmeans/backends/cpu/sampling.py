"""Seeding's sums and draws on the CPU kernels, so that these steps over all rows are not left to one thread."""

import numpy as np

from gpu_kmeans.backends.block import SPAN_ROWS, Block
from gpu_kmeans.backends.cpu.arguments import Output, Packed, Tasks
from gpu_kmeans.backends.cpu.launch import Launch
from gpu_kmeans.backends.cpu.lazy import LARGE_WORK, LazyKernels
from gpu_kmeans.backends.cpu.library import KernelSet, Library
from gpu_kmeans.backends.cpu.sampling_arguments import Odds, Offers, Targets, Terms
from gpu_kmeans.backends.norms import ordered_sum
from gpu_kmeans.backends.seed_distances import COST_UNITS, unit_targets
from gpu_kmeans.backends.span_draws import spans_of_draws

LEAST_ROWS = 1 << 14  # on fewer, NumPy is done before the launches are prepared (Zen 3)
ROW_CYCLES = 3


class KernelCostSampler:
    """A `CostSampler`."""

    def __init__(self, library: Library, block: Block, max_threads: int) -> None:
        self._library, self._block, self._max_threads = library, block, max_threads
        self._tasks = Packed(Tasks(block.span_table))

    def keep_nearer(
        self, offered: np.ndarray, labels: np.ndarray, first_label: int, costs: np.ndarray, nearest: np.ndarray
    ) -> None:
        self._on_spans("keep_nearer", Packed(Offers(offered, labels, first_label, costs, nearest)))

    def rows_by_cost(self, costs: np.ndarray, totals: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        """Each draw finds its span on the host, and then its row in a task of its own."""
        spans = self._block.spans
        odds = Packed(Odds(np.ascontiguousarray(costs), self._weights(), totals, COST_UNITS))
        span_units = np.empty(len(spans.start))
        self._on_spans("span_units", odds, Packed(Output(span_units)))
        found, ranks = spans_of_draws(spans, span_units, fractions)
        positions = np.empty(fractions.shape, np.int64)
        targets = Packed(Targets(found, ranks.astype(np.float64), positions))
        launch = Launch(self._library, "find_row", found.size, found.size * SPAN_ROWS, self._max_threads)
        launch.run((self._tasks, odds, targets))
        return positions

    def span_sums(self, values: np.ndarray) -> np.ndarray:
        """`Backend.span_sums`, for a block that `adds_in_lanes`."""
        is_float32 = values.dtype == np.float32
        stored = np.ascontiguousarray(values, np.float32 if is_float32 else np.float64).view(np.uint8)
        sums = np.empty((len(self._block.span_table), len(values)))
        terms = Terms(stored, is_float32, len(values), self._block.n_rows, self._weights(), sums)
        self._on_spans("span_sums", Packed(terms))
        return np.ascontiguousarray(sums.T)

    def _weights(self) -> np.ndarray | None:
        return self._block.weights_at(slice(None))

    def _on_spans(self, kernel: str, *arguments: Packed) -> None:
        n_spans, cycles = len(self._block.span_table), ROW_CYCLES * self._block.n_rows
        Launch(self._library, kernel, n_spans, cycles, self._max_threads).run((self._tasks, *arguments))


def _check(library: Library) -> None:
    random, n_rows = np.random.default_rng(0), 2 * SPAN_ROWS + 5
    (costs, offered, weights), fractions = random.random((3, n_rows)), random.random((1, 50))
    block = Block(np, np.empty((n_rows, 1)), np.dtype(np.float64), np.array([0, n_rows]), weights=weights)
    lowered, nearest = costs.copy(), np.zeros(n_rows, np.int32)
    sampler = KernelCostSampler(library, block, 1)
    sampler.keep_nearer(offered, np.ones(n_rows, np.int32), 2, lowered, nearest)
    running = (costs * weights / n_rows * COST_UNITS).astype(np.int64).cumsum()
    drawn = running.searchsorted(unit_targets(running[-1:], fractions), side="right")
    pairs = [
        (lowered, np.minimum(costs, offered)),
        (nearest, 3 * (offered < costs)),
        (sampler.rows_by_cost(costs, np.array([float(n_rows)]), fractions), drawn),
        (sampler.span_sums(costs[None])[0, 0], ordered_sum(np, (costs * weights)[:SPAN_ROWS])),
    ]
    if not all(np.array_equal(*pair) for pair in pairs):
        raise RuntimeError(f"the sampling kernels for {library.target.cpu} disagree with array code")


_NAMES = ("keep_nearer", "span_units", "find_row", "span_sums")
SAMPLING_KERNELS = LazyKernels(KernelSet(tuple(f"backends.cpu.sampling_kernels.{name}" for name in _NAMES), _check))


def cost_sampler(block: Block, max_threads: int) -> KernelCostSampler | None:
    """It saves a fit milliseconds, so it never waits for the compiler."""
    library = SAMPLING_KERNELS.get(LARGE_WORK - 1) if block.n_rows >= LEAST_ROWS else None
    return None if library is None else KernelCostSampler(library, block, max_threads)
