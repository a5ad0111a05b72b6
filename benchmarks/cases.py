"""A case is one job as each library would do it. Measuring it gives a row of the table."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from benchmarks.memory import cupy_peak, host_peak
from benchmarks.results import Measurement, Row, Targets
from benchmarks.roofline import Roofline
from benchmarks.timing import Clock, take_turn
from benchmarks.workloads import Workload

TURN_SECONDS = 0.1
Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class Bench:
    """What the sections make their cases from."""

    xp: Any
    quick: bool
    folder: Path  # for temporary files
    embeddings: Path | None = None
    labelled_sets: Path | None = None
    clock: Clock = time.perf_counter

    @property
    def on_gpu(self) -> bool:
        return self.xp is not np

    @property
    def device(self) -> str:
        return "cuda" if self.on_gpu else "cpu"

    @property
    def peak(self) -> Callable[[Callable[[], Any]], int]:
        return cupy_peak if self.on_gpu else host_peak

    def at_most(self, full: Number, quick: Number) -> Number:
        return min(full, quick) if self.quick else full

    def sized(self, workload: Workload) -> Workload:
        rows, columns, clusters = map(self.at_most, (workload.rows, workload.columns, workload.clusters), (200, 9, 3))
        return replace(workload, rows=rows, columns=columns, clusters=clusters)

    def scaled(self, workload: Workload) -> Workload:
        """A workload that serves both devices: a GPU gets ten times the rows."""
        return self.sized(replace(workload, rows=workload.rows * (10 if self.on_gpu else 1)))


@dataclass(frozen=True)
class Entry:
    """One library's way to do a job. Only `run`, which takes a seed, is timed."""

    name: str
    run: Callable[[int], Any]
    judge: Callable[[Any], dict[str, Any]] = lambda _: {}  # from the result to the figures of a `Measurement`
    peak: Callable[[Callable[[], Any]], int | None] | None = host_peak


@dataclass(frozen=True)
class Case:
    name: str
    ours: Entry
    peers: Sequence[Entry] = ()
    targets: Targets = field(default_factory=Targets)
    baseline: Entry | None = None  # ourselves on an easier job
    work: tuple[int, int] | None = None  # the operations and the bytes of traffic in one pass over the rows


def measure(case: Case, bench: Bench, rounds: int, roofline: Roofline) -> Row:
    """The libraries take turns, so that a change in the machine's load falls on all. The seed is the round's number."""
    own = [case.ours, *([replace(case.baseline, peak=None)] if case.baseline else [])]
    peers, failures = [], {}
    for entry in [] if bench.quick else own:
        entry.run(0)
    for peer in case.peers:
        try:
            peer.run(0)
            peers.append(peer)
        except Exception as error:  # A peer that cannot run a shape is a result, and goes in the table.
            print(f"{peer.name} failed on {case.name}: {error!r}", file=sys.stderr)
            failures[peer.name] = type(error).__name__

    entries = [*own, *peers]
    turns: list[list[tuple[float, dict[str, Any]]]] = [[] for _ in entries]
    for seed in range(rounds):
        for entry, taken in zip(entries, turns, strict=True):
            seconds, result = take_turn(partial(entry.run, seed), bench.xp, bench.clock, bench.at_most(TURN_SECONDS, 0))
            taken.append((seconds, entry.judge(result)))
            del result
    ours, *others = map(_summarise, entries, turns)
    baseline = others.pop(0) if case.baseline else None
    share = None
    if case.work:
        share = roofline.seconds(*case.work) * (ours.mean("iterations") or 1) / ours.seconds
    return Row(case.name, ours, others, case.targets, baseline, share, failures)


def _summarise(entry: Entry, turns: list[tuple[float, dict[str, Any]]]) -> Measurement:
    times, verdicts = zip(*turns, strict=True)
    figures = {name: [verdict[name] for verdict in verdicts] for name in verdicts[0]}
    peak = entry.peak(partial(entry.run, 0)) if entry.peak else None
    return Measurement(entry.name, statistics.median(times), peak, figures)
