import json
from pathlib import Path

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
