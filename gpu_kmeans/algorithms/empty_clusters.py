"""The clusters that a fit leaves without rows: finding them, and numbering them last."""

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.protocol import Dataset


def used_clusters(data: Dataset, labels: Array, k: int) -> np.ndarray:
    """Whether each of the k clusters has a row, on the host."""
    return np.any(data.each(_used_in_process, labels, k), axis=0)


def _used_in_process(data: Dataset, labels: Array, k: int) -> np.ndarray:
    """Reads growing slices: the first rows usually hold every cluster, and on a GPU writes to few flags queue up."""
    used, start = data.xp.zeros(k, bool), 0
    while True:
        stop = start + min(16 * (start + 64 * k), data.chunk_rows(8))
        used[labels[start:stop]] = True
        found = data.to_host(used)
        if found.all() or stop >= len(labels):
            return found
        start = stop


def used_clusters_first(
    data: Dataset, centers: Array, labels: Array, used: np.ndarray | None = None
) -> tuple[Array, Array, np.ndarray]:
    """The centres and labels with any empty clusters moved to the end, and each cluster's earlier number.

    The others keep their order, so a tie still goes to the same centre. `used` is `used_clusters`, if it is known.
    """
    used = used_clusters(data, labels, len(centers)) if used is None else used
    order = np.argsort(~used, kind="stable")
    if used[: used.sum()].all():
        return centers, labels, order
    xp = data.xp
    centers = centers[xp.asarray(order)]
    if data.distributed:
        return centers, data.nearest(centers[None]), order
    return centers, xp.asarray(np.argsort(order), labels.dtype)[labels], order
