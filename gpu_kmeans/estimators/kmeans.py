"""The `KMeans` estimator."""

import os
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import validate_data

from gpu_kmeans.algorithms.empty_clusters import used_clusters, used_clusters_first
from gpu_kmeans.algorithms.fitting import fit_kmeans
from gpu_kmeans.algorithms.lloyd import Stopping
from gpu_kmeans.algorithms.restarts import Restarts
from gpu_kmeans.algorithms.seeding import is_small
from gpu_kmeans.algorithms.shortlist import ROW_BYTES, shortlist_lloyd
from gpu_kmeans.algorithms.two_levels import two_levels
from gpu_kmeans.backends.work import assignment_work
from gpu_kmeans.datasets.loading import MetricArgument, refuse_direction
from gpu_kmeans.datasets.progress import Tolerance
from gpu_kmeans.datasets.protocol import Dataset
from gpu_kmeans.distributed.fitting import is_distributed
from gpu_kmeans.estimators.base import NOT_NEGATIVE, BaseKMeans
from gpu_kmeans.inputs.checks import check_rows, host_centers, model_centers
from gpu_kmeans.inputs.exchange import Unwrapped
from gpu_kmeans.inputs.numeric import column_names
from gpu_kmeans.reporting import iteration_bar

RESTARTS = 10
# algorithm="auto" breathes up to this `assignment_work`, which takes seconds at most on a CPU.
BREATHING_WORK = 1 << 28


def breathes_by_default(n_rows: int, n_features: int, k: int) -> bool:
    return assignment_work(n_rows, n_features, k) <= BREATHING_WORK


