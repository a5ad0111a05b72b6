"""The `MiniBatchKMeans` estimator."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, validate_parameter_constraints

from gpu_kmeans.algorithms.empty_clusters import used_clusters_first
from gpu_kmeans.algorithms.lloyd import Stopping
from gpu_kmeans.algorithms.minibatch import Labelled, RunningMeans, Schedule, checked_on_all_rows, minibatch, seeded
from gpu_kmeans.algorithms.restarts import Restarts, best_run
from gpu_kmeans.backends.batch_steps import Averages
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.batches import steps_on
from gpu_kmeans.datasets.loading import MetricArgument
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.members import cluster_sums
from gpu_kmeans.estimators.base import NOT_NEGATIVE, POSITIVE_INTEGER, BaseKMeans
from gpu_kmeans.inputs.exchange import Unwrapped
from gpu_kmeans.reporting import iteration_bar, warn_user

RESTARTS = 3
# `partial_fit` may be fed without end, so it keeps only so many records.
MAX_HISTORY = 10_000
# Checking all parameters took a fifth of a call with 1,024 x 16 rows, so later calls check only those that they use.
_STEP_PARAMETERS = ("compute_labels", "reassignment_ratio", "metric", "device", "memory_limit")


class MiniBatchKMeans(BaseKMeans):
    """K-means from small batches of rows, with the interface of `sklearn.cluster.MiniBatchKMeans`.

    Each centre is the weighted mean of all the rows that it was ever given.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : str, array of shape (n_clusters, n_features) or callable, default="auto"
        Any seeding of `KMeans`, run on `init_size` rows.
    max_iter : int, default=100
        The most passes over the data.
    batch_size : int, default=1024
        Rows a step in `fit`. Data that fits in one batch is clustered by Lloyd's algorithm.
    verbose : int, default=0
        1 shows a progress bar.
    compute_labels : bool, default=True
        Whether to keep `labels_`. Without them, `inertia_` may be an estimate.
    random_state : int or RandomState, optional
        Decides every random draw. An integer makes the result repeatable.
    tol : float, default=0.0
        Stop when a step's summed squared shift is at most `tol` times the mean column variance. 0 turns this off.
    max_no_improvement : int or None, default=10
        Stop after this many steps without a new low in the smoothed SSE. None turns this off.
    init_size : int, optional
        Rows sampled for seeding. By default, three times the larger of `batch_size` and `n_clusters`.
    n_init : int or "auto", default="auto"
        Seedings, of which the best is run. "auto" is 3 for "random", "uniform" and a callable, else 1.
    reassignment_ratio : float, default=0.01
        A centre that has had less than this share of the busiest centre's rows is moved, unless the SSE needs it.
    metric : {"euclidean", "cosine"} or callable, default="euclidean"
        Under "cosine" the centres have unit length. A callable takes (rows, centers) as NumPy or CuPy arrays,
        whichever the fit runs on, and returns their (n_rows, n_centers) distances.
    device : {"auto", "cpu", "cuda", "cuda:N"} or a device of PyTorch or CuPy, default="auto"
        Where to work. "auto" follows rows that are on a GPU, and sends others there if the job is large enough.
    memory_limit : int or str, optional
        A cap on the memory taken beside the model, in bytes or as a size such as "256MB". By default, most of what
        is free. Host rows and files that do not fit are streamed.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        Of the same kind as `X`. float32 for float32 or narrower floats and for 8-bit integers, else float64.
    labels_ : array of shape (n_samples,), int32, or int64 for a tensor
        Each row's nearest centre. After `partial_fit`, those of the last batch.
    inertia_ : float
        The SSE: the weighted sum of squared distances to the centres, or of 1 - cosine for that metric.
        After `partial_fit`, that of the last batch.
    n_iter_ : int
        The passes that `fit` began.
    n_steps_ : int
        The batches processed.
    history_ : list of dict
        For each step, the estimated `sse` before it, the batch's rows as `moved`, and the centres' `shift`.
    device_ : str
        Where the fit ran: "cpu" or "cuda:N".
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    Examples
    --------
    >>> from gpu_kmeans import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, init=[[0], [9]])
    >>> for batch in [[0], [8]], [[2], [10]]:
    ...     model = model.partial_fit(batch)
    >>> model.cluster_centers_.tolist()
    [[1.0], [9.0]]
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseKMeans._parameter_constraints,
        "batch_size": [POSITIVE_INTEGER],
        "compute_labels": ["boolean"],
        "max_no_improvement": [Interval(Integral, 0, None, closed="left"), None],
        "init_size": [POSITIVE_INTEGER, None],
        "reassignment_ratio": [NOT_NEGATIVE],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: MetricArgument = "euclidean",
        device: str = "auto",
        memory_limit: int | str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.device = device
        self.memory_limit = memory_limit

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, starting afresh.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            An array of NumPy, CuPy or PyTorch, a sparse matrix, a DataFrame, a column of vectors, or the names of
            `.npy` or Parquet shards.
        y : ignored
            Present for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight, which must not be negative. By default, 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        with self._fitting(X, sample_weight) as (data, rows), iteration_bar(self.verbose, "mini-batch") as on_step:
            generator = self._generator = check_random_state(self.random_state)
            n_rows, batch_size = data.n_rows, min(int(self.batch_size), data.n_rows)
            shift_tol = self.tol and self.tol * float(data.tolerance_scale()[0])
            labels = sse = None
            if batch_size == n_rows:
                self._seeding_rows()  # all rows seed, but an init_size that is too small gets its warning
                state, history, labels, sse = self._solve_whole(data, rows, Stopping(self.max_iter, shift_tol), on_step)
            else:
                state = self._start(data, rows)
                max_steps = int(self.max_iter) * n_rows // batch_size
                plan = Schedule(batch_size, max_steps, shift_tol, self.max_no_improvement, self.reassignment_ratio)
                history = minibatch(data, state, plan, generator, on_step)
                if self._seeds_carefully():
                    state, history, labels, sse = checked_on_all_rows(data, state, history, plan, generator, on_step)
            if labels is not None and isinstance(self.init, str):
                _, labels, order = used_clusters_first(data, state.centers[0], labels)
                state.reorder(order, data.xp)
            self.history_, self.n_steps_ = history, len(history)
            self.n_iter_ = -(-len(history) * batch_size // n_rows)
            self.__dict__.pop("_unpickled_on", None)
            labels = self._publish(data, rows, state, history[-1]["sse"] if sse is None else sse, labels)
            if labels is not None:
                self._keep(data, rows, state.centers[0], labels, self.inertia_)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one step, with all of `X` as the batch.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `fit` takes. The first batch seeds the centres, so it needs at least `n_clusters` rows.
        y : ignored
            Present for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight, which must not be negative. By default, 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if not hasattr(self, "cluster_centers_"):
            with self._fitting(X, sample_weight) as (data, rows):
                self._generator = check_random_state(self.random_state)
                self.history_, self.n_steps_ = [], 0
                self._step(data, rows, self._start(data, rows))
            return self
        settings = {name: getattr(self, name) for name in _STEP_PARAMETERS}
        validate_parameter_constraints(self._parameter_constraints, settings, type(self).__name__)
        if not hasattr(self, "_counts") or len(self.cluster_centers_) != len(self._counts):
            raise ValueError("These centres were set by hand: give them to a new model as init to go on from them.")
        if self.n_clusters != len(self._counts):
            raise ValueError(f"n_clusters changed from {len(self._counts)} to {self.n_clusters}: call fit to restart.")
        with self._querying(X, sample_weight, summed=sample_weight is not None) as (data, centers, rows):
            self._step(data, rows, self._resumed(data, centers))
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's cluster, whatever `compute_labels` is.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            An array of NumPy, CuPy or PyTorch, a sparse matrix, a DataFrame, a column of vectors, or the names of
            `.npy` or Parquet shards.
        y : ignored
            Present for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight, which must not be negative. By default, 1.

        Returns
        -------
        labels : array of shape (n_samples,), int32, or int64 for a tensor
            Of the same kind as `X`.
        """
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def _seeds_carefully(self) -> bool:
        return isinstance(self.init, str) and self.init not in ("random", "uniform")

    def _count_seedings(self) -> int:
        return self._count_runs(self.n_init, 1 if self._seeds_carefully() else RESTARTS)

    def _seeding_rows(self) -> int:
        k = int(self.n_clusters)
        if self.init_size is None:
            return 3 * max(int(self.batch_size), k)
        if self.init_size >= k:
            return int(self.init_size)
        warn_user(
            f"init_size={self.init_size} should be larger than n_clusters={k}. "
            "Setting it to min(3*n_clusters, n_samples)",
            RuntimeWarning,
        )
        return 3 * k

    def _start(self, data: LocalDataset, rows: Unwrapped) -> RunningMeans:
        seed, n_runs = self._seeding(data, rows), self._count_seedings()
        return seeded(data, int(self.n_clusters), seed, n_runs, self._seeding_rows(), self._generator)

    def _solve_whole(self, data: LocalDataset, rows: Unwrapped, stop: Stopping, on_step: Any) -> Labelled:
        """With every row in every batch, averaging over past batches would only hold the centres back."""
        k, seed = int(self.n_clusters), self._seeding(data, rows)
        best = best_run(data, Restarts(k, seed, self._count_seedings(), stop, on_step), self._generator)
        state = RunningMeans.at(data, best.centers, cluster_sums(data, best.labels, data.full(1.0), k))
        if not data.metric.spherical:
            return Labelled(state, best.history, best.labels, best.sse)
        centers = state.centers  # normalised once more, which can move their last bits
        labels = data.nearest(centers)
        return Labelled(state, best.history, labels, float(data.sse(centers, labels)[0]))

    def _resumed(self, data: LocalDataset, centers: Array) -> RunningMeans:
        """Centres that the caller has overwritten win over the unrounded means behind the old ones."""
        xp, since = data.xp, self._rows_since_revival
        has_same_precision = getattr(self.cluster_centers_, "itemsize", 0) == data.precision.itemsize
        is_as_rounded = has_same_precision and not data.metric.spherical
        if is_as_rounded and data.precision == np.float64:  # these cases spare wide centres several copies
            return RunningMeans(Averages(centers[0], centers, self._counts.copy()), since)
        untouched = centers[0] == xp.asarray(self._published)
        if is_as_rounded and untouched.all():
            return RunningMeans(Averages(xp.array(self._means, order="C"), centers, self._counts.copy()), since)
        means = xp.where(untouched.all(axis=1, keepdims=True), xp.asarray(self._means), centers[0])
        return RunningMeans.at(data, means, self._counts, since)

    def _step(self, batch: LocalDataset, rows: Unwrapped, state: RunningMeans) -> None:
        steps = steps_on(batch, lambda: batch.shift_scale, state.k)
        record, costs = state.absorb(steps)
        state.revive(batch, costs, self.reassignment_ratio, self._generator)
        labels, sse = None, record["sse"]
        if self.compute_labels:
            labels = steps.nearest(state.centers)
            sse = steps.sse(state.centers, labels)
        self._publish(batch, rows, state, sse, labels)
        self.n_steps_ += 1
        self.history_.append(record)
        del self.history_[:-MAX_HISTORY]

    def _publish(
        self, data: LocalDataset, rows: Unwrapped, state: RunningMeans, sse: float, labels: Array | None = None
    ) -> Array | None:
        """Set the attributes that `fit` and `partial_fit` share. Returns the backend's labels, if they are wanted.

        Without `labels`, `sse` is an estimate.
        """
        (means, centers, counts), to_host = state.averages, data.to_host
        if not self.compute_labels:
            labels = None
            self.__dict__.pop("labels_", None)
        else:
            if labels is None:
                labels = data.nearest(centers)
                sse = float(data.sse(centers, labels)[0])
            self.labels_ = rows.kind.wrap(labels)
        self.inertia_ = sse
        self.cluster_centers_ = rows.kind.wrap(data.to_precision(centers[0]))
        self.device_ = data.device_name
        # On the host, since the next batch may go to another device.
        self._published, self._means, self._counts = to_host(centers[0]), to_host(means), counts
        self._rows_since_revival = state.rows_since_revival
        return labels
