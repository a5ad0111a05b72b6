import gzip

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans.preparation import prepare
from gpu_kmeans.tables.numbers import NumberStyle
from gpu_kmeans.tables.reading import read_table
from gpu_kmeans.tables.text import encoding, parsing

pytestmark = pytest.mark.filterwarnings("ignore:column .* of the variance")

VALUES = [[1.5, -2], [1200.25, 4], [5, 6.125]]
CLEAN = "x,y\n1.5,-2\n1200.25,4\n5,6.125\n"
ROWS = CLEAN.removeprefix("x,y\n")

WITH_HEADER = {
    "commas": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": 'x,y\n"1,5",-2\n"1200,25",4\n5,"6,125"\n',
    "runs of spaces": "      x      y\n    1.5     -2\n1200.25      4 \n      5  6.125\n",
    "tabs among spaces": "x\ty\n1.5 -2\n1200.25\t\t4\n5\t6.125\n",
    "space after comma": CLEAN.replace(",", ", "),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "empty rows": "\n\n" + CLEAN.replace("4\n", "4\n\n  \n,\n") + ",\n\n",
    "title": "Sales, by region, 2024\n\n" + CLEAN,
    "title with as many cells": "Sales, north\n\n" + CLEAN,
    "padded title": "Sales,\n,\n" + CLEAN,
    "title with a year": "Report 2024\n" + CLEAN.replace(",", " "),
    "export details": "Exported,today\nRows,3\n\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "numpy comment": "# " + CLEAN.replace(",", " "),
    "comment between rows": CLEAN.replace("4\n", "4\n# checked\n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in rows only": "x,y\n" + ROWS.replace("\n", ",\n"),
    "pandas index": ",x,y\n0,1.5,-2\n7,1200.25,4\n2,5,6.125\n",
    "pandas index saved twice": ",Unnamed: 0,x,y\n0,0,1.5,-2\n1,1,1200.25,4\n2,2,5,6.125\n",
    "r row names": '"x" "y"\n"1" 1.5 -2\n"2" 1200.25 4\n"3" 5 6.125\n',
    "thousands commas": 'x,y\n1.5,-2\n"1,200.25",4\n5,6.125\n',
    "thousands points": "x;y\n1,5;-2\n1.200,25;4\n5;6,125\n",
    "thousands spaces": "x;y\n1,5;-2\n1\u00a0200,25;4\n5;6,125\n",
    "accounts": 'x,y\n$1.50,(2)\n"$1,200.25",4\n$5.00,6.125\n',
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "text with delimiters": 'note,x,y\n"a;b|c, d",1.5,-2\n"two\nlines",1200.25,4\nflat 1 2 3,5,6.125\n',
    "address on two lines": 'to,x,y\n"1 High St,\nLeeds, UK",1.5,-2\nb,1200.25,4\nc,5,6.125\n',
}
WITHOUT_HEADER = {
    "commas": ROWS,
    "tabs": ROWS.replace(",", "\t"),
    "spaces": ROWS.replace(",", "   "),
    "decimal commas": ROWS.replace(",", ";").replace(".", ","),
    "byte-order mark": "\ufeff" + ROWS,
    "byte-order mark and spaces": "\ufeff" + ROWS.replace(",", " "),
    "title": "Points\n" + ROWS,
    "size line": "3 2\n" + ROWS.replace(",", " "),
    "labels": "a,1.5,-2\nb,1200.25,4\nc,5,6.125\n",
}


def matrix(path, **options):
    return prepare(read_table(path, **options)).matrix


@pytest.mark.parametrize("text", WITH_HEADER.values(), ids=WITH_HEADER)
def test_a_table_as_people_save_it_equals_the_clean_one(saved, text):
    prepared = prepare(read_table(saved(text)))
    assert prepared.features.columns == ("x", "y")
    assert_array_equal(prepared.matrix, VALUES)


@pytest.mark.parametrize("text", WITHOUT_HEADER.values(), ids=WITHOUT_HEADER)
def test_a_table_without_a_header_keeps_its_first_row(saved, text):
    table = read_table(saved(text))
    assert table.header is None
    assert_array_equal(prepare(table).matrix, VALUES)


@pytest.mark.parametrize("name", ["table.csv.gz", "TABLE.CSV.GZ", "table.data.gz"])
def test_gzip(saved, name):
    assert_array_equal(matrix(saved(gzip.compress(CLEAN.encode()), name)), VALUES)


@pytest.mark.parametrize("text", ["1.5\n2\n3\n", "x\n1.5\n2\n3\n", "net price\n1.5\n2\n3\n", 'x\n"1,5"\n2\n3\n'])
def test_one_column(saved, text):
    assert_array_equal(matrix(saved(text)), [[1.5], [2], [3]])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0,1\n1.5,2.5\n3.5,4.5\n", ("0", "1")),
        (",0,1\n0,1.5,2.5\n1,3.5,4.5\n", ("0", "1")),
        ("land,2020,2021\na,1.5,2.5\nb,3.5,4.5\n", ("2020", "2021")),
    ],
)
def test_numbers_as_column_names(saved, text, names):
    table = read_table(saved(text))
    prepared = prepare(table)
    assert prepared.features.columns == names
    assert_array_equal(prepared.matrix, [[1.5, 2.5], [3.5, 4.5]])
    assert "--no-header" in table.notes[0]


