import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from gpu_kmeans.segmentation import segment

SHOPS = "shop_id,town,x,y\n901,=A1,1,2\n17,b,1,4\n550,c,1,0\n23,d,7,2\n808,e,7,4\n46,f,7,0\n"


@pytest.fixture(autouse=True)
def shops(run):
    Path("shops.csv").write_text(SHOPS)


def fitted(run, arguments):
    result = run(f"fit {arguments} --json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def test_json(run):
    result = fitted(run, "shops.csv -k 2 --device cpu")
    assert sorted(result.pop("centers")) == [[1, 2], [7, 2]]
    assert result.pop("n_iter") >= 1
    assert list(result.pop("left_out")) == ["shop_id", "town"]
    assert result.pop("profile")["all"] == {"size": 6, "share": 1, "columns": {"x": 4, "y": 2}}
    assert result == {
        "n_rows": 6,
        "n_features": 2,
        "k": 2,
        "sse": 16,
        "device": "cpu",
        "sizes": [3, 3],
        "columns": ["x", "y"],
        "categories": {},
        "scaled": False,
        "n_dropped": 0,
        "n_filled": 0,
    }


def test_report(run):
    result = run("fit shops.csv -k 2")
    assert result.err == ""
    for expected in ("Columns: x, y", "Left out (an id, by its name): shop_id", "Left out (text): town", "SSE: 16,"):
        assert expected in result.out
    heading, *clusters, whole = (line.split() for line in result.out.split("\n\n")[1].splitlines())
    assert (heading, whole) == (["cluster", "size", "share", "x", "y"], ["all", "6", "100.0%", "4.00", "2.00"])
    assert sorted(row[1:] for row in clusters) == [["3", "50.0%", "1.00", "2.00"], ["3", "50.0%", "7.00", "2.00"]]
    assert "x is low at 1.00 (4.00)" in result.out


def test_a_wide_report_fits_the_terminal_and_cuts_no_number(run):
    np.save("wide.npy", np.full((3, 20), 123.456))
    out = run("fit wide.npy -k 1").out
    assert out.count("123.456") == 2 * 20  # the cluster and the whole table
    assert max(map(len, out.splitlines())) <= 80


def test_scaled_centres_are_in_original_units(run):
    result = fitted(run, "shops.csv -k 2 --scale")
    assert_allclose(sorted(result["centers"]), [[1, 2], [7, 2]])
    assert result["sse"] == pytest.approx(6)


def test_weights(run):
    Path("weighed.csv").write_text("x,count\n0,3\n4,1\n")
    result = fitted(run, "weighed.csv -k 1 --weights count")
    assert (result["centers"], result["sse"]) == ([[1]], 12)


def test_a_filled_weight_is_counted(run):
    Path("weighed.csv").write_text("x,count\n0,3\n4,1\n1,\n")
    result = fitted(run, "weighed.csv -k 1 --weights count --missing mean")
    assert (result["centers"], result["sse"], result["n_filled"]) == ([[1]], 12, 1)


def test_cosine_shows_the_mean_of_each_clusters_rows(run):
    Path("rays.txt").write_text("1 0\n9 0\n0 2\n0 10\n")
    result = fitted(run, "rays.txt -k 2 --metric cosine")
    assert sorted(result["centers"]) == [[0, 6], [5, 0]]
    assert result["sse"] == pytest.approx(0, abs=1e-12)


def test_search_options_reach_the_model_and_runs_repeat(run):
    np.save("noise.npy", np.random.default_rng(0).normal(size=(200, 2)))
    line = "noise.npy -k 9 --init random --n-init 1 --max-iter 2 --tol 0"
    first = fitted(run, line)
    assert first["n_iter"] == 2
    assert fitted(run, line) == first
    assert fitted(run, line + " --seed 1")["centers"] != first["centers"]


def test_out_has_every_row_in_order(run):
    Path("gap.csv").write_text(SHOPS.replace("17,b,1,4", "17,b,1,4\n99,z, ,3"))
    result = fitted(run, "gap.csv -k 2 --missing drop --out labels.csv")
    header, *rows = csv.reader(Path("labels.csv").read_text().splitlines())
    assert header == ["shop_id", "town", "x", "y", "cluster", "distance"]
    assert rows.pop(2) == ["99", "z", " ", "3", "", ""]
    assert [row[0] for row in rows] == ["901", "17", "550", "23", "808", "46"]
    assert rows[0][1] == "'=A1"
    assert [result["centers"][int(row[4])][0] for row in rows] == [1, 1, 1, 7, 7, 7]
    assert [float(row[5]) for row in rows] == [0, 2, 2, 0, 2, 2]
    assert fitted(run, "labels.csv -k 2 --missing drop")["columns"] == ["x", "y"]


def test_notes_warnings_and_progress_keep_off_stdout(run):
    Path("titled.csv").write_text("Survey\nage,income\n20,1000.5\n30,90000\n40,5000\n")
    result = run("fit titled.csv -k 2 --json --progress")
    assert json.loads(result.out)["n_rows"] == 3
    assert "Skipped 'Survey'" in result.err
    assert "Warning: column 'income' holds" in result.err
    assert len(result.err) > len(run("fit titled.csv -k 2 --json").err)


def test_reading_options_reach_the_reader(run):
    Path("odd.txt").write_bytes("9:9\ngröße:b\n1,5:2\n".encode("cp1252"))
    result = fitted(run, "odd.txt -k 1 --encoding cp1252 --delimiter : --decimal , --skip-rows 1 --header --exclude b")
    assert (result["columns"], result["centers"]) == (["größe"], [[1.5]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv -k 2", "absent.csv: No such file"),
        ("empty -k 2", "it is a folder"),
        ("shops.csv", "'-k'"),
        ("shops.csv -k 0", "'-k'"),
        ("shops.csv -k 7", "7 clusters of 6 rows"),
        ("shops.csv -k 2 --columns z", "no column 'z'"),
        ("shops.csv -k 2 --device abacus", "abacus"),
        ("shops.csv -k 2 --device cuda:99", "cuda:99"),
        ("shops.csv -k 2 --memory-limit lots", "lots"),
        ("shops.csv -k 2 --out ./shops.csv", "change the input"),
        ("absent.csv -k 2 --out nowhere/labels.csv", "no folder nowhere"),
    ],
)
def test_mistakes(mistake, arguments, message):
    Path("empty").mkdir()
    assert message in mistake(f"fit {arguments}")
    assert Path("shops.csv").read_text() == SHOPS


def test_python_gives_what_the_command_gives(run):
    expected = fitted(run, "shops.csv -k 2 --scale --out labels.npy")
    for source in ("shops.csv", pd.read_csv("shops.csv")):
        result = segment(source, 2, scale=True)
        assert result.summary() == expected
        assert_array_equal(result.labels, np.load("labels.npy"))


def test_a_weighted_sse_has_the_same_bits_at_any_thread_count():
    def sses(threads):
        with threadpool_limits(threads):
            tables = np.random.default_rng(0).random((4, 30_000, 2))  # long enough for BLAS to share out a sum
            return [segment(table, 1, weights="2").sse for table in tables]

    assert sses(1) == sses(2)
