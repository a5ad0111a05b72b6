"""Fitted models as files that hold no code. docs/contributing/formats.md has the format."""

import copy
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpu_kmeans.algorithms.tree import Tree, leaf_labels
from gpu_kmeans.files.urls import redacted
from gpu_kmeans.inputs.checks import host_centers
from gpu_kmeans.inputs.exchange import device_name, is_dask, to_numpy
from gpu_kmeans.reporting import warn_user
from gpu_kmeans.storage.archive import (
    Archive,
    FileOrName,
    check_version,
    entries_checked,
    name_of,
    open_archive,
    write_archive,
)
from gpu_kmeans.version import __version__

if TYPE_CHECKING:
    from gpu_kmeans.features import Features

FORMAT, VERSION = "gpu-kmeans model", 1

# Names in the file, and the attributes that they stand for. The names outlive any renaming of the attributes.
_ENTRIES = {
    "centers": "cluster_centers_",
    "codebooks": "codebooks_",
    "inertia": "inertia_",
    "n_features": "n_features_in_",
    "device": "device_",
    "tree": "tree_",
    "prices": "prices_",
    "n_steps": "n_steps_",
    "generator": "_generator",
    "counts": "_counts",
    "means": "_means",
    "rounded_means": "_published",
    "rows_since_revival": "_rows_since_revival",
    "labels": "labels_",
    "n_iter": "n_iter_",
    "history": "history_",
    "feature_names": "feature_names_in_",
}
# A model whose centres were set by hand has no more than these.
_REQUIRED = {
    "KMeans": ("centers", "n_features"),
    "BalancedKMeans": ("centers", "n_features", "prices"),
    "BisectingKMeans": ("centers", "n_features", "tree"),
    "MiniBatchKMeans": ("centers", "n_features"),
    "ProductQuantizer": ("codebooks", "n_features"),
    "ResidualQuantizer": ("codebooks", "n_features"),
}
_RUNNING_MEANS = ("n_steps", "history", "generator", "counts", "means", "rounded_means", "rows_since_revival")
_STATE_WORDS = 624  # of the Mersenne Twister


def write_model(model: Any, path: FileOrName, *, features: "Features | None" = None, labels: bool = True) -> None:
    """Write a fitted model to `path`, whole or not at all. The estimators' `save` describes the options."""
    kind = type(model).__name__
    if kind not in _REQUIRED or not type(model).__module__.startswith("gpu_kmeans."):
        raise TypeError(f"Only gpu_kmeans' own {', '.join(_REQUIRED)} can be saved, not {type(model)}.")
    check_is_fitted(model)
    model._validate_params()
    model = _as_saved(model, features, labels)
    features = getattr(model, "features_", None)
    parameters = model.get_params(deep=False) | {"device": device_name(model.device)}
    if callable(parameters.get("init")):
        warn_user("A function cannot be saved, so the loaded model will have init='auto' for any refit.", UserWarning)
        parameters["init"] = "auto"
    elif not isinstance(parameters.get("init", ""), str):
        parameters["init"] = host_centers(parameters["init"], "init").astype(np.float64)
    for name in ("size_min", "size_max"):
        if hasattr(parameters.get(name), "__len__"):  # one for each cluster, in any kind of sequence
            parameters[name] = to_numpy(parameters[name]).tolist()
    fitted = {name: getattr(model, held) for name, held in _ENTRIES.items() if hasattr(model, held)}
    arrays: dict[str, np.ndarray] = {}
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "estimator": kind,
        "parameters": {name: _encode(value, name, arrays) for name, value in parameters.items()},
        "fitted": {name: _encode(value, name, arrays) for name, value in fitted.items()},
        "features": None if features is None else features.to_dict(),
    }
    write_archive(path, document, arrays)


