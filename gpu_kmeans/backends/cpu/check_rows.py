"""The rows on which newly compiled filters are checked."""

import numpy as np

from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cpu.arguments import FLOAT32, INT8, INT16

N_ROWS, N_FEATURES, N_CLUSTERS = 300, 75, 9  # none fills its last tile or vector
FILTERS = {"float32": FLOAT32, "int16": INT16, "int8": INT8}


def near_ties() -> tuple[Block, np.ndarray]:
    """Rows that lie ever closer to the middle of two centres, and the (k, features) centres."""
    random = np.random.default_rng(0)
    centers = random.normal(size=(N_CLUSTERS, N_FEATURES)).astype(np.float32).astype(np.float64)
    first, second = centers[random.integers(N_CLUSTERS, size=(2, N_ROWS))]
    share = 0.5 + np.geomspace(0.5, 1e-8, N_ROWS)[:, None]
    rows = (first * share + second * (1 - share)).astype(np.float32)
    return Block(np, rows, rows.dtype, np.array([0, N_ROWS])), centers
