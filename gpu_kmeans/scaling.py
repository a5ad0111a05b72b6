"""Rows in a scaled model's units. They have types of their own, so that no row is ever scaled twice."""

from typing import Any

import numpy as np

from gpu_kmeans.datasets.source import ConvertedSource


class ScaledArray(np.ndarray):
    """Rows that have been scaled. Slices and copies keep the type."""


class ScaledSource(ConvertedSource):
    """Rows that are scaled as they are read."""

    def read(self, start: int, stop: int) -> np.ndarray:
        return super().read(start, stop).view(ScaledArray)


def refuse_scaled(X: Any, centers: Any) -> None:
    """Raise a ValueError if `X` is known to be in the units of the model that has these centres."""
    first = X[0] if isinstance(X, list | tuple) and X else X  # a list may hold rows or shards
    if isinstance(first, ScaledArray | ScaledSource) or X is centers:
        raise ValueError("X is scaled already, and this model scales rows itself: give them in the table's own units.")
