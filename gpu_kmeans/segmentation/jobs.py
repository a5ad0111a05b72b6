"""`segment`, `predict_table` and `choose_k_table`: from a table's source to its result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpu_kmeans.backends.block import runs_of
from gpu_kmeans.backends.free_memory import held_bytes
from gpu_kmeans.datasets.source import BATCH_BYTES, RowSource
from gpu_kmeans.estimators.choosing import KChoice, choose_k
from gpu_kmeans.estimators.kmeans import KMeans
from gpu_kmeans.estimators.loading import load
from gpu_kmeans.features import for_prepared_rows
from gpu_kmeans.files.paths import is_name
from gpu_kmeans.inputs.checks import parse_bytes
from gpu_kmeans.preparation import Prepared, kept_columns, listed, prepare, prepare_for
from gpu_kmeans.profiles.drift import measure_baseline
from gpu_kmeans.profiles.grouping import read_described
from gpu_kmeans.reporting import warn_user
from gpu_kmeans.scaling import refuse_scaled
from gpu_kmeans.segmentation.result import Reporting, Segmentation, distances_of
from gpu_kmeans.tables.missing import Missing
from gpu_kmeans.tables.reading import as_table

_AUTO = "auto"
_SHARED_WITH_CHOOSE_K = ("metric", "device", "memory_limit", "verbose", "random_state")


def segment(
    source: Any,
    model: Any,
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    categorical: Sequence[str] = (),
    describe: Sequence[str] = (),
    examples: int | None = None,
    keep: Sequence[str] | None = None,
    weights: str | None = None,
    scale: bool = False,
    missing: Missing = "stop",
    totals: bool | None = None,
    sheet: str | int | None = None,
    client: Any = None,
) -> Segmentation:
    """Cluster the rows of a table, and answer in the table's own terms.

    Parameters
    ----------
    source : str, path-like, list of them, Table, DataFrame, Arrow table or ndarray
        A file, shards, the result of `read_table`, or a table in memory.
    model : int, "auto" or estimator
        An estimator of this package, which is fitted in place, or k for `KMeans(k, algorithm="auto", random_state=0)`.
        It gets the columns and scaling as `features_`, which `save` keeps. It then takes rows in the table's units.
        A k or an `n_clusters` of "auto" is chosen by `choose_k`, with a warning if none stands out.
    columns : sequence of str, optional
        Names, or positions from 1 as text. By default, every numeric column that is not an id.
    exclude : sequence of str, default=()
        Columns to leave out.
    categorical : sequence of str, default=()
        Columns to one-hot encode, each of which counts as much as one scaled number. "auto" stands for the text and
        Boolean columns with up to 20 values. Any such column turns `scale` on.
    describe : sequence of str, default=()
        Columns for the profile, such as churn, which are clustered only if `columns` or `categorical` names them.
    examples : int, optional
        How many of each cluster's rows nearest to its centre the profile shows. By default 3 for embeddings, else none.
    keep : sequence of str, optional
        The columns that `write` puts beside `cluster` and `distance`. By default, all.
    weights : str, optional
        The column that holds each row's weight.
    scale : bool, default=False
        Whether to bring every feature to mean 0 and variance 1 first.
    missing : {"stop", "drop", "mean"}, default="stop"
        For a cell that is no number: raise a ValueError, drop its row, or use its column's mean.
    totals : bool, optional
        Whether to leave out the rows that sum up others, as in `read_table`. By default such a row is an error.
    sheet : str or int, optional
        A workbook's sheet, by name or position from 1. By default, its only one.
    client : distributed.Client, optional
        A Dask client, whose workers then do the work.

    Returns
    -------
    result : Segmentation
        The `model`, each row's label, the centres in the table's units, and the clusters' `profile()`.

    Examples
    --------
    >>> import pandas as pd
    >>> from gpu_kmeans import segment
    >>> table = pd.DataFrame({"name": list("abcd"), "age": [21, 20, 60, 64], "pay": [1e3, 2e3, 8e3, 9e3]})
    >>> sorted(segment(table, 2, scale=True).centers.round(1).tolist())
    [[20.5, 1500.0], [62.0, 8500.0]]
    """
    if isinstance(model, Integral | str):
        model = KMeans(_checked_k(model), algorithm="auto", random_state=0)
    prepared = prepare(
        as_table(source, totals, sheet),
        columns=columns,
        exclude=exclude,
        categorical=categorical,
        describe=describe,
        weights=weights,
        scale=scale,
        missing=missing,
        held_bytes=_held_bytes(model.memory_limit, client),
    )
    reporting = _reporting(prepared, describe, examples, keep)
    prepared.check_directions(model.metric)
    choice = _choose_k_for(model, prepared) if model.n_clusters == _AUTO else None
    if len(prepared.matrix) < model.n_clusters:
        raise ValueError(f"cannot make {model.n_clusters} clusters of {len(prepared.matrix)} rows: lower k")

    rows = prepared.matrix if client is None else client.persist(_as_blocks(prepared, client))
    with nullcontext() if client is None else client.as_current():
        model.fit(rows, sample_weight=prepared.weights)
    labels, costs = _computed(for_prepared_rows(model).assign(rows), client)
    # By the labels that new rows would get, before a balanced fit shares out its ties.
    baseline = measure_baseline(
        labels, distances_of(model, costs), len(model.cluster_centers_), weighted=weights is not None
    )
    if client is not None:
        model.labels_ = labels
    elif hasattr(model, "prices_"):
        labels, costs = _within_size_bounds(model, rows, labels, costs)
    model.features_ = replace(prepared.features, baseline=baseline)
    return Segmentation(model, replace(prepared, features=model.features_), (labels, costs), reporting, choice=choice)


def _checked_k(k: Integral | str) -> Any:
    if isinstance(k, str) and k != _AUTO:
        raise ValueError(f'model must be an estimator, a number of clusters or "auto", not {k!r}.')
    return k if isinstance(k, str) else int(k)


def _choose_k_for(model: Any, prepared: Prepared) -> KChoice:
    """Set the model's `n_clusters` to the best candidate."""
    parameters = {name: getattr(model, name) for name in _SHARED_WITH_CHOOSE_K}
    choice = choose_k(prepared.matrix, sample_weight=prepared.weights, **parameters)
    if choice.suggested is None:
        warn_user(choice.verdict, UserWarning)
    model.set_params(n_clusters=choice.best)
    return choice


