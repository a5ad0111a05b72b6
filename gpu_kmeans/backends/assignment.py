"""The assignment step in array code."""

import numpy as np

from gpu_kmeans.backends.block import Array, Chunk
from gpu_kmeans.backends.scoring import Scorer


class Assigner:
    """Labels a block's rows, again and again as the centres move."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._labels = scorer.xp.empty(scorer.block.n_rows, np.int32)
        self._centers: Array | None = None

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        """Relabel the active segments. The next call overwrites the result."""
        scorer, block, k = self._scorer, self._scorer.block, centers.shape[1]
        if self._centers is not None:
            active = active & scorer.backend.to_host((centers != self._centers).any(axis=(1, 2)))
        self._centers = centers
        probes = scorer.prepare(centers)
        first_labels = block.xp.arange(block.n_segments, dtype=np.int32) * k

        def label(chunk: Chunk) -> None:
            self._labels[chunk.rows] = scorer.nearest(chunk, probes)
            if block.n_segments > 1:
                self._labels[chunk.rows] += block.spread(first_labels, chunk)

        scorer.backend.map(label, scorer.chunks(k, active), parallel=scorer.parallel)
        return self._labels
