"""`kmeans_plusplus`: the seeding on its own."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import validate_params

from gpu_kmeans.algorithms.seeding import plusplus_positions
from gpu_kmeans.datasets.loading import Metric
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
    metric: Metric = "euclidean",
    device: str = "auto",
) -> tuple[Any, Any]:
    """Greedy k-means++ centres and their row numbers, as `sklearn.cluster.kmeans_plusplus` draws them.

    `x_squared_norms` is only checked for its length. `metric` and `device` are as for `KMeans`.
    """
    n_clusters = int(n_clusters)
    rows = check_rows(X, at_least=n_clusters)
    if x_squared_norms is not None and len(x_squared_norms) != (n_rows := rows.array.shape[0]):
        raise ValueError(
            f"The length of x_squared_norms {len(x_squared_norms)} should be equal to the length of n_samples {n_rows}."
        )
    with opened(rows, n_clusters, sample_weight=sample_weight, metric=metric, device=device) as data:
        chosen = plusplus_positions(data, n_clusters, [check_random_state(random_state)], n_local_trials)[0]
        return rows.kind.wrap(data.block.to_precision(data.centers_at(chosen))), rows.kind.wrap(chosen)
