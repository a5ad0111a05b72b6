"""Checkpoints in a bucket, where there is no lock and no rename."""

import os
import random
import tempfile
import time

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from sklearn.base import clone

from benchmarks.s3_server import pointed_at
from gpu_kmeans import KMeans
from gpu_kmeans.datasets import placement
from gpu_kmeans.datasets.lloyd_state import BaseLloydState
from gpu_kmeans.files.paths import as_path
from gpu_kmeans.storage import checkpoint
from gpu_kmeans.storage.checkpoint_folder import NAME, CheckpointFolder, InUseError
from tests.storage.conftest import bits, rows
from tests.storage.test_kills import fit_saving_often
from tests.stores.test_reading import content, put_shards

X = rows(1500, 12)
MODEL = KMeans(8, n_init=1, init="random", algorithm="lloyd", max_iter=8, tol=0, random_state=0)


def latest(folder):
    return checkpoint._read(CheckpointFolder(as_path(folder)).latest)


def on_a_new_machine(pipe, endpoint, disk, model, url, n_saves):
    tempfile.tempdir = disk
    with pointed_at(endpoint):
        fit_saving_often(pipe, model, url, n_saves)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_killed_fit_resumes_on_a_new_machine(s3, s3_endpoint, start, tmp_path, monkeypatch):
    for name in ("HOST_WINDOW_BYTES", "LEAST_WINDOW_BYTES"):
        monkeypatch.setattr(placement, name, 16_000)
    url, folder = put_shards(s3, "npy", X), f"{s3.url}/run"
    model = clone(MODEL).set_params(memory_limit=250_000)
    unbroken = bits(model.fit(url))
    reached = []
    for n_saves in (8, 20, 10**9):  # the last one finishes
        disk = tempfile.mkdtemp(dir=tmp_path)
        child = start(on_a_new_machine, s3_endpoint, disk, clone(model).set_params(checkpoint=folder), url, n_saves)
        time.sleep(random.uniform(0, 0.03))
        child.kill()
        child.join()
        reached.append(latest(folder))
    assert [content["result"] is None for content in reached] == [True, True, False]
    steps = [len(content["stages"][-1]["state"].get("steps", ())) for content in reached[:2]]
    assert steps[0] < steps[1]
    assert bits(model.set_params(checkpoint=folder).fit(url)) == unbroken
    assert len([name for name in s3.names() if name.startswith(f"run/{NAME}")]) == 1


@pytest.fixture
def at_iteration(monkeypatch):
    """Call a function in that iteration, counted from now."""

    def arrange(number, action):
        calls, update = [], BaseLloydState.update

        def counted(*arguments):
            calls.append(None)
            if len(calls) == number:
                action()
            return update(*arguments)

        monkeypatch.setattr(BaseLloydState, "update", counted)
        return calls

    return arrange


def interrupt():
    raise KeyboardInterrupt


def test_untouched_shards_are_not_read_again_and_changed_ones_are_refused(bucket, fetched, small_ranges):
    url, model = put_shards(bucket, "npy", X), clone(MODEL).set_params(checkpoint=f"{bucket.url}/run")
    expected = bits(model.fit(url))
    fetched.clear()
    assert bits(model.fit(url)) == expected
    assert {start for name, start, _ in fetched if name.startswith("part")} == {0}
    bucket.put("data/part-2.npy", content(np.save, X[:500]))
    with pytest.raises(ValueError, match="X holds other values"):
        model.fit(url)


def test_a_checkpoint_is_found_in_a_folder_with_brackets(bucket, at_iteration):
    model = clone(MODEL).set_params(checkpoint=f"{bucket.url}/run[k=8]")
    expected = bits(model.fit(X))
    iterations = at_iteration(0, None)
    assert bits(model.fit(X)) == expected
    assert not iterations
    assert len(bucket.names()) == 1


def test_of_two_fits_the_one_that_is_overtaken_stops(bucket, always_saving, at_iteration):
    expected, model = bits(clone(MODEL).fit(X)), clone(MODEL).set_params(checkpoint=f"{bucket.url}/run")
    second = clone(model)
    at_iteration(3, lambda: second.fit(X))
    with pytest.raises(RuntimeError, match="another fit is using"):
        model.fit(X)
    assert bits(second) == bits(model.fit(X)) == expected
    assert len(bucket.names()) == 1


