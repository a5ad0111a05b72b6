"""Saved models: whole, safe to open, and readable by every later release."""

import io
import json
import pickle
import tracemalloc
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from sklearn.exceptions import NotFittedError

from gpu_kmeans import BisectingKMeans, KMeans, MiniBatchKMeans, load
from gpu_kmeans.segmentation import segment
from gpu_kmeans.storage.model_file import write_model
from tests.conftest import running_on
from tests.oracle import blobs, col

ESTIMATORS = [KMeans, BisectingKMeans, MiniBatchKMeans]
# Written by release 0.1.0 from the rows 0, 2, 10, 14, 40, 46 of a column "x". Never write them again.
SAVED = Path(__file__).parent / "saved"
X = blobs(60, 3, 3, np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.kmeans"


def edited(path, change=lambda document: None, **arrays):
    """The kept bisecting model, with sound checksums around changed contents."""
    with zipfile.ZipFile(SAVED / "bisecting-1.kmeans") as source:
        members = {name: source.read(name) for name in source.namelist()}
    change(document := json.loads(members["model.json"]))
    members["model.json"] = json.dumps(document)
    for name, array in arrays.items():
        np.save(stream := io.BytesIO(), array)
        members[f"{name}.npy"] = stream.getvalue()
    with zipfile.ZipFile(path, "w") as target:
        for name, content in members.items():
            target.writestr(name, content)
    return path


def state(model):
    held = {name: value for name, value in vars(model).items() if name != "_unpickled_on"}
    return {name: getattr(value, "get_state", lambda v=value: v)() for name, value in held.items()}


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_attribute_comes_back(estimator, metric, path):
    frame = pd.DataFrame(X, columns=["a", "größe", "c"])
    model = estimator(np.int64(3), metric=metric, random_state=np.random.RandomState(4)).fit(frame)
    model.save(path)
    loaded = load(path)
    assert type(loaded) is estimator
    np.testing.assert_equal(state(loaded), state(model))
    assert loaded.cluster_centers_.dtype == np.float32
    np.testing.assert_array_equal(loaded.predict(frame), model.labels_)
    written = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == written


def test_a_loaded_model_goes_on_with_partial_fit(path):
    model = MiniBatchKMeans(3, reassignment_ratio=0.9, random_state=0).partial_fit(X[:20])
    model.save(path)
    np.testing.assert_equal(state(load(path).partial_fit(X[20:])), state(model.partial_fit(X[20:])))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_model_from_a_gpu_predicts_without_cupy(estimator, path):
    with running_on("fake-arrays") as device:
        import cupy

        model = estimator(3, device=device, random_state=0).fit(cupy.asarray(X))
        model.save(path)
        labels = model.labels_.get()
    with running_on("numpy"), mock.patch.dict("sys.modules", cupy=None):
        loaded = load(path)
        assert (loaded.device, loaded.device_) == ("cuda", "cuda:0")
        np.testing.assert_array_equal(loaded.predict(X), labels)
        with pytest.raises(RuntimeError, match="cannot be used"):
            load(path, device="cuda").predict(X)


def test_the_columns_and_scaling_of_a_table_come_back(path):
    frame = pd.DataFrame({"age": [20.5, 22, 60, 64], "pay": [1e3, 2e3, 8e3, 9e3]})
    found = segment(frame, 2, scale=True)
    found.model.save(path, features=found.prepared.features, labels=False)
    load(path).save(path)
    loaded = load(path)
    assert loaded.features_ == found.prepared.features
    assert not hasattr(loaded, "labels_")
    np.testing.assert_array_equal(loaded.predict(frame[["pay", "age"]]), found.labels)
    with pytest.raises(ValueError, match="describes 2 features; the model has 3"):
        KMeans(2).fit(X).save(path, features=loaded.features_)


def test_functions_are_not_saved(path):
    def city_blocks(rows, centers):
        return abs(rows[:, None] - centers).sum(axis=2)

    model = KMeans(2, init=lambda rows, k, random_state: rows[:k], metric=city_blocks).fit(X)
    with pytest.warns(UserWarning, match="init='auto'"):
        model.save(path)
    with pytest.raises(ValueError, match="city_blocks as its metric"):
        load(path)
    loaded = load(path, metric=city_blocks)
    assert loaded.init == "auto"
    np.testing.assert_array_equal(loaded.transform(X), model.transform(X))


def test_starting_centres_and_any_kind_of_random_state(path):
    KMeans(2, init=X[:2].tolist(), random_state=np.random.RandomState(np.random.PCG64(0))).fit(X).save(path)
    np.testing.assert_array_equal(load(path).init, X[:2])
    assert isinstance(load(path).random_state, np.random.RandomState)


@pytest.mark.parametrize("name", ["kmeans", "bisecting", "minibatch"])
def test_files_of_format_1_still_open(name):
    model = load(SAVED / f"{name}-1.kmeans")
    np.testing.assert_allclose(model.cluster_centers_[model.predict(col([3, 9, 99]))], col([1, 12, 43]))
    assert model.inertia_ == pytest.approx(28)
    if name == "kmeans":
        assert (model.features_.columns, model.history_[-1]["sse"]) == (("x",), 28)
    elif name == "bisecting":
        assert sorted(model.cut(2).cluster_centers_[:, 0]) == [6.5, 43]
    else:
        assert sorted(model.partial_fit(col([4])).cluster_centers_[:, 0]) == pytest.approx([2, 12, 43])


def test_a_failed_save_leaves_the_old_file(path):
    path.write_bytes(b"old")
    with (
        mock.patch.object(np.lib.format, "write_array", side_effect=OSError("full")),
        pytest.raises(OSError, match="full"),
    ):
        KMeans(2).fit(X).save(path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")


def test_what_cannot_be_saved(path):
    with pytest.raises(NotFittedError):
        KMeans().save(path)
    with pytest.raises(TypeError, match="Only gpu_kmeans' own"):
        write_model(sklearn.cluster.KMeans(), path)
    with pytest.raises(ValueError, match="there is no folder"):
        KMeans(2).fit(X).save(path / "model")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"x,y\n1,2\n", "not written by save"),
        (pickle.dumps([1]), "looks like a pickle"),
        (b"PK\x03\x04 and no more", "is damaged: its end is missing"),
    ],
)
def test_other_files_are_named_for_what_they_are(content, message, path):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_any_damaged_byte_is_reported_or_harmless(path):
    source = SAVED / "bisecting-1.kmeans"
    content, expected, refusals = source.read_bytes(), state(load(source)), []
    for at in range(0, len(content), 5):
        path.write_bytes(content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :])
        try:
            loaded = load(path)
        except ValueError as error:
            refusals.append(str(error))
        else:
            np.testing.assert_equal(state(loaded), expected)
    assert refusals
    assert all(each.startswith((f"{path} is damaged", f"{path} is not a saved model")) for each in refusals)


