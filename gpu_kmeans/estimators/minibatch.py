"""The `MiniBatchKMeans` estimator."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, validate_parameter_constraints

from gpu_kmeans.algorithms.lloyd import Clustering, Stopping, lloyd
from gpu_kmeans.algorithms.minibatch import Labelled, RunningMeans, Schedule, checked_on_all_rows, minibatch, seeded
from gpu_kmeans.algorithms.restarts import best_run
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.loading import Metric
from gpu_kmeans.datasets.members import cluster_sums
from gpu_kmeans.datasets.resident import Dataset
from gpu_kmeans.estimators.base import NOT_NEGATIVE, POSITIVE_INTEGER, BaseKMeans, used_clusters_first
from gpu_kmeans.inputs.exchange import Unwrapped
from gpu_kmeans.reporting import iteration_bar, warn_user

RESTARTS = 3
# `partial_fit` may be fed without end, so it keeps only so many records.
MAX_HISTORY = 10_000
# Checking all parameters took a fifth of a call with 1,024 x 16 rows, so later calls check only those that they use.
_STEP_PARAMETERS = ("compute_labels", "reassignment_ratio", "metric", "device", "memory_limit")


class MiniBatchKMeans(BaseKMeans):
    """K-means from small batches of rows, with the interface of `sklearn.cluster.MiniBatchKMeans`.

    Parameters
    ----------
    n_clusters, init, metric, device, memory_limit, verbose, random_state : as for `KMeans`
    max_iter : int
        The most passes over the data.
    batch_size : int
        Rows a step in `fit`. Data that fits in one batch is clustered by Lloyd's algorithm.
    compute_labels : bool
        Whether to keep `labels_`. Without them, `inertia_` may be an estimate.
    tol : float
        Stop when a step's summed squared shift is at most `tol` times the mean column variance. 0 turns this off.
    max_no_improvement : int or None
        Stop after this many steps without a new low in the smoothed SSE.
    init_size : int or None
        Rows sampled for seeding. By default, three times the larger of `batch_size` and `n_clusters`.
    n_init : int or "auto"
        Seedings, of which the best is run. "auto" is 3 for "random", "uniform" and a callable, else 1.
    reassignment_ratio : float
        A centre that has had less than this share of the busiest centre's rows is moved, unless the SSE needs it.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, device_, n_features_in_, feature_names_in_ : as for `KMeans`
        After `partial_fit`, `labels_` and `inertia_` are those of the last batch.
    n_iter_, n_steps_ : int
        Passes begun by `fit`, and batches processed.
    history_ : list of dict
        For each step, the estimated `sse` before it, the batch's rows as `moved`, and the centres' `shift`.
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
        metric: Metric = "euclidean",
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
        """Cluster the rows of `X`, starting afresh. `y` is ignored."""
        with self._fitting(X, sample_weight) as (data, rows), iteration_bar(self.verbose, "mini-batch") as on_step:
            generator = self._generator = check_random_state(self.random_state)
            n_rows, batch_size = data.block.n_rows, min(int(self.batch_size), data.block.n_rows)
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
                _, labels, order = used_clusters_first(data, state.centers(data)[0], labels)
                state.reorder(order, data.block.xp)
            self.history_, self.n_steps_ = history, len(history)
            self.n_iter_ = -(-len(history) * batch_size // n_rows)
            self.__dict__.pop("_unpickled_on", None)
            labels = self._publish(data, rows, state, history[-1]["sse"] if sse is None else sse, labels)
            if labels is not None:
                self._keep(data, rows, state.centers(data)[0], labels, self.inertia_)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one step with all of `X` as the batch. The first batch needs at least `n_clusters` rows."""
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
        with self._querying(X, sample_weight, summed=True) as (data, centers, rows):
            xp = data.block.xp
            # Centres that the caller has overwritten win over the unrounded means behind the old ones.
            untouched = (centers[0] == xp.asarray(self._published)).all(axis=1, keepdims=True)
            means = xp.where(untouched, xp.asarray(self._means), centers[0])
            self._step(data, rows, RunningMeans(means, self._counts, self._rows_since_revival))
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's cluster, whatever `compute_labels` is."""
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

    def _start(self, data: Dataset, rows: Unwrapped) -> RunningMeans:
        seed, n_runs = self._seeding(data, rows), self._count_seedings()
        return seeded(data, int(self.n_clusters), seed, n_runs, self._seeding_rows(), self._generator)

    def _solve_whole(self, data: Dataset, rows: Unwrapped, stop: Stopping, on_step: Any) -> Labelled:
        """With every row in every batch, averaging over past batches would only hold the centres back."""
        k, seed = int(self.n_clusters), self._seeding(data, rows)

        def solve(runs: Dataset) -> Clustering:
            return lloyd(runs, seed(runs, k, [self._generator] * runs.n_segments), stop, on_step)

        best = best_run(data, k, self._count_seedings(), solve)
        counts = cluster_sums(data, best.labels, data.full(1.0), k)
        return Labelled(RunningMeans(best.centers, counts), best.history, best.labels, best.sse)

    def _step(self, batch: Dataset, rows: Unwrapped, state: RunningMeans) -> None:
        record, costs = state.absorb(batch, batch.shift_scale)
        state.revive(batch, costs, self.reassignment_ratio, self._generator)
        self._publish(batch, rows, state, record["sse"])
        self.n_steps_ += 1
        self.history_.append(record)
        del self.history_[:-MAX_HISTORY]

    def _publish(
        self, data: Dataset, rows: Unwrapped, state: RunningMeans, sse: float, labels: Array | None = None
    ) -> Array | None:
        """Set the attributes that `fit` and `partial_fit` share. Returns the backend's labels, if they are wanted.

        Without `labels`, `sse` is an estimate.
        """
        centers, to_host = state.centers(data), data.backend.to_host
        if not self.compute_labels:
            labels = None
            self.__dict__.pop("labels_", None)
        else:
            if labels is None:
                labels = data.nearest(centers)
                sse = float(data.sse(centers, labels)[0])
            self.labels_ = rows.kind.wrap(labels)
        self.inertia_ = sse
        self.cluster_centers_ = rows.kind.wrap(data.block.to_precision(centers[0]))
        self.device_ = data.backend.name
        # On the host, since the next batch may go to another device.
        self._published, self._means, self._counts = to_host(centers[0]), to_host(state.means), state.counts
        self._rows_since_revival = state.rows_since_revival
        return labels