@pytest.mark.parametrize("text", ["0,1\n2,3\n4,5\n", "1990,2010\n1985,2003\n1970,1999\n", "0,1,2\n3,4,5\n6,7,8\n"])
def test_rows_of_whole_numbers_are_no_header(saved, text):
    assert read_table(saved(text)).n_rows == 3


@pytest.mark.parametrize("delimiter", [",", " "])
@pytest.mark.parametrize(
    ("comments", "note"),
    [
        ("# 7\n", "Took this line for a comment: '# 7'."),
        ("# b\n\n# a\n", "Took 2 lines for comments, such as '# a'."),
    ],
)
def test_comments_among_the_rows_get_a_note(saved, delimiter, comments, note):
    rows = f"1.5{delimiter}2{delimiter}4\n" * 3
    table = read_table(saved(f"{rows}{comments}{rows}"))
    assert (table.n_rows, table.notes) == (6, (note,))


@pytest.mark.parametrize("line", ["{0}.5   {0}\n", "{0}.5,{0}\n", '{0}.5,{0},"two\nlines"\n'])
def test_rows_keep_their_order_across_blocks(saved, monkeypatch, line):
    monkeypatch.setattr(parsing, "_BLOCK_BYTES", 256)
    table = read_table(saved("".join(map(line.format, range(500)))))
    assert_array_equal(table.matrix(table.names[:2]), np.arange(500)[:, None] + [0.5, 0])


def test_a_quoted_line_break_may_first_come_far_down(saved, monkeypatch):
    monkeypatch.setattr(parsing, "_BLOCK_BYTES", 256)
    monkeypatch.setattr(parsing, "_SEARCH_BYTES", 100)
    table = read_table(saved("x,note\n" + "1.5,a\n" * 300 + '2.5,"b\nc"\n' * 100))
    assert (table.n_rows, table.cell(399, "note")) == (400, "b\nc")


def test_size_line_above_more_columns(saved):
    table = read_table(saved("2 3\n1 2 4\n4 5 7\n"))
    assert_array_equal(prepare(table).matrix, [[1, 2, 4], [4, 5, 7]])
    assert "'2 3'" in table.notes[0]


def test_what_looks_like_a_size_line_can_be_a_row(saved):
    assert read_table(saved("2 2\n1 5\n4 7\n"), header=False).n_rows == 3
    assert read_table(saved("9 2\n1 5\n4 7\n")).n_rows == 3


