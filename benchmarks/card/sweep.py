"""Time other values of the kernels' tiles and thresholds beside the present ones, one change at a time."""

import functools
import importlib
import math
import statistics
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

from benchmarks.card.lloyd import ROUNDS, card_bench
from benchmarks.card.worker import Emit, Step
from benchmarks.cases import TURN_SECONDS, Bench
from benchmarks.contenders import lloyd_settings
from benchmarks.memory import release_cached_memory
from benchmarks.timing import take_turn
from benchmarks.workloads import WORKLOADS, Workload, named
from gpu_kmeans import KMeans


class Sweep(NamedTuple):
    setting: str  # a module of gpu_kmeans.backends.cuda, its constant, and perhaps a field of that
    values: list[Any]
    workloads: list[Workload]
    method: str = "fit"


def _resized(name: str, *rows: int) -> list[Workload]:
    return [replace(WORKLOADS[name], name="", rows=count) for count in rows]


# A threshold is timed from both sides, on sizes around it.
BOTH_SIDES = [0, math.inf]
# What takes the most time comes first. A tile is (rows, warps, stages) and perhaps a limit on registers.
# These fit an H100's shared memory. On a smaller card some fail to load, and are reported so.
SWEEPS = [
    Sweep("assigners.HOPPER_TILES.packed", [(128, 4, 3), (128, 8, 3), (128, 8, 2, 128), (256, 8, 3)], named("E", "C")),
    Sweep("assigners.HELD_TILES.slots", [128], named("E")),
    Sweep("assigners.STREAMED_TILES.packed", [(128, 4, 3), (128, 8, 4), (256, 8, 3)], named("H")),
    Sweep("assigners.FEW_CENTER_TILES.packed", [(128, 4, 3), (64, 4, 1), (64, 2, 2)], named("B")),
    Sweep("assigners.DIRECT_BYTES", [0], named("A")),
    Sweep("cluster_sums.PRODUCT_VALUES", [2**15, 2**21, math.inf], named("A", "B")),
    Sweep("cluster_sums.SORTED_MOVE_VALUES", [2**21, 2**25, math.inf], named("C", "D")),
    Sweep("assigners.SLICING_CLUSTERS", [math.inf], named("D", "G", "H")),
    Sweep("assigners.PRUNING_WORK", BOTH_SIDES, _resized("C", 60_000, 250_000, 1_000_000)),
    Sweep("assigners.HOT_WORK", BOTH_SIDES, _resized("D", 50_000, 200_000, 800_000)),
    Sweep("assigners.HOT_SHARE", [4, 16], named("D", "F")),
    Sweep("assigners.HOT_CLUSTERS", [256], named("C")),
    Sweep("assigners.CONVERTING_PROGRAMS", BOTH_SIDES, _resized("A", 30_000, 250_000, 2_000_000)),
    Sweep("assigners.UNPACKED_CLUSTERS", BOTH_SIDES, named("C", "D"), "predict"),
    Sweep("far_groups.FIT_WORK", BOTH_SIDES, _resized("C", 250_000)),
    Sweep("far_groups.SINGLE_WORK", BOTH_SIDES, _resized("C", 2_000_000), "predict"),
    Sweep("work_lists.PROGRAMS", [6 * 132, 24 * 132], named("C", "D")),
    Sweep("cluster_sums.REPLICA_CELLS", [2**16, 2**20], named("B", "C")),
    Sweep("cluster_sums.SORT_FEATURES", BOTH_SIDES, named("B", "C")),
    Sweep("cluster_sums.TILE_VALUES", [128, 512], named("B", "C")),
    Sweep("direct_kernel.MAX_FEATURES", [0], [Workload("", "mix", 10_000_000, 8, 64)]),
    Sweep("assigners.HOPPER_TILES.fine", [(128, 4, 2), (128, 8, 2)], named("E")),
    Sweep("assigners.STREAMED_TILES.fine", [(64, 8, 2), (128, 8, 2)], named("H")),
    Sweep("assigners.HOPPER_TILES.unpacked", [(128, 4, 2), (128, 8, 2)], named("C"), "predict"),
    Sweep("assigners.BOUND_ROWS", [256, 512], named("C")),
]


@dataclass(frozen=True)
class Trial:
    setting: str
    case: str
    present: str
    value: str
    present_seconds: float
    seconds: float
    same_result: bool


def steps(quick: bool) -> list[Step]:
    return [
        Step(f"{sweep.setting} = {value} on {workload}", partial(_try, sweep, value, workload, quick), patience=45)
        for sweep in SWEEPS
        for workload in (sweep.workloads[:1] if quick else sweep.workloads)
        for value in (sweep.values[:1] if quick else sweep.values)
    ]


def changed(setting: str, value: Any) -> tuple[Any, AbstractContextManager[Any]]:
    """The setting's present value, and a context in which it has `value`."""
    module_name, constant, *field = setting.split(".")
    module = importlib.import_module(f"gpu_kmeans.backends.cuda.{module_name}")
    whole = getattr(module, constant)
    if not field:
        return whole, mock.patch.object(module, constant, value)
    present = getattr(whole, field[0])
    if isinstance(value, tuple):
        value = type(present)(*value)
    return present, mock.patch.object(module, constant, whole._replace(**{field[0]: value}))


def _try(sweep: Sweep, value: Any, workload: Workload, quick: bool, emit: Emit) -> None:
    bench = card_bench(quick)
    workload = bench.sized(workload)
    X, k = _rows(bench, workload), workload.clusters
    model = KMeans(k, device="cuda", **lloyd_settings(bench, X[:k].copy()))
    work = partial(_fit, model, X) if sweep.method == "fit" else partial(_predict, model.fit(X), X)
    present, change = changed(sweep.setting, value)

    def turn() -> tuple[float, Any]:
        return take_turn(work, bench.xp, bench.clock, bench.at_most(TURN_SECONDS, 0))

    before, after, same = [], [], True
    for _ in range(bench.at_most(1 + ROUNDS, 1)):
        seconds, expected = turn()
        before.append(seconds)
        with change:
            seconds, found = turn()
        after.append(seconds)
        same &= all(map(bench.xp.array_equal, found, expected))
    # The first round compiles.
    times = [statistics.median(each[-ROUNDS:]) for each in (before, after)]
    emit(Trial(sweep.setting, f"{sweep.method}, {workload}", _show(present), _show(value), *times, same))


def _fit(model: KMeans, X: Any) -> list[Any]:
    model.fit(X)
    return [model.labels_, model.cluster_centers_]


def _predict(model: KMeans, X: Any) -> list[Any]:
    return [model.predict(X)]


@functools.lru_cache(1)
def _rows(bench: Bench, workload: Workload) -> Any:
    release_cached_memory(bench.xp)
    return workload.generate(bench.xp)


def _show(value: Any) -> str:
    if isinstance(value, tuple):
        return str(tuple(each for each in value if each is not None))
    return f"{value:,}"
