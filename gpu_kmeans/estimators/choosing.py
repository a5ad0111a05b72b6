"""`choose_k`: cluster at several k, score each, and say whether one stands out."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions, validate_params

from gpu_kmeans.algorithms.choosing import Scores, best_candidate, score_ks, solver, suggest
from gpu_kmeans.algorithms.lloyd import Stopping
from gpu_kmeans.algorithms.restarts import Restarts
from gpu_kmeans.algorithms.seeding import SEEDINGS
from gpu_kmeans.datasets.score_sample import ScoreSample
from gpu_kmeans.estimators.base import POSITIVE_INTEGER, BaseKMeans
from gpu_kmeans.inputs.checks import check_rows, opened
from gpu_kmeans.reporting import iteration_bar

SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER, MAX_SAMPLE_ROWS = 3000, 30, 20_000

_SHARED = ("max_iter", "tol", "device", "memory_limit", "verbose", "random_state")
# Each score's heading and format in the table.
_COLUMNS = {
    "sse": ("SSE", ".6g"),
    "silhouette": ("Silhouette", ".3f"),
    "calinski_harabasz": ("Calinski-H.", ".6g"),
    "davies_bouldin": ("Davies-B.", ".3f"),
    "elbow": ("Elbow", ".1f"),
    "border": ("Border", ".2f"),
}


@dataclass(frozen=True, eq=False, repr=False)
class KChoice(Scores):
    """What `choose_k` found. Print it for a table of the scores. A score without meaning is NaN.

    Attributes
    ----------
    ks : ndarray of shape (n_ks,)
        The numbers of clusters that were tried, ascending.
    sse, silhouette, calinski_harabasz, davies_bouldin : ndarray of shape (n_ks,)
        The usual scores.
    elbow : ndarray of shape (n_ks,)
        What the last cluster took off the SSE, over what the next would.
    border : ndarray of shape (n_ks,)
        The density of rows at the clusters' borders, over the density level with their centres.
    distinct : ndarray of shape (n_ks,), bool
        Whether the elbow is sharp and the borders are sparse.
    centers : dict of int to ndarray of shape (k, n_features)
        Each k's centres, which can be passed as `init`.
    suggested : int or None
        The distinct k with the best Calinski-Harabasz score, if any k is distinct.
    best : int
        `suggested`, or if that is None, the k that comes closest to being distinct.
    sample_size : int
        The rows behind `silhouette` and `border`.
    device : str
        Where the work was done.
    """

    suggested: int | None
    sample_size: int
    device: str

    @property
    def best(self) -> int:
        """The best candidate, even if no k stands out."""
        return best_candidate(self)

    @property
    def verdict(self) -> str:
        """The conclusion in words."""
        if self.suggested is None:
            return f"No k stands out: the rows do not fall into clearly separate groups. The closest is {self.best}."
        others = [str(k) for k in self.ks[self.distinct] if k != self.suggested]
        also = f" Clusters are also distinct at k = {', '.join(others)}." if others else ""
        return f"Suggested k: {self.suggested}.{also}"

    def to_dict(self) -> dict[str, Any]:
        """Give the result as plain values, ready for JSON.

        Returns
        -------
        result : dict
            `suggested`, `best`, `verdict`, `sample_size`, `device`, and `scores`, a list with a dict for each k. A
            score that is not finite is None.
        """
        scores = [
            {"k": int(k), "distinct": bool(self.distinct[at])}
            | {name: float(value) if np.isfinite(value := getattr(self, name)[at]) else None for name in _COLUMNS}
            for at, k in enumerate(self.ks)
        ]
        facts = ("suggested", "best", "verdict", "sample_size", "device")
        return {**{name: getattr(self, name) for name in facts}, "scores": scores}

    def __repr__(self) -> str:
        columns = [["k", *map(str, self.ks)]]
        for name, (heading, style) in _COLUMNS.items():
            columns.append(
                [heading, *("-" if np.isnan(value) else f"{value:{style}}" for value in getattr(self, name))]
            )
        aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
        mark = "  <- closest" if self.suggested is None else "  <- suggested"
        marks = ["", *(mark if k == self.best else "" for k in self.ks)]
        lines = ["  ".join(cells) + mark for *cells, mark in zip(*aligned, marks, strict=True)]
        return "\n".join([*lines, "", *textwrap.wrap(self.verdict, 80)])


@validate_params(
    {
        "metric": [StrOptions({"euclidean", "cosine"})],
        "algorithm": [StrOptions({"breathing", "lloyd"})],
        "n_init": [POSITIVE_INTEGER],
        "sample_size": [StrOptions({"auto"}), Interval(Integral, 2, None, closed="left")],
        **{name: BaseKMeans._parameter_constraints[name] for name in _SHARED},
    },
    prefer_skip_nested_validation=True,
)
def choose_k(
    X: Any,
    ks: Iterable[int] | None = None,
    *,
    sample_weight: Any = None,
    metric: str = "euclidean",
    algorithm: str = "breathing",
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = 1e-4,
    sample_size: int | str = "auto",
    device: str = "auto",
    memory_limit: int | str | None = None,
    verbose: int = 0,
    random_state: int | np.random.RandomState | None = None,
) -> KChoice:
    """Cluster `X` at several k, score each, and say whether one stands out. The data is loaded once.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        An array of NumPy, CuPy or PyTorch, a sparse matrix, a DataFrame, a column of vectors, or the names of
        `.npy` or Parquet shards.
    ks : iterable of int, optional
        The numbers of clusters to try. By default 1 to 12, or to the number of rows if that is less.
    sample_weight : array-like of shape (n_samples,), optional
        Each row's weight, which must not be negative. By default, 1.
    metric : {"euclidean", "cosine"}, default="euclidean"
        The distance between rows.
    algorithm : {"breathing", "lloyd"}, default="breathing"
        Lloyd's algorithm is quicker, but its poor minima blur the scores unless `n_init` is large.
    n_init : int, default=1
        Seeded runs at each k, of which the best is kept.
    max_iter : int, default=300
        The most iterations of a run.
    tol : float, default=1e-4
        Stop a run when the centres' summed squared shift is at most `tol` times the mean column variance.
    sample_size : int or "auto", default="auto"
        Rows behind the silhouette and the border density. "auto" is 30 a cluster, but from 3,000 to 20,000.
    device : {"auto", "cpu", "cuda", "cuda:N"} or a device of PyTorch or CuPy, default="auto"
        Where to work. "auto" follows rows that are on a GPU, and sends others there if the job is large enough.
    memory_limit : int or str, optional
        A cap on the memory taken beside the model, in bytes or as a size such as "256MB". By default, most of what
        is free. Host rows and files that do not fit are streamed.
    verbose : int, default=0
        1 shows a progress bar.
    random_state : int or RandomState, optional
        Decides every random draw. An integer makes the result repeatable.

    Returns
    -------
    choice : KChoice
        The scores and centres at each k, and the `suggested` k or None. Print it for a table.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpu_kmeans import choose_k
    >>> choose_k(load_iris().data, range(1, 7), random_state=0).suggested
    3
    """
    rows = check_rows(X)
    generator = check_random_state(random_state)
    asked = list(range(1, 13)) if ks is None else _check_ks(ks, rows.array.shape[0])
    options = {"sample_weight": sample_weight, "metric": metric, "device": device, "memory_limit": memory_limit}
    with opened(rows, sum(asked), **options) as everything, iteration_bar(verbose, "choosing k") as on_step:
        data = everything.weighted_part()
        n_rows = data.n_rows
        if ks is None:
            asked = asked[:n_rows]
        if asked[-1] > n_rows:
            raise ValueError(f"ks goes up to {asked[-1]}, but X has only {n_rows} rows with any weight.")
        if isinstance(sample_size, str):
            sample_size = int(np.clip(SAMPLE_ROWS_PER_CLUSTER * asked[-1], SAMPLE_ROWS, MAX_SAMPLE_ROWS))
        stop = Stopping(max_iter, tol and tol * float(data.tolerance_scale()[0]))

        plan = Restarts(asked[-1], SEEDINGS["auto"], n_init, stop, on_step)
        solve = solver(data, plan, generator, breathes=algorithm == "breathing", tol=tol)
        sample = ScoreSample(data, int(sample_size), generator)
        scores = score_ks(data, asked, solve, sample)
    return KChoice(**vars(scores), suggested=suggest(scores), sample_size=sample.size, device=data.device_name)


def _check_ks(ks: Any, n_rows: int) -> list[int]:
    if not isinstance(ks, Iterable) or isinstance(ks, str):
        raise ValueError(f"ks must be several numbers of clusters, such as range(2, 11), not {ks!r}.")
    given = set()
    for k in ks:  # one at a time, so that a huge range is refused and never held
        if not isinstance(k, Integral) or isinstance(k, bool) or int(k) < 1:
            raise ValueError(f"Each of ks must be a whole number of at least 1, not {k!r}.")
        if int(k) > n_rows:
            raise ValueError(f"ks goes up to {k} or more, but X has only {n_rows} rows.")
        given.add(int(k))
    if not given:
        raise ValueError("ks is empty: give at least one number of clusters.")
    return sorted(given)
