"""The checks on a plot's file, which the commands make before any work."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module

from gpu_kmeans.files.paths import PathLike, as_path, check_output

_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def check_figure_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Raise a ValueError for a name that will not do, or an ImportError if Matplotlib is missing."""
    path = as_path(path)
    check_output(path, inputs)
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"cannot write {path}: a plot's name must end in .png, .svg, .pdf or .jpg")
    import_module("gpu_kmeans.plot")
