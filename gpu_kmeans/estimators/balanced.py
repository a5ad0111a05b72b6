"""The `BalancedKMeans` estimator."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from gpu_kmeans.algorithms.balanced import best_bounded_run
from gpu_kmeans.algorithms.lloyd import Stopping
from gpu_kmeans.algorithms.restarts import Restarts
from gpu_kmeans.algorithms.seeding import is_small
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.bounded_assigner import row_bytes
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Dataset
from gpu_kmeans.distributed.fitting import is_distributed
from gpu_kmeans.estimators.base import POSITIVE_INTEGER, BaseKMeans
from gpu_kmeans.estimators.kmeans import RESTARTS
from gpu_kmeans.inputs.checks import check_rows
from gpu_kmeans.inputs.exchange import to_numpy
from gpu_kmeans.inputs.size_bounds import check_size_bounds
from gpu_kmeans.reporting import iteration_bar, warn_user

# A price's rounding may be this share of a typical centre's squared distance from the middle of the centres.
MOST_ROUNDING = 1e-3


class BalancedKMeans(BaseKMeans):
    """k-means with hard bounds on the number of rows in each cluster. By default, sizes differ by at most one.

    `labels_` is the assignment of least SSE to the fitted centres that meets the bounds. Each cluster also gets a
    price, and `predict` takes the least squared distance plus price. On the rows of the fit that gives `labels_`,
    except where a row is tied between clusters: usually fewer rows than there are clusters, and any duplicates of
    them. So only `labels_` is sure to meet the bounds. Rows cannot be weighted.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    size_min : int or array-like of shape (n_clusters,), optional
        The fewest rows in each cluster. 0 if only `size_max` is given.
    size_max : int or array-like of shape (n_clusters,), optional
        The most rows in each cluster. No limit if only `size_min` is given.
    init : str, array or callable, default="auto"
        The starting centres, as for `KMeans`. Centre j of an array or a function has the bounds of cluster j.
    n_init : int or "auto", default="auto"
        Seeded runs, of which the best is kept. "auto" is 10 for small jobs, else 1.
    max_iter : int, default=300
        The most iterations of a run.
    tol : float, default=1e-4
        Stop when the centres' summed squared shift is at most `tol` times the mean column variance.
    metric : {"euclidean", "cosine"}, default="euclidean"
        Under "cosine" the centres have unit length.
    device : {"auto", "cpu", "cuda", "cuda:N"} or a device of PyTorch or CuPy, default="auto"
        Where to score rows. The bounds are always solved on the host.
    memory_limit : int or str, optional
        As for `KMeans`: host rows and files that do not fit are streamed. It must leave 700 to 1,500 bytes a row
        for the solver.
    verbose : int, default=0
        1 shows a progress bar.
    random_state : int or RandomState, optional
        Decides every random draw. An integer makes the result repeatable.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        Of the same kind as `X`. float32 for float32 or narrower floats and for 8-bit integers, else float64.
    labels_ : array of shape (n_samples,)
        Each row's cluster. Of the same kind as `X`.
    prices_ : array of shape (n_clusters,), float64
        What `predict` adds to each squared distance, or to 1 - cosine. Only their differences count.
    inertia_ : float
        The SSE of `labels_`, without the prices.
    n_iter_ : int
        The iterations of the run that was kept.
    history_ : list of dict
        For each iteration, the `sse` after it, the rows that `moved`, and the centres' summed squared `shift`.
    device_ : str
        Where the fit ran: "cpu" or "cuda:N".
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    See Also
    --------
    KMeans : Without bounds.

    Examples
    --------
    >>> from gpu_kmeans import BalancedKMeans
    >>> model = BalancedKMeans(2, init=[[0], [9]]).fit([[0], [1], [2], [9]])
    >>> model.labels_.tolist(), model.cluster_centers_.tolist()
    ([0, 0, 1, 1], [[0.5], [5.5]])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseKMeans._parameter_constraints,
        "size_min": [Interval(Integral, 0, None, closed="left"), "array-like", None],
        "size_max": [POSITIVE_INTEGER, "array-like", None],
        "metric": [StrOptions({"euclidean", "cosine"})],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        size_min: Any = None,
        size_max: Any = None,
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        metric: str = "euclidean",
        device: str = "auto",
        memory_limit: int | str | None = None,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.size_min = size_min
        self.size_max = size_max
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.metric = metric
        self.device = device
        self.memory_limit = memory_limit
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: None = None) -> Self:
        """Cluster the rows of `X`. A fit that fails leaves the estimator as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `KMeans.fit` takes, but not Dask's or Spark's data.
        y : ignored
            Present for scikit-learn's pipelines.
        sample_weight : None
            Weights are refused: no price for each cluster could then give the optimal labels.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if sample_weight is not None:
            raise ValueError("BalancedKMeans takes no weights: its bounds count rows. Repeat the rows instead.")
        if is_distributed(X):
            raise TypeError("BalancedKMeans runs on one machine, not on Dask or Spark. Give it the files or an array.")
        with self._attempting():
            k = int(self.n_clusters)
            rows = check_rows(X, self, at_least=k)
            bounds = check_size_bounds(self.size_min, self.size_max, rows.array.shape[0], k)
            opened = self._open(rows, k, self.device, extra_row_bytes=row_bytes(rows.array.shape[0], k))
            with opened as data, iteration_bar(self.verbose, "balanced k-means") as on_step:
                n_runs = self._count_runs(self.n_init, RESTARTS if is_small(data, k) else 1)
                stop = Stopping(self.max_iter, self.tol * data.tolerance_scale() if self.tol else 0.0)
                plan = Restarts(k, self._seeding(data, rows), n_runs, stop, on_step)
                generator = check_random_state(self.random_state)
                best, prices = best_bounded_run(data, plan, bounds, generator, reorders=isinstance(self.init, str))
                self._keep(data, rows, best.centers, best.labels, best.sse)
                if self.metric == "euclidean":
                    _warn_of_rounding(data.to_host(best.centers), prices)
                self.prices_ = rows.kind.wrap(prices)
                self.history_ = best.history
                self.n_iter_ = len(best.history)
        return self

    def _label(self, data: Dataset, centers: Array) -> Array:
        assert isinstance(data, LocalDataset)  # distributed rows come block by block
        prices = to_numpy(self.prices_)
        if prices.shape != centers.shape[1:2] or not np.isfinite(prices).all():
            raise ValueError(f"prices_ must hold a finite number for each of the {centers.shape[1]} centres.")
        return data.nearest_centers(centers, 1, data.xp.asarray(prices[None]))[0].reshape(-1)


def _warn_of_rounding(centers: np.ndarray, prices: np.ndarray) -> None:
    """The bounds can force rows to join a far outlier, at a price beside which float64 loses the other distances."""
    squares = ((centers - np.median(centers, axis=0)) ** 2).sum(axis=1)
    squares = squares[squares > 0]
    if len(squares) > 1 and np.ptp(prices) * np.finfo(np.float64).eps > MOST_ROUNDING * np.median(squares):
        warn_user(
            "Some rows lie so far from the rest that rounding hides the distances among the others. The size bounds "
            "hold, but labels_ and predict may be poor. Remove the outliers, such as codes for missing values.",
            RuntimeWarning,
        )
