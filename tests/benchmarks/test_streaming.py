import pytest

from benchmarks import streaming
from benchmarks.workloads import Workload
from gpu_kmeans.datasets import placement


@pytest.mark.parametrize("device", ["numpy", "fake-arrays"], indirect=True)
def test_the_benchmark_reports_its_bounds_and_the_streamed_fits(device, monkeypatch, capsys):
    for name in ("CPU_WORKLOADS", "GPU_WORKLOADS"):
        monkeypatch.setattr(streaming, name, [Workload("few", "mix", 30, 64, 2)])
    for name in ("HOST_WINDOW_BYTES", "DEVICE_WINDOW_BYTES"):
        monkeypatch.setattr(placement, name, 12_000)
    streaming.main(f"--iterations 1 --cap 0 --device {device}".split())
    report = capsys.readouterr().out
    assert all(line in report for line in ("bound: resident", "from .npy shards", "Ten times the rows"))
    assert ("bound: upload" in report) == ("from a host array" in report) == (device == "cuda")
