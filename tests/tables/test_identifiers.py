"""Ids and dates never decide the clusters unasked, and amounts need no option."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans.preparation import prepare
from gpu_kmeans.tables.reading import as_table
from tests.tables.helpers import MEASURED, table

SCATTERED = [907, 13, 512, 88, 301, 42, 750, 64, 129, 999, 5, 420]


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
    assert prepare(table(**{name: SCATTERED}, x=MEASURED), scale=True).left_out == {}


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


N = 600
RANDOM = np.random.default_rng(1)
OTHERS = {"age": RANDOM.integers(18, 80, N), "score": RANDOM.normal(50, 10, N)}
IDS = {
    "seven digits": RANDOM.integers(10**6, 10**7, N),
    "any length": RANDOM.integers(1, 5 * 10**6, N),
    "close together and all different": RANDOM.permutation(9000)[:N] + 1000,
    "repeated": RANDOM.choice(RANDOM.permutation(9000)[:100] + 1000, N),
    "in runs": np.repeat(np.cumsum(RANDOM.integers(1, 9, N // 4)) + 1000, 4),
    "counted in runs": np.repeat(np.arange(N // 2), 2),
    "counted twice": np.tile(np.arange(N // 2), 2),
    "counted in tens": np.arange(N) * 10,
    "counted down": np.arange(N)[::-1] * 3,
}
AMOUNTS = {
    "log-normal": RANDOM.lognormal(10.8, 0.5, N).round(),
    "normal": RANDOM.normal(60_000, 9000, N).round(),
    "sorted": np.sort(RANDOM.lognormal(9, 1, N).round()),
    "counts": RANDOM.lognormal(6, 1, N).round(),
    "list prices": RANDOM.choice([199, 499, 995, 1299, 2500], N),
    "years": RANDOM.integers(1900, 2024, N),
    "levels of a dose": RANDOM.choice([95, 175, 256, 675, 1024, 4096], N),
    "years in order": np.sort(RANDOM.integers(1900, 2024, N)),
}


def beside_others(name, values, first):
    return table(**({name: values} | OTHERS if first else OTHERS | {name: values}))


@pytest.mark.parametrize("values", IDS.values(), ids=IDS)
@pytest.mark.parametrize("first", [True, False])
def test_an_id_is_noticed_under_a_name_in_no_list(values, first):
    with pytest.raises(ValueError, match="'pacjent' may hold an id"):
        prepare(beside_others("pacjent", values, first), scale=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", AMOUNTS.values(), ids=AMOUNTS)
@pytest.mark.parametrize("first", [True, False])
def test_an_amount_is_used_under_a_name_in_no_list(values, first):
    assert prepare(beside_others("dochód", values, first), scale=True).left_out == {}


@pytest.mark.parametrize("name", ["loan_number", "tax_code", "sales_rep", "credit_card", "N° client", "pay_ref"])
def test_one_word_of_a_name_does_not_make_an_id_an_amount(name):
    with pytest.raises(ValueError, match="may hold an id"):
        prepare(beside_others(name, IDS["seven digits"], True))


@pytest.mark.parametrize("name", ["id_count", "calls_per_phone", "phone", "carotid", "kid5"])
def test_small_counts_are_not_left_out_for_a_word(name):
    assert prepare(beside_others(name, np.arange(N) % 7, False), scale=True).left_out == {}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("when", RANDOM.choice([202301051230, 202302061100, 202401010000], N)),
        ("ts", RANDOM.uniform(1.6e9, 1.7e9, N)),
        ("created", RANDOM.uniform(44_000, 45_000, N)),
    ],
)
def test_dates_with_a_time_of_day_are_left_out(name, values):
    assert prepare(beside_others(name, values, False)).left_out == {name: "dates"}


def test_unix_times_under_another_name_stop():
    with pytest.raises(ValueError, match="'last_visit' may hold dates"):
        prepare(beside_others("last_visit", RANDOM.integers(16 * 10**8, 17 * 10**8, N), False))
