"""Several text files as one table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans import segment
from gpu_kmeans.cli import main
from gpu_kmeans.tables.reading import as_table, read_table
from tests.tables.helpers import FRAME, VALUES, matrix_of


@pytest.mark.parametrize("headers", [(True, True, True), (True, False, False), (False, False, False)])
def test_a_folder_of_csv_parts(tmp_path, headers):
    folder = tmp_path / "in"
    folder.mkdir()
    for number, header, rows in zip((1, 2, 10), headers, (FRAME[:2], FRAME[:0], FRAME[2:]), strict=True):
        rows.to_csv(folder / f"part-{number}.csv", header=header, index=False)
    (folder / "_SUCCESS").touch()
    (folder / "README.txt").write_text("Some rows.")
    for source in (folder, folder / "*.csv", read_table(folder)):
        assert_array_equal(matrix_of(source), VALUES)
    result = segment(folder, 2)
    result.write(tmp_path / "{}.csv")
    written = pd.read_csv(tmp_path / "part-10.csv").to_numpy()
    assert_array_equal(written[:, :4], np.c_[VALUES, result.labels][2:])
    assert main(["fit", str(folder), "-k", "2", "--out", str(folder / "out.csv")]) == 1


def test_csv_parts_keep_their_partitions_and_must_share_their_columns(tmp_path):
    for year, rows in ((2023, FRAME[:2]), (2024, FRAME[["c", "b", "a"]][2:])):
        (tmp_path / f"year={year}").mkdir()
        rows.to_csv(tmp_path / f"year={year}" / "part-0.csv", index=False)
    assert_array_equal(matrix_of(tmp_path), VALUES)
    assert as_table(tmp_path).cell(3, "year") == "2024"
    FRAME.add_prefix("other_").to_csv(tmp_path / "z.csv", index=False)
    with pytest.raises(ValueError, match=r"z\.csv: it has the columns 'other_a'"):
        as_table(tmp_path)
