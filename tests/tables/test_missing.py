"""Blank and dirty cells."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans.preparation import prepare, prepare_like
from gpu_kmeans.tables.reading import read_table
from tests.tables.helpers import table

DIRTY = "id,x,y\na,1,2\nb,3,{}\nc,5,6\n"


@pytest.mark.parametrize(
    ("cell", "told"), [("", "is blank"), (" ", "holds ' '"), ("n/a", "holds 'n/a'"), ("12kg", "'12kg'"), ("inf", "inf")]
)
def test_a_dirty_cell_stops_unless_told_what_to_do(saved, cell, told):
    dirty = read_table(saved(DIRTY.format(cell)))
    with pytest.raises(ValueError, match=f"column 'y', row 2 .*{told}.*--missing drop or --missing mean"):
        prepare(dirty)
    dropped, filled = prepare(dirty, missing="drop"), prepare(dirty, missing="mean")
    assert_array_equal(dropped.matrix, [[1, 2], [5, 6]])
    assert_array_equal(dropped.kept, [True, False, True])
    assert_array_equal(filled.matrix, [[1, 2], [3, 4], [5, 6]])
    assert filled.n_filled == 1


def test_a_blank_in_the_first_row_does_not_make_it_a_title(saved):
    with pytest.raises(ValueError, match="'column_3', row 1 is blank"):
        prepare(read_table(saved("1,2,\n3,4,5\n6,7,9\n")))


def test_a_nearly_empty_column_is_not_dropped_in_silence():
    sparse = [""] * 5000
    sparse[333] = "7"
    with pytest.raises(ValueError, match="'y', row 1 is blank"):
        prepare(table(x=np.linspace(0, 1, 5000), y=sparse))


def test_a_row_of_units_is_named_and_never_filled(saved):
    units = read_table(saved("x,y\nkg,cm\n1,2\n4,3\n"))
    with pytest.raises(ValueError, match="units"):
        prepare(units)
    assert_array_equal(prepare(units, missing="mean").matrix, [[1, 2], [4, 3]])


@pytest.mark.parametrize("cells", [["", ""], ["high", "low"], ["high"], ["one", "two", "three", "4"]])
def test_missing_never_fills_a_whole_column(cells):
    features = prepare(table(x=[1.5, 2], y=[1, 2])).features
    with pytest.raises(ValueError, match=r"'y'.*(whole column|does not hold numbers)"):
        prepare_like(features, table(x=[1.5] * len(cells), y=cells), "mean")


def test_missing_weights_follow_the_same_rule_as_values():
    rows = table(x=[1.0, None, 3, 4], w=[1, 2, None, 6])
    assert_array_equal(prepare(rows, weights="w", missing="drop").weights, [1, 6])
    assert_array_equal(prepare(rows, weights="w", missing="drop").matrix, [[1], [4]])
