import json
from pathlib import Path

import numpy as np
import pytest

from gpu_kmeans.segmentation import choose_k_table


@pytest.fixture(autouse=True)
def example(run):
    run("example points.csv")


def test_it_finds_the_examples_four_clusters(run):
    result = run("choose-k points.csv -k 2-6 --plot k.svg")
    assert "Columns: x, y" in result.out
    assert "Suggested k: 4" in result.out
    assert "Suggested k: 4" in Path("k.svg").read_text()


def test_json_is_what_python_gives(run):
    result = json.loads(run("choose-k points.csv -k 7,1-5:2 --scale --algorithm lloyd --json").out)
    choice, prepared = choose_k_table("points.csv", [1, 3, 5, 7], scale=True, algorithm="lloyd")
    assert result == prepared.summary() | choice.to_dict()
    assert result["scores"][0]["sse"] == pytest.approx(800)  # 400 rows of two columns with variance 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-k 4", "needs several"),
        ("-k 0-3", "'0-3' is not"),
        ("-k 9-3", "'9-3' is not"),
        ("-k 2,many", "'many' is not"),
        ("-k 1-999999999", "give a step"),
        ("-k 2,500", "only 400 rows"),
        ("--plot k.txt", "must end in .png"),
    ],
)
def test_mistakes(mistake, options, expected):
    assert expected in mistake(f"choose-k points.csv {options}")


@pytest.mark.parametrize("seed", range(4))
def test_fit_reaches_the_sse_that_choose_k_showed(run, seed):
    """One run of Lloyd's algorithm mostly ends far above it on these clusters, which are too many rows for ten runs."""
    rng = np.random.default_rng(0)
    np.save("x.npy", rng.normal(size=(10_000, 3)) + 4 * rng.normal(size=(12, 3))[rng.integers(12, size=10_000)])
    shown = json.loads(run(f"choose-k x.npy -k 11-12 --seed {seed} --json").out)["scores"][1]["sse"]
    assert json.loads(run(f"fit x.npy -k 12 --seed {seed} --json").out)["sse"] < 1.005 * shown


def test_fit_goes_on_with_the_algorithm_of_its_checkpoint(run):
    np.save("x.npy", np.random.default_rng(0).normal(size=(300, 3)))
    first = run("fit x.npy -k 9 --algorithm lloyd --checkpoint run --json")
    assert run("fit x.npy -k 9 --checkpoint run --json").out == first.out != ""