def test_a_company_called_total_is_a_row(saved):
    assert read_table(saved("firm,x\nA,1\nB,2\nTotal,9\n")).n_rows == 3


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("x;y\n1.234;1\n2.500;3\n", "'x' holds '1.234'.*--decimal", {"decimal": ","}, [[1234, 1], [2500, 3]]),
        ("x;y\n1.234;1\n2.500;3\n", "--decimal", {"decimal": "."}, [[1.234, 1], [2.5, 3]]),
        ("x\ty\n1,234\t1\n2,500\t3\n", "'1,234'.*--decimal", {"decimal": "."}, [[1234, 1], [2500, 3]]),
        ("x\n1,5\n2,25\n", "one number or two.*--decimal", {"decimal": ","}, [[1.5], [2.25]]),
        ("x\n1,5\n2,25\n", "--delimiter", {"delimiter": ","}, [[1, 5], [2, 25]]),
        ("x,7\n1,5\n2,3\n", "line 1 .*--header", {"header": True}, [[1, 5], [2, 3]]),
        ("0,1,2\n5,3,9\n2,8,1\n", "--no-header", {"header": False}, [[0, 1, 2], [5, 3, 9], [2, 8, 1]]),
        ("5 3\n1 2 4\n4 5 7\n", "'5 3' has 2 cells.*--skip-rows", {"skip_rows": 1}, [[1, 2, 4], [4, 5, 7]]),
        ("n,x\na,1\nb,4\nTotal,5\n", "'Total,5'.*--totals", {"totals": True}, [[1], [4]]),
        ("n,x\na,1\nb,4\nTotal Wine,5\n", "--no-totals", {"totals": False}, [[1], [4], [5]]),
        ('x\tn\n1\t"hi\n5\tok\n3\t12" pipe\n4\tok\n', "row 1 .*--no-quotes", {"quotes": False}, [[1], [5], [3], [4]]),
        ('n,x\na,1\n",5\n",3\nb,4\n', "row 2 .*--no-quotes", {"quotes": False}, [[1], [5], [3], [4]]),
        ('x,n,y\n1,a,2\n5,",1\n3,",7\n', "row 2 .*--no-quotes", {"quotes": False}, [[1, 2], [5, 1], [3, 7]]),
        ('x,n\n1,"a\n5,b"\n3,c\n', "--quotes", {"quotes": True}, [[1], [3]]),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(saved, text, message, options, expected):
    path = saved(text)
    with pytest.raises(ValueError, match=message):
        matrix(path)
    assert_array_equal(matrix(path, **options), expected)


def test_another_encoding_far_down_names_the_option(saved, monkeypatch):
    monkeypatch.setattr(encoding, "_SAMPLE_BYTES", 100)
    path = saved(("n,x\n" + "a,1.5\n" * 5000 + "é,2\n").encode("cp1252"))
    with pytest.raises(ValueError, match="--encoding"):
        read_table(path)
    assert read_table(path, encoding="cp1252").cell(5000, "n") == "é"