def _as_saved(model: Any, features: "Features | None", labels: bool) -> Any:
    """A copy of the model on the host, checked as `load` will check it. Its centres may have been set by hand."""
    saved = object.__new__(type(model))
    vars(saved).update(vars(model))
    vars(saved).update({name: to_numpy(vars(model)[name]) for name in ("codebooks_", "prices_") if name in vars(model)})
    if not hasattr(saved, "codebooks_"):
        _prepare_centers(saved, features, labels)
    try:
        _check_parts(saved)
    except ValueError as error:
        raise ValueError(f"This model cannot be saved: {error}.") from None
    return saved


def _prepare_centers(saved: Any, features: "Features | None", labels: bool) -> None:
    """Bring the centres to the host, and drop what does not go with them."""
    saved.cluster_centers_ = host_centers(saved.cluster_centers_, "cluster_centers_")
    k, saved.n_features_in_ = saved.cluster_centers_.shape
    if features is not None:
        saved.features_ = features
    if hasattr(saved, "features_") and (count := len(saved.features_.names)) != saved.n_features_in_:
        raise ValueError(f"features describes {count} features; the model has {saved.n_features_in_}.")
    row_labels = vars(saved).pop("labels_", None)
    if labels and row_labels is not None and not is_dask(row_labels):
        row_labels = to_numpy(row_labels)
        if row_labels.max() < k:  # otherwise they belong to centres that have been replaced
            saved.labels_ = row_labels
    if hasattr(saved, "_means") and saved._means.shape != saved.cluster_centers_.shape:
        del saved._means, saved._counts, saved._published  # these too belong to replaced centres
    if type(saved).__name__ == "BisectingKMeans" and not hasattr(saved, "tree_"):
        raise ValueError("A BisectingKMeans needs the tree of a fit. Set centres by hand on a KMeans.")
    if type(saved).__name__ == "BalancedKMeans" and not hasattr(saved, "prices_"):
        raise ValueError("A BalancedKMeans needs the prices of a fit. Set centres by hand on a KMeans.")


def read_model(source: FileOrName, classes: Mapping[str, type], parameters: Mapping[str, Any]) -> Any:
    """The model in a file, as the one of `classes` that it names. `parameters` replace those that were saved."""
    path = name_of(source)
    with open_archive(source) as archive:
        document = archive.document()
        check_version(path, document, FORMAT, VERSION, "saved model")
        with entries_checked(path):
            model = _rebuild(document, archive, classes)
    if isinstance(getattr(model, "metric", None), _AbsentFunction) and "metric" not in parameters:
        raise ValueError(f"{path} was fitted with the function {model.metric} as its metric: give load metric=...")
    if "device" not in parameters:
        model._unpickled_on = model.device
    model.set_params(**parameters)._validate_params()
    return model


class _AbsentFunction(str):
    """The name of a function that a file could not hold."""


