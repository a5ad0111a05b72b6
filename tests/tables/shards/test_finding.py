"""Numbers in the names of shards sort as numbers, so that labels line up with the rows."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans import KMeans, open_shards
from gpu_kmeans.cli import main
from gpu_kmeans.files.paths import natural_sorted
from gpu_kmeans.storage import checkpoint, fingerprint

X = np.random.default_rng(0).normal(size=(60, 2))
NUMBERS = list(range(1, 13))
AS_TEXT = sorted(NUMBERS, key=str)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for number, rows in zip(NUMBERS, np.split(X, 12), strict=True):
        np.save(tmp_path / "in" / f"part-{number}.npy", rows)
    return tmp_path / "in"


def test_numbers_sort_as_numbers_in_every_part_of_a_path():
    names = ["2.npy", "10.npy", "a/09.npy", "a/9.npy", "a/10.npy", "a.npy", "d=2/p-10.npy", "d=10/p-2.npy"]
    assert natural_sorted(map(Path, reversed(names))) == list(map(Path, names))


def test_folders_and_globs_are_sorted_and_lists_are_not(folder):
    assert_array_equal(open_shards(folder)[:], X)
    assert_array_equal(open_shards(folder / "part-*.npy")[:], X)
    assert_array_equal(open_shards([folder / "part-10.npy", folder / "part-2.npy"])[:], X[np.r_[45:50, 5:10]])


@pytest.mark.parametrize(
    ("given", "options", "read"),
    [
        (AS_TEXT, [], NUMBERS),
        ([10, 11, 12, *range(1, 10)], [], NUMBERS),  # as in an English locale
        (AS_TEXT, ["--keep-order"], AS_TEXT),
        (NUMBERS[::-1], [], NUMBERS[::-1]),
        ([10, 2], [], [10, 2]),
    ],
)
def test_a_glob_that_the_shell_expanded_is_sorted_too(folder, tmp_path, given, options, read):
    names = [str(folder / f"part-{number}.npy") for number in given]
    assert main(["fit", *names, "-k", "3", "--out", str(tmp_path / "labels.npy"), *options]) == 0
    rows = X.reshape(12, 5, 2)[np.array(read) - 1].reshape(-1, 2)
    assert_array_equal(np.load(tmp_path / "labels.npy"), KMeans(3, random_state=0).fit(rows).labels_)


def test_a_checkpoint_in_text_order_says_how_to_go_on(folder, tmp_path, monkeypatch):
    as_text = sorted(folder.iterdir())
    model = KMeans(3, random_state=0, checkpoint=tmp_path / "run")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(fingerprint, "ORDER_FACT", "a fact that is not compared")
        earlier_release.setattr(checkpoint.Checkpoint, "finish", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            model.fit(as_text)
    with pytest.raises(ValueError, match=r"sorted\(glob\.glob.*--keep-order"):
        model.fit(folder)
    assert_array_equal(model.fit(as_text).cluster_centers_, KMeans(3, random_state=0).fit(as_text).cluster_centers_)
