"""A checkpoint serves only its own fit, and whatever happens to its folder does no harm."""

import errno
import json
import os
import shutil
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone

import gpu_kmeans
from gpu_kmeans import BisectingKMeans, KMeans
from gpu_kmeans.datasets.checksums import array_checksums
from gpu_kmeans.storage import checkpoint, checkpoint_folder, fingerprint
from gpu_kmeans.storage.checkpoint_folder import NAME, claimed
from gpu_kmeans.tables.shards.npy import NpyShard
from gpu_kmeans.tables.shards.opening import open_shards
from tests.conftest import running_on
from tests.datasets.conftest import write_shards
from tests.storage.conftest import bits, rows

X = rows(101)


@pytest.fixture
def model(tmp_path):
    return KMeans(3, n_init=1, random_state=0, checkpoint=tmp_path / "run")


@pytest.fixture
def refusal(model):
    """The message that a fit is refused with, which must leave the checkpoint alone."""

    def refusal(other, data, **options):
        path = model.checkpoint / NAME
        before = path.read_bytes()
        with pytest.raises(ValueError, match=r"delete .*gain|again, delete") as caught:
            other.fit(data, **options)
        assert path.read_bytes() == before
        return str(caught.value)

    return refusal


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"n_clusters": 4, "tol": 0}, "n_clusters was 3 and is now 4; tol was 0.0001 and is now 0"),
        ({"random_state": None}, "random_state was 0 and is now None"),
        ({"init": X[:3]}, "init was 'auto' and is now an array"),
        ({"metric": "cosine"}, "metric was 'euclidean' and is now 'cosine'"),
        ({"max_iter": 301}, "max_iter was 300 and is now 301"),
    ],
)
def test_other_parameters_are_named(model, refusal, change, words):
    assert words in refusal(clone(model.fit(X)).set_params(**change), X)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("init", X[:3], X[1:4]),
        ("random_state", np.random.RandomState(0), np.random.RandomState(1)),
        ("metric", lambda a, b: abs(a[:, None] - b).sum(axis=2), lambda a, b: abs(a[:, None] - b).max(axis=2)),
    ],
)
def test_parameters_that_look_alike_are_told_apart(model, refusal, name, first, second):
    clone(model.set_params(**{name: first})).fit(X)
    assert f"{name} was" in refusal(model.set_params(**{name: second}), X)


def test_the_same_values_in_another_form_are_accepted(model):
    first = bits(model.set_params(init=X[:3], tol=0).fit(X))
    again = model.set_params(init=X[:3].tolist(), tol=0.0, n_clusters=np.int64(3), verbose=0, copy_x=False)
    assert bits(again.set_params(checkpoint=str(model.checkpoint)).fit(np.asfortranarray(X))) == first


def test_other_shapes_types_weights_and_estimators_are_named(model, refusal):
    model.fit(X, sample_weight=np.arange(101))
    weights = {"sample_weight": np.arange(101)}
    assert "the shape of X was 101 x 3 and is now 101 x 2" in refusal(model, X[:, :2], **weights)
    assert "the type of X was float32 and is now float64" in refusal(model, X.astype(float), **weights)
    assert "sample_weight was an array" in refusal(model, X)
    assert "sample_weight was an array" in refusal(model, X, sample_weight=np.arange(101)[::-1])
    other = BisectingKMeans(3, checkpoint=model.checkpoint)
    assert "the estimator was KMeans and is now BisectingKMeans" in refusal(other, X, **weights)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, lambda rows: [rows[:40], rows[40:]]])
def test_one_bit_a_swap_or_two_signs_are_noticed(model, refusal, form):
    model.fit(form(X))
    nudged, swapped, flipped = X.copy(), X[[1, 0, *range(2, 101)]], X.copy()
    nudged[-1, -1] = np.nextafter(nudged[-1, -1], np.inf)
    flipped[[3, 5], 0] *= -1
    for changed in (nudged, swapped, flipped):
        assert "X holds other values" in refusal(model, form(changed))


