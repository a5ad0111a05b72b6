"""The scratch of the threads that label rows."""

import numpy as np

from gpu_kmeans.backends.block import SPAN_ROWS
from gpu_kmeans.backends.cpu.arguments import (
    CENTER_STEP,
    HEADER_WORDS,
    LANES,
    LINE_BYTES,
    Packed,
    Workspace,
    address,
    padded,
)


def _sizes(n_features: int, k: int, tile_rows: int) -> Workspace:
    """The bytes of each array, for any filter."""
    lines = 4 * tile_rows * padded(n_features + HEADER_WORDS, LANES)
    per_row = 4 * SPAN_ROWS
    queue = 2 * per_row + 4 * tile_rows  # a row can be queued for some centres, and again for all
    return Workspace(LINE_BYTES, lines, lines, 4 * tile_rows * padded(k, CENTER_STEP), queue, per_row, 2 * per_row)


def workspace_bytes(n_features: int, k: int, tile_rows: int) -> int:
    return sum(_sizes(n_features, k, tile_rows))


class Workspaces:
    """A `Workspace` for each thread, cut from one array. Parts start on cache lines: a load across two costs double."""

    def __init__(self, n_threads: int, n_features: int, k: int, tile_rows: int) -> None:
        sizes = _sizes(n_features, k, tile_rows)
        self._memory = np.empty(n_threads * sum(sizes) + LINE_BYTES, np.uint8)
        start = address(self._memory)
        skipped = -start % LINE_BYTES
        self.arguments: list[Packed] = []
        at = start + skipped
        for _ in range(n_threads):
            addresses = []
            for size in sizes:
                addresses.append(at)
                at += size
            self.arguments.append(Packed(Workspace(*addresses), self._memory))
        self._counts = np.ndarray((2, n_threads), np.int64, self._memory, skipped, (8, sum(sizes)))

    def counts(self) -> list[int]:
        """The sums of the threads' `Workspace.counts`."""
        return list(map(sum, self._counts.tolist()))

    def reset_counts(self) -> None:
        self._counts.fill(0)