@pytest.mark.parametrize(
    ("change", "arrays", "message"),
    [
        (lambda file: file.update(version=2, written_by="9.1"), {}, "version 2, from gpu-kmeans 9.1.*upgrade"),
        (lambda file: file.update(format="other"), {}, "another program"),
        (lambda file: file.update(estimator="load"), {}, "unknown estimator"),
        (lambda file: file["fitted"].pop("tree"), {}, "no entry 'tree'"),
        (lambda file: file["parameters"].update(n_clusters=-1), {}, "damaged: The 'n_clusters' parameter"),
        (len, {"centers": np.zeros((3, 2))}, "its centres do not fit"),
        (len, {"centers": col([1, np.nan, 3])}, "its centres do not fit"),
        (len, {"centers": np.array([None])}, "damaged: centers.npy holds object values"),
        (len, {"tree.sse": np.full(5, np.nan)}, "its tree's nodes do not fit"),
        (len, {"labels": np.array([3])}, "its labels do not fit"),
        (len, {"tree.children": np.zeros((5, 2), int)}, "its tree's links do not fit"),
    ],
)
def test_newer_and_edited_files_are_refused(change, arrays, message, path):
    with pytest.raises(ValueError, match=message):
        load(edited(path, change, **arrays))


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize("centers", [X[:4], X[:4].tolist(), np.arange(12).reshape(4, 3)])
@pytest.mark.parametrize("was_fitted", [False, True])
def test_centres_that_were_set_by_hand(estimator, centers, was_fitted, path):
    model = estimator(6).fit(X) if was_fitted else estimator(4)
    model.cluster_centers_ = centers
    model.save(path)
    nearest = ((X[:, None] - np.array(centers)) ** 2).sum(axis=2).argmin(axis=1)
    for each in (model, load(path)):
        np.testing.assert_array_equal(each.predict(X), nearest)
        with pytest.raises(ValueError, match="features"):
            each.predict(X[:, :2])


def test_centres_that_cannot_be_used_are_refused_before_saving(path):
    for model, centers, message in [
        (KMeans(2), [[np.nan], [1]], "contains NaN"),
        (BisectingKMeans(2), X[:2], "needs the tree"),
        (BisectingKMeans(2).fit(X), X[:2], "tree's centres"),
    ]:
        model.cluster_centers_ = centers
        with pytest.raises(ValueError, match=message):
            model.save(path)
    with pytest.raises(ValueError, match="labels rows by its tree"):
        model.predict(X)
    assert not path.exists()


def npy_header(shape, dtype="<f8"):
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "start", "padding", "method"),
    [
        ("model.json", None, b" ", zipfile.ZIP_DEFLATED),
        ("centers.npy", None, b"\0", zipfile.ZIP_DEFLATED),
        ("labels.npy", None, b"\0", zipfile.ZIP_DEFLATED),
        ("centers.npy", npy_header((1 << 22, 1)), b"\0", zipfile.ZIP_DEFLATED),
        ("centers.npy", npy_header((1 << 40, 1)), b"", zipfile.ZIP_STORED),
        ("labels.npy", npy_header((1 << 40,), "<i4"), b"", zipfile.ZIP_DEFLATED),
        ("centers.npy", None, b"", zipfile.ZIP_LZMA),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_member_that_would_take_much_memory_is_not_read(name, start, padding, method, path):
    with zipfile.ZipFile(SAVED / "bisecting-1.kmeans") as source, zipfile.ZipFile(path, "w") as target:
        for other in set(source.namelist()) - {name}:
            target.writestr(other, source.read(other))
        target.writestr(name, (start or source.read(name)) + padding * (1 << 25), method)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"is damaged: {name}"):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 22
    finally:
        tracemalloc.stop()


def test_a_document_that_packs_very_well_comes_back(path):
    model = KMeans(1).fit(X)
    model.history_ *= 100_000
    model.save(path)
    assert load(path).history_ == model.history_


def test_running_means_that_are_no_numbers_are_not_saved(path):
    model = MiniBatchKMeans(2).fit(X)
    model._means = np.full_like(model._means, np.nan)
    with pytest.raises(ValueError, match="its means do not fit"):
        model.save(path)


def test_labels_that_pack_very_well_come_back(path):
    model = KMeans(1).fit(X)
    model.labels_ = np.zeros(1 << 23, np.int32)
    model.save(path)
    assert len(load(path).labels_) == 1 << 23
