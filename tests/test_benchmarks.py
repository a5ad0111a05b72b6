"""The benchmark runs, and its judge can tell right from wrong."""

import numpy as np
import pytest

from benchmarks import lloyd
from benchmarks.audit import audit
from benchmarks.workloads import WORKLOADS, Workload


def test_the_audit_counts_wrong_labels_but_not_ties():
    X = 1000 + np.array([[0], [1], [2], [4]], np.float32)
    centers = X[[0, 3]]
    assert audit(np, X, centers, np.array([0, 0, 0, 1])) == (5, 0)
    assert audit(np, X, centers, np.array([0, 1, 1, 1])) == (13, 1)


@pytest.mark.parametrize("kind", ["mix", "noise", "blobs"])
def test_workloads_are_repeatable(kind):
    workload = Workload("small", kind, 50, 3, 4, "float64")
    X = workload.generate()
    assert (X.shape, X.dtype) == ((50, 3), np.float64)
    np.testing.assert_array_equal(X, workload.generate())


def test_the_table_has_the_same_clustering_from_us_and_scikit_learn(device, monkeypatch, capsys):
    monkeypatch.setitem(WORKLOADS, "small", Workload("small", "mix", 300, 5, 7))
    lloyd.main(f"--workloads small --peers scikit-learn --iterations 2 --repeats 1 --device {device}".split())
    table = [line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    ours, peer = (dict(zip(lloyd.COLUMNS, map(str.strip, cells), strict=True)) for cells in table[2:])
    assert (ours["Library"], ours["Iterations"], ours["Wrong labels"]) == ("gpu_kmeans", "2", "0")
    assert (peer["Library"], peer["Iterations"], peer["Speed-up"]) == ("scikit-learn", "2", "1.00")
    assert float(ours["SSE"]) == pytest.approx(float(peer["SSE"]), rel=1e-5)
    assert ours["Extra MB"].endswith("host" if device == "cpu" else "device")
