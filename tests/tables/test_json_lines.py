import gzip
import json

import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans.tables.reading import as_table, read_table
from tests.tables.helpers import FRAME, VALUES, matrix_of

LINES = FRAME.to_json(orient="records", lines=True)


def test_files_as_they_are_saved(saved):
    windows = ("\ufeff" + LINES.replace("\n", "\r\n") + "\r\n").encode()
    for path in (saved(LINES, "t.json"), saved(windows, "t.ndjson"), saved(gzip.compress(windows), "t.jsonl.gz")):
        assert_array_equal(matrix_of(path), VALUES)


def test_a_folder_of_parts_is_one_table(tmp_path, saved):
    for number, text in enumerate(['{"a": 1, "b": 2}\n', "", '{"b": 0.5}\n{"a": 3, "b": 4}']):
        saved(text, f"part-{number}.json")
    table = as_table(tmp_path)
    assert table.to_arrow().to_pydict() == {"a": [1, None, 3], "b": [2, 0.5, 4]}
    assert table.describe_row(1) == f"row 1 of {tmp_path / 'part-2.json'}"


@pytest.mark.parametrize("n_rows", [2, 3000])
def test_text_that_looks_like_a_time_stays_as_it_came(saved, n_rows):
    row = {"v": [0.5, 1], "day": "2024-01-31", "meta": {"id": 7, "at": "2024-01-31T10:00:00+02:00"}, "late": None}
    rows = [row] * n_rows + [row | {"late": "2025-02-01"}]
    table = read_table(saved("\n".join(map(json.dumps, rows)), "t.jsonl"))
    assert list(table.to_arrow().to_pylist()[-1].items()) == [
        ("v", [0.5, 1]),
        ("day", "2024-01-31"),
        ("meta.id", 7),
        ("meta.at", "2024-01-31T10:00:00+02:00"),
        ("late", "2025-02-01"),
    ]
    assert table.column("v").width == 2


@pytest.mark.parametrize("text", [FRAME.to_json(), FRAME.to_json(orient="records"), LINES[:-9], LINES + '{"a": "x"}'])
def test_other_json_is_refused_with_the_cure(saved, text):
    with pytest.raises(ValueError, match=r"t\.json: .*not JSON Lines.*lines=True"):
        read_table(saved(text, "t.json"))


def test_hashes_keep_their_digits_and_times_in_lists_stay_text(saved):
    rows = [{"id": 2**64 - n, "x": 1e20 + 0.5, "days": ["2024-01-31"], "log": [{"at": "2024-02-01"}]} for n in (1, 2)]
    assert read_table(saved("\n".join(map(json.dumps, rows)), "t.jsonl")).to_arrow().to_pylist() == rows
