"""Exact, repeatable k-means on CUDA GPUs and CPUs, with scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpu_kmeans.estimators.kmeans import KMeans as KMeans
    from gpu_kmeans.estimators.plusplus import kmeans_plusplus as kmeans_plusplus

__version__ = "0.1.0"

# Names load on first use, so that the command line starts without importing scikit-learn.
_HOMES = {
    "KMeans": "estimators.kmeans",
    "kmeans_plusplus": "estimators.plusplus",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
