"""The backend's operations for bisecting, for any dataset."""

from typing import cast

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.splits import Splits
from gpu_kmeans.datasets.base import BaseDataset
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Dataset
from gpu_kmeans.datasets.streamed import StreamedDataset


def split_samples(data: Dataset, samples: Array) -> Array:
    """`Backend.split_samples`, for samples of `data`."""
    return cast(BaseDataset, data).backend.split_samples(samples)


def may_split_at_once(data: Dataset) -> bool:
    """Whether `split_at_once` can be tried. It saves no progress on its way."""
    is_resident = isinstance(data, LocalDataset) and not isinstance(data, StreamedDataset)
    return is_resident and data.xp is np and data.metric.is_builtin and not data.progress.kept


def split_at_once(data: Dataset, seeds: Array, max_iter: int, cost_tol: np.ndarray) -> Splits | None:
    """`Backend.split_at_once`."""
    rows = cast(LocalDataset, data)
    return rows.backend.split_at_once(rows.block, rows.fixed_point, seeds, max_iter, cost_tol)
