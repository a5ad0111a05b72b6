"""A fitted model as scikit-learn's own, which tools such as skl2onnx know."""

from typing import Any

import numpy as np
import sklearn.cluster
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from gpu_kmeans.inputs.checks import fitted_names_of, host_centers


def as_sklearn(model: Any, dtype: Any) -> Any:
    """`to_sklearn`, for a model that labels rows by their nearest centre."""
    if callable(model.metric):
        raise ValueError("scikit-learn's KMeans cannot take a function as its metric.")
    if dtype is not None and np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
    centers = np.array(host_centers(model.cluster_centers_, "cluster_centers_"), dtype, order="C")
    blank = np.zeros_like(centers[:1])  # a fit on one row sets whatever private attributes a release needs
    steps = []
    if (features := getattr(model, "features_", None)) is not None:
        if getattr(features, "categories", None):
            raise ValueError("A model with categorical columns has no equal in scikit-learn. Use predict_table.")
        if features.scales is not None:
            steps.append(scaler := StandardScaler().fit(blank))
            scaler.mean_, scaler.scale_ = np.array(features.means), np.array(features.scales)
            scaler.var_ = scaler.scale_**2
    if model.metric == "cosine":
        centers /= np.linalg.norm(centers, axis=1, keepdims=True)
        steps.append(Normalizer().fit(blank))
    steps.append(_with_centers(model, centers))
    if names := fitted_names_of(model):
        steps[0].feature_names_in_ = np.array(names, object)
    return steps[0] if len(steps) == 1 else make_pipeline(*steps)


def _with_centers(model: Any, centers: np.ndarray) -> sklearn.cluster.KMeans:
    kmeans = sklearn.cluster.KMeans(1, random_state=0).fit(np.zeros_like(centers[:1]))
    kmeans.set_params(n_clusters=len(centers), random_state=model.random_state)
    kmeans.cluster_centers_, kmeans._n_features_out = centers, len(centers)
    del kmeans.labels_, kmeans.inertia_, kmeans.n_iter_
    state = model.__getstate__()  # on the host, and without lazy labels
    vars(kmeans).update({name: state[name] for name in ("labels_", "inertia_", "n_iter_") if name in state})
    if model.metric == "cosine" and "inertia_" in state:
        kmeans.inertia_ *= 2  # a squared distance between unit vectors is twice 1 - cosine
    return kmeans