def test_the_changed_rows_are_located(model, refusal):
    large = np.zeros((70_000, 64), np.uint8)
    large[:3, 0] = 1, 2, 3
    model.set_params(max_iter=1).fit(large)
    large[40_000, 7] = 1
    assert "first between row 32,768 and row 49,151" in refusal(model, large)


@pytest.mark.parametrize("array", [X, X.astype("f2"), (X * 9).astype("i1"), np.arange(300_000.0)[None]])
def test_a_device_gives_the_hosts_checksums(array):
    with running_on("fake-arrays"):
        import cupy

        np.testing.assert_array_equal(array_checksums(cupy, cupy.asarray(array)), array_checksums(np, array))


def test_unchanged_shards_are_not_read_and_copies_are_compared(model, refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "SETTLING_SECONDS", -1)
    (tmp_path / "first").mkdir()
    paths = write_shards(tmp_path / "first", X, [30, 30])
    first, reads, read = bits(model.fit(paths)), [], NpyShard.read_into
    monkeypatch.setattr(NpyShard, "read_into", lambda *given: reads.append(1) or read(*given))
    assert bits(model.fit(paths)) == first
    assert not reads

    copies = shutil.copytree(tmp_path / "first", tmp_path / "second")
    assert bits(model.fit(copies)) == first
    assert reads
    reads.clear()
    model.fit(copies)
    assert not reads

    path = copies / paths[2].name
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # for the tick that SETTLING_SECONDS would cover
        np.save(path, X[30:] + 1)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert f"of {path})" in refusal(model, copies)


def test_fresh_files_are_always_read(model, tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "SETTLING_SECONDS", 3600)
    paths, reads, read = write_shards(tmp_path, X, [30]), [], NpyShard.read_into
    model.fit(paths)
    monkeypatch.setattr(NpyShard, "read_into", lambda *given: reads.append(1) or read(*given))
    model.fit(paths)
    assert reads


def test_other_columns_of_the_same_files_are_refused(model, refusal, tmp_path, monkeypatch):
    import pyarrow.parquet

    monkeypatch.setattr(fingerprint, "SETTLING_SECONDS", -1)
    pyarrow.parquet.write_table(pyarrow.table(dict(zip("abc", X.T, strict=True))), path := tmp_path / "rows.parquet")
    model.fit(open_shards(path, columns=["a", "b"]))
    assert "X holds other values" in refusal(model, open_shards(path, columns=["a", "c"]))


def test_damage_is_reported_or_harmless(model, snapshots):
    expected, path = bits(model.fit(X)), model.checkpoint / NAME
    whole, refused = snapshots[2], 0
    for at in range(0, len(whole), len(whole) // 40):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            try:
                found = bits(model.fit(X))
            except ValueError as error:
                refused += str(path) in str(error) and "delete that file" in str(error) and path.read_bytes() == damaged
            else:
                assert found == expected
    assert refused > 70


def test_a_newer_format_or_another_file_is_refused(model, refusal):
    path = model.fit(X).checkpoint / NAME
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.json", json.dumps({"format": checkpoint.FORMAT, "version": 2, "written_by": "9.0"}))
    assert "format version 2, from gpu-kmeans 9.0" in refusal(model, X)
    model.save(path)
    assert "is not a checkpoint" in refusal(model, X)
    path.write_text("my notes")
    assert "is not a checkpoint" in refusal(model, X)


def test_other_files_are_left_alone_and_nothing_else_is_left(model):
    model.checkpoint.mkdir()
    theirs = {"notes.txt", "model.json", "old.tmp", ".gpu-kmeans-00000000-0123456789ab.tmp"}
    for name in theirs:
        (model.checkpoint / name).write_text(name)
    model.fit(X)
    assert {path.name for path in model.checkpoint.iterdir()} == theirs | {NAME, f"{NAME}.lock"}
    assert all((model.checkpoint / name).read_text() == name for name in theirs)


def test_a_second_fit_on_the_folder_is_refused(model):
    with claimed(model.checkpoint), pytest.raises(RuntimeError, match="another fit is using"):
        model.fit(X)
    model.fit(X)


def test_a_file_system_without_locks_gets_a_warning(model, monkeypatch):
    def refuse(descriptor, wanted):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(checkpoint_folder, "_lock", refuse)
    with pytest.warns(UserWarning, match="cannot be locked"):
        model.fit(X)


def test_a_folder_that_cannot_be_had_is_refused(model, tmp_path):
    (tmp_path / "file").touch()
    for folder, words in [(tmp_path / "file", "it is a file"), ("", "must name a folder"), (True, "'checkpoint'")]:
        with pytest.raises(ValueError, match=words):
            model.set_params(checkpoint=folder).fit(X)


def test_a_full_disk_keeps_the_last_checkpoint_and_the_fit(model, snapshots, monkeypatch):
    expected, write = bits(clone(model).set_params(checkpoint=None).fit(X)), np.lib.format.write_array

    def fill(stream, array, **options):
        write(stream, array, **options)
        if len(snapshots) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np.lib.format, "write_array", fill)
        with pytest.warns(RuntimeWarning, match="No space left on device") as caught:
            assert bits(model.fit(X)) == expected
    assert len(caught) == 1
    assert (model.checkpoint / NAME).read_bytes() == snapshots[2]
    assert len(list(model.checkpoint.iterdir())) == 2
    assert bits(model.fit(X)) == expected


