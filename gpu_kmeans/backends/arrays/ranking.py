"""Each row's m nearest centres: filter by a matrix product, then order by direct differences."""

import numpy as np

from gpu_kmeans.backends.arrays.scoring import PackedCenters, Scorer, distance_ceiling, nonzero
from gpu_kmeans.backends.block import Array, Chunk

RTOL = 1e-6  # of the product's distances. It decides how many are measured again, and changes no result.


def rank_chunk(scorer: Scorer, chunk: Chunk, packed: PackedCenters, m: int, prices: Array) -> tuple[Array, Array]:
    """`Backend.nearest_centers` for one chunk."""
    xp, block = scorer.xp, scorer.block
    k, scales = prices.shape[1], scorer.shift_scale.scale**2
    table = scorer.distances(chunk, packed, RTOL)  # (k, rows), scaled
    keys = table + block.spread((prices * scales[:, None]).T, chunk, axis=1)
    # A centre is a candidate unless m others surely come before it.
    bar = xp.partition(keys, m - 1, axis=0)[m - 1] * (1 + 4 * RTOL)
    bar = xp.where(bar < distance_ceiling(scorer.dtype), bar, np.inf)
    center, row = nonzero(keys <= bar)

    segment = xp.broadcast_to(block.spread(xp.arange(block.n_segments), chunk), (chunk.size,))[row]
    if block.metric.is_builtin:
        squares = scorer.direct(chunk.positions(row), packed.centers, segment * k + center)
    else:  # the function's own values
        squares = table[center, row] / scales[segment]
    order = xp.lexsort(xp.stack([center.astype(np.float64), squares + prices[segment, center], row.astype(np.float64)]))
    firsts = xp.searchsorted(row[order], xp.arange(chunk.size))
    chosen = order[firsts[:, None] + xp.arange(m)]
    return center[chosen], squares[chosen]
