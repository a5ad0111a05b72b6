"""Pictures of fitted models. Each function draws on the Matplotlib axes given, or on new ones, and returns them."""

from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpu_kmeans import projection
from gpu_kmeans.datasets.source import RowSource
from gpu_kmeans.features import Features, for_prepared_rows
from gpu_kmeans.files.paths import PathLike, atomic_output
from gpu_kmeans.inputs.checks import check_rows, fitted_names_of, named_rows
from gpu_kmeans.inputs.exchange import to_numpy
from gpu_kmeans.inputs.table_models import fitted_columns, scaled_rows
from gpu_kmeans.scaling import refuse_scaled
from gpu_kmeans.text import printable

try:
    import matplotlib.pyplot as plt
    from matplotlib import colormaps, patheffects
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("Plots need Matplotlib: pip install matplotlib, or the plot extra") from error

if TYPE_CHECKING:
    from gpu_kmeans.estimators.choosing import KChoice

# More numbers than this would cover each other.
MAX_NUMBERED = 40
_PANELS = {
    "sse": "SSE",
    "silhouette": "Silhouette (higher is better)",
    "calinski_harabasz": "Calinski-Harabasz (higher is better)",
    "davies_bouldin": "Davies-Bouldin (lower is better)",
}


def clusters(
    model: Any,
    X: Any,
    *,
    columns: Sequence[int | str] | None = None,
    features: "Features | None" = None,
    max_points: int = 20_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows of `X` coloured by cluster, and the centres.

    Parameters
    ----------
    model : KMeans, BisectingKMeans or MiniBatchKMeans
        A fitted model.
    X : array-like of shape (n_samples, n_features)
        Anything that `model.predict` takes, but for Dask's data.
    columns : sequence of int or str, optional
        One or two names or positions to draw. By default, data of more than two columns is projected on the plane
        in which the clusters lie farthest apart.
    features : Features, optional
        The columns and scaling that `X` has been through already, for names and original units.
    max_points : int, default=20000
        More rows than this are sampled, and the title says so.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpu_kmeans import KMeans, plot
    >>> X = load_iris().data
    >>> plot.clusters(KMeans(3).fit(X), X, columns=[2, 3]).get_title()
    '3 clusters, 150 rows'
    """
    check_is_fitted(model)
    if not isinstance(max_points, Integral) or max_points < 1:
        raise ValueError(f"max_points must be a whole number of at least 1, not {max_points!r}.")
    sample, n_rows = _sample(model, X, max_points, prepared=features is not None)
    labels = to_numpy(for_prepared_rows(model).predict(sample))
    spherical = getattr(model, "metric", None) == "cosine"
    rows, centers = projection.host_rows(sample, spherical), to_numpy(model.cluster_centers_).astype(np.float64)
    k, n_features = centers.shape
    if columns is None and n_features > 2:
        plane = projection.projected(rows, centers, np.bincount(labels, minlength=k))
    else:
        features = features or getattr(model, "features_", None)
        numbered = [f"column {column}" for column in range(n_features)]
        names = features.names if features else list(getattr(model, "feature_names_in_", numbered))
        if features and not spherical:
            rows, centers = features.original_units(rows), features.original_units(centers)
        chosen = _positions(range(n_features) if columns is None else columns, names)
        plane = projection.along_columns(rows, centers, chosen, names)

    ax, colors = _axes(ax), _colors(k)
    size = float(np.clip(30_000 / len(labels), 3, 30))
    ax.scatter(*plane.rows.T, c=colors[labels], s=size, alpha=0.6, linewidths=0, rasterized=True)
    if k <= MAX_NUMBERED:
        ax.scatter(*plane.centers.T, c=colors, s=80, marker="X", edgecolors="black", zorder=3)
        outline = [patheffects.withStroke(linewidth=2.5, foreground="white")]
        for cluster, place in enumerate(plane.centers):
            ax.annotate(str(cluster), place, (6, 5), textcoords="offset points", color="black", path_effects=outline)
    else:
        ax.scatter(*plane.centers.T, c="black", s=float(np.clip(1500 / k, 1, 12)), linewidths=0, zorder=3)
    shown = f"a sample of {len(labels):,} of {n_rows:,}" if len(labels) < n_rows else f"{n_rows:,}"
    ax.set_title(f"{k:,} {'cluster' if k == 1 else 'clusters'}, {shown} rows")
    # A column may have dollar signs in its name.
    ax.set_xlabel(printable(plane.titles[0]), parse_math=False)
    ax.set_ylabel(printable(plane.titles[1]), parse_math=False)
    if not plane.titles[1]:
        ax.set_yticks([])
    return ax


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the SSE over the course of a fit.

    Parameters
    ----------
    model : KMeans, BisectingKMeans or MiniBatchKMeans
        A fitted model. `KMeans` shows each iteration with the rows that moved, `BisectingKMeans` each split, and
        `MiniBatchKMeans` each step.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that were drawn on.
    """
    check_is_fitted(model)
    if hasattr(model, "tree_"):
        sse, title, last = model.inertias_, "clusters", len(model.inertias_)
    else:
        sse = np.array([record["sse"] for record in model.history_])
        title, last = ("step", model.n_steps_) if hasattr(model, "n_steps_") else ("iteration", len(sse))
    ax, steps = _axes(ax), np.arange(last - len(sse), last) + 1
    _curve(ax, steps, sse, title, wide=True)
    ax.set(ylabel="SSE, estimated from the batches" if title == "step" else "SSE", title=f"SSE {model.inertia_:.6g}")
    if title == "iteration":
        moved = ax.twinx()
        moved.plot(steps, [record["moved"] for record in model.history_], ".--", color="C1", clip_on=False)
        moved.set_yscale("symlog", linthresh=1, linscale=0.3)
        moved.set_ylim(bottom=0)
        moved.set_ylabel("rows that changed cluster", color="C1")
        ax.yaxis.label.set_color("C0")
    return ax


def choice_of_k(choice: "KChoice", *, axes: Sequence[Axes] | np.ndarray | None = None) -> np.ndarray:
    """Draw the scores of `choose_k`, with a line at each distinct k: solid if it is the suggested one.

    Parameters
    ----------
    choice : KChoice
        The result of `choose_k`.
    axes : array-like of 4 matplotlib.axes.Axes, optional
        For the SSE, silhouette, Calinski-Harabasz and Davies-Bouldin scores. By default, those of a new figure.

    Returns
    -------
    axes : ndarray of shape (4,)
        The axes that were drawn on.
    """
    if axes is None:
        figure, axes = plt.subplots(2, 2, figsize=(9, 6), sharex=True, layout="constrained")
        figure.suptitle(choice.verdict, fontsize="medium")
    panels = np.ravel(np.array(axes, object))
    if len(panels) != len(_PANELS):
        raise ValueError(f"axes must hold {len(_PANELS)} axes, one for each score, not {len(panels)}.")
    for ax, (score, title) in zip(panels, _PANELS.items(), strict=True):
        _curve(ax, choice.ks, getattr(choice, score), "k", wide=score == "sse")
        ax.set_title(title, fontsize="medium")
        for k in choice.ks[choice.distinct]:
            ax.axvline(k, color="C1", linestyle="-" if k == choice.suggested else ":", zorder=1)
    return panels


def dendrogram(model: Any, *, max_leaves: int = MAX_NUMBERED, ax: Axes | None = None) -> Axes:
    """Draw the splits of a tree, each at the total SSE before it was made. A level line is a `cut`.

    Parameters
    ----------
    model : BisectingKMeans
        A fitted model.
    max_leaves : int, default=40
        A larger tree is drawn as it was with this many leaves, each named by the range of clusters that it became.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that were drawn on.
    """
    check_is_fitted(model)
    if not hasattr(model, "tree_"):
        raise ValueError(f"A dendrogram needs a BisectingKMeans, not a {type(model).__name__}.")
    if not isinstance(max_leaves, Integral) or max_leaves < 1:
        raise ValueError(f"max_leaves must be a whole number of at least 1, not {max_leaves!r}.")
    whole = model.tree_
    k = min(whole.n_leaves, int(max_leaves))
    tree, sse = whole.cut(k), whole.sse_by_k()[:k]
    x, y = tree.labels.astype(np.float64), np.full(len(tree.labels), sse[-1])
    brackets = []
    for node, height in zip(tree.splits()[::-1], sse[:-1][::-1], strict=True):
        left, right = tree.children[node]
        x[node], y[node] = (x[left] + x[right]) / 2, height
        brackets.append([(x[left], y[left]), (x[left], height), (x[right], height), (x[right], y[right])])

    ax = _axes(ax, width=max(7.0, min(k, MAX_NUMBERED) / 4))
    ax.add_collection(LineCollection(brackets, colors="0.35", linewidths=1.2))
    colors = _colors(k) if k == whole.n_leaves else "0.35"
    ax.scatter(np.arange(k), np.full(k, sse[-1]), c=colors, s=min(40, 1600 / k), zorder=3)
    if sse[-1] > 0:
        _log_if_wide(ax, sse)
    bounds = np.searchsorted(whole.merged_labels(k), np.arange(k + 1))
    names = [
        f"{first}{f'-{stop - 1}' if stop - first > 1 else ''} ({size:,})"
        for first, stop, size in zip(bounds, bounds[1:], tree.sizes[tree.leaves()], strict=False)
    ]
    step = -(-k // MAX_NUMBERED)
    ax.set_xticks(range(0, k, step), names[::step], rotation=90 if k > 6 else 0, fontsize="small")
    title = f"{k:,} clusters" if k == whole.n_leaves else f"The first {k - 1:,} of {whole.n_leaves - 1:,} splits"
    ax.set(xlabel="cluster (rows)", ylabel="total SSE before the split", title=title, xlim=(-0.7, k - 0.3))
    return ax


def save(axes: Axes | np.ndarray, path: PathLike) -> None:
    """Write a figure to a file, whole or not at all, and close it.

    Parameters
    ----------
    axes : matplotlib.axes.Axes or ndarray of them
        What another function of this module returned.
    path : str or path-like
        Its extension gives the format, such as `.png`, `.svg` or `.pdf`.
    """
    figure, kind = np.ravel(np.array(axes, object))[0].figure, Path(path).suffix.lower().removeprefix(".")
    if kind not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"cannot write {path}: the name must end in a picture's extension, such as .png, .svg or .pdf")
    with atomic_output(path) as temporary:
        figure.savefig(temporary, format=kind, dpi=130)
    plt.close(figure)


def _sample(model: Any, X: Any, count: int, *, prepared: bool) -> tuple[Any, int]:
    """Up to `count` rows as the model sees them, and how many `X` has."""
    features = None if prepared else getattr(model, "features_", None)
    if features is not None and features.scales is not None:
        refuse_scaled(X, model.cluster_centers_)
    X = named_rows(X, fitted_names_of(model))
    sample, n_rows = projection.sample_rows(X, count)
    if features is not None:
        sample = fitted_columns(features, sample)
    # Parquet's columns were chosen by name, and their sample is a bare array.
    rows = check_rows(sample, None if prepared or isinstance(X, RowSource) else model, reset=False)
    if features is not None:
        rows = scaled_rows(features, rows)
    return sample if rows.bfloat16 else rows.array[:], n_rows


def _axes(ax: Axes | None, width: float = 7) -> Axes:
    return ax or plt.subplots(figsize=(width, 5), layout="constrained")[1]


def _colors(k: int) -> np.ndarray:
    if k <= 20:
        return colormaps["tab20"](np.r_[0:20:2, 1:20:2][:k])  # the strong shades first
    # Golden-ratio steps keep consecutive clusters, which bisecting makes neighbours, far apart in hue.
    return colormaps["turbo"](0.05 + 0.9 * (np.arange(k) * 0.618034 % 1))


def _curve(ax: Axes, x: np.ndarray, y: np.ndarray, title: str, *, wide: bool) -> None:
    ax.plot(x, y, marker="o" if len(x) <= 60 else None, markersize=4, color="C0")
    ax.set_xlabel(title)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.grid(alpha=0.25)
    if wide and y.min() > 0:
        _log_if_wide(ax, y)


def _log_if_wide(ax: Axes, values: np.ndarray) -> None:
    if values.max() > 10 * values.min():
        ax.set_yscale("log")


def _positions(columns: Sequence[int | str], names: list[str]) -> list[int]:
    columns = [columns] if isinstance(columns, str | int) else columns
    if len(columns) not in (1, 2):
        raise ValueError(f"columns must name one or two columns, not {len(columns)}.")
    for column in columns:
        if column not in (names if isinstance(column, str) else range(len(names))):
            raise ValueError(f"There is no column {column!r} among the model's {len(names)}.")
    return [names.index(column) if isinstance(column, str) else int(column) for column in columns]
