"""The tests marked `gpu`, each reported as it starts and as it ends."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from joblib import cpu_count

from benchmarks.card.worker import Emit, Step

TESTS = Path(__file__).parents[2] / "tests"
# The tests mostly wait for compilers, so they gain from many processes. Each takes a CUDA context's memory.
MOST_PROCESSES = 12


@dataclass(frozen=True)
class Outcome:
    test: str
    status: str  # "unfinished", then "passed", "skipped" or "failed"
    detail: str = ""


def steps(quick: bool) -> list[Step]:
    return [Step("the GPU tests", _run_some if quick else _run_all, patience=90)]


def _run_all(emit: Emit) -> None:
    run_tests(emit, TESTS, min(cpu_count(), MOST_PROCESSES))


def _run_some(emit: Emit) -> None:
    run_tests(emit, TESTS / "backends" / "cuda" / "test_launch.py", 1)


def run_tests(emit: Emit, path: Path, processes: int) -> None:
    """pytest-xdist replaces a process that crashes, and the others go on while one hangs."""
    import pytest

    options = ["-m", "gpu", "-n", str(processes), "-q", "--tb=short", "--continue-on-collection-errors"]
    status = pytest.main([str(path), *options], [_Reporter(emit)])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        raise RuntimeError(f"pytest ended with {status!r}")


class _Reporter:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._emit(Outcome(nodeid, "unfinished"))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self._emit(Outcome(report.nodeid, report.outcome, report.longreprtext))

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._emit(Outcome(report.nodeid, report.outcome, report.longreprtext))
