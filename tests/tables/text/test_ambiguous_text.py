"""Text that a reader could misread: it gives the right numbers, or stops and names the option."""

import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans.preparation import prepare
from gpu_kmeans.tables.reading import read_table

pytestmark = pytest.mark.filterwarnings("ignore:column .* of the variance")

X = [[1.5], [2.5], [3.5]]
XY = [[1.5, 10.25], [2.5, 20.25], [3.5, 30.25]]
VECTORS = [[0.1, 0.2], [0.3, -0.4], [0.5, 0.6]]


def matrix(path, **options):
    return prepare(read_table(path, **options)).matrix


def beside(*cells, name="c", delimiter="\t"):
    """A table of these cells beside the column x."""
    return f"{name}{delimiter}x\n" + "".join(f"{cell}{delimiter}{row + 1.5}\n" for row, cell in enumerate(cells))


READ = {
    "one year": ("district,2022\nA,1.5\nB,2.5\nC,3.5", X),
    "one year above whole numbers": ("district,2022\nA,15\nB,25\nC,35", [[15], [25], [35]]),
    "one year beside an id": ("id,2022\n1,1.5\n2,2.5\n3,3.5", X),
    "years backwards": ("Land;2022;2021\nA;1,5;10,25\nB;2,5;20,25\nC;3,5;30,25", XY),
    "names that begin with digits": ("24h,2020 sales\n1.5,10.25\n2.5,20.25\n3.5,30.25", XY),
    "reais": ("a;b\nR$ 1,50;R$ 10,25\nR$ 2,50;R$ 20,25\nR$ 3,50;R$ 30,25", XY),
    "reais with no header": ("R$ 1,50;R$ 10,25\nR$ 2,50;R$ 20,25\nR$ 3,50;R$ 30,25", XY),
    "currency codes": ("a|b\n1,50 zł|CHF 10,25\n2,50 zł|CHF 20,25\n3,50 zł|CHF 30,25", XY),
    "units": ("a;b\n1,5 kg;10,25°C\n2,5 kg;20,25°C\n3,5 kg;30,25°C", XY),
    "units with a power": ("a,b\n1.5 m²,10.25 km/h\n2.5 m²,20.25 km/h\n3.5 m²,30.25 km/h", XY),
    "a unit in one column": ("weight\n1.5 kg\n2.5 kg\n3.5 kg", X),
    "a unit and its plural": ("term,n\n1 year,a\n2 years,b\n7 years,c", [[1], [2], [7]]),
    "accounting zero": ("x\n $3.00 \n $-   \n $3.00 \n", [[3], [0], [3]]),
    "accounting zeros first": ("n;x\na; -   € \nb; -   € \nc; 3,00 € \n", [[0], [0], [3]]),
    "accounting zero with no sign": ("n,x\na, 3.00 \nb, -   \nc, (3.00)\n", [[3], [0], [-3]]),
    "a price with no cents": ("n;x\na;3,- €\nb;2,50 €\n", [[3], [2.5]]),
    "a sign on some prices": ("n,x\na,0\nb,0\nc,$2.50\n", [[0], [0], [2.5]]),
    "lakhs": ('n,x\na,"1,23,456"\nb,"12,500"\n', [[123456], [12500]]),
    "fortran": ("1.5D+00 1.025D+01\n2.5D+00 2.025D+01\n3.5D+00 3.025D+01\n", XY),
    "plain decimals": ("n\tx\na\t950\nb\t12.125\nc\t3.5\n", [[950], [12.125], [3.5]]),
    "three decimals throughout": ("n\tx\na\t12.500\nb\t13.100\n", [[12.5], [13.1]]),
    "json vectors": ('n_tokens,embedding\n5,"[0.1, 0.2]"\n9,"[0.3, -0.4]"\n7,"[0.5, 0.6]"', VECTORS),
    "numpy vectors": ("n,e\n5,[0.1 0.2]\n9,[ 0.3 -0.4]\n7,[0.5 0.6]", VECTORS),
    "postgres vectors": ("n\te\n5\t{0.1,0.2}\n9\t{0.3,-0.4}\n7\t{0.5,0.6}", VECTORS),
    "vectors with no header": ('a,"[0.1, 0.2]"\nb,"[0.3, -0.4]"\nc,"[[0.5, 0.6]]"', VECTORS),
    "r with tabs": ("a\tb\nFiat\t1.5\t10.25\nAudi\t2.5\t20.25\nSeat\t3.5\t30.25", XY),
    "r with commas": ('"a","b"\n"4",1.5,10.25\n"17",2.5,20.25\n"9",3.5,30.25', XY),
    "r with some rows": ("a\tb\n4\t1.5\t10.25\n17\t2.5\t20.25\n90\t3.5\t30.25", XY),
    "r with one column": ('"a"\n"1"\t1.5\n"2"\t2.5\n"3"\t3.5', X),
    "r with years": ("2020\t2021\nFiat\t1.5\t10.25\nAudi\t2.5\t20.25\nSeat\t3.5\t30.25", XY),
    "word2vec": ('3 2\n</s> 0.1 0.2 \n" 0.3 -0.4 \n# 0.5 0.6 \n', VECTORS),
    "node2vec": ("3 2\n17 0.1 0.2\n4 0.3 -0.4\n9 0.5 0.6\n", VECTORS),
    "glove": (', 0.1 0.2\n# 0.3 -0.4\n" 0.5 0.6\n', VECTORS),
    "years between spaces": ("name 2020 2021\nA 1.5 10.25\nB 2.5 20.25\nC 3.5 30.25", XY),
    "a size line above decimals": ("3 2\n1.5 10.25\n2.5 20.25\n3.5 30.25", XY),
    "a first row at the origin": ("0,0\n1.5,10.25\n2.5,20.25\n3.5,30.25", [[0, 0], *XY]),
    "a title apart from one year": ("Sales, north\n\ndistrict,2022\nA,1.5\nB,2.5\nC,3.5", X),
    "a title a cell short": ("Sales, north\nname,a,b\nA,1.5,10.25\nB,2.5,20.25\nC,3.5,30.25", XY),
    "a title a cell short of years": ("Sales, north\nland,2020,2021\nA,1.5,10.25\nB,2.5,20.25\nC,3.5,30.25", XY),
    "a stray null": (beside("a\0", "b", "c"), X),
    "many numbers that end in a word": (beside(*["123 " * 200 + "end"] * 3), X),
    "our own output": ("n,x\na,'-1.5 kg\nb,2.5 kg\n", [[-1.5], [2.5]]),
    "quarters": (beside("2024 Q1", "2024 Q2", "2024 Q3"), X),
    "months": (beside("01.2024", "02.2024", "12.2023"), X),
    "postcodes": (beside("1012 AB", "3511 CD", "9712 EF"), X),
    "tax numbers": (beside("12.345.678-5", "9.876.543-K", "123.456.789-09"), X),
    "network addresses": (beside("192.168.100.200", "172.116.254.101", "192.168.100.201"), X),
    "a long cell": (beside("word " * 40_000, "b", "c"), X),
    "dates": (beside("2024-01-05", "5.1.2024", "Jan 5, 2024"), X),
    "days of a month": (beside("5 Jan", "15 Jan", "7 Jan"), X),
    "times": (beside("10:30", "9 am", "2024-01-05T10:00:00.123+01:00"), X),
    "phone numbers": (beside("+49 30 1234567", "(415) 555-1234", "415.555.9876"), X),
    "phone numbers with only a plus": (beside("+49301234567", "+14155551234", "+442071234567"), X),
    "codes": (beside("7590-VHVEG", "E11.9", "10.0.0.1"), X),
    "seats": (beside("12A", "3B", "14C"), X),
    "ranks": (beside("1st", "2nd", "13th"), X),
    "addresses": (beside("1 High St", "22 High St", "5 Oak Avenue"), X),
    "shillings and francs": ("a,b\nKSh 150,XOF 1025\nKSh 25,XOF 20\n", [[150, 1025], [25, 20]]),
    "thousands between spaces": ("a;b\n12 345;1\n130 000;2\n45 100;4\n", [[12345, 1], [130000, 2], [45100, 4]]),
    "halves of years": (beside("2024/1", "2024/2", "2023/2"), X),
    "times in German": (beside("10.30 Uhr", "11.45 Uhr", "9.00 Uhr"), X),
    "links": (beside(*["https://x.co/?id=1234567890123456"] * 3), X),
    "classes of age": (beside("<18", "18-25", ">65"), X),
    "two classes": (beside("<38", ">=38", "<38"), X),
    "classes of income": (beside("$0-$25,000", "$25,000-$50,000", "$50,000+"), X),
    "diagnoses": (beside("E11.65", "I25.10", "J45.20"), X),
    "rooms": (beside("Room 12", "Room 130", "Room 4"), X),
    "bins": (beside("(0.0, 2.5]", "(2.5, 5.0]", "18-25"), X),
}


