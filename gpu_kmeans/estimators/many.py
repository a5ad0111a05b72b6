"""`fit_many`: a stack of independent k-means problems, solved in the same launches."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import validate_params

from gpu_kmeans.algorithms.lloyd import Stopping
from gpu_kmeans.algorithms.restarts import Restarts, Seeding, best_runs
from gpu_kmeans.algorithms.seeding import SEEDINGS, is_small, plusplus
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.errors import RowError
from gpu_kmeans.datasets.loading import MAX_MAGNITUDE, MetricArgument
from gpu_kmeans.datasets.protocol import Dataset
from gpu_kmeans.estimators.base import POSITIVE_INTEGER, BaseKMeans
from gpu_kmeans.inputs.checks import check_centers, check_rows, opened, unwrap_numbers
from gpu_kmeans.inputs.exchange import Unwrapped, to_numpy
from gpu_kmeans.inputs.numeric import column_names
from gpu_kmeans.reporting import warn_user

_SHARED = ("n_clusters", "max_iter", "tol", "metric", "device", "memory_limit", "random_state")


class Fits(NamedTuple):
    """The result of `fit_many`, in arrays of the same kind as its `X`.

    Attributes
    ----------
    centers : array of shape (n_problems, n_clusters, n_features)
        Each problem's centres.
    labels : array of shape (n_problems, n_samples)
        Each row's cluster, from 0 to `n_clusters - 1`.
    inertia : array of shape (n_problems,), float64
        Each problem's SSE.
    n_iter : array of shape (n_problems,)
        The iterations of the run that was kept.
    """

    centers: Any
    labels: Any
    inertia: Any
    n_iter: Any


@validate_params(
    {
        "init": [rule for rule in BaseKMeans._parameter_constraints["init"] if rule is not callable],
        "n_init": [POSITIVE_INTEGER],
        **{name: BaseKMeans._parameter_constraints[name] for name in _SHARED},
    },
    prefer_skip_nested_validation=True,
)
def fit_many(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    init: Any = "auto",
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = 1e-4,
    metric: MetricArgument = "euclidean",
    device: str = "auto",
    memory_limit: int | str | None = None,
    random_state: int | np.random.RandomState | None = None,
) -> Fits:
    """Cluster a stack of independent problems of one shape, which on a GPU share each launch.

    Parameters
    ----------
    X : array-like of shape (n_problems, n_samples, n_features)
        A dense array of NumPy, CuPy or PyTorch, or a list of matrices.
    n_clusters : int
        The number of clusters in each problem.
    sample_weight : array-like of shape (n_problems, n_samples) or (n_samples,), optional
        Each row's weight. To stack problems of different sizes, pad them with rows of weight 0.
    init : str or array-like, default="auto"
        The name of a seeding of `KMeans`, or centres of shape (n_problems, n_clusters, n_features). Without the
        first axis they serve every problem.
    n_init : int, default=1
        Seeded runs. Each problem keeps the best of its own.
    max_iter : int, default=300
        The most iterations of a run.
    tol : float, default=1e-4
        A problem stops when its centres' summed squared shift is at most `tol` times its own mean column variance.
    metric : {"euclidean", "cosine"} or callable, default="euclidean"
        Under "cosine" the centres have unit length. A callable takes (rows, centers) as NumPy or CuPy arrays,
        whichever the fit runs on, and returns their (n_rows, n_centers) distances.
    device : {"auto", "cpu", "cuda", "cuda:N"} or a device of PyTorch or CuPy, default="auto"
        Where to work. "auto" follows rows that are on a GPU, and sends others there if the job is large enough.
    memory_limit : int or str, optional
        A cap on the memory taken beside the model, in bytes or as a size such as "256MB". By default, most of what
        is free. Host rows and files that do not fit are streamed.
    random_state : int or RandomState, optional
        Decides every random draw. An integer makes the result repeatable.

    Returns
    -------
    fits : Fits
        A named tuple of `centers`, `labels`, `inertia` and `n_iter`, each with one entry a problem.

    Examples
    --------
    Product quantisation of 8 columns, as 4 groups of 2 with 16 centres each:

    >>> import numpy as np
    >>> from gpu_kmeans import fit_many
    >>> X = np.random.default_rng(0).normal(size=(500, 8))
    >>> fits = fit_many(X.reshape(500, 4, 2).swapaxes(0, 1), 16, random_state=0)
    >>> fits.centers.shape, fits.labels.shape
    ((4, 16, 2), (4, 500))
    """
    given, k = _unwrap_stack(X, "X"), int(n_clusters)
    stack = given.array
    if stack.ndim != 3 or 0 in stack.shape:
        raise ValueError(f"X must have shape (problems, rows, features), each at least 1, not {stack.shape}.")
    n_problems, n_rows, n_features = stack.shape
    if n_rows < k:
        raise ValueError(f"Each problem has n_samples={n_rows}, which should be >= n_clusters={k}.")
    if not isinstance(init, str) and n_init > 1:
        warn_user(f"Explicit initial centers passed: performing one init instead of n_init={n_init}.", RuntimeWarning)
        n_init = 1

    with ExitStack() as scope:
        scope.enter_context(given.kind.streams())
        flat = stack.reshape(-1, n_features)
        rows = replace(given, array=flat if given.bfloat16 else check_rows(flat).array)
        weights = None if sample_weight is None else _flat_weights(sample_weight, (n_problems, n_rows))
        options: dict[str, Any] = {"metric": metric, "device": device, "memory_limit": memory_limit}
        with _naming_problems(n_rows):
            data = scope.enter_context(opened(rows, k, sample_weight=weights, **options)).in_equal_segments(n_problems)
        if not (totals := data.total_weights()).all():
            raise ValueError(f"Every sample weight of problem {totals.argmin()} is zero: at least one must not be.")
        if totals.min() < 1 / MAX_MAGNITUDE:
            raise ValueError(f"The sample weights of problem {totals.argmin()} are too small to use. Rescale them.")

        seed, generator = _seeding(init, data, k), check_random_state(random_state)
        shift_tol = tol * data.tolerance_scale() if tol else np.zeros(n_problems)
        plan = Restarts(k, seed, n_init, Stopping(max_iter, shift_tol))
        best = best_runs(data, plan, lambda run: [generator] * n_problems)
        centers, labels = _used_clusters_first(data, best.centers, best.labels)
        labels = (labels % k).reshape(n_problems, n_rows)
        return Fits(*map(given.kind.wrap, (data.to_precision(centers), labels, best.sse, best.n_iter)))


def _unwrap_stack(values: Any, name: str) -> Unwrapped:
    """`values` as one checked array. Each problem may be an array or a DataFrame of its own."""
    if isinstance(values, list | tuple) and any(column_names(part) is not None for part in values):
        values = [check_rows(part).array for part in values]
    elif column_names(values) is not None:
        values = check_rows(values).array
    given = unwrap_numbers(values, name)
    return given if given.device is not None else replace(given, array=np.asarray(given.array))


def _flat_weights(sample_weight: Any, shape: tuple[int, int]) -> Array:
    given = _unwrap_stack(sample_weight, "sample_weight")
    weights = to_numpy(sample_weight) if given.bfloat16 else given.array
    return _for_each_problem(weights, shape, "sample_weight").reshape(-1)


def _for_each_problem(array: Array, shape: tuple[int, ...], name: str) -> Array:
    if array.shape not in (shape, shape[1:]):
        raise ValueError(f"{name} has shape {array.shape}, expected {shape}, or {shape[1:]} to serve every problem.")
    return np.broadcast_to(array, shape)  # NumPy hands a CuPy array on to CuPy


def _seeding(init: Any, data: Dataset, k: int) -> Seeding:
    if isinstance(init, str):
        # For a small problem "auto" first sorts the rows, which is too much for a whole stack.
        return plusplus if init == "auto" and is_small(data, k) else SEEDINGS[init]
    shape = (data.n_segments, k, data.n_features)
    given = _unwrap_stack(init, "init")
    stack = _for_each_problem(to_numpy(init if given.bfloat16 else given.array), shape, "init")
    points = stack.reshape(-1, data.n_features)
    with _naming_problems(k):
        centers = check_centers(points, len(points), data).reshape(shape)
    return lambda *_: centers


@contextmanager
def _naming_problems(rows_each: int) -> Iterator[None]:
    """The checks see the problems end to end. Turn the row that one of them names into a problem and its row."""
    try:
        yield
    except RowError as error:
        problem, row = divmod(error.row, rows_each)
        raise RowError(error.before, row, f" of problem {problem}{error.after}") from None


def _used_clusters_first(data: Dataset, centers: Array, labels: Array) -> tuple[Array, Array]:
    """Warn of empty clusters, and move them to the end of their problems. Labels are flat cluster numbers."""
    xp, k = data.xp, centers.shape[1]
    used = xp.zeros(data.n_segments * k, bool)
    used[labels] = True
    used = data.to_host(used).reshape(-1, k)
    if not len(short := np.flatnonzero(~used.all(axis=1))):
        return centers, labels
    warn_user(
        f"Number of distinct clusters found smaller than n_clusters ({k}) in {len(short)} of the problems, first "
        f"in problem {short[0]}. Possibly due to duplicate points in X.",
        ConvergenceWarning,
    )
    order = (np.argsort(~used, axis=1, kind="stable") + k * np.arange(len(used))[:, None]).ravel()
    centers = centers.reshape(len(order), -1)[xp.asarray(order)].reshape(centers.shape)
    return centers, xp.asarray(np.argsort(order), labels.dtype)[labels]
