"""The `BisectingKMeans` estimator."""

import os
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from gpu_kmeans.algorithms.bisecting import Splitting, bisect
from gpu_kmeans.algorithms.seeding import is_small
from gpu_kmeans.algorithms.split_queue import STRATEGIES
from gpu_kmeans.algorithms.split_seeds import split_seeds
from gpu_kmeans.algorithms.tree import descend
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.loading import MetricArgument
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Dataset
from gpu_kmeans.estimators.base import BaseKMeans
from gpu_kmeans.inputs.exchange import Unwrapped, is_dask, unwrap
from gpu_kmeans.reporting import iteration_bar


class BisectingKMeans(BaseKMeans):
    """Divisive k-means with a public tree, and the interface of `sklearn.cluster.BisectingKMeans`.

    It starts with one cluster, and splits a leaf in two by Lloyd's algorithm until there are `n_clusters`.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : {"auto", "k-means++", "random", "uniform"} or callable, default="auto"
        How each split is seeded. "auto" starts from the two sides of the best of several planes through a sample of
        the leaf. A callable is `init(rows_of_the_leaf, 2, random_state)`.
    n_init : int or "auto", default=1
        Seeded runs of each split, of which the best is kept. "auto" is 1.
    max_iter : int, default=300
        The most iterations of each split.
    tol : float, default=1e-4
        A split stops when an iteration lowers the SSE by less than `tol` times the leaf's SSE.
    bisecting_strategy : {"biggest_inertia", "largest_cluster", "best_gain"}, default="biggest_inertia"
        Split the leaf with the most SSE, the most weight, or whose split lowers the SSE most.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Both run the same code.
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
        The clusters are the tree's leaves, numbered depth first.
    labels_ : array of shape (n_samples,), int32, or int64 for a tensor
        The leaf that each row reaches by going to the nearer child, which need not be its nearest leaf.
    tree_ : Tree
        A named tuple of NumPy arrays with one entry a node: `children`, `labels`, `centers`, `sse`, `sizes`,
        `weights` and `n_iter`. Node 0 is the root, and the i-th split made nodes `2i - 1` and `2i`.
    inertia_ : float
        The SSE: the weighted sum of squared distances to the centres, or of 1 - cosine for that metric.
    inertias_ : ndarray of shape (n_clusters,)
        The SSE with 1, 2, ... clusters.
    n_iter_ : int
        The most iterations that any split took.
    device_ : str
        Where the fit ran: "cpu" or "cuda:N".
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    Examples
    --------
    >>> from gpu_kmeans import BisectingKMeans
    >>> model = BisectingKMeans(3, random_state=0).fit([[0], [2], [10], [12], [96]])
    >>> model.inertias_.tolist()
    [6584.0, 104.0, 4.0]
    >>> sorted(model.cut(2).cluster_centers_.tolist())
    [[6.0], [96.0]]
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseKMeans._parameter_constraints,
        "init": [StrOptions({"auto", "k-means++", "random", "uniform"}), callable],
        "bisecting_strategy": [StrOptions(set(STRATEGIES))],
        "algorithm": [StrOptions({"lloyd", "elkan"})],
        "checkpoint": [str, os.PathLike, None],
        "copy_x": ["boolean"],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        n_init: int | str = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        bisecting_strategy: str = "biggest_inertia",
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
        self.bisecting_strategy = bisecting_strategy
        self.algorithm = algorithm
        self.metric = metric
        self.device = device
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the tree on the rows of `X`. A fit that fails leaves the estimator as it was.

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
        return self._fit_by(self._fit, X, sample_weight)

    def _fit(self, data: Dataset, rows: Unwrapped, generator: np.random.RandomState) -> None:
        with iteration_bar(self.verbose, "bisecting") as on_step:
            k, automatic = int(self.n_clusters), self.init == "auto"
            seeding = split_seeds if automatic else self._seeding(data, rows)
            how = Splitting(self.bisecting_strategy, seeding, self._count_runs(self.n_init, 1), self.max_iter, self.tol)
            # Drawn in sorted order, seeds ignore the order of the rows, and a weight of 2 is as two rows.
            order = data.sorted_order() if automatic and is_small(data, 2) and isinstance(data, LocalDataset) else None
            (tree,), labels = bisect(data, k, [generator], how, on_step, order)
            centers = data.xp.asarray(tree.centers[tree.leaves()])
            self._keep(data, rows, centers, labels, float(tree.sse_by_k()[-1]))
            self.tree_, self.n_iter_ = tree, int(tree.n_iter.max())

    @property
    def inertias_(self) -> np.ndarray:
        """The SSE with 1, 2, ... `n_clusters` clusters."""
        check_is_fitted(self)
        return self.tree_.sse_by_k()

    def cut(self, k: int) -> Self:
        """Make the model that `n_clusters=k` would have given, from the tree alone.

        Parameters
        ----------
        k : int
            From 1 to `n_clusters`.

        Returns
        -------
        model : BisectingKMeans
            A new fitted model, with its own `labels_`. This one is unchanged.
        """
        check_is_fitted(self)
        if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= k <= self.tree_.n_leaves:
            raise ValueError(f"k must be a whole number from 1 to the tree's {self.tree_.n_leaves} leaves, not {k!r}.")
        model = object.__new__(type(self))  # `copy` would go through the pickled state, on the host
        vars(model).update(vars(self), n_clusters=int(k))
        model.tree_ = tree = self.tree_.cut(int(k))
        model.inertia_, model.n_iter_ = float(tree.sse_by_k()[-1]), int(tree.n_iter.max())
        kind = unwrap(self.cluster_centers_).kind
        model.cluster_centers_ = kind.wrap(tree.centers[tree.leaves()])
        if is_dask(getattr(self, "labels_", None)):
            model.labels_ = self.labels_.map_blocks(self.tree_.merged_labels(int(k)).take, dtype=np.int32)
        elif hasattr(self, "labels_"):  # a saved model may have none
            model.labels_ = kind.wrap(self.tree_.merged_labels(int(k)))[self.labels_]
        return model

    def linkage(self) -> np.ndarray:
        """Give the tree to `scipy.cluster.hierarchy`, with the clusters as its observations.

        Returns
        -------
        linkage : ndarray of shape (n_clusters - 1, 4)
            SciPy's linkage matrix. A merge's height is the SSE that undoing its split and all later ones would add.
        """
        check_is_fitted(self)
        return self.tree_.linkage()

    def _label(self, data: Dataset, centers: Array) -> Array:
        if not hasattr(self, "tree_") or not np.array_equal(
            data.to_host(centers[0]), self.tree_.centers[self.tree_.leaves()]
        ):
            raise ValueError("A BisectingKMeans labels rows by its tree. Set centres by hand on a KMeans.")
        return descend(data, self.tree_)
