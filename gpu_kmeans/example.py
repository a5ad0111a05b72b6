"""A small made-up table to try the package on."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from gpu_kmeans.files.paths import PathLike, as_path
from gpu_kmeans.tables.reading import as_table
from gpu_kmeans.tables.writing import write_table

_CENTERS = ((-3.0, -3.0), (-3.0, 3.0), (3.0, -3.0), (3.0, 3.0))
_ROWS = 400


def write_example(path: PathLike) -> None:
    """Write 400 points that form four clusters, in the columns id, x and y.

    Parameters
    ----------
    path : str or path-like
        A file that does not exist yet. Its extension gives the format, such as `.csv` or `.parquet`.
    """
    path = as_path(path)
    if path.exists():
        raise ValueError(f"{path} exists already: choose another name")
    random = np.random.default_rng(0)
    points = (random.choice(_CENTERS, _ROWS) + random.normal(scale=0.8, size=(_ROWS, 2))).round(3)
    ids = [f"P{number:03}" for number in range(1, _ROWS + 1)]
    write_table(path, as_table(pa.table({"id": ids, "x": points[:, 0], "y": points[:, 1]})), {})
