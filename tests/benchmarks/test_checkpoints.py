from benchmarks import checkpoints
from benchmarks.workloads import Workload


def test_the_benchmark_counts_the_saves_of_each_fit(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(checkpoints.WORKLOADS, "few", Workload("few", "mix", 200, 4, 3))
    checkpoints.main(["--workloads", "few", "--iterations", "2", "--folder", str(tmp_path)])
    lines = [line.split() for line in capsys.readouterr().out.splitlines()[-3:]]
    assert [line[0] for line in lines] == ["resident", "bisecting", "shards"]
    assert all(int(line[5]) >= 2 for line in lines)
    assert not list(tmp_path.iterdir())
