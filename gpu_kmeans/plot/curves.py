"""Scores over the course of a fit, and over k."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from gpu_kmeans.algorithms.choosing import MAX_BORDER, MIN_ELBOW
from gpu_kmeans.estimators.choosing import KChoice
from gpu_kmeans.layout import wrapped
from gpu_kmeans.plot.drawing import curve, new_axes

_PANELS = {
    "sse": "SSE",
    "elbow": f"Elbow (a distinct k has {MIN_ELBOW:g} or more)",
    "border": f"Border density (a distinct k has {MAX_BORDER:g} or less)",
    "calinski_harabasz": "Calinski-Harabasz (the highest distinct k wins)",
}
_LIMITS = {"elbow": MIN_ELBOW, "border": MAX_BORDER}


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
    ax, steps = new_axes(ax), np.arange(last - len(sse), last) + 1
    curve(ax, steps, sse, title, wide=True)
    ax.set(ylabel="SSE, estimated from the batches" if title == "step" else "SSE", title=f"SSE {model.inertia_:.6g}")
    if title == "iteration":
        moved = ax.twinx()
        moved.plot(steps, [record["moved"] for record in model.history_], ".--", color="C1", clip_on=False)
        moved.set_yscale("symlog", linthresh=1, linscale=0.3)
        moved.set_ylim(bottom=0)
        moved.set_ylabel("rows that changed cluster", color="C1")
        ax.yaxis.label.set_color("C0")
    return ax


def choice_of_k(choice: KChoice, *, axes: Sequence[Axes] | np.ndarray | None = None) -> np.ndarray:
    """Draw the scores that decide `choose_k`, and the limits that a k must pass.

    The suggested k has a solid line, other distinct ones a dotted line, and a mere best candidate a dashed one.

    Parameters
    ----------
    choice : KChoice
        The result of `choose_k`.
    axes : array-like of 4 matplotlib.axes.Axes, optional
        For the SSE, elbow, border and Calinski-Harabasz scores. By default, those of a new figure.

    Returns
    -------
    axes : ndarray of shape (4,)
        The axes that were drawn on.
    """
    if axes is None:
        figure, axes = plt.subplots(2, 2, figsize=(9, 6), sharex=True, layout="constrained")
        figure.suptitle("\n".join(wrapped(choice.verdict, 100)), fontsize="medium")
    panels = np.ravel(np.array(axes, object))
    if len(panels) != len(_PANELS):
        raise ValueError(f"axes must hold {len(_PANELS)} axes, one for each score, not {len(panels)}.")
    for ax, (score, title) in zip(panels, _PANELS.items(), strict=True):
        curve(ax, choice.ks, getattr(choice, score), "k", wide=score in ("sse", "elbow"))
        ax.set_title(title, fontsize="medium")
        for k in choice.ks[choice.distinct]:
            ax.axvline(k, color="C1", linestyle="-" if k == choice.suggested else ":", zorder=1)
        if choice.suggested is None:
            ax.axvline(choice.best, color="C1", linestyle="--", zorder=1)
        if score in _LIMITS:
            ax.axhline(_LIMITS[score], color="C2", linestyle="--", linewidth=1, zorder=1)
    return panels
