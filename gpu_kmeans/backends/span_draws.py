"""The host's part of a draw by units on kernels: they count each span's units, and then look within one span."""

import numpy as np

from gpu_kmeans.backends.block import Spans
from gpu_kmeans.backends.seed_distances import unit_targets


def spans_of_draws(spans: Spans, span_units: np.ndarray, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (segments, draws) `fractions` of each segment's units, the span that holds the unit, and its rank there.

    A segment without units gives its first span, and a rank of -1.
    """
    before = np.append(0, span_units.astype(np.int64).cumsum())  # (spans + 1,)
    bounds = before[spans.first]
    units = bounds[:-1, None] + unit_targets(np.diff(bounds), fractions)
    found = np.maximum(before.searchsorted(units, side="right") - 1, spans.first[:-1, None])
    return found, units - before[found]
