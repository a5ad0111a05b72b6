"""Checks on `size_min` and `size_max`."""

from typing import Any

import numpy as np

from gpu_kmeans.datasets.bounded_state import SizeBounds
from gpu_kmeans.inputs.exchange import to_numpy

MAX_ROWS = 50_000_000  # with their lists, these stay within what the solver can number


def check_size_bounds(size_min: Any, size_max: Any, n_rows: int, k: int) -> SizeBounds:
    """Each cluster's bounds. With neither given, sizes differ by at most one."""
    if n_rows > MAX_ROWS:
        raise ValueError(f"Size bounds take at most {MAX_ROWS:,} rows, and X has {n_rows:,}.")
    if size_min is None and size_max is None:
        size_min, size_max = n_rows // k, -(-n_rows // k)
    least = _for_each_cluster(0 if size_min is None else size_min, "size_min", k, lowest=0)
    most = _for_each_cluster(n_rows if size_max is None else size_max, "size_max", k, lowest=1)
    if (needed := sum(least)) > n_rows:
        raise ValueError(f"size_min asks for {needed:,} rows in all {k:,} clusters, but X has only {n_rows:,}.")
    for cluster, (low, high) in enumerate(zip(least, most, strict=True)):
        if low > high:
            raise ValueError(f"size_min is above size_max for cluster {cluster}: {low:,} and {high:,}.")
    if (room := sum(most)) < n_rows:
        raise ValueError(f"size_max leaves room for {room:,} rows in all {k:,} clusters, but X has {n_rows:,}.")
    if n_rows in (needed, room):  # then every size is fixed
        least = most = least if needed == n_rows else most
    return SizeBounds(np.array(least, np.int64), np.array([min(high, n_rows) for high in most], np.int64))


def _for_each_cluster(bound: Any, name: str, k: int, *, lowest: int) -> list[int]:
    counts = to_numpy(bound) if hasattr(bound, "__dlpack__") else np.asarray(bound)
    if counts.dtype.kind not in "iu":
        raise ValueError(f"{name} counts rows, so it must hold integers, not {counts.dtype}.")
    if counts.shape not in ((), (k,)):
        raise ValueError(f"{name} must be one number, or one for each of {k:,} clusters, not of shape {counts.shape}.")
    if counts.min() < lowest:
        raise ValueError(f"{name} must be at least {lowest}, not {counts.min()}.")
    return np.broadcast_to(counts, k).tolist()