def test_the_data_is_on_disk_before_it_gets_the_name(model, monkeypatch):
    named = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: named.append((model.checkpoint / NAME).exists()))
    model.fit(X)
    assert named[:2] == [False, True]


def test_a_fitted_model_is_saved_and_used_without_its_folder(model, tmp_path):
    model.fit(X).save(tmp_path / "model")
    shutil.rmtree(model.checkpoint)
    np.testing.assert_array_equal(gpu_kmeans.load(tmp_path / "model").predict(X), model.labels_)
    assert not model.checkpoint.exists()


STORED_ROWS = (np.arange(240.0).reshape(80, 3) ** 2 % 37).astype(np.float32)
STORED = {
    "kmeans-1": KMeans(3, n_init=2, init="random", algorithm="breathing", tol=0.01),
    "bisecting-1": BisectingKMeans(5, n_init=2, init="random"),
    "finished-1": BisectingKMeans(5),
}


@pytest.mark.parametrize("name", STORED)
def test_checkpoints_of_earlier_releases_open(name, resume):
    """These files are never rewritten. They had no seed, so only what they hold can give these results."""
    folder = Path(__file__).parent / "stored"
    model = resume(clone(STORED[name]), (folder / f"{name}.checkpoint").read_bytes(), STORED_ROWS)
    expected = json.loads((folder / "expected.json").read_text())[name]
    assert "".join(map(str, model.labels_)) == expected["labels"]
    assert model.inertia_ == pytest.approx(expected["inertia"], rel=1e-12)


@pytest.mark.parametrize("url", [Path("s3://bucket/run"), "dbfs:/run", Path("cache::gs://b")])
def test_a_url_is_not_taken_for_a_local_folder(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="it is a URL"):
        KMeans(3, checkpoint=url).fit(X)
    assert not list(tmp_path.iterdir())


def minkowski(rows, centers, power=1):
    return (abs(rows[:, None] - centers) ** power).sum(axis=2) ** (1 / power)


def stretched(factors):
    return lambda rows, centers: minkowski(rows * factors, centers * factors)


@pytest.mark.parametrize(
    "make",
    [lambda value: partial(minkowski, power=value), stretched, lambda value: stretched(np.array([1, 1, value]))],
)
def test_a_metric_that_holds_other_values_is_another_fit(model, refusal, make):
    expected = bits(model.set_params(metric=make(2)).fit(X))
    assert "the code and values of metric" in refusal(clone(model).set_params(metric=make(3)), X)
    assert bits(clone(model).set_params(metric=make(2)).fit(X)) == expected