@pytest.mark.parametrize(("text", "expected"), READ.values(), ids=READ)
def test_one_reading_explains_the_file(saved, text, expected):
    assert_array_equal(matrix(saved(text)), expected)


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("n\tx\na\t950\nb\t870\nc\t12.500\nd\t13.100", "--decimal", {"decimal": ","}, [[950], [870], [12500], [13100]]),
        ("x\ty\n950\t1.5\n12.500\t2\n", "--decimal", {"decimal": "."}, [[950, 1.5], [12.5, 2]]),
        ("n,x\na,€12.500\nb,€13.100", "--decimal", {"decimal": ","}, [[12500], [13100]]),
        ("n,x\n4.5,Rp 12.500\n3.5,Rp 3.000", "--decimal", {"decimal": "."}, [[4.5, 12.5], [3.5, 3]]),
        ("Lek 1,50\nLek 2,25\nLek 3,75", "one price or two", {"delimiter": ","}, [[50], [25], [75]]),
        ("price\nR$ 1,50\nR$ 2,50\nR$ 3,50", "one number or two", {"decimal": ","}, X),
        ("1,50\n2,05\n", "one number or two", {"decimal": ","}, [[1.5], [2.05]]),
        ("price\n1 200\n13 500\n", "one number or two", {"delimiter": "none"}, [[1200], [13500]]),
        ("Sales, north\nA;1,5\nB;2,5\nC;3,5\n", "--delimiter", {"delimiter": ";"}, X),
        ("dose,10\nA,1.5\nB,2.5\nC,3.5", "--header", {"header": True}, X),
        ("shop,1\nNorth,5\nSouth,3\n", "--header", {"header": True}, [[5], [3]]),
        ("Shop,2022\nNorth,1500\nSouth,2500\n", "--no-header", {"header": False}, [[2022], [1500], [2500]]),
        ("a,b\nx,1,50\ny,2,25\n", "a cell short", {"header": True}, [[1, 50], [2, 25]]),
        ("a,b\nkg,cm\n1.5,10.25\n2.5,20.25\n3.5,30.25", "--header-rows 2", {"header_rows": 2}, XY),
        ("a,a\n1,2\n1.5,10.25\n2.5,20.25\n3.5,30.25", "--header-rows 2", {"header_rows": 2}, XY),
        ("Sales,north\ndistrict,2022\nA,1.5\nB,2.5\nC,3.5", "--header-rows 2", {"header_rows": 2}, X),
        ("n,x\nTotal,7.5\nA,1.5\nB,2.5\nC,3.5", "row 1 .*--totals", {"totals": True}, X),
        ("n,x\nA,1.5\nB,2.5\nC,3.5\n,7.5", "--totals", {"totals": True}, X),
        ("n,x\nA,1.5\nB,2.5\nC,3.5\nTotal,7.5\nAverage,2.5", "--totals", {"totals": True}, X),
        ("n,x\nA,1\nB,2\nSubtotal,3\nC,5\nD,4\nSubtotal,9", "--totals", {"totals": True}, [[1], [2], [5], [4]]),
    ],
)
def test_two_readings_need_an_option(saved, text, message, options, expected):
    with pytest.raises(ValueError, match=message):
        matrix(saved(text))
    assert_array_equal(matrix(saved(text), **options), expected)


