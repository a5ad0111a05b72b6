"""What a metric decides: a row's cost, the distance that users see, and which points can be centres.

Backends work on squared distances. A metric turns those into the rest. Arrays are NumPy's or CuPy's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from gpu_kmeans.backends.norms import squared_norms

DistanceFunction: TypeAlias = Callable[[Any, Any], Any]
"""From (rows, features) and (k, features) to (rows, k) distances."""


@dataclass(frozen=True)
class Metric:
    """Euclidean distance, or a user's `function`. A cost is a squared distance, and a centre is a mean."""

    function: DistanceFunction | None = None
    spherical: ClassVar[bool] = False  # whether only directions count
    cost_factor: ClassVar[float] = 1.0  # a cost is this times a squared distance

    @property
    def is_builtin(self) -> bool:
        """Whether kernels can measure it, and the cluster sums give the fall in SSE."""
        return self.function is None

    def costs(self, squares: Any) -> Any:
        """From squared distances, which may be overwritten."""
        return squares

    def distances(self, xp: Any, squares: Any) -> Any:
        """What `transform` gives, from squared distances, which may be overwritten."""
        return xp.sqrt(squares, out=squares)

    def normalize(self, xp: Any, means: Any) -> Any:
        """The centres of clusters with these (..., features) means."""
        return means

    def has_center(self, xp: Any, means: Any) -> Any:
        """A (...) mask of the means that `normalize` can make centres of."""
        return xp.ones(means.shape[:-1], bool)

    def rounding(self, precision: np.dtype) -> float:
        """How far a centre of `precision` can be from its cluster's rows when they are all equal."""
        return 0.0


class Cosine(Metric):
    """Spherical k-means (Dhillon and Modha, 2001): rows and centres have unit length, and a cost is 1 - cosine."""

    spherical = True
    cost_factor = 0.5

    def costs(self, squares: Any) -> Any:
        squares *= self.cost_factor
        return squares

    def distances(self, xp: Any, squares: Any) -> Any:
        return self.costs(squares)

    def normalize(self, xp: Any, means: Any) -> Any:
        lengths = xp.sqrt(squared_norms(xp, means))[..., None]
        return means / xp.where(lengths > 0, lengths, 1.0)

    def has_center(self, xp: Any, means: Any) -> Any:
        return squared_norms(xp, means) > 0  # rows that cancel out give no direction

    def rounding(self, precision: np.dtype) -> float:
        return float(np.finfo(precision).eps)  # unit rows are float64


EUCLIDEAN, COSINE = Metric(), Cosine()
