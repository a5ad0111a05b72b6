"""The right answers, by direct float64 differences, and small helpers for making data."""

import numpy as np


def col(values, dtype=np.float64):
    return np.array(values, dtype)[:, None]


def blobs(n, d, k, dtype=np.float64, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    return (rng.normal(0, 4, (k, d))[rng.integers(k, size=n)] + rng.normal(0, spread, (n, d))).astype(dtype)


def directions(X):
    X = np.asarray(X, np.float64)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def squared_distances(X, centers):
    X, centers = np.asarray(X, np.float64), np.asarray(centers, np.float64)
    return np.stack([((X - center) ** 2).sum(axis=1) for center in centers], axis=1)


def assert_nearest(X, centers, labels):
    """Stricter than the promise: only float64's own rounding counts as a tie, whatever the input's type."""
    distances = squared_distances(X, centers)
    own = distances[np.arange(len(distances)), labels]
    np.testing.assert_array_less(own, distances.min(axis=1) * (1 + 1e-13) + 1e-300)
    return own


def assert_exact(model, X, weights=None):
    """Labels are nearest, `predict` agrees, and the SSE is right."""
    own = assert_nearest(X, model.cluster_centers_, model.labels_)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_allclose(model.inertia_, own.sum() if weights is None else own @ weights, rtol=1e-12)


def assert_centers_are_means(model, X, weights=None):
    X = np.asarray(X, np.longdouble)
    weights = np.ones(len(X)) if weights is None else weights
    for cluster, center in enumerate(model.cluster_centers_):
        members = (model.labels_ == cluster) & (weights > 0)
        if members.any():
            mean = np.average(X[members], axis=0, weights=weights[members])
            noise = 8 * np.finfo(np.float64).eps * np.abs(X[members]).max(axis=0)
            assert (np.abs(center - mean) <= np.spacing(np.abs(center)) + noise).all()


def groups(labels):
    """A partition, without its numbering."""
    return sorted(np.flatnonzero(labels == label).tolist() for label in np.unique(labels))