@pytest.mark.parametrize(
    "cells",
    [
        ("1.2M", "900K", "3.4M", "800K"),
        ("1.2K", "950", "3.4K", "870"),
        ("$5", "€6", "$7", "€8"),
        ("12 kg", "500 g", "3 lb"),
        ("1,5", "2.5", "3,5", "4.5"),
        ("5'11\"", "6'2\"", "5'4\""),
        ("1h 30m", "2h 5m", "1h 10m"),
        ("12.5 ± 0.3", "11.0 ± 0.2", "9.5 ± 0.1"),
        ("1.5-2.5", "2.5-3.5", "0.5-1.5"),
        ("3 out of 5", "4 out of 5", "1 out of 5"),
        ("1.5 kg per day", "2.5 kg per week", "0.5 kg per day"),
        ("<0.5", ">100", "<0.1"),
        ("np.float64(1.5)", "np.float64(2.5)", "np.float64(0.5)"),
        ("(48.85, 2.35)", "(51.5, -0.12)", "(40.7, -74.0)"),
        ("[0.1 0.2 ... 0.8 0.9]",) * 3,
        ("[0.1]", "[0.1, 0.2]", "[0.1, 0.2, 0.3]"),
        ("(9,[0,4],[1.0,2.5])",) * 3,
        ("Q12.50", "Q3.00", "Q45.10"),
        ("N1,200", "N13,000", "N450"),
        ("١٢", "٣٥", "٤٠"),
        ("1 1/2", "2 3/4", "5 1/8"),
        ("12 L/100 km", "7 L/100 km", "5 L/100 km"),
        ("2 Years", "3 Months", "5 Years") * 2,
        ("[0,1; 0,2]", "[0,3; 0,4]", "[0,5; 0,6]"),
        ('{"model": "small", "values": [0.1, 0.2]}',) * 3,
        ("Decimal('1.5')", "Decimal('2.5')", "Decimal('0.5')"),
    ],
    ids=lambda cells: cells[0],
)
@pytest.mark.parametrize("missing", ["stop", "drop", "mean"])
def test_a_column_that_looks_like_data_is_not_left_out_or_filled(saved, cells, missing):
    table = read_table(saved(beside(*cells)))
    with pytest.raises(ValueError, match=r"'c' looks like data.*--exclude"):
        prepare(table, missing=missing)
    assert prepare(table, exclude=["c"]).features.columns == ("x",)


