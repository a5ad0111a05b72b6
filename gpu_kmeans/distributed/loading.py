"""From a cluster's blocks to a dataset, with one fixed-point scale for the sums of all of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.device import HostDevice
from gpu_kmeans.backends.fixed_point import FixedPointScale, Magnitudes
from gpu_kmeans.datasets.loading import MetricArgument, require_weight
from gpu_kmeans.datasets.part import Part, joined_magnitudes
from gpu_kmeans.distributed.cluster import Cluster
from gpu_kmeans.distributed.dataset import DistributedDataset
from gpu_kmeans.distributed.lazy import Session
from gpu_kmeans.distributed.rows import RemoteRows


class _Summary(NamedTuple):
    device: str
    values: Magnitudes  # as stored, whatever the metric
    weights: Magnitudes | None
    least_inverse_norm: float


def load_distributed(
    cluster: Cluster,
    load: Callable[[int, Any], Part | None],
    sizes: np.ndarray,
    n_features: int,
    precision: np.dtype,
    metric: MetricArgument,
) -> DistributedDataset:
    """One segment of the blocks that `load(number, block)` opens, with the scale that they would have in memory."""
    session, spherical = Session(cluster, load), metric == "cosine"
    parts = [part for part in session.run(_summarize, session.source) if part is not None]
    magnitudes, weights = joined_magnitudes([part.values for part in parts]), None
    if spherical:
        magnitudes = Magnitudes(magnitudes.smallest * min(part.least_inverse_norm for part in parts), 1.0)
    if parts[0].weights is not None:
        weights = joined_magnitudes([part.weights for part in parts if part.weights])
        require_weight(weights.largest)
    none = np.empty(0)  # the driver's block has no rows, and only says whether they have weights and norms
    block = Block(
        np,
        np.empty((0, n_features), precision),
        precision,
        np.array([0, sizes.sum()]),
        weights=None if weights is None else none,
        inverse_norms=none if spherical else None,
        distance_function=metric if callable(metric) else None,
    )
    fixed_point = FixedPointScale.covering(block, magnitudes, weights)
    backend = ArrayBackend(HostDevice())
    backend.device.name = ", ".join(sorted({part.device for part in parts}))
    rows = RemoteRows(session.derive(_rescaled, session.source, magnitudes, fixed_point), sizes[:, None])
    return DistributedDataset(backend, block, magnitudes, fixed_point, rows=rows)


def _summarize(part: Part) -> _Summary:
    backend, block, xp = part.data.backend, part.data.block, part.data.xp
    values, weights, least_inverse_norm = part.data.magnitudes, None, 1.0
    if block.inverse_norms is not None:
        values = replace(part.data, block=replace(block, inverse_norms=None)).measure_magnitudes()
        least_inverse_norm = float(block.inverse_norms.min())
    if block.weights is not None:
        smallest = xp.where(block.weights > 0, block.weights, np.inf).min()
        weights = Magnitudes(float(smallest), float(block.weights.max()))
    return _Summary(backend.device.name, values, weights, least_inverse_norm)


def _rescaled(part: Part, magnitudes: Magnitudes, fixed_point: FixedPointScale) -> Part:
    return part._replace(data=replace(part.data, magnitudes=magnitudes, fixed_point=fixed_point))
