"""A line about the card, and workloads A to I beside the peers."""

import functools
import tempfile
import warnings
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks.card.worker import Emit, Step
from benchmarks.cases import Bench, measure
from benchmarks.contenders import lloyd_case
from benchmarks.machine import describe_machine
from benchmarks.memory import release_cached_memory
from benchmarks.results import Targets
from benchmarks.roofline import Roofline, measure_roofline
from benchmarks.sections.lloyd import GPU_SPEEDUPS
from benchmarks.workloads import GPU_WORKLOADS, Workload
from gpu_kmeans.backends.select import SlowPathWarning, describe_backend, import_cupy

ROUNDS = 3


@dataclass(frozen=True)
class Machine:
    description: str


def describe_card(emit: Emit) -> None:
    info = describe_backend("cuda")
    if info.device == "cpu":
        raise RuntimeError(f"{info.reason}. {info.cure}")
    emit(Machine(describe_machine(info)))


def card_bench(quick: bool) -> Bench:
    """From here on a fit that leaves the fused kernels raises, so that array code is never timed in their name."""
    warnings.simplefilter("error", SlowPathWarning)
    return Bench(import_cupy(), quick, Path(tempfile.gettempdir()))


def steps(quick: bool) -> list[Step]:
    """The least work comes first, so that a short budget loses the fewest."""
    workloads = sorted(GPU_WORKLOADS, key=lambda each: each.rows * each.columns * each.clusters)
    return [Step(f"workload {each.name}", partial(_measure, each, quick), patience=90) for each in workloads]


def _measure(workload: Workload, quick: bool, emit: Emit) -> None:
    bench = card_bench(quick)
    release_cached_memory(bench.xp)
    workload = bench.sized(workload)
    X = workload.generate(bench.xp)
    case = lloyd_case(bench, str(workload), X, X[: workload.clusters].copy(), Targets(GPU_SPEEDUPS[workload.name]))
    rounds = bench.at_most(ROUNDS, 1)
    if case.peers:  # Ours goes first alone, in case a peer takes the process down.
        emit(measure(replace(case, peers=[]), bench, 1, _roofline(bench)))
    emit(measure(case, bench, rounds, _roofline(bench)))


@functools.cache
def _roofline(bench: Bench) -> Roofline:
    return measure_roofline(bench.xp, bench.clock, bench.quick)