def _reporting(
    prepared: Prepared, describe: Sequence[str], examples: int | None, keep: Sequence[str] | None
) -> Reporting:
    """Read and check these options before the long work."""
    table = prepared.table
    if examples is not None and (not isinstance(examples, Integral) or examples < 0):
        raise ValueError(f"examples must be a whole number of at least 0, not {examples!r}.")
    described = read_described(table, table.select(listed(describe)), prepared.kept)
    return Reporting(described, examples, kept_columns(table, keep))


def _held_bytes(memory_limit: int | str | None, client: Any = None) -> float:
    """How much of the shards to hold at once: nothing if a cluster's workers are to read them."""
    return held_bytes(parse_bytes(memory_limit)) if client is None else 0


def _as_blocks(prepared: Prepared, client: Any) -> Any:
    from gpu_kmeans.distributed.dask_tables import as_blocks  # Dask is an extra

    return as_blocks(prepared.matrix, client)


def _computed(arrays: Sequence[Any], client: Any) -> tuple[np.ndarray, ...]:
    return tuple(arrays if client is None else client.compute(list(arrays), sync=True))


def _within_size_bounds(model: Any, rows: Any, labels: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fit's own labels, and their costs. It shares out rows that tie, which `assign` gives to one cluster."""
    tied = np.flatnonzero(model.labels_ != labels)
    for run in runs_of(len(tied), max(1, BATCH_BYTES // (8 * model.n_clusters))):
        some = tied[run]
        table = for_prepared_rows(model).transform(rows.take(some) if isinstance(rows, RowSource) else rows[some])
        distances = np.asarray(table, np.float64)[np.arange(len(some)), model.labels_[some]]
        costs[some] = distances if model.metric == "cosine" else np.square(distances)
    return model.labels_, costs


def _without_own(labels: np.ndarray, clusters: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each row's m nearest centres, the first m - 1 but its own, which under a tree need not be the nearest."""
    others = np.argsort(clusters == labels[:, None], axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(clusters, others, axis=1), np.take_along_axis(costs, others, axis=1)


def predict_table(
    model: Any,
    source: Any,
    *,
    columns: Sequence[str] | None = None,
    describe: Sequence[str] = (),
    examples: int | None = None,
    keep: Sequence[str] | None = None,
    nearest: int = 1,
    missing: Missing = "stop",
    totals: bool | None = None,
    sheet: str | int | None = None,
    client: Any = None,
) -> Segmentation:
    """Give each row of a table its cluster under a fitted model, encoded and scaled as the fit's rows were.

    It warns of categorical values that the fit never saw, and if the rows lie far from what was fitted.

    Parameters
    ----------
    model : estimator, str or path-like
        A fitted estimator of this package, or the name of a saved one.
    source : str, path-like, list of them, Table, DataFrame, Arrow table or ndarray
        A file, shards, the result of `read_table`, or a table in memory.
    columns : sequence of str, optional
        The table's columns in the order of the fit. By default they are matched by name, or for a model that knows
        no names, chosen as `segment` would.
    describe : sequence of str, default=()
        More columns for the profile, such as churn.
    examples : int, optional
        How many of each cluster's rows nearest to its centre the profile shows. By default 3 for embeddings, else none.
    keep : sequence of str, optional
        The columns that `write` puts beside `cluster` and `distance`. By default, all.
    nearest : int, default=1
        How many centres `write` gives for each row: its own, then the nearest others as `cluster_2`, `distance_2` and
        so on.
    missing : {"stop", "drop", "mean"}, default="stop"
        For a cell that is no number: raise a ValueError, drop its row, or use its column's mean.
        The mean is the fit's if the model came from `segment`, else this table's.
    totals : bool, optional
        Whether to leave out the rows that sum up others, as in `read_table`. By default such a row is an error.
    sheet : str or int, optional
        A workbook's sheet, by name or position from 1. By default, its only one.
    client : distributed.Client, optional
        A Dask client, whose workers then do the work.

    Returns
    -------
    result : Segmentation
        Each row's label and distance, and the `drift` from the fit.
    """
    model = load(model) if is_name(model) else model
    check_is_fitted(model)
    if not hasattr(model, "cluster_centers_"):
        raise ValueError(f"the model is a {type(model).__name__}, which has no clusters: call its encode in Python")
    if not isinstance(nearest, Integral) or not 1 <= nearest <= len(model.cluster_centers_):
        raise ValueError(
            f"nearest must be from 1 to the model's {len(model.cluster_centers_)} clusters, not {nearest!r}."
        )
    if hasattr(model, "features_") and model.features_.scales is not None:
        refuse_scaled(source, model.cluster_centers_)
    prepared = prepare_for(
        model, as_table(source, totals, sheet), columns, missing, _held_bytes(model.memory_limit, client)
    )
    reporting = _reporting(prepared, describe, examples, keep)
    prepared.check_directions(model.metric)
    rows = prepared.matrix if client is None else _as_blocks(prepared, client)
    labels, costs = _computed(for_prepared_rows(model).assign(rows), client)
    if nearest > 1:
        ranked = _computed(for_prepared_rows(model).nearest(rows, nearest), client)
        reporting = replace(reporting, runners_up=_without_own(labels, *ranked))
    result = Segmentation(model, prepared, (labels, costs), reporting, is_fit=False)
    if result.drift is not None and (finding := result.drift.finding):
        warn_user(f"the rows differ from what was fitted: {finding}. {result.drift.cause or ''}".rstrip(), UserWarning)
    return result


def choose_k_table(
    source: Any,
    ks: Iterable[int] | None = None,
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    categorical: Sequence[str] = (),
    describe: Sequence[str] = (),
    weights: str | None = None,
    scale: bool = False,
    missing: Missing = "stop",
    totals: bool | None = None,
    sheet: str | int | None = None,
    **parameters: Any,
) -> tuple[KChoice, Prepared]:
    """Run `choose_k` on a table, prepared as by `segment`.

    Parameters
    ----------
    source : str, path-like, list of them, Table, DataFrame, Arrow table or ndarray
        A file, shards, the result of `read_table`, or a table in memory.
    ks : iterable of int, optional
        The numbers of clusters to try. By default 1 to 12.
    columns : sequence of str, optional
        Names, or positions from 1 as text. By default, every numeric column that is not an id.
    exclude : sequence of str, default=()
        Columns to leave out.
    categorical : sequence of str, default=()
        Columns to one-hot encode, each of which counts as much as one scaled number. "auto" stands for the text and
        Boolean columns with up to 20 values. Any such column turns `scale` on.
    describe : sequence of str, default=()
        Columns that `segment` is to describe, which are left out here as they are there.
    weights : str, optional
        The column that holds each row's weight.
    scale : bool, default=False
        Whether to bring every feature to mean 0 and variance 1 first.
    missing : {"stop", "drop", "mean"}, default="stop"
        For a cell that is no number: raise a ValueError, drop its row, or use its column's mean.
    totals : bool, optional
        Whether to leave out the rows that sum up others, as in `read_table`. By default such a row is an error.
    sheet : str or int, optional
        A workbook's sheet, by name or position from 1. By default, its only one.
    **parameters
        For `choose_k`. `random_state` is 0 unless it is given.

    Returns
    -------
    choice : KChoice
        The scores and centres at each k, in scaled units with `scale`.
    prepared : Prepared
        The columns and rows that were used.
    """
    prepared = prepare(
        as_table(source, totals, sheet),
        columns=columns,
        exclude=exclude,
        categorical=categorical,
        describe=describe,
        weights=weights,
        scale=scale,
        missing=missing,
        held_bytes=_held_bytes(parameters.get("memory_limit")),
    )
    prepared.check_directions(parameters.get("metric"))
    parameters = {"random_state": 0} | parameters
    return choose_k(prepared.matrix, ks, sample_weight=prepared.weights, **parameters), prepared
