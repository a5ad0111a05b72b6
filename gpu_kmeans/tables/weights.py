"""A column of row weights."""

from __future__ import annotations

import numpy as np

from gpu_kmeans.tables.missing import Missing, describe_gap
from gpu_kmeans.tables.table import Table


def find_weight_column(table: Table, weights: str) -> str:
    names = table.select([weights])
    if len(names) != 1 or table.width(names[0]) != 1:
        raise ValueError(f"--weights takes one column with one number in a cell, not {weights!r}")
    return names[0]


def read_weights(table: Table, name: str, missing: Missing) -> tuple[np.ndarray, int]:
    """The weights, and how many of them were filled in."""
    weights = table.matrix([name])[:, 0].astype(np.float64)
    for row in np.flatnonzero(weights < 0)[:1].tolist():
        place = f"column {name!r}, {table.describe_row(row)}"
        raise ValueError(f"{place} holds {weights[row]:g}, but a weight cannot be negative")
    known = np.isfinite(weights)
    if missing == "stop" and not known.all():
        raise ValueError(f"{describe_gap(table, int(known.argmin()), name)}: give --missing drop or --missing mean")
    if missing == "mean" and known.any():
        return np.where(known, weights, weights[known].mean()), int((~known).sum())
    return weights, 0
