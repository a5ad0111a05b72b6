"""The bisecting benchmark runs, on the CPU and on a device."""

import pytest

from benchmarks import bisecting
from benchmarks.workloads import Workload


@pytest.mark.parametrize("device", ["numpy", "fake-arrays"], indirect=True)
def test_both_tables_compare_like_with_like(device, monkeypatch, capsys):
    small = Workload("small", "blobs", 200, 3, 4)
    for side in ("CPU", "GPU"):
        monkeypatch.setattr(bisecting, f"{side}_TREES", [small])
        monkeypatch.setattr(bisecting, f"{side}_STACKS", [(1, small)])
    bisecting.main(["--device", device, "--seeds", "1"])
    tree, stack = (line.split("|") for line in capsys.readouterr().out.splitlines() if str(small) in line)
    assert float(tree[-2]) <= 1.01
    assert float(stack[-2]) == 1
