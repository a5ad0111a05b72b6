"""Letters are read rightly, or the reader stops and names --encoding."""

import pytest

from gpu_kmeans.cli import main
from gpu_kmeans.tables.reading import read_table


def cities(words, n_rows):
    return "city;x\n" + "".join(f"{words[row % len(words)]};{row * 1.37:.2f}\n" for row in range(n_rows))


OTHER_CODE_PAGES = [
    ("cp1251", ["Москва", "Казань"]),
    ("cp1251", ["Київ"]),
    ("koi8-r", ["Москва"]),
    ("shift-jis", ["東京", "大阪"]),
    ("euc-jp", ["東京", "大阪"]),
    ("gbk", ["价格"]),
    ("big5", ["台北", "高雄"]),
    ("euc-kr", ["서울", "부산"]),
    ("cp1250", ["Łódź", "Gdańsk"]),
    ("cp1250", ["Plzeň", "Děčín"]),
    ("cp1253", ["Αθήνα"]),
    ("cp1254", ["İstanbul", "Muğla"]),
    ("cp1256", ["القاهرة"]),
    ("cp1257", ["Šiauliai", "Klaipėda"]),
    ("cp874", ["กรุงเทพ"]),
    ("mac-roman", ["José", "Müller"]),
]


@pytest.mark.parametrize(("encoding", "words"), OTHER_CODE_PAGES)
@pytest.mark.parametrize("n_rows", [3, 500])
def test_another_code_page_needs_the_option(saved, encoding, words, n_rows):
    path = saved(cities(words, n_rows).encode(encoding))
    with pytest.raises(ValueError, match="--encoding"):
        read_table(path)
    assert read_table(path, encoding=encoding).cell(0, "city") == words[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("words", [["Москва"], ["東京", "大阪", "这里", "过去"], ["서울"], ["Øß", "ÜÙ"], ["€"], ["😀"]])
def test_unicode_needs_no_option(saved, encoding, words):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    assert read_table(saved((mark + cities(words, 9)).encode(encoding))).cell(0, "city") == words[0]


@pytest.mark.parametrize("words", [["€"], ["£"], ["°C"], ["Größe"], ["Zürich", "Genève"], ["São Paulo", "Ceará"]])
@pytest.mark.parametrize("n_rows", [3, 500])
def test_windows_1252_needs_no_option(saved, words, n_rows):
    assert read_table(saved(cities(words, n_rows).encode("cp1252"))).cell(0, "city") == words[0]


def test_letters_far_down_count(saved):
    with pytest.raises(ValueError, match="--encoding"):
        read_table(saved((cities(["Paris"], 50_000) + "Москва;1.5\n").encode("cp1251")))


def test_results_keep_the_letters(saved, tmp_path):
    path, out = saved(cities(["Москва", "Казань"], 6).encode("cp1251")), tmp_path / "out.csv"
    assert main(["fit", str(path), "-k", "2", "--encoding", "cp1251", "--out", str(out)]) == 0
    assert out.read_text("utf-8").splitlines()[1].startswith("Москва;")
