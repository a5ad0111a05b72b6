"""Workbooks in and out, checked by a library that the package does not use."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans.tables.reading import as_table, read_table
from gpu_kmeans.tables.writing import check_table_fits, write_table
from tests.tables.helpers import VALUES, matrix_of, table

ROWS = [["a", "b", "c"], *VALUES.tolist()]


def workbook(folder, **sheets):
    book = openpyxl.Workbook()  # whose first sheet stays empty
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(folder / "in.xlsx")
    return folder / "in.xlsx"


def written(folder, source):
    """The cells of the source's columns, of which none may be a formula or a link."""
    write_table(folder / "out.xlsx", source, {"cluster": pa.array(range(source.n_rows))})
    rows = list(openpyxl.load_workbook(folder / "out.xlsx").active.rows)
    assert not any(cell.data_type == "f" or cell.hyperlink for row in rows for cell in row)
    assert [row[-1].value for row in rows] == ["cluster", *range(source.n_rows)]
    return [[cell.value for cell in row[:-1]] for row in rows]


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        ROWS[1:],
        [["Sales in May"], [], *ROWS],
        [[], *([None, *row] for row in ROWS)],
        [*ROWS[:3], [], *ROWS[3:], [" "]],
        [[str(cell) for cell in row] for row in ROWS],
    ],
)
def test_sheets_as_people_lay_them_out(tmp_path, rows):
    assert_array_equal(matrix_of(workbook(tmp_path, data=rows)), VALUES)


def test_choosing_a_sheet(tmp_path, saved):
    assert_array_equal(matrix_of(workbook(tmp_path, Notes=[["about"], ["this"]], Sales=ROWS)), VALUES)
    path = workbook(tmp_path, Notes=[["year", "2024"]], Sales=ROWS)
    for chosen in (read_table(path, sheet="sales"), as_table(path, sheet=3), read_table(f"{path}:Sales")):
        assert_array_equal(matrix_of(chosen), VALUES)
    with pytest.raises(ValueError, match="'Notes', 'Sales': pick one with --sheet"):
        read_table(path)
    with pytest.raises(ValueError, match="no sheet 'Costs'"):
        read_table(path, sheet="Costs")
    with pytest.raises(ValueError, match="--sheet is for workbooks"):
        as_table(saved("a\n1\n", "t.csv"), sheet="Sales")
    with pytest.raises(ValueError, match="not a workbook"):
        read_table(saved("a\n1\n", "t.xlsx"))


def test_a_row_of_totals_is_not_taken_for_data(tmp_path):
    path = workbook(tmp_path, data=[["name", "x"], ["p", 1.5], ["q", 7], ["r", 4], ["Total", 12.5]])
    with pytest.raises(ValueError, match="--totals"):
        read_table(path)
    assert read_table(path, totals=True).n_rows == 3


def test_cells_keep_their_types_from_a_sheet_to_a_sheet(tmp_path):
    rows = [
        ["id", "code", "amount", "when", "vip"],
        [11, "123", 1.234, datetime(2024, 1, 31), True],
        [12, "456", "n/a", datetime(2024, 2, 1, 10, 30), None],
        [None, "789", 950, None, False],
    ]
    source = read_table(workbook(tmp_path, data=rows))
    assert_array_equal(source.matrix(["amount"])[:, 0], [1.234, np.nan, 950])
    assert written(tmp_path, source) == rows


def test_text_stays_text(tmp_path):
    texts = ["=1+1", "{=A1}", "@x", "-2+3", "007", "12", "https://example.com", "<r><t>x</t></r>", " é "]
    assert written(tmp_path, table(**{"=name": texts})) == [[text] for text in ["=name", *texts]]


def test_the_plain_numbers_of_a_text_file_become_numbers(tmp_path, saved):
    text = "zip;x;card\n00123;1,5;1234567890123456789\n10001;n/a;5\n20002;-3;8\n"
    assert written(tmp_path, read_table(saved(text, "t.csv")))[1:] == [
        ["00123", 1.5, "1234567890123456789"],
        ["10001", "n/a", "5"],
        ["20002", -3, "8"],
    ]


def test_what_a_sheet_would_change_is_written_as_text(tmp_path):
    source = table(
        id=[2**60, 1],
        x=pa.array([0.1, np.nan], pa.float32()),
        day=[date(1850, 1, 2), date(2024, 1, 2)],
        at=[datetime(2024, 1, 2, tzinfo=UTC), None],
    )
    assert written(tmp_path, source)[1:] == [
        [str(2**60), 0.1, "1850-01-02", "2024-01-02 00:00:00+00:00"],
        [1, None, datetime(2024, 1, 2), None],
    ]


def test_more_than_a_sheet_holds_is_refused(tmp_path):
    with pytest.raises(ValueError, match="1,048,575 rows"):
        check_table_fits("out.xlsx", as_table(np.zeros(2**20, np.uint8)))
    with pytest.raises(ValueError, match="'note' has 40,000 in row 2"):
        written(tmp_path, table(note=["a", "b" * 40_000]))
    assert not list(tmp_path.iterdir())


def test_durations_stay_durations(tmp_path):
    waits = [timedelta(hours=hours) for hours in (1.5, 30, 2400)]
    write_table(tmp_path / "o.xlsx", table(x=[1.5, 2, 9], wait=waits), {})
    assert read_table(tmp_path / "o.xlsx").to_arrow()["wait"].to_pylist() == waits
