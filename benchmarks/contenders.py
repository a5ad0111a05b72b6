"""Each library's Lloyd behind one interface. Only `fit` is timed: the data is already where the library wants it."""

import importlib
from typing import Any, NamedTuple

import numpy as np
import sklearn.cluster

import gpu_kmeans
from benchmarks.memory import cupy_peak, host_peak, torch_peak
from gpu_kmeans.estimators.exchange import to_numpy


class Outcome(NamedTuple):
    centers: Any
    labels: Any
    iterations: int


class _Estimator:
    def outcome(self, model: Any) -> Outcome:
        return Outcome(model.cluster_centers_, model.labels_, model.n_iter_)


class GpuKMeans(_Estimator):
    name = "gpu_kmeans"

    def __init__(self, X: Any, start: Any, iterations: int) -> None:
        on_host = isinstance(X, np.ndarray)
        self.X, self.peak = X, host_peak if on_host else cupy_peak
        self.settings = {**_settings(start, iterations), "device": "cpu" if on_host else "cuda"}

    def fit(self) -> Any:
        return gpu_kmeans.KMeans(**self.settings).fit(self.X)


class ScikitLearn(_Estimator):
    name = "scikit-learn"

    def __init__(self, X: Any, start: Any, iterations: int) -> None:
        self.X, self.peak = to_numpy(X), host_peak
        self.settings = _settings(to_numpy(start), iterations)

    def fit(self) -> Any:
        return sklearn.cluster.KMeans(**self.settings).fit(self.X)


def _settings(start: Any, iterations: int) -> dict[str, Any]:
    return {"n_clusters": len(start), "init": start, "n_init": 1, "max_iter": iterations, "tol": 0}


class _FlashFunction:
    """flashlib and flash-kmeans share a signature: batches of tensors in, (labels, centres, iterations) out."""

    name: str
    module: str
    function: str

    def __init__(self, X: Any, start: Any, iterations: int) -> None:
        import torch

        self.cluster = getattr(importlib.import_module(self.module), self.function)
        self.X, self.start = torch.from_dlpack(X)[None], torch.from_dlpack(start)[None]
        self.iterations, self.peak = iterations, torch_peak

    def fit(self) -> Any:
        return self._run(self.start, self.iterations)

    def outcome(self, result: Any) -> Outcome:
        _, centers, iterations = result
        # Their labels are those of the centres before the last update. One more assignment, untimed, gives the
        # labels that they would give the centres returned.
        labels, _, _ = self._run(centers, 1)
        return Outcome(centers[0], labels[0], iterations)

    def _run(self, start: Any, iterations: int) -> Any:
        # flashlib writes into the starting centres.
        return self.cluster(self.X, start.shape[1], max_iters=iterations, tol=0.0, init_centroids=start.clone())


class Flashlib(_FlashFunction):
    name, module, function = "flashlib", "flashlib", "flash_kmeans"


class FlashKMeans(_FlashFunction):
    name, module, function = "flash-kmeans", "flash_kmeans", "batch_kmeans_Euclid"


GPU_PEERS = [Flashlib, FlashKMeans]
PEERS = {peer.name: peer for peer in [*GPU_PEERS, ScikitLearn]}
