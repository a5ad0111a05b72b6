"""`kmeans_plusplus`: the seeding on its own."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import validate_params

from gpu_kmeans.algorithms.seeding import plusplus_positions
from gpu_kmeans.datasets.loading import MetricArgument
from gpu_kmeans.estimators.base import POSITIVE_INTEGER, BaseKMeans
from gpu_kmeans.inputs.checks import check_rows, opened

_SHARED = ("n_clusters", "random_state", "metric", "device")


@validate_params(
    {
        "n_local_trials": [POSITIVE_INTEGER, None],
        "x_squared_norms": ["array-like", None],
        **{name: BaseKMeans._parameter_constraints[name] for name in _SHARED},
    },
    prefer_skip_nested_validation=True,
)
def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: int | np.random.RandomState | None = None,
    n_local_trials: int | None = None,
    metric: MetricArgument = "euclidean",
    device: str = "auto",
) -> tuple[Any, Any]:
    """Choose starting centres by greedy k-means++, as `sklearn.cluster.kmeans_plusplus` draws them.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        An array of NumPy, CuPy or PyTorch, a sparse matrix, a DataFrame, a column of vectors, or the names of
        `.npy` or Parquet shards.
    n_clusters : int
        The number of centres.
    sample_weight : array-like of shape (n_samples,), optional
        Each row's weight, which must not be negative. By default, 1.
    x_squared_norms : array-like of shape (n_samples,), optional
        Not needed, and only checked for its length.
    random_state : int or RandomState, optional
        Decides every random draw. An integer makes the result repeatable.
    n_local_trials : int, optional
        The rows drawn for each centre, of which the best is kept. By default, `2 + int(log(n_clusters))`.
    metric : {"euclidean", "cosine"} or callable, default="euclidean"
        Under "cosine" the centres have unit length. A callable takes (rows, centers) as NumPy or CuPy arrays,
        whichever the fit runs on, and returns their (n_rows, n_centers) distances.
    device : {"auto", "cpu", "cuda", "cuda:N"} or a device of PyTorch or CuPy, default="auto"
        Where to work. "auto" follows rows that are on a GPU, and sends others there if the job is large enough.

    Returns
    -------
    centers : array of shape (n_clusters, n_features)
        The chosen rows, of the same kind as `X`.
    indices : array of shape (n_clusters,)
        Their positions in `X`.
    """
    n_clusters = int(n_clusters)
    rows = check_rows(X, at_least=n_clusters)
    if x_squared_norms is not None and len(x_squared_norms) != (n_rows := rows.array.shape[0]):
        raise ValueError(
            f"The length of x_squared_norms {len(x_squared_norms)} should be equal to the length of n_samples {n_rows}."
        )
    with opened(rows, n_clusters, sample_weight=sample_weight, metric=metric, device=device) as data:
        chosen = plusplus_positions(data, n_clusters, [check_random_state(random_state)], n_local_trials)[0]
        return rows.kind.wrap(data.to_precision(data.centers_at(chosen))), rows.kind.wrap(chosen)
