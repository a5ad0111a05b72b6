"""From a cluster's blocks to a dataset, with one grid for the sums of all of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpu_kmeans.backends.fixed_point import FixedPointScale, Magnitudes
from gpu_kmeans.datasets.loading import Metric, require_weight
from gpu_kmeans.distributed.backend import DistributedBackend
from gpu_kmeans.distributed.block import DistributedBlock, Piece
from gpu_kmeans.distributed.dataset import DistributedDataset
from gpu_kmeans.distributed.lazy import Cluster, Session


class _Summary(NamedTuple):
    device: str
    values: Magnitudes  # as stored, whatever the metric
    weights: Magnitudes | None
    least_inverse_norm: float


def load_distributed(
    cluster: Cluster,
    load: Callable[[int, Any], Piece | None],
    sizes: np.ndarray,
    n_features: int,
    precision: np.dtype,
    metric: Metric,
) -> DistributedDataset:
    """One segment of the blocks that `load(number, block)` opens, on the grid that they would have in memory."""
    session, spherical = Session(cluster, load), metric == "cosine"
    parts = [part for part in session.run(_summarize, session.source) if part is not None]
    magnitudes, weights = _joined([part.values for part in parts]), None
    if spherical:
        magnitudes = Magnitudes(magnitudes.smallest * min(part.least_inverse_norm for part in parts), 1.0)
    if parts[0].weights is not None:
        weights = _joined([part.weights for part in parts])
        require_weight(weights.largest)
    block = DistributedBlock(
        np,
        session.source,
        precision,
        np.array([0, sizes.sum()]),
        weights=weights,
        inverse_norms=True if spherical else None,
        metric=metric if callable(metric) else None,
        counts=sizes[:, None],
        width=n_features,
    )
    fixed_point = FixedPointScale.covering(block, magnitudes, weights)
    backend = DistributedBackend(", ".join(sorted({part.device for part in parts})))
    block = replace(block, values=block.derive(_on_grid, magnitudes, fixed_point))
    return DistributedDataset(backend, block, magnitudes, fixed_point)


def _joined(parts: list[Any]) -> Magnitudes:
    return Magnitudes.over(np.array([(smallest or np.inf, largest) for smallest, largest in parts]))


def _summarize(piece: Piece) -> _Summary:
    backend, block, xp = piece.data.backend, piece.data.block, piece.data.block.xp
    values, weights, least_inverse_norm = piece.data.magnitudes, None, 1.0
    if block.inverse_norms is not None:
        values = backend.magnitudes(replace(block, inverse_norms=None))
        least_inverse_norm = float(block.inverse_norms.min())
    if block.weights is not None:
        smallest = xp.where(block.weights > 0, block.weights, np.inf).min()
        weights = Magnitudes(float(smallest), float(block.weights.max()))
    return _Summary(backend.name, values, weights, least_inverse_norm)


def _on_grid(piece: Piece, magnitudes: Magnitudes, fixed_point: FixedPointScale) -> Piece:
    return piece._replace(data=replace(piece.data, magnitudes=magnitudes, fixed_point=fixed_point))
