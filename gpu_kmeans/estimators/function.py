"""`k_means`: a fit as one function call."""

from typing import Any

from gpu_kmeans.estimators.kmeans import KMeans


def k_means(
    X: Any, n_clusters: int, *, sample_weight: Any = None, return_n_iter: bool = False, **parameters: Any
) -> tuple[Any, ...]:
    """Cluster the rows of `X`, as `sklearn.cluster.k_means` does.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Anything that `KMeans.fit` takes.
    n_clusters : int
        The number of clusters.
    sample_weight : array-like of shape (n_samples,), optional
        Each row's weight, which must not be negative. By default, 1.
    return_n_iter : bool, default=False
        Whether to return the number of iterations too.
    **parameters
        Any others of `KMeans`, with its defaults.

    Returns
    -------
    centers : array of shape (n_clusters, n_features)
        Of the same kind as `X`.
    labels : array of shape (n_samples,)
        Each row's nearest centre.
    inertia : float
        The SSE.
    n_iter : int
        Only with `return_n_iter`.

    Examples
    --------
    >>> from gpu_kmeans import k_means
    >>> centers, labels, inertia = k_means([[0], [1], [8], [9]], 2, init=[[0], [9]])
    >>> centers.tolist(), labels.tolist(), inertia
    ([[0.5], [8.5]], [0, 0, 1, 1], 1.0)
    """
    model = KMeans(n_clusters, **parameters).fit(X, sample_weight=sample_weight)
    result = model.cluster_centers_, model.labels_, model.inertia_
    return (*result, model.n_iter_) if return_n_iter else result