def test_another_column_settles_the_decimal_mark(saved):
    assert_array_equal(matrix(saved("x;y\n1.234;1,5\n2.500;3\n")), [[1234, 1.5], [2500, 3]])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no rows"),
        ("x,y\n", {}, "no rows"),
        ("x,y", {}, "no rows"),
        (CLEAN, {"skip_rows": 9}, "no rows"),
        (CLEAN + "7\n", {}, "'7' has 1 cell where the table has 2"),
        ("1 2\n3 4\n5 6 7\n", {}, "'5 6 7' has 3 cells"),
        ("a,1\nb,1,2\nc,3,4\nd,5,6\n", {}, "'a,1' has 2 cells"),
        ("x,y,z\n1,2\n3,4\n", {}, "'x,y,z' has 3 cells"),
        (CLEAN, {"delimiter": "::"}, "--delimiter"),
        (CLEAN, {"encoding": "nonesuch"}, "--encoding nonesuch"),
    ],
)
def test_a_broken_table_gets_a_message(saved, text, options, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read_table(saved(text), **options)


def test_an_unclosed_quote_does_not_swallow_rows(saved):
    rows = [f"{row}.5,fine" for row in range(300)]
    rows[200] = '1.5,"open'
    with pytest.raises(ValueError, match="quot"):
        read_table(saved("x,note\n" + "\n".join(rows) + "\n"))


def test_a_cut_off_gzip_file_gets_a_message(saved):
    with pytest.raises(ValueError, match="damaged"):
        read_table(saved(gzip.compress(CLEAN.encode())[:-12], "table.csv.gz"))


@pytest.mark.parametrize("delimiter", [",", " "])
def test_many_blocks_keep_their_order_and_a_late_dirty_cell_is_found(saved, monkeypatch, delimiter):
    monkeypatch.setattr(parsing, "_BLOCK_BYTES", 4096)
    values = np.random.default_rng(0).normal(size=(5000, 2))
    lines = [delimiter.join(map(repr, row)) for row in values.tolist()]
    assert_array_equal(matrix(saved("\n".join(lines))), values)
    lines[4321] = f"1{delimiter}oops"
    with pytest.raises(ValueError, match="'column_2', row 4322 holds 'oops'"):
        matrix(saved("\n".join(lines)))


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
@pytest.mark.parametrize("mark", ".,")
def test_blanks_and_words_are_gaps_in_any_slice_of_a_column(kind, mark):
    cells = ["9", f" 1{mark}5", "", "NA", "?", "unknown", f"-{mark}5\t", "2e1", " ", None, ""]
    expected = [1.5, np.nan, np.nan, np.nan, np.nan, -0.5, 20, np.nan, np.nan, np.nan]
    assert_array_equal(NumberStyle(mark).parse(pa.array(cells, kind)[1:]), expected)
    assert_array_equal(NumberStyle(mark).parse(pa.array(["", ""], kind)), [np.nan, np.nan])


@pytest.mark.parametrize(
    "text",
    [
        "sample,400,410\na,0.5,0.1\nb,0.2,0.7\n",
        "sample,400,410\n" + "a,5,1\nb,2,7\n" * 8,
        "id,1,2,3\na,5,1,4\nb,2,7,7\n",
        ",1,2,3\n0,0.5,0.1,4\n1,0.2,0.7,7\n",
        ",400.0,400.5,401.0\n0,0.5,0.1,4\n1,0.2,0.7,7\n",
        "400.0,400.5,401.0\n0.5,0.1,4\n0.2,0.7,7\n",
        "0,1\n5,1\n2,7\n",
        "0\n5\n2\n",
        "1.5,oops,bad\n0.5,0.1,4\n0.2,0.7,7\n",
        "a,,\nb,0.5,0.1\nc,0.2,0.7\n",
    ],
)
def test_a_first_line_that_could_be_names_or_a_row_is_asked_about(saved, text):
    with pytest.raises(ValueError, match=r"line 1 .*--header or --no-header"):
        read_table(saved(text))
    lines = text.count("\n")
    assert [read_table(saved(text), header=header).n_rows for header in (True, False)] == [lines - 1, lines]


@pytest.mark.parametrize("header", ["", ",x,y\n", "n,x,y\n\n"])
@pytest.mark.parametrize("first", ["a,#DIV/0!,#VALUE!", "a,NA,NA", "a,inf,nan"])
def test_a_first_row_without_numbers_keeps_its_place(saved, header, first):
    table = read_table(saved(f"{header}{first}\nb,1.5,2\nc,2.5,7\nd,4,3\n"))
    assert_array_equal(prepare(table, missing="drop").kept, [False, True, True, True])
    assert table.names[1] == ("x" if header else "column_2")


def test_words_in_the_first_row_do_not_replace_the_header(saved):
    assert read_table(saved(",x,y\na,unknown,tbd\nb,1.5,2\nc,2.5,7\n")).header == ["", "x", "y"]
    assert read_table(saved("nan nan\n1.5 2\n2.5 7\n")).n_rows == 3


def test_a_name_keeps_its_number_sign(saved):
    assert read_table(saved("# of orders,y\n1,2\n5,3\n")).names == ("# of orders", "y")
    assert read_table(saved("# x,y\n1,2\n5,3\n")).find("x") == "# x"


def test_a_row_of_empty_cells_gets_a_note(saved):
    assert read_table(saved("x,y\n1,2\n,\n\n5,3\n")).notes == ("Left out 1 row of only empty cells.",)
