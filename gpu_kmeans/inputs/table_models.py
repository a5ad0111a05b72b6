"""A model that was fitted on a table takes new rows by that table's column names, and in its units."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpu_kmeans.backends.select import import_cupy
from gpu_kmeans.datasets.loading import is_compressed
from gpu_kmeans.datasets.source import ArraySource, ConvertedSource, RowSource
from gpu_kmeans.files.paths import is_name
from gpu_kmeans.inputs.exchange import Unwrapped, is_dask, widen_bfloat16
from gpu_kmeans.inputs.numeric import column_names

if TYPE_CHECKING:
    from gpu_kmeans.features import Features


def fitted_columns(features: "Features", X: Any) -> Any:
    """A DataFrame's columns of the fit, in its order and encoding. Anything without names is returned as it is."""
    labels = column_names(X)
    if labels is not None and list(map(str, labels)) == features.names:
        return X
    if features.categories and (labels is not None or is_name(X)):
        return _one_hot(features, X)
    if labels is None:
        return X
    by_name = {str(label): label for label in labels}
    for name in features.columns:
        if name not in by_name:
            raise ValueError(
                f"This model was fitted on the column {name!r}, which X lacks. To put others in the place of the "
                "fit's columns, use gpu_kmeans.predict_table(model, X, columns=[...])."
            )
    wanted = [by_name[name] for name in features.columns]
    return X.select(wanted) if hasattr(X, "column_names") else X[wanted]


def _one_hot(features: "Features", X: Any) -> RowSource:
    # These bring in the readers, which only tables need.
    from gpu_kmeans.preparation import one_hot_rows
    from gpu_kmeans.tables.reading import as_table

    if is_dask(X):
        raise TypeError(
            "A model with categorical columns takes no Dask DataFrame: "
            "use gpu_kmeans.predict_table(model, files, client=client)."
        )
    return one_hot_rows(features, as_table(X, totals=False))


def scaled_rows(features: "Features", rows: Unwrapped) -> Unwrapped:
    """Checked rows as the model sees them. Host rows are scaled as they are read, so that they can be streamed."""
    if features.scales is None:
        return rows
    scale = partial(_scale, features, np.array(features.means), np.array(features.scales), rows.bfloat16)
    values = rows.array.toarray() if is_compressed(rows.array) else rows.array
    if rows.device is None:
        source = values if isinstance(values, RowSource) else ArraySource(values)
        return replace(rows, array=ConvertedSource(source, partial(scale, np)), bfloat16=False)
    with rows.kind.streams(), values.device:
        return replace(rows, array=scale(import_cupy(), values), bfloat16=False)


def _scale(features: "Features", means: np.ndarray, scales: np.ndarray, bfloat16: bool, xp: Any, values: Any) -> Any:
    values = widen_bfloat16(values) if bfloat16 else values
    scaled = (values - xp.asarray(means)) / xp.asarray(scales)
    return scaled.astype(features.scaled_type(values.dtype), copy=False)
