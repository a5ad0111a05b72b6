"""A file that is rewritten under a command never gives a model of other rows."""

import json
import os

import numpy as np
import pytest

from gpu_kmeans import KMeans
from tests.oracle import col

X = np.tile(col([0.5, 1.5, 8.5, 9.5]), (5000, 2))


def test_a_file_that_changes_while_it_is_read_stops(mistake, monkeypatch):
    np.save("x.npy", X)
    os.utime("x.npy", (0, 0))
    load = np.load

    def load_and_rewrite(*arguments, **options):
        rows = load(*arguments, **options)
        np.save("x.npy", -X)
        return rows

    monkeypatch.setattr(np, "load", load_and_rewrite)
    assert "x.npy: it has changed since it was opened" in mistake("fit x.npy -k 2")


@pytest.mark.parametrize("rewritten", [-X, X[:1]], ids=["same size", "shorter"])
def test_a_change_after_the_reading_does_not_reach_the_fit(run, monkeypatch, rewritten):
    np.save("x.npy", X)
    fit = KMeans.fit

    def rewrite_and_fit(*arguments, **options):
        np.save("x.npy", rewritten)
        return fit(*arguments, **options)

    monkeypatch.setattr(KMeans, "fit", rewrite_and_fit)
    assert sorted(json.loads(run("fit x.npy -k 2 --json").out)["centers"]) == [[1, 1], [9, 9]]
