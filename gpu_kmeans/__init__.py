"""Exact, repeatable k-means on CUDA GPUs and CPUs, with scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpu_kmeans.version import __version__ as __version__

if TYPE_CHECKING:
    from gpu_kmeans.estimators.balanced import BalancedKMeans as BalancedKMeans
    from gpu_kmeans.estimators.bisecting import BisectingKMeans as BisectingKMeans
    from gpu_kmeans.estimators.choosing import choose_k as choose_k
    from gpu_kmeans.estimators.function import k_means as k_means
    from gpu_kmeans.estimators.kmeans import KMeans as KMeans
    from gpu_kmeans.estimators.loading import load as load
    from gpu_kmeans.estimators.many import fit_many as fit_many
    from gpu_kmeans.estimators.minibatch import MiniBatchKMeans as MiniBatchKMeans
    from gpu_kmeans.estimators.plusplus import kmeans_plusplus as kmeans_plusplus
    from gpu_kmeans.estimators.product import ProductQuantizer as ProductQuantizer
    from gpu_kmeans.estimators.residual import ResidualQuantizer as ResidualQuantizer
    from gpu_kmeans.palette import quantize as quantize
    from gpu_kmeans.segmentation import choose_k_table as choose_k_table
    from gpu_kmeans.segmentation import predict_table as predict_table
    from gpu_kmeans.segmentation import segment as segment
    from gpu_kmeans.tables.reading import read_table as read_table
    from gpu_kmeans.tables.shards.opening import open_shards as open_shards

# Names load on first use, so that the command line starts without importing scikit-learn.
_HOMES = {
    "read_table": "tables.reading",
    "open_shards": "tables.shards.opening",
    "segment": "segmentation",
    "predict_table": "segmentation",
    "choose_k_table": "segmentation",
    "quantize": "palette",
    "BalancedKMeans": "estimators.balanced",
    "BisectingKMeans": "estimators.bisecting",
    "MiniBatchKMeans": "estimators.minibatch",
    "ProductQuantizer": "estimators.product",
    "ResidualQuantizer": "estimators.residual",
    "choose_k": "estimators.choosing",
    "fit_many": "estimators.many",
    "load": "estimators.loading",
    "KMeans": "estimators.kmeans",
    "k_means": "estimators.function",
    "kmeans_plusplus": "estimators.plusplus",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