@pytest.mark.parametrize(("name", "cells"), [("price", ("R1250", "R300", "R45")), ("Temp", ("65F", "71F", "82F"))])
def test_a_name_tells_an_unread_amount_from_a_code(saved, name, cells):
    assert_array_equal(matrix(saved(beside(*cells))), X)
    with pytest.raises(ValueError, match=f"'{name}' looks like data"):
        matrix(saved(beside(*cells, name=name)))


def test_a_header_of_years_that_repeats_is_no_row(saved):
    with pytest.raises(ValueError, match="row 4 repeats the header"):
        matrix(saved("district,2022,2023\nA,1.5,2\nB,2.5,7\nC,3.5,1\n" * 2))


def test_rows_between_spaces_are_not_skipped_as_titles(saved):
    with pytest.raises(ValueError, match="has 3 cells where the table has 4"):
        matrix(saved("Paris 2.5 3\nNew York 1.5 2\nSan Jose 3.5 9\n"))


def test_numbers_among_many_placeholders_are_not_left_out(saved):
    with pytest.raises(ValueError, match="'c', row 1 holds 'pending'"):
        matrix(saved(beside(*["pending"] * 5, 1, 2, 7)))


@pytest.mark.parametrize("text", ["a;b\n1,5-2,5;3,5-4,5\n2,5-3,5;1,5-4,5\n", "[1, 2, 3]\n[4, 5, 6]\n[2, 1, 7]\n"])
def test_pieces_of_cells_are_never_clustered(saved, text):
    with pytest.raises(ValueError, match="looks like data"):
        matrix(saved(text))