def _encode(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """`value` for JSON. Anything but a plain value or a list becomes an object whose one key says what it is."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | os.PathLike):
        return redacted(os.fspath(value))
    if isinstance(value, Tree):
        return {"tree": {part: _encode(array, f"{name}.{part}", arrays) for part, array in value._asdict().items()}}
    if isinstance(value, np.random.RandomState):
        if value.get_state(legacy=False)["bit_generator"] != "MT19937":
            value = np.random.RandomState(copy.deepcopy(value).randint(2**31))
        _, arrays[name], *rest = value.get_state()
        return {"random_state": [{"array": name}, *rest]}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"names": value.tolist()}
    if hasattr(value, "__dlpack__"):
        arrays[name] = to_numpy(value)
        return {"array": name}
    return {"function": getattr(value, "__qualname__", type(value).__name__)} if callable(value) else value


def _decode(value: Any, archive: Archive) -> Any:
    match value:
        case {"array": str(name)}:
            return archive.array(name)
        case {"tree": dict(parts)}:
            return Tree(**{part: _decode(parts[part], archive) for part in Tree._fields})
        case {"random_state": [words, int(position), int(has_gauss), float(gauss)]} if 0 <= position <= _STATE_WORDS:
            generator = np.random.RandomState(0)
            generator.set_state(("MT19937", _decode(words, archive), position, has_gauss, gauss))
            return generator
        case {"names": list(names)}:
            return np.array(names, object)
        case {"function": str(name)}:
            return _AbsentFunction(name)
        case dict():
            raise ValueError(f"it has an entry of the unknown form {list(value)}")
    return value


def _rebuild(document: dict[str, Any], archive: Archive, classes: Mapping[str, type]) -> Any:
    kind, fitted = document["estimator"], document["fitted"]
    if kind not in classes:
        raise ValueError(f"it names the unknown estimator {kind!r}")
    parameters = {name: _decode(value, archive) for name, value in document["parameters"].items()}
    metric = parameters.pop("metric") if isinstance(parameters.get("metric"), _AbsentFunction) else None
    model = classes[kind](**parameters)
    model._validate_params()
    if metric:
        model.metric = metric
    required = _REQUIRED[kind] + (_RUNNING_MEANS if "counts" in fitted else ())
    for name, held in _ENTRIES.items():
        if name in fitted or name in required:
            setattr(model, held, _decode(fitted[name], archive))
    if document["features"] is not None:
        from gpu_kmeans.features import Features  # brings in Arrow, which only tables need

        model.features_ = Features.from_dict(document["features"])
    _check_parts(model)
    return model


def _check_parts(model: Any) -> None:
    """Raise unless the parts fit each other. Kernels index by their shapes without checking bounds."""
    d, kind = model.n_features_in_, type(model).__name__
    if "codebooks" in _REQUIRED[kind]:
        centers, name = model.codebooks_, "codebooks"
        n_parts = len(centers) if kind == "ProductQuantizer" else 1
        _require(centers.ndim == 3 and n_parts * centers.shape[2] == d, name)
    else:
        centers, name = model.cluster_centers_, "centres"
        _require(centers.shape[1:] == (d,), name)
    k = centers.shape[-2]
    _require(centers.size > 0 and centers.dtype in (np.float32, np.float64) and np.isfinite(centers).all(), name)
    _require(len(getattr(model, "feature_names_in_", range(d))) == d, "feature names")
    if hasattr(model, "prices_"):
        prices = model.prices_
        _require(
            prices.shape == centers.shape[:-1] and prices.dtype.kind == "f" and np.isfinite(prices).all(), "prices"
        )
    if hasattr(model, "labels_"):
        labels = model.labels_
        _require(labels.dtype.kind == "i" and labels.ndim == 1 and 0 <= labels.min() <= labels.max() < k, "labels")
    if hasattr(model, "features_"):
        features = model.features_
        _require(len(features.columns) == len(features.widths), "columns")
        _require(sum(features.widths) == len(features.means) == len(features.scales or range(d)) == d, "columns")
    if hasattr(model, "_counts"):
        _require(model._counts.shape == (k,) and model._means.shape == model._published.shape == (k, d), "means")
        _require(np.isfinite(model._means).all() and (model._counts >= 0).all(), "means")
    if hasattr(model, "tree_"):
        tree, n_nodes = model.tree_, 2 * k - 1
        _require(all(len(part) == n_nodes for part in tree) and tree.centers.shape == (n_nodes, d), "tree's nodes")
        _require(all(np.isfinite(part).all() for part in tree), "tree's nodes")
        splits = tree.splits()
        linked = np.array_equal(tree.children[splits], np.arange(1, n_nodes).reshape(-1, 2))
        _require(linked and (splits < tree.children[splits, 0]).all(), "tree's links")
        _require(np.array_equal(tree.labels, leaf_labels(tree.children)), "tree's leaves")
        _require(np.array_equal(tree.centers[tree.leaves()], centers), "tree's centres")


def _require(sound: Any, part: str) -> None:
    if not sound:
        raise ValueError(f"its {part} do not fit the rest of the model")
