"""`fit` reaches every estimator and seeding, and writes models and plots."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from gpu_kmeans import BisectingKMeans, KMeans, MiniBatchKMeans, load, segment
from gpu_kmeans.algorithms.seeding import SEEDINGS
from gpu_kmeans.algorithms.split_queue import STRATEGIES
from gpu_kmeans.cli.fit import SEEDINGS as OFFERED_SEEDINGS
from gpu_kmeans.cli.fit import STRATEGIES as OFFERED_STRATEGIES


@pytest.fixture(autouse=True)
def example(run):
    run("example points.csv")


def test_the_choices_are_the_librarys():
    assert set(OFFERED_SEEDINGS) == set(SEEDINGS)
    assert set(OFFERED_STRATEGIES) == set(STRATEGIES)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--algorithm breathing --metric cosine", KMeans(algorithm="breathing", metric="cosine")),
        ("--algorithm bisecting --strategy best_gain", BisectingKMeans(bisecting_strategy="best_gain")),
        ("--algorithm minibatch --batch-size 64 --tol 0.01", MiniBatchKMeans(batch_size=64, tol=0.01)),
        ("--algorithm shortlist", KMeans(algorithm="shortlist")),
        ("--init parallel", KMeans(init="k-means||")),
        *((f"--init {name}", KMeans(init=name)) for name in SEEDINGS),
    ],
)
def test_options_give_the_model_that_python_gives(run, options, expected):
    result = run(f"fit points.csv -k 5 --seed 3 --model m.kmeans --json {options}")
    assert result.status == 0, result.err
    fitted = segment("points.csv", expected.set_params(n_clusters=5, random_state=3))
    saved = load("m.kmeans")
    assert saved.get_params() == expected.get_params()
    assert_array_equal(saved.cluster_centers_, expected.cluster_centers_)
    assert json.loads(result.out) == fitted.summary()
    assert fitted.sse == pytest.approx(expected.inertia_)


def test_the_report_counts_each_algorithms_own_work(run):
    assert "after 3 splits" in run("fit points.csv -k 4 --algorithm bisecting").out
    assert "mini-batch steps" in run("fit points.csv -k 4 --algorithm minibatch --batch-size 32").out


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--strategy best_gain", "--strategy does not go with --algorithm auto"),
        ("--algorithm bisecting --batch-size 9", "--batch-size does not go with"),
        ("--algorithm minibatch --cost-tol 1", "--cost-tol does not go with"),
        ("--algorithm bisecting --init parallel", "choose auto, k-means++, random, uniform"),
        ("--model points.csv", "would change the input"),
        ("--model same.csv --out ./same.csv", "two results"),
        ("--out o.csv --plot plot.csv", "must end in .png"),
        ("--out o.csv --model absent/m.kmeans", "no folder"),
    ],
)
def test_mistakes_leave_no_file(mistake, options, expected):
    assert expected in mistake(f"fit points.csv -k 4 {options}")
    assert [path.name for path in Path().iterdir()] == ["points.csv"]


def test_plots(run):
    assert run("fit points.csv -k 4 --scale --plot p.PNG").status == 0
    with Image.open("p.PNG") as picture:
        assert picture.format == "PNG"
    assert run("fit points.csv -k 4 --plot p.svg").status == 0
    assert "4 clusters, 400 rows" in Path("p.svg").read_text()


def test_a_missing_matplotlib_is_found_before_the_fit(mistake, monkeypatch):
    monkeypatch.delitem(sys.modules, "gpu_kmeans.plot", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    assert "Matplotlib" in mistake("fit points.csv -k 4 --model m.kmeans --plot p.png")
    assert not Path("m.kmeans").exists()


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [("--algorithm balanced", 30, 30), ("--size-min 20", 20, 50), ("--size-max 35", 20, 35)],
)
def test_size_bounds_hold_in_what_is_written_even_among_equal_rows(run, options, least, most):
    Path("ties.csv").write_text("x,y\n" + "1.5,2\n" * 70 + "9.5,8\n" * 20)
    result = json.loads(run(f"fit ties.csv -k 3 {options} --out o.csv --json").out)
    written = pd.read_csv("o.csv")
    assert written["cluster"].value_counts().sort_index().tolist() == result["sizes"]
    assert least <= min(result["sizes"]) <= max(result["sizes"]) <= most
    centers = np.array(result["centers"])[written["cluster"]]
    assert_allclose(written["distance"], np.linalg.norm(written[["x", "y"]] - centers, axis=1), atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--algorithm lloyd --size-max 9", "--size-max does not go with --algorithm lloyd"),
        ("--size-min 9 --weights x", "--weights does not go"),
        ("--size-min 9 --checkpoint run", "--checkpoint does not go"),
        ("--algorithm balanced --scheduler tcp://127.0.0.1:1", "--scheduler does not go"),
    ],
)
def test_what_does_not_go_with_size_bounds_is_refused_before_reading(mistake, options, message):
    assert message in mistake(f"fit absent.csv -k 2 {options}")
