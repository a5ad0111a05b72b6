"""Rows of totals stop the reader until it is told what they are."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans import predict_table, segment
from gpu_kmeans.preparation import prepare
from gpu_kmeans.tables.reading import as_table, read_table


@pytest.mark.parametrize("shape", [(20_000, 1), (20_000, 3), (50, 1)])
@pytest.mark.parametrize("offset", [0, 10])
def test_an_unlabelled_row_of_totals_is_found_under_any_number_of_rows(saved, shape, offset):
    values = np.random.default_rng(1).normal(offset + 1 / np.sqrt(shape[0]) * 10, size=shape).round(2)
    path = saved(pd.DataFrame(np.vstack([values, values.sum(axis=0)])).add_prefix("x").to_csv(index=False))
    with pytest.raises(ValueError, match=r"last row .*--totals"):
        read_table(path)
    assert_array_equal(prepare(read_table(path, totals=True)).matrix, values)


GROUP = "A,1.5,10\nB,2.5,20\nC,3.5,35\nD,4,11\n"
ROWS = [[1.5, 10], [2.5, 20], [3.5, 35], [4, 11]]
TOTALS = {
    "any label": (GROUP + "Kokku,11.5,76\n", 1),
    "a label in another script": (GROUP + "合计,11.5,76\n", 1),
    "one that does not add up": (GROUP * 3 + "Total,40,250\n", 3),
    "a median": (GROUP * 3 + "Median,3,15.5\n", 3),
    "in the middle": (GROUP * 300 + "World,6900,45600\n" + GROUP * 300, 600),
    "subtotals with no label": ((GROUP + ",11.5,76\n") * 300, 300),
    "subtotals and their total": ((GROUP + "Kokku,11.5,76\n") * 2 + "Kõik,23,152\n", 2),
}


@pytest.mark.parametrize(("rows", "n_groups"), TOTALS.values(), ids=TOTALS)
def test_totals_are_found_by_adding_up(saved, rows, n_groups):
    path = saved("n,x,y\n" + rows)
    with pytest.raises(ValueError, match="--totals"):
        read_table(path)
    assert_array_equal(read_table(path, totals=True).matrix(["x", "y"]), ROWS * n_groups)
    assert read_table(path, totals=False).n_rows == rows.count("\n")


@pytest.mark.parametrize("label", ["Total", 12])
@pytest.mark.parametrize("stored", [False, True], ids=["dataframe", "parquet"])
def test_totals_in_typed_tables(tmp_path, label, stored):
    values = np.random.default_rng(0).uniform(1, 9, (12, 3))
    source = pd.DataFrame(values, columns=list("abc"))
    source.loc[label] = source.sum()
    if stored:
        source.rename(index=str).to_parquet(tmp_path / "t.parquet")
        source = tmp_path / "t.parquet"
    with pytest.raises(ValueError, match=r"last row .*--totals"):
        segment(source, 1)
    result = segment(source, 1, totals=True)
    assert_array_equal(result.prepared.matrix, values)
    assert len(predict_table(result.model, source, totals=False).labels) == 13


def test_the_margins_of_a_crosstab():
    counts = pd.crosstab(list("aabbbcccc"), list("xyxyyxxxy"), margins=True)
    assert_array_equal(as_table(counts, totals=True).matrix(["x", "y"]), [[1, 1], [1, 2], [3, 1]])


@pytest.mark.parametrize("width", [1, 2, 5])
@pytest.mark.parametrize("kind", ["scores", "counts", "signed", "skewed"])
def test_ordinary_rows_are_no_totals(width, kind):
    for seed in range(30):
        random, shape = np.random.default_rng(seed), (200, width)
        values = {
            "scores": random.integers(1, 11, shape),
            "counts": random.poisson(1, shape),
            "signed": random.normal(0, 50, shape).round(2),
            "skewed": random.lognormal(3, 1, shape).round(),
        }[kind]
        assert as_table(pd.DataFrame(values).add_prefix("x")).n_rows == 200


def test_a_row_that_repeats_among_zeros_is_no_total():
    assert as_table({"x": [0, 0, 0, 30, 30, 5], "y": [0, 0, 0, 365, 365, 7]}).n_rows == 6
