"""Rows and centres on a plane."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from gpu_kmeans import projection
from gpu_kmeans.datasets.source import RowSource
from gpu_kmeans.features import Features, for_prepared_rows
from gpu_kmeans.inputs.checks import check_rows, fitted_names_of, named_rows
from gpu_kmeans.inputs.exchange import to_numpy
from gpu_kmeans.inputs.table_models import fitted_columns, scaled_rows
from gpu_kmeans.plot.drawing import MAX_NUMBERED, cluster_colors, new_axes
from gpu_kmeans.scaling import refuse_scaled

# Among more columns than this, or within an embedding, the few that weigh most say little.
_MOST_NAMED_COLUMNS = 100


def clusters(
    model: Any,
    X: Any,
    *,
    columns: Sequence[int | str] | None = None,
    features: Features | None = None,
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
        in which the clusters lie farthest apart, and each axis names the columns that weigh most in it.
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
    features = features or getattr(model, "features_", None)
    numbered = [f"column {column}" for column in range(n_features)]
    names = features.names if features else list(getattr(model, "feature_names_in_", numbered))
    if columns is None and n_features > 2:
        slices = features.slices if features else {name: slice(at, at + 1) for at, name in enumerate(names)}
        has_embedding = features is not None and any(width > 1 for width in features.numeric.values())
        named = {} if has_embedding or len(slices) > _MOST_NAMED_COLUMNS else slices
        plane = projection.projected(rows, centers, np.bincount(labels, minlength=k), named)
        if spherical:
            plane = projection.among_their_rows(plane, labels)
    else:
        if features and not spherical:
            rows, centers = features.original_units(rows), features.original_units(centers)
        chosen = _positions(range(n_features) if columns is None else columns, names)
        plane = projection.along_columns(rows, centers, chosen, names)

    ax, colors = new_axes(ax), cluster_colors(k)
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
    ax.set_xlabel(plane.titles[0], parse_math=False)
    ax.set_ylabel(plane.titles[1], parse_math=False)
    if not plane.titles[1]:
        ax.set_yticks([])
    return ax


def _sample(model: Any, X: Any, count: int, *, prepared: bool) -> tuple[Any, int]:
    """Up to `count` rows as the model sees them, and how many `X` has."""
    features = None if prepared else getattr(model, "features_", None)
    if features is not None and features.scales is not None:
        refuse_scaled(X, model.cluster_centers_)
    if features is not None and features.categories:
        X = fitted_columns(features, X)
    X = named_rows(X, fitted_names_of(model))
    sample, n_rows = projection.sample_rows(X, count)
    if features is not None:
        sample = fitted_columns(features, sample)
    # Parquet's columns were chosen by name, and their sample is a bare array.
    rows = check_rows(sample, None if prepared or isinstance(X, RowSource) else model, reset=False)
    if features is not None:
        rows = scaled_rows(features, rows)
    return sample if rows.bfloat16 else rows.array[:], n_rows


def _positions(columns: Sequence[int | str], names: list[str]) -> list[int]:
    columns = [columns] if isinstance(columns, str | int) else columns
    if len(columns) not in (1, 2):
        raise ValueError(f"columns must name one or two columns, not {len(columns)}.")
    for column in columns:
        if column not in (names if isinstance(column, str) else range(len(names))):
            raise ValueError(f"There is no column {column!r} among the model's {len(names)}.")
    return [names.index(column) if isinstance(column, str) else int(column) for column in columns]
