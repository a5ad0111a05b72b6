"""What the plots share: axes, colours, curves and saving."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gpu_kmeans.files.paths import PathLike, as_path, atomic_output
from gpu_kmeans.reporting import warn_user

# More numbers than this would cover each other.
MAX_NUMBERED = 40


def save(axes: Axes | np.ndarray, path: PathLike) -> None:
    """Write a figure to a file, whole or not at all, and close it.

    Parameters
    ----------
    axes : matplotlib.axes.Axes or ndarray of them
        What another function of this module returned.
    path : str or path-like
        Its extension gives the format, such as `.png`, `.svg` or `.pdf`.
    """
    path = as_path(path)
    figure, kind = np.ravel(np.array(axes, object))[0].figure, path.suffix.lower().removeprefix(".")
    if kind not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"cannot write {path}: the name must end in a picture's extension, such as .png, .svg or .pdf")
    with _one_warning_of_glyphs(), atomic_output(path) as temporary:
        figure.savefig(temporary, format=kind, dpi=130)
    plt.close(figure)


@contextmanager
def _one_warning_of_glyphs() -> Iterator[None]:
    """Matplotlib warns of each character that its font lacks, which is hundreds of lines for Chinese text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph ")
        yield
    others = [each for each in caught if not str(each.message).startswith("Glyph ")]
    for each in others:
        warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    if len(others) < len(caught):
        warn_user(
            "the picture's font lacks some characters, which show as boxes: set font.family in a matplotlibrc file",
            UserWarning,
        )


def new_axes(ax: Axes | None, width: float = 7, height: float = 5) -> Axes:
    return ax or plt.subplots(figsize=(width, height), layout="constrained")[1]


def cluster_colors(k: int) -> np.ndarray:
    if k <= 20:
        return colormaps["tab20"](np.r_[0:20:2, 1:20:2][:k])  # the strong shades first
    # Golden-ratio steps keep consecutive clusters, which bisecting makes neighbours, far apart in hue.
    return colormaps["turbo"](0.05 + 0.9 * (np.arange(k) * 0.618034 % 1))


def curve(ax: Axes, x: np.ndarray, y: np.ndarray, title: str, *, wide: bool) -> None:
    ax.plot(x, y, marker="o" if len(x) <= 60 else None, markersize=4, color="C0")
    ax.set_xlabel(title)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.grid(alpha=0.25)
    finite = y[np.isfinite(y)]
    if wide and len(finite) and finite.min() > 0:
        log_if_wide(ax, finite)


def log_if_wide(ax: Axes, values: np.ndarray) -> None:
    if values.max() > 10 * values.min():
        ax.set_yscale("log")
