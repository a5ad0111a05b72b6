import gc
import json
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet
import pytest

from gpu_kmeans.backends.select import describe_backend
from gpu_kmeans.cli import main


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "gpu_kmeans", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("Usage: gpu-kmeans fit")
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "pyarrow", "sklearn", "PIL", "rich"}


def test_a_command_loads_pandas_and_scipys_statistics_only_on_demand(tmp_path):
    # Arrow gives nanoseconds to Python only through pandas.
    times = pa.array([1, 2, 3, 4], pa.timestamp("ns"))
    cells = {"time_id": times, "x": [1.5, 2, 8, 9]}
    pyarrow.parquet.write_table(pa.table(cells), tmp_path / "t.parquet")
    cells["wait"] = times.cast("int64").cast(pa.duration("ns"))
    pyarrow.parquet.write_table(pa.table(cells), tmp_path / "waits.parquet")
    program = """
import sys
from gpu_kmeans.cli import main
for out in ("o.csv", "o.xlsx"):
    sys.argv[1:] = f"fit {folder}/t.parquet -k 2 --examples 1 --model {folder}/m --out {folder}/{out}".split()
    assert main() == 0
sys.argv[1:] = f"predict {folder}/m {folder}/t.parquet".split()
assert main() == 0
assert not {"pandas", "scipy.stats"} & sys.modules.keys()

sys.argv[1:] = f"predict {folder}/m {folder}/waits.parquet --out {folder}/waits.csv".split()
assert main() == 0
import scipy.stats
assert scipy.stats.norm.cdf(0) == 0.5
"""
    done = subprocess.run(
        [sys.executable, "-c", f"folder = {str(tmp_path)!r}{program}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "00:00:00.000000004" in (tmp_path / "o.csv").read_text()
    assert "0 days 00:00:00.000000004" in (tmp_path / "waits.csv").read_text()


def test_a_program_that_runs_a_command_keeps_its_process_as_it_was(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["gpu-kmeans", "fit", str(tmp_path / "absent.csv"), "-k", "2"])
    n_frozen = gc.get_freeze_count()
    assert main() == 1
    assert gc.get_freeze_count() == n_frozen


def test_no_arguments_list_the_commands(run):
    assert "quantize" in run("").err


def test_an_unknown_command_is_one_line(mistake):
    assert "No such command" in mistake("frobnicate")


def test_info_names_the_backend_and_why(run):
    found, out = describe_backend(), run("info").out
    for expected in (found.backend, found.kernels, found.reason or "", found.cure or ""):
        assert expected in out
    assert json.loads(run("info --device cpu --json").out)["backend"] == "NumPy"


def test_the_example_has_four_clusters_and_replaces_nothing(run, mistake):
    assert run("example").status == 0
    centers = json.loads(run("fit example.csv -k 4 --json").out)["centers"]
    assert sorted([round(x), round(y)] for x, y in centers) == [[-3, -3], [-3, 3], [3, -3], [3, 3]]
    assert "exists already" in mistake("example")


def test_sigterm_ends_a_fit_that_would_ignore_it_as_process_1_does(run, monkeypatch):
    run("example")
    monkeypatch.setattr("gpu_kmeans.KMeans._fit", lambda *_: signal.raise_signal(signal.SIGTERM))
    before = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        assert run("fit example.csv -k 4").status == 143
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.filterwarnings("always")
def test_control_characters_in_names_stay_text(run):
    Path("t.csv").write_text("a\x1b]0;title\x07,b\x08\ufffe\n1.5,2.5\n3.5,4.5\n9.5,7.5\n", "utf-8")
    result = run("fit t.csv -k 2 --plot p.svg")
    assert result.status == 0
    assert ElementTree.parse("p.svg").getroot().tag.endswith("svg")
    shown = result.out + result.err + run("fit missing\x1b]0;.csv -k 2").err
    assert shown.replace("\n", "").isprintable()
