"""The `BisectingKMeans` estimator."""

import os
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from gpu_kmeans.algorithms.bisecting import Splitting, bisect, plane_seeds
from gpu_kmeans.algorithms.seeding import is_small
from gpu_kmeans.algorithms.split_queue import STRATEGIES
from gpu_kmeans.algorithms.tree import descend
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.loading import Metric
from gpu_kmeans.datasets.resident import Dataset
from gpu_kmeans.estimators.base import BaseKMeans
from gpu_kmeans.inputs.exchange import Unwrapped, is_dask, unwrap
from gpu_kmeans.reporting import iteration_bar


class BisectingKMeans(BaseKMeans):
    """Divisive k-means with a public tree, and the interface of `sklearn.cluster.BisectingKMeans`.

    Parameters
    ----------
    n_clusters : int
    init : {"auto", "k-means++", "random", "uniform"} or callable
        How each split is seeded. A callable is `init(rows_of_the_leaf, 2, random_state)`.
    n_init : int or "auto"
        Seeded runs of each split, of which the best is kept. "auto" is 1.
    max_iter : int
        For each split.
    tol : float
        A split stops when an iteration lowers the SSE by less than `tol` times the leaf's SSE.
    bisecting_strategy : {"biggest_inertia", "largest_cluster", "best_gain"}
        Split the leaf with the most SSE, the most weight, or whose split lowers the SSE most.
    algorithm : {"lloyd", "elkan"}
        Both run the same code.
    metric, device, memory_limit, checkpoint, verbose, random_state, copy_x
        As for `KMeans`.

    Attributes
    ----------
    cluster_centers_, labels_ : arrays of the same kind as `X`
        Clusters are the tree's leaves, numbered depth first.
    tree_ : Tree
        A named tuple of NumPy arrays with one entry a node.
    inertia_ : float
    inertias_ : ndarray of shape (n_clusters,)
        The SSE with 1, 2, ... clusters.
    n_iter_ : int
        The most iterations that any split took.
    device_ : str
    n_features_in_, feature_names_in_ : as in scikit-learn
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
        metric: Metric = "euclidean",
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
        """Grow the tree on the rows of `X`. `y` is ignored."""
        return self._fit_by(self._fit, X, sample_weight)

    def _fit(self, data: Dataset, rows: Unwrapped, generator: np.random.RandomState) -> None:
        with iteration_bar(self.verbose, "bisecting") as on_step:
            k, automatic = int(self.n_clusters), self.init == "auto"
            seeding = plane_seeds if automatic else self._seeding(data, rows)
            how = Splitting(self.bisecting_strategy, seeding, self._count_runs(self.n_init, 1), self.max_iter, self.tol)
            # Drawn in sorted order, seeds ignore the order of the rows, and a weight of 2 is as two rows.
            order = data.in_sorted_order().block.index if automatic and is_small(data, 2) else None
            (tree,), labels = bisect(data, k, [generator], how, on_step, order)
            centers = data.block.xp.asarray(tree.centers[tree.leaves()])
            self._keep(data, rows, centers, labels, float(tree.sse_by_k()[-1]))
            self.tree_, self.n_iter_ = tree, int(tree.n_iter.max())

    @property
    def inertias_(self) -> np.ndarray:
        """The SSE with 1, 2, ... `n_clusters` clusters."""
        check_is_fitted(self)
        return self.tree_.sse_by_k()

    def cut(self, k: int) -> Self:
        """The fitted model that `n_clusters=k` would have given, made from the tree alone. This one is unchanged."""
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
        """The tree for `scipy.cluster.hierarchy`, whose observations are the clusters.

        A merge's height is the SSE that undoing its split and all later ones would add.
        """
        check_is_fitted(self)
        return self.tree_.linkage()

    def _label(self, data: Dataset, centers: Array) -> Array:
        if not hasattr(self, "tree_") or not np.array_equal(
            data.backend.to_host(centers[0]), self.tree_.centers[self.tree_.leaves()]
        ):
            raise ValueError("A BisectingKMeans labels rows by its tree. Set centres by hand on a KMeans.")
        return descend(data, self.tree_)
