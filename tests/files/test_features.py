import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans.features import Features, prepare
from gpu_kmeans.files.reading import as_table, read_table

DIRTY = "id,x,y\na,1,2\nb,3,{}\nc,5,6\n"
MEASURED = np.random.default_rng(0).normal(size=12)
SCATTERED = [907, 13, 512, 88, 301, 42, 750, 64, 129, 999, 5, 420]


def table(**columns):
    return as_table(pa.table(columns))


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


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("CustomerID", SCATTERED),
        ("store_id", [1, 2] * 6),
        ("Customer No.", SCATTERED),
        ("position", list(range(101, 113))),
        ("position", [3, 1, 2, 0, 7, 5, 6, 4, 11, 9, 10, 8]),
        ("area", [f"{value:05}" for value in SCATTERED]),
    ],
)
def test_numeric_ids_are_left_out_unless_asked_for(name, values):
    rows = table(**{name: values, "x": MEASURED})
    assert list(prepare(rows).left_out) == [name]
    assert prepare(rows, columns=[name, "x"], scale=True).features.columns == (name, "x")


@pytest.mark.parametrize(
    ("name", "values"), [("paid", [5, 7] * 6), ("number", [1, 2] * 6), ("id_score", MEASURED), ("income", SCATTERED)]
)
def test_measurements_are_not_taken_for_ids(name, values):
    assert prepare(table(x=MEASURED, **{name: values}), scale=True).left_out == {}


@pytest.mark.parametrize(("values", "doubt"), [(SCATTERED, "an id"), ([45306, 44624] * 6, "dates")])
def test_a_possible_id_or_date_gets_a_warning(values, doubt):
    with pytest.warns(UserWarning, match=f"'entry'.*{doubt}.*--exclude"):
        prepare(table(entry=values, x=MEASURED), scale=True)


def test_a_column_that_decides_alone_gets_a_warning():
    with pytest.warns(UserWarning, match="'income' holds 99.01% of the variance.*--scale"):
        prepare(table(age=[0.5, 1.5], income=[0.5, 10.5]))


@pytest.mark.filterwarnings("error")
def test_scaling_uses_the_weights_and_can_be_undone():
    prepared = prepare(table(x=[0, 400], flat=[0.1, 0.1], w=[3, 1]), weights="w", scale=True)
    assert prepared.left_out == {"w": "the weights"}
    assert_allclose(prepared.matrix, [[-(3**-0.5), 0], [3**0.5, 0]])
    assert_allclose(prepared.features.original_units(prepared.matrix), [[0, 0.1], [400, 0.1]], atol=1e-12)


def test_missing_weights_follow_the_same_rule_as_values():
    rows = table(x=[1.0, None, 3, 4], w=[1, 2, None, 6])
    assert_array_equal(prepare(rows, weights="w", missing="drop").weights, [1, 6])
    assert_array_equal(prepare(rows, weights="w", missing="drop").matrix, [[1], [4]])


@pytest.mark.parametrize("wanted", [["b,c"], ["2-3"], ["B", "3"], "b, c"])
def test_columns_by_name_position_or_range(wanted):
    assert prepare(table(a=[1, 3], b=[1, 3], c=[1, 3]), columns=wanted).features.columns == ("b", "c")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["incme"]}, "did you mean 'income'"),
        ({"columns": ["9"]}, "the columns are 'city', 'income'"),
        ({"columns": ["city"]}, "'city' does not hold numbers"),
        ({"exclude": ["2-5"]}, "no column of numbers"),
        ({"weights": "debt", "columns": ["income"]}, "'debt', row 2 holds -1"),
        ({"weights": "gap", "columns": ["income"]}, "'gap', row 2 is blank"),
        ({"weights": "zero", "columns": ["income"]}, "above zero"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        prepare(table(city=["a", "b"], income=[1.5, 2], debt=[1, -1], gap=[1, None], zero=[0, 0]), **options)


def test_features_survive_json_and_match_a_new_table_by_name():
    fitted = prepare(table(x=[0, 2], y=[10, 30]), scale=True).features
    features = Features.from_dict(json.loads(json.dumps(fitted.to_dict())))
    assert features == fitted
    new = features.apply(table(other=[1, 1], Y=[40, None], x=[1, 3]), missing="mean")
    assert_array_equal(new.matrix, [[0, 2], [2, 0]])
    with pytest.raises(ValueError, match="no column 'y'"):
        features.apply(table(x=[1]))
    with pytest.raises(ValueError, match="'y' has 2 numbers"):
        features.apply(table(x=[1], y=[[1, 2]]))


@pytest.mark.parametrize(
    ("names", "used"),
    [("x cluster distance cluster_2 distance_2", ("x",)), ("distance cluster distance_2", ("distance",))],
)
def test_every_earlier_result_is_left_out(names, used):
    assert prepare(table(**dict.fromkeys(names.split(), MEASURED))).features.columns == used


@pytest.mark.parametrize("scale", [True, False])
def test_a_value_too_large_to_square_is_named(scale):
    with pytest.raises(ValueError, match=r"'y', row 3 holds 1e\+200"):
        prepare(table(x=[None, 1.5, 2, 4], y=[1, 2, 1e200, 4]), scale=scale, missing="drop")


def test_mixed_columns_and_series():
    mixed = as_table(pd.DataFrame({"a": [1, "A2", None, 4.5], "b": [1, 2, 5, 4.5]}))
    assert_array_equal(prepare(mixed, columns=["b"]).matrix[:, 0], [1, 2, 5, 4.5])
    with pytest.raises(ValueError, match="'a', row 2 holds 'A2'"):
        prepare(mixed)
    assert prepare(as_table(pd.Series(MEASURED, name="x"))).features.columns == ("x",)


@pytest.mark.parametrize(
    "damage", [{"columns": [1]}, {"widths": [1.0]}, {"means": [None]}, {"scales": ["a"]}, {"scales": [0]}]
)
def test_saved_features_of_the_wrong_kind_are_refused(damage):
    with pytest.raises(ValueError, match="wrong kind"):
        Features.from_dict(prepare(table(x=MEASURED)).features.to_dict() | damage)
