"""The quality benchmark runs, and the judge of true clusters can tell right from wrong."""

import numpy as np
import pytest

from benchmarks import quality
from tests.oracle import col


def table(text):
    return [[cell.strip() for cell in line.split(" |")] for line in text.splitlines() if line.startswith("| ")]


def test_a_missed_cluster_is_noticed():
    assert quality.finds_every_cluster(col([21, 1, 9]), col([0, 10, 20]))
    assert not quality.finds_every_cluster(col([-1, 1, 15]), col([0, 10, 20]))


def test_the_quality_table(tmp_path, capsys):
    np.savetxt(tmp_path / "pairs.data.gz", [[0, 0], [0, 2], [90, 0], [90, 2]])
    np.savetxt(tmp_path / "pairs.labels0.gz", [1, 1, 2, 2], "%d")
    (tmp_path / "best_sse.csv").write_text("file,k,sse\npairs.data.gz,2,3.2\n")
    quality.main([str(tmp_path), "--seeds", "2"])
    header, *lines = table(capsys.readouterr().out)
    assert len(lines) == 2
    assert all(line[header.index("ours, breathing")].startswith("25.000%, 2/2,") for line in lines)


def test_a_folder_without_the_list_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        quality.main([str(tmp_path)])
    assert "best_sse.csv" in capsys.readouterr().err
