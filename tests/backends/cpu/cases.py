"""Random fits, for holding the kernels to array code's bits."""

import warnings
from unittest import mock

import numpy as np
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from gpu_kmeans import BisectingKMeans, KMeans
from gpu_kmeans.backends.cpu.filtering import FilterPass
from tests.conftest import running_on

KINDS = {
    "ordinary": lambda X, rng: X.astype("f4"),
    "double": lambda X, rng: X,
    "half": lambda X, rng: X.astype("f2"),
    "bytes": lambda X, rng: (X * 8).astype(rng.choice(["u1", "i1"])),
    "ties": lambda X, rng: (X / 3).round().astype("f4"),
    "far groups": lambda X, rng: (X + 1e4 * X[rng.integers(3, size=len(X))]).astype(rng.choice(["f4", "f8"])),
    "scaled": lambda X, rng: (X * 10.0 ** rng.integers(-30, 30)).astype(rng.choice(["f4", "f8"])),
    "overflowing": lambda X, rng: (X * np.where(rng.random((len(X), 1)) < 0.02, 1e37, 1e-3)).astype("f4"),
    "one large column": lambda X, rng: (X * np.geomspace(1e3, 1e-3, X.shape[1])).astype("f4"),
}


def random_fit(kind, seed):
    """A function that fits a model of random shape and options, and returns all its results."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    d, k = int(rng.choice([1, 3, 8, 9, 16, 37, 70, 130])), int(rng.choice([2, 5, 16, 33, 203]))
    n = int(rng.integers(k, 2500))
    X = KINDS[kind](rng.normal(size=(n, d)) + 2 * rng.normal(size=(9, d))[rng.integers(9, size=n)], rng)
    weights = rng.random(n) * (rng.random(n) > 0.1) if rng.random() < 0.3 else None
    metric = "cosine" if rng.random() < 0.25 and X.any(axis=1).all() else "euclidean"
    model = BisectingKMeans(k, metric=metric, random_state=0)
    if rng.random() < 0.8:
        init = str(rng.choice(["random", "k-means||", "k-means++" if k < 50 else "uniform"]))
        model = KMeans(k, init=init, n_init=int(rng.integers(1, 3)), max_iter=8, metric=metric, random_state=0)

    def fit():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(X, sample_weight=weights)
        history = [list(step.values()) for step in getattr(model, "history_", [])]
        return model.labels_, model.cluster_centers_, model.inertia_, model.predict(X), history

    return fit


def starting_with(kind):
    return mock.patch.object(FilterPass, "_first_filter", return_value=kind)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours, theirs, strict=True)


def in_array_code(fit):
    with running_on("numpy"):
        return fit()