def test_a_fit_that_is_overtaken_at_its_end_keeps_its_result(memory, at_iteration, monkeypatch):
    monkeypatch.setattr(checkpoint, "LEAST_SECONDS", np.inf)
    expected, model = bits(clone(MODEL).fit(X)), clone(MODEL).set_params(checkpoint=f"{memory.url}/run")
    at_iteration(3, lambda: clone(model).fit(X))
    with pytest.warns(RuntimeWarning, match="another fit is using"):
        assert bits(model.fit(X)) == expected


def test_two_saves_at_once_leave_one_fit_going(memory):
    folders = [CheckpointFolder(as_path(memory.url), numbered=True) for _ in range(2)]
    with folders[0].saving() as first, folders[1].saving() as second:
        for path in (first, second):
            checkpoint.write_archive(path, {}, {})
    loser, winner = sorted(folders, key=lambda folder: folder.latest.name)
    with pytest.raises(InUseError), loser.saving():
        pass
    with winner.saving() as path:
        checkpoint.write_archive(path, {}, {})
    assert memory.names() == [path.name]


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_save_that_a_kill_cut_short_on_a_mount_is_passed_over(kept, mount, always_saving, at_iteration):
    expected, model = bits(clone(MODEL).fit(X)), clone(MODEL).set_params(checkpoint=mount)
    (mount / f"{NAME}.00000001-ffffffff").write_bytes(b"PK")  # the very first save
    calls = at_iteration(5, interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    (save,) = mount.iterdir()
    whole, number = save.read_bytes(), int(save.suffix[1:9])
    (mount / f"{NAME}.{number + 1:08}-ffffffff").write_bytes(whole[: int(kept * len(whole))])
    assert bits(model.fit(X)) == expected
    assert len(calls) <= MODEL.max_iter + 1
    (save,) = mount.iterdir()
    save.write_bytes(whole[:-30])  # no kill does this to the only save
    with pytest.raises(ValueError, match="is damaged"):
        model.fit(X)


def test_a_checkpoint_moves_between_a_disk_and_a_bucket(memory, tmp_path, at_iteration):
    expected, model = bits(clone(MODEL).fit(X)), clone(MODEL)
    at_iteration(3, interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint=tmp_path / "a").fit(X)
    calls = at_iteration(3, interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint=memory.put_folder(tmp_path / "a", "run")).fit(X)
    memory.system.get(f"{memory.name}/run", str(tmp_path / "b"), recursive=True)
    assert bits(model.set_params(checkpoint=tmp_path / "b").fit(X)) == expected
    assert len(calls) < MODEL.max_iter
    assert sorted(os.listdir(tmp_path / "b")) == [NAME, f"{NAME}.lock"]


def test_a_store_that_fails_costs_saves_and_not_the_fit(memory, always_saving, at_iteration, monkeypatch):
    def fail(*_):
        raise ConnectionResetError

    expected, model = bits(clone(MODEL).fit(X)), clone(MODEL).set_params(checkpoint=f"{memory.url}/run")
    with monkeypatch.context() as patch:
        at_iteration(3, lambda: patch.setattr(MemoryFileSystem, "put_file", fail))
        with pytest.warns(RuntimeWarning, match="Could not save memory://"):
            assert bits(model.fit(X)) == expected
    assert latest(model.checkpoint)["result"] is None
    assert bits(model.fit(X)) == expected


def test_a_store_that_cannot_be_read_does_not_start_the_fit_again(memory, monkeypatch):
    def fail(*_, **__):
        raise ConnectionResetError

    model = clone(MODEL).set_params(checkpoint=f"{memory.url}/run").fit(X)
    before = memory.names()
    monkeypatch.setattr(MemoryFileSystem, "cat_file", fail)
    with pytest.raises(OSError, match="keeps failing"):
        model.fit(X)
    assert memory.names() == before
