"""A table written in any dialect gives its own matrix or a refusal, and never another matrix."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpu_kmeans.preparation import prepare
from gpu_kmeans.tables.reading import read_table

pytestmark = pytest.mark.filterwarnings("ignore:column .* of the variance")

SEEDED = settings(max_examples=100, derandomize=True, deadline=None, database=None)
UNITS = ["{}", "{}", "{}", "${}", "R$ {}", "{} €", "EUR {}", "{} kr", "{}%", "{} kg", "{}cm", "{} °C", "{} m²", " {} "]
NAMES = ["x", "Größe", "net price", "cost, net", "a;b", "24h", "Q1 2024", "weight (kg)", "# of orders"]
LABELS = {
    "district": lambda row: "ABCDEFGHIJKLMNOPQRSTUVWXYZ"[row % 26],
    "name": lambda row: ["José", "Doe, Jane", 'Al "Bo" Cy', "Zoë; Ann"][row % 4],
    "day": lambda row: f"{row % 28 + 1:02}.03.2024",
    "phone": lambda row: f"+49 30 {1234567 + 7919 * row}",
    "code": lambda row: f"P-{row:04}",
}


@st.composite
def tables(draw, ambiguous):
    """The bytes of a file and its numbers. `ambiguous` allows forms that may be, such as a code page."""
    random = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n_rows, width = draw(st.sampled_from([4, 12, 130])), draw(st.integers(1 if ambiguous else 2, 4))
    delimiter, decimal = draw(st.sampled_from(",;\t|")), draw(st.sampled_from(".,"))
    marks = str.maketrans(".,", decimal + draw(st.sampled_from([",."[decimal == ","], "\xa0", "'"])))

    values, columns = [], []
    for _ in range(width):
        places = draw(st.sampled_from([0, 1, 2, 3] if ambiguous else [1, 2]))
        spelling = f"{draw(st.sampled_from(['', ',']))}.{places}f"
        column = random.uniform(draw(st.sampled_from([-1, 0.1])), 1, n_rows) * draw(st.sampled_from([9, 900, 90_000]))
        if spelling == ".3f" or places == 0:
            column[1] = 0.25 if places else 7  # Cells that all look like 1.234 have three decimals, by the manual.
        unit = draw(st.sampled_from(UNITS))
        columns.append([unit.format(format(value, spelling).translate(marks)) for value in column])
        values.append([float(f"{value:.{places}f}") for value in column])

    kind = draw(st.sampled_from(["words", "years", "none"] if ambiguous else ["words"]))
    names = draw(st.permutations(NAMES))[:width] if kind == "words" else [str(2020 + at) for at in range(width)]
    labels = draw(st.lists(st.sampled_from(list(LABELS)), min_size=kind == "years" and width == 1, unique=True))
    for label in labels:
        position = draw(st.integers(0, len(columns)))
        columns.insert(position, [LABELS[label](row) for row in range(n_rows)])
        names.insert(position, label)

    text = io.StringIO()
    ending, quoting = draw(st.sampled_from(["\n", "\r\n"])), draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    if kind != "none":
        text.write(draw(st.sampled_from(["", "", "Sales, by region; 2024" + 2 * ending])))
    writer.writerows([names] * (kind != "none") + list(zip(*columns, strict=True)))
    encodings = ["utf-8", "utf-8-sig", "utf-16"] + ["cp1252"] * ambiguous
    content = text.getvalue().encode(draw(st.sampled_from(encodings)))
    return content, np.transpose(values)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("dialects") / "table.csv"


@SEEDED
@given(table=tables(ambiguous=True))
def test_any_dialect_gives_the_same_matrix_or_names_an_option(path, table):
    content, values = table
    path.write_bytes(content)
    try:
        found = prepare(read_table(path)).matrix
    except ValueError as error:
        found = str(error)
    if isinstance(found, str):
        assert "--" in found
        assert "\n" not in found
    else:
        assert_array_equal(found, values)


@SEEDED
@given(table=tables(ambiguous=False))
def test_a_table_with_names_and_decimals_needs_no_option(path, table):
    content, values = table
    path.write_bytes(content)
    assert_array_equal(prepare(read_table(path)).matrix, values)
