import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans import KMeans, predict_table
from gpu_kmeans.features import Features
from gpu_kmeans.preparation import prepare, prepare_like
from gpu_kmeans.tables.reading import as_table, read_table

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
@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.filterwarnings("ignore:column .* of the variance")
def test_a_possible_id_or_date_never_decides_unasked(values, doubt, scale):
    rows = table(entry=values, x=MEASURED)
    with pytest.raises(ValueError, match=f"'entry'.*{doubt}.*--exclude 1.*--columns"):
        prepare(rows, scale=scale)
    assert prepare(rows, columns=["entry", "x"]).features.columns == ("entry", "x")
    with pytest.warns(UserWarning, match=f"'entry'.*{doubt}.*--exclude"):
        prepare(table(entry=values, x=MEASURED * 1e6))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("index", [0, 1, 0, 1]),
        ("level_0", [0, 1, 0, 1]),
        ("patientid", [50417, 50417, 81233, 4]),
        ("MOVIEID", [5, 5, 8, 4]),
        ("Order No", [17, 17, 18, 25]),
        ("Kundennummer", [17, 17, 18, 25]),
        ("Mobile", [4155551234, 4155559876, 2125550101, 4155551234]),
        ("visit", [20240105, 20231231, 20240105, 20220704]),
        ("created_at", [1700000000, 1700000500, 1690000000, 1710000000]),
    ],
)
def test_labels_that_repeat_are_left_out(name, values):
    assert prepare(table(**{name: values}, x=MEASURED[:4])).features.columns == ("x",)


@pytest.mark.parametrize("name", ["days_to_date", "Price Index", "lipid", "bid", "population", "Umsatz"])
def test_amounts_are_used_whatever_they_look_like(name):
    assert prepare(table(**{name: SCATTERED}, x=MEASURED * (1e6 if "date" in name else 1)), scale=True).left_out == {}


@pytest.mark.parametrize("n_rows", [5, 700])
@pytest.mark.parametrize("position", [0, 9])
def test_nameless_sample_numbers_stop_until_kept_or_excluded(n_rows, position):
    random = np.random.default_rng(0)
    scores, numbers = random.integers(1, 11, (n_rows, 9)), random.integers(10**6, 1_400_000, n_rows)
    numbers[3] = numbers[2]
    rows = as_table(np.insert(scores, position, numbers, axis=1))
    with pytest.raises(ValueError, match=f"may hold an id.*--exclude {position + 1}"):
        prepare(rows, scale=True)
    assert_array_equal(prepare(rows, exclude=[str(position + 1)]).matrix, scores)
    assert prepare(rows, columns=["1-10"], scale=True).matrix.shape == (n_rows, 10)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_classes", [0, 1])
def test_nameless_whole_coordinates_are_used(n_classes):
    random = np.random.default_rng(0)
    points = np.c_[random.integers(10**5, 10**6, (500, 2)), random.integers(1, 9, (500, n_classes))]
    for source in (points, pd.DataFrame(points).add_prefix("V")):
        assert_array_equal(prepare(as_table(source)).matrix, points)


def test_a_model_of_an_array_takes_every_nameless_column_that_it_needs():
    rows = np.c_[np.arange(12) * 7919 + 10**6, MEASURED]
    model = KMeans(2, random_state=0).fit(rows)
    assert_array_equal(predict_table(model, rows).labels, model.labels_)


@pytest.mark.parametrize("words", [("True", "False"), ("TRUE", "FALSE"), ("t", "f"), ("yes", "no"), ("1", "0")])
@pytest.mark.parametrize("missing", ["stop", "mean"])
def test_a_boolean_column_of_a_fit_is_read_from_text(saved, words, missing):
    fitted = prepare(table(x=[1.5, 2, 4], vip=[True, False, True]), columns=["x", "vip"], scale=True)
    text = read_table(saved("x,vip\n1.5,{0}\n2,{1}\n4,{0}\n".format(*words)))
    assert_array_equal(prepare_like(fitted.features, text, missing).matrix, fitted.matrix)


@pytest.mark.parametrize("cells", [["", ""], ["high", "low"], ["high"], ["one", "two", "three", "4"]])
def test_missing_never_fills_a_whole_column(cells):
    features = prepare(table(x=[1.5, 2], y=[1, 2])).features
    with pytest.raises(ValueError, match=r"'y'.*(whole column|does not hold numbers)"):
        prepare_like(features, table(x=[1.5] * len(cells), y=cells), "mean")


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
    new = prepare_like(features, table(other=[1, 1], Y=[40, None], x=[1, 3]), missing="mean")
    assert_array_equal(new.matrix, [[0, 2], [2, 0]])
    with pytest.raises(ValueError, match="no column 'y'"):
        prepare_like(features, table(x=[1]))
    with pytest.raises(ValueError, match="'y' has 2 numbers"):
        prepare_like(features, table(x=[1], y=[[1, 2]]))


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