def test_a_thousands_mark_outside_the_sample_is_found(saved):
    cells = ["950"] * 5000
    cells[333] = "12.500"
    with pytest.raises(ValueError, match="--decimal"):
        matrix(saved("x\n" + "\n".join(cells)))


def test_very_wide_rows(tmp_path):
    values = np.random.default_rng(0).normal(size=(20, 5200))
    np.savetxt(tmp_path / "wide.txt", values)
    assert_array_equal(matrix(tmp_path / "wide.txt"), values)


def test_vectors_that_numpy_printed_on_many_lines(saved):
    values = np.random.default_rng(0).normal(size=(5, 768))
    text = pd.DataFrame({"n": range(5), "e": list(values)}).to_csv(index=False)
    assert_allclose(matrix(saved(text)), values, atol=1e-7)


@pytest.mark.parametrize(
    ("levels", "names"),
    [
        ([("a", "x"), ("a", "y")], ("x", "y")),
        ([("a", "mean"), ("b", "mean")], ("a_mean", "b_mean")),
        ([("sales", 2020), ("sales", 2021)], ("2020", "2021")),
        ([("a", "p", "x"), ("a", "q", "x")], ("a_p_x", "a_q_x")),
    ],
)
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3),
        pd.Index([7, 30, 4], name="member"),
        pd.Index(["A", "B", "C"], name="city"),
        pd.MultiIndex.from_tuples([("A", 5), ("A", 9), ("B", 5)], names=["city", "week"]),
    ],
)
def test_a_pandas_header_of_several_levels(saved, levels, names, index):
    prepared = prepare(read_table(saved(pd.DataFrame(XY, index, pd.MultiIndex.from_tuples(levels)).to_csv())))
    assert prepared.features.columns == names
    assert_array_equal(prepared.matrix, XY)


def test_a_second_row_of_missing_values_is_not_the_name_of_an_index(saved):
    assert read_table(saved(",x,y\nA,1.5,2\nB,,\nC,2.5,7\nD,4,3\n")).n_rows == 4


def test_two_levels_with_no_index(saved):
    rows = pd.DataFrame(np.c_[XY, XY], columns=pd.MultiIndex.from_product([["a", "b"], ["x", "y"]]))
    assert prepare(read_table(saved(rows.to_csv(index=False)))).features.columns == ("a_x", "a_y", "b_x", "b_y")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_encodings_of_excel(saved, encoding):
    table = read_table(saved("Größe\tName\r\n1,50 €\tZoë\r\n2,50 €\tJosé\r\n3,50 €\tAnn\r\n".encode(encoding)))
    assert (table.names, table.cell(1, "Name")) == (("Größe", "Name"), "José")
    assert_array_equal(prepare(table).matrix, X)


def test_xz_and_zip(saved):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.csv", beside(*"abc"))
        archive.writestr("__MACOSX/._rows.csv", "\0")
    for content, name in ((packed.getvalue(), "t.csv.zip"), (lzma.compress(beside(*"abc").encode()), "t.csv.xz")):
        assert_array_equal(matrix(saved(content, name)), X)
        with pytest.raises(ValueError, match="damaged"):
            read_table(saved(content[:-30], name))
    with zipfile.ZipFile(packed, "a") as archive:
        archive.writestr("more.csv", "x\n1\n")
    with pytest.raises(ValueError, match="archive of 2 files"):
        read_table(saved(packed.getvalue(), "t.zip"))
