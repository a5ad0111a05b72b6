"""How many rows the kernels score, have in doubt and move, on the benchmarks' workloads.

The interpreter is too slow for a fit of that size. But given the centres, a row's way through the kernels does not
depend on other rows. So the CPU fits a part of the workload, and the kernels follow its centres on a sample, with the
plan of the full size.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

pytest.importorskip("triton")

from benchmarks.workloads import WORKLOADS
from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cuda import assigners, packing, work_lists
from gpu_kmeans.backends.cuda.assigners import Tile
from gpu_kmeans.backends.select import select_backend
from gpu_kmeans.datasets.loading import load_dataset
from tests.conftest import running_on

FITTED_VALUES, SAMPLE_ROWS, ITERATIONS = 2**23, 512, 10
FEWER_CLUSTERS = {"G": 2048, "H": 512}


class Shares(NamedTuple):
    """In percent of the rows, averaged over the iterations."""

    scored: float  # against all centres
    warm: float  # scored against the hot centres
    in_doubt: float  # left to tiers 2 and 3
    moved: float


# What was measured, with a little room for another NumPy's random rows and rounding.
LIMITS = {
    "A": Shares(100, 0, 0, 6),
    "B": Shares(92, 0, 1.4, 12),
    "C": Shares(96, 0, 2.1, 12),
    "D": Shares(84, 20, 2.1, 10),
    "E": Shares(98, 5, 4.4, 9),
    "F": Shares(48, 40, 3.9, 5),
    "G": Shares(82, 22, 2.1, 9),
    "H": Shares(46, 59, 1.1, 4.2),
    "I": Shares(100, 0, 0, 6),
}


def centers_by_iteration(X, k):
    data, active = load_dataset(select_backend("cpu", data_device=None, work=2**40), X, X.dtype), np.ones(1, bool)
    found = [data.as_centers(X[None, :k])]
    with data.backend.device.activate():
        state = data.lloyd_state(k)
        while len(found) < ITERATIONS:
            state.assign(found[-1], active)
            found.append(state.update(active)[0].copy())
    return found


def quick_plan(workload):
    """The plan of the full size on an H100, in the large tiles that the interpreter is quickest on."""
    rows = np.broadcast_to(np.float32(0), (workload.rows, workload.columns))
    block = Block(np, rows, rows.dtype, np.array([0, len(rows)]))
    plan = assigners.plan_for(block, workload.clusters, reused=True, spare_bytes=np.inf, capability=90)
    return plan and plan._replace(tiles=plan.tiles._replace(packed=Tile(256, 4, 1)), slices=False)


def measure(workload, monkeypatch):
    k = FEWER_CLUSTERS.get(workload.name, workload.clusters)
    X = replace(workload, rows=min(workload.rows, FITTED_VALUES // workload.columns), clusters=k).generate()
    steps, plan, counts, labels = centers_by_iteration(X, k), quick_plan(workload), [], []
    monkeypatch.setattr(work_lists, "PROGRAMS", 1)
    monkeypatch.setattr(packing, "CENTER_ROWS", min(k, 256))
    monkeypatch.setattr(packing, "STRIP_COLUMNS", 128)
    with running_on("fake-kernels") as device:
        data = load_dataset(select_backend(device, data_device=None, work=0), X[-SAMPLE_ROWS:], X.dtype)
        assigner = assigners.make_assigner(data.block, data.shift_scale, k, plan)
        for centers in steps:
            labels.append(assigner.assign(data.xp.asarray(centers), np.ones(1, bool)).get())
            counts.append(assigner._counters.get()[0] if plan else np.zeros(work_lists.N_COUNTERS.value))
    listed = 100 * np.mean(counts, axis=0) / SAMPLE_ROWS
    stale, warm, pairs, ties = (
        listed[getattr(work_lists, name).value] for name in ("STALE", "WARM", "PAIRS", "NEAR_TIES")
    )
    moved = 100 * np.mean(np.diff(labels, axis=0) != 0)
    return Shares(stale if plan and plan.prunes else 100, warm, pairs + ties, moved)


@pytest.mark.parametrize("name", LIMITS)
def test_no_more_rows_are_scored_in_doubt_or_moved(name, monkeypatch):
    found = measure(WORKLOADS[name], monkeypatch)
    assert found.moved > 0
    assert all(np.less_equal(found, LIMITS[name])), found
