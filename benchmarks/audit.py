"""Check a clustering in float64, sharing no arithmetic with the libraries that are judged."""

from typing import Any

import numpy as np

# Each step waits for a device, which at k=65,536 would get 128 rows at a time with the host's size.
_HOST_VALUES, _DEVICE_VALUES = 2**23, 2**26


def audit(xp: Any, X: Any, centers: Any, labels: Any, weights: Any = None) -> tuple[float, int]:
    """The SSE, and how many rows have a centre nearer than their own by more than a tie. `xp` is NumPy or CuPy."""
    tie = 1e-12 if X.dtype == np.float64 else 1e-5
    centers = centers.astype(np.float64)
    origin = centers.mean(axis=0)
    centred = centers - origin
    half_norms = (centred**2).sum(axis=1) / 2
    step = max(1, (_HOST_VALUES if xp is np else _DEVICE_VALUES) // max(centers.shape))
    sse, wrong = 0.0, 0
    for start in range(0, len(X), step):
        rows = X[start : start + step].astype(np.float64)
        # The product only nominates a rival. Direct differences decide.
        rivals = (half_norms - (rows - origin) @ centred.T).argmin(axis=1)
        own, rival = (((rows - centers[each]) ** 2).sum(axis=1) for each in (labels[start : start + step], rivals))
        sse += float((own if weights is None else own * weights[start : start + step]).sum())
        wrong += int((~(own <= rival * (1 + tie))).sum())  # Negated so that NaN counts as wrong.
    return sse, wrong


def sparse_sse(X: Any, centers: np.ndarray, labels: np.ndarray) -> float:
    entries, centers = X.tocoo(), centers.astype(np.float64)
    opposite = centers[labels[entries.row], entries.col]
    return float((centers**2).sum(axis=1)[labels].sum() + ((entries.data - opposite) ** 2 - opposite**2).sum())
