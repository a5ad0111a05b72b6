"""The tree of a bisecting fit."""

from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from sklearn.utils.validation import check_is_fitted

from gpu_kmeans.plot.drawing import MAX_NUMBERED, cluster_colors, log_if_wide, new_axes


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

    ax = new_axes(ax, width=max(7.0, min(k, MAX_NUMBERED) / 4))
    ax.add_collection(LineCollection(brackets, colors="0.35", linewidths=1.2))
    colors = cluster_colors(k) if k == whole.n_leaves else "0.35"
    ax.scatter(np.arange(k), np.full(k, sse[-1]), c=colors, s=min(40, 1600 / k), zorder=3)
    if sse[-1] > 0:
        log_if_wide(ax, sse)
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