class KMeans(BaseKMeans):
    """Exact k-means on a CUDA GPU or the CPU, with the interface of `sklearn.cluster.KMeans`.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : {"auto", "k-means++", "k-means||", "bisecting", "random", "uniform"}, array or callable, default="auto"
        The starting centres.

        - "k-means++": greedy k-means++, with scikit-learn's draws.
        - "k-means||": a seeding of like quality in a few passes.
        - "auto": with `n_init="auto"`, the result of a brief breathing on the rows, or on a few hundred means of
          them. Otherwise, or if that would take long, "k-means++" for small jobs and few clusters, else "k-means||".
        - "bisecting": the leaves of a bisecting fit.
        - "random": distinct rows.
        - "uniform": points within each column's range.
        - An array of shape (n_clusters, n_features), or a function `init(X, n_clusters, random_state)` that gives one.
    n_init : int or "auto", default="auto"
        Seeded runs, of which the best is kept. "auto" is 1 after seeds from breathing. Otherwise it is 10 for small
        jobs and for "random", "uniform" and a callable, else 1.
    max_iter : int, default=300
        The most iterations of a run.
    tol : float, default=1e-4
        Stop when the centres' summed squared shift is at most `tol` times the mean column variance.
    cost_tol : float, optional
        Stop when an iteration changes the SSE by less than this.
    algorithm : {"lloyd", "elkan", "breathing", "shortlist", "auto"}, default="lloyd"
        Elkan's method gives Lloyd's result, so both run the same code. "breathing" goes on from that result, and
        moves centres to where they are more use while that lowers the SSE by more than the share `tol`. `max_iter`
        then limits each of its runs of Lloyd's algorithm, and `history_` joins those that gave a new best.
        "auto" is "breathing" unless the job is large or distributed. "shortlist" is for thousands of centres: between
        a few full passes, each row is scored against only its 8 best. The labels returned are exact.
    metric : {"euclidean", "cosine"} or callable, default="euclidean"
        Under "cosine" the centres have unit length. A callable takes (rows, centers) as NumPy or CuPy arrays,
        whichever the fit runs on, and returns their (n_rows, n_centers) distances.
    device : {"auto", "cpu", "cuda", "cuda:N"} or a device of PyTorch or CuPy, default="auto"
        Where to work. "auto" follows rows that are on a GPU, and sends others there if the job is large enough.
    memory_limit : int or str, optional
        A cap on the memory taken beside the model, in bytes or as a size such as "256MB". By default, most of what
        is free. Host rows and files that do not fit are streamed.
    checkpoint : str or path-like, optional
        A local folder in which the fit saves its progress. The same call then resumes, and gives the same result.
    verbose : int, default=0
        1 shows a progress bar.
    random_state : int or RandomState, optional
        Decides every random draw. An integer makes the result repeatable.
    copy_x : bool, default=True
        Has no effect: `X` is never changed.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        Of the same kind as `X`. float32 for float32 or narrower floats and for 8-bit integers, else float64.
    labels_ : array of shape (n_samples,), int32, or int64 for a tensor
        Each row's nearest centre. Of the same kind as `X`, and lazy for Dask's.
    inertia_ : float
        The SSE: the weighted sum of squared distances to the centres, or of 1 - cosine for that metric.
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
    BisectingKMeans : One fit gives the clusters at every smaller k.
    MiniBatchKMeans : For rows that arrive over time.
    choose_k : Scores several numbers of clusters.

    Examples
    --------
    >>> from gpu_kmeans import KMeans
    >>> model = KMeans(2, init=[[0], [9]]).fit([[0], [1], [8], [9]])
    >>> model.cluster_centers_.tolist(), model.inertia_
    ([[0.5], [8.5]], 1.0)
    >>> model.predict([[2], [7]]).tolist()
    [0, 1]
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseKMeans._parameter_constraints,
        "cost_tol": [NOT_NEGATIVE, None],
        "algorithm": [StrOptions({"lloyd", "elkan", "breathing", "shortlist", "auto"})],
        "checkpoint": [str, os.PathLike, None],
        "copy_x": ["boolean"],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        cost_tol: float | None = None,
        algorithm: str = "lloyd",
        metric: MetricArgument = "euclidean",
        device: str = "auto",
        memory_limit: int | str | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        copy_x: bool = True,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.cost_tol = cost_tol
        self.algorithm = algorithm
        self.metric = metric
        self.device = device
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. A fit that fails leaves the estimator as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            An array of NumPy, CuPy or PyTorch, a sparse matrix, a DataFrame, a column of vectors, or the names of
            `.npy` or Parquet shards. A Dask array or DataFrame stays on its workers.
        y : ignored
            Present for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight, which must not be negative. By default, 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if self.algorithm == "shortlist" and is_distributed(X):
            raise ValueError('algorithm="shortlist" does not run on Dask or Spark. Use "lloyd", or give it the files.')
        return self._fit_by(self._fit, X, sample_weight)

    @classmethod
    def from_centers(cls, centers: Any, **parameters: Any) -> Self:
        """Make a model that predicts and saves, from centres that were found elsewhere.

        Parameters
        ----------
        centers : array-like of shape (n_clusters, n_features)
            They are copied to the host, as float32 if they are that or narrower, else as float64. A DataFrame's
            column names become `feature_names_in_`.
        **parameters
            Any others of `KMeans`, such as `metric` and `device`.

        Returns
        -------
        model : KMeans
            It has no `labels_` or `inertia_`. Its `init` is the centres, so `fit` goes on from them.

        Examples
        --------
        >>> from gpu_kmeans import KMeans
        >>> KMeans.from_centers([[0.0], [9.0]]).predict([[2.0], [7.0]]).tolist()
        [0, 1]
        """
        points = np.array(model_centers(host_centers(centers, "centers")), order="C")
        if check_rows(centers).array.dtype != np.float64:
            points = points.astype(np.float32, copy=False)
        if parameters.get("metric") == "cosine" and not (nonzero := points.any(axis=1)).all():
            refuse_direction(int(nonzero.argmin()), "centers", all_zeros=True)
        if parameters.setdefault("n_clusters", len(points)) != len(points):
            raise ValueError(f"n_clusters is {parameters['n_clusters']}, but there are {len(points)} centres.")
        parameters.setdefault("init", points.copy())
        model = cls(**parameters)
        model._validate_params()
        validate_data(model, points if column_names(centers) is None else centers, skip_check_array=True)
        model.cluster_centers_ = points
        return model

    def _fit(self, data: Dataset, rows: Unwrapped, generator: np.random.RandomState) -> None:
        with iteration_bar(self.verbose, "k-means") as on_step:
            k = int(self.n_clusters)
            careful = isinstance(self.init, str) and self.init not in ("random", "uniform")
            n_runs = self._count_runs(self.n_init, 1 if careful and not is_small(data, k) else RESTARTS)
            seed = self._seeding(data, rows)
            stop = Stopping(self.max_iter, self._shift_tolerance(data), self.cost_tol)
            plan = Restarts(k, seed, n_runs, stop, on_step)
            if self.algorithm == "shortlist":
                seed = two_levels if isinstance(self.init, str) and self.init == "auto" else seed
                plan = plan._replace(seeding=seed, refine=partial(shortlist_lloyd, tol=self.tol))
            cheap = not data.distributed and breathes_by_default(data.n_rows, data.n_features, k)
            breathes = self.algorithm == "breathing" or (self.algorithm == "auto" and cheap)
            best = fit_kmeans(data, plan, generator, auto_runs=self.n_init == "auto", breathes=breathes, tol=self.tol)
            used = used_clusters(data, best.labels, k)
            centers, labels, _ = used_clusters_first(data, best.centers, best.labels, used)
            self._keep(data, rows, centers, labels, best.sse, used)
            self.history_ = best.history
            self.n_iter_ = len(best.history)

    def _extra_row_bytes(self) -> int:
        return ROW_BYTES if self.algorithm == "shortlist" else 0

    def _shift_tolerance(self, data: Dataset) -> float:
        """`tol` in the data's units. Its scale takes a pass over the rows, so a checkpoint keeps it."""
        if not self.tol:
            return 0.0
        tolerance = data.progress.once("tolerance", Tolerance, lambda: Tolerance(data.tolerance_scale()))
        return self.tol * float(tolerance.scale[0])
