"""`python -m benchmarks card` keeps what it has measured, whatever a step does, and ends on time."""

import contextlib
import json
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from benchmarks.card import gpu_tests, lloyd, sweep
from benchmarks.card.command import main
from benchmarks.card.gpu_tests import Outcome
from benchmarks.card.record import Record
from benchmarks.card.worker import Failure, OutOfTime, Step, run_steps
from benchmarks.results import Measurement, Row
from benchmarks.workloads import named
from tests.conftest import running_on
from tests.faulty_steps import crash, divide_by_zero, hang_with_a_child, name_the_process
from tests.simulator import simulated_card

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fused kernels need Linux")


def results_of(folder, *steps, seconds=300):
    return list(run_steps(steps, time.monotonic() + seconds, folder / "log.txt", contextlib.nullcontext))


def is_running(process):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{process}/cmdline").read_bytes() != b""
    return False


def test_steps_go_on_after_a_crash_a_hang_and_an_error(tmp_path):
    plain = Step("plain", name_the_process, 60)
    steps = [Step("crash", crash, 60), plain, Step("hang", hang_with_a_child, 2), Step("error", divide_by_zero, 60)]
    kept, crashed, first, child, hung, raised, second, third = results_of(tmp_path, *steps, plain, plain)
    assert kept == "before the crash"
    assert crashed == Failure("crash", "its process died with status -9")
    assert hung == Failure("hang", "no result for 2 s")
    assert raised == Failure("error", "ZeroDivisionError: division by zero")
    assert first != second == third
    assert not any(map(is_running, (first, child, third)))
    assert "in divide_by_zero" in (tmp_path / "log.txt").read_text()


def test_steps_past_the_deadline_are_named(tmp_path):
    steps = Step("long", hang_with_a_child, 300), Step("later", name_the_process, 300)
    assert results_of(tmp_path, *steps, seconds=0.2)[-2:] == [OutOfTime("long"), OutOfTime("later")]


def test_each_test_is_reported_even_if_one_crashes(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = gpu")
    (tmp_path / "test_broken.py").write_text("import absent_module")
    (tmp_path / "test_some.py").write_text(
        "import os, pytest\n"
        "pytestmark = pytest.mark.gpu\n"
        "def test_fails(): assert 1 == 2\n"
        "def test_crashes(): os._exit(1)\n"
        "def test_passes(): assert 1 == 1\n"
    )
    record = Record(tmp_path, quick=False)
    for result in results_of(tmp_path, Step("tests", partial(gpu_tests.run_tests, path=tmp_path, processes=1), 120)):
        record.add(result)
    assert "3 failed, 1 passed" in record.report()
    uncollected, failed, crashed = record.faults()
    assert "No module named 'absent_module'" in uncollected
    assert failed.endswith("test_fails: assert 1 == 2")
    assert "crashed" in crashed


def test_the_files_are_whole_after_every_result(tmp_path):
    record, ours = Record(tmp_path, quick=False), Measurement("ours", 0.5, figures={"wrong": [3]})
    results = {
        "- test_a": Outcome("test_a", "unfinished"),
        "1 passed": Outcome("test_a", "passed"),
        "- D: wrong labels": Row("D", ours),
        "| D | 500.0 | peer | 2,000.0 | 4.00 |": Row("D", ours, [Measurement("peer", 2)]),
        "| 4.00 | 2.00 | 2.00 | **no** |": sweep.Trial("tile", "D", "64", "32", 0.004, 0.002, False),
        "- workload G": OutOfTime("workload G"),
    }
    for count, (words, result) in enumerate(results.items(), 1):
        record.add(result)
        assert words in (tmp_path / "report.md").read_text()
        assert len((tmp_path / "results.jsonl").read_text().splitlines()) == count
    assert record.faults() == ["D: wrong labels", "tile = 32 changes the result"]
    assert "test_a" not in record.report()


@pytest.mark.parametrize("swept", sweep.SWEEPS, ids=lambda swept: swept.setting)
def test_each_swept_setting_exists_and_is_put_back(swept):
    for value in swept.values:
        present, change = sweep.changed(swept.setting, value)
        with change:
            during, _ = sweep.changed(swept.setting, value)
        assert during == (type(present)(*value) if isinstance(value, tuple) else value)
        assert sweep.changed(swept.setting, value)[0] == present


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no card to run on: RuntimeError: there is no usable CUDA device"),
        (["swep"], "no part swep"),
        (["--out", "earlier"], "results of another run"),
        (["--out", "earlier/results.jsonl"], "cannot be made a folder"),
    ],
)
def test_mistakes_are_named(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("earlier").mkdir()
    Path("earlier/results.jsonl").touch()
    with pytest.raises(SystemExit):
        main(arguments, partial(running_on, "fake-arrays", devices=0))
    assert message in capsys.readouterr().err


@pytest.mark.gpu
def test_a_quick_run_on_the_simulated_card(request, tmp_path, monkeypatch):
    if not request.config.getoption("simulator"):
        pytest.skip("on a real card, this is what runs the tests")
    monkeypatch.setenv("PYTEST_ADDOPTS", "--simulator")
    # The interpreter takes about a second for each fit.
    monkeypatch.setattr(lloyd, "GPU_WORKLOADS", named("E", "A"))
    monkeypatch.setattr(sweep, "SWEEPS", {each.method: each for each in sweep.SWEEPS}.values())
    status = main(["--quick", "--seconds=1800", f"--out={tmp_path}"], simulated_card)
    assert status == 0, (tmp_path / "log.txt").read_text()
    results = [json.loads(line) for line in (tmp_path / "results.jsonl").read_text().splitlines()]
    assert {each["kind"] for each in results} == {"Machine", "Outcome", "Row", "Trial"}
    assert {each["status"] for each in results if each["kind"] == "Outcome"} == {"unfinished", "passed"}
    assert [each["case"][0] for each in results if each["kind"] == "Row"] == ["A", "E"]
    assert [each["setting"] for each in results if each["kind"] == "Trial"] == [each.setting for each in sweep.SWEEPS]
