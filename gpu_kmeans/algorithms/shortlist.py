"""Lloyd's algorithm for thousands of centres. Between full passes, a row is scored only against its few best."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpu_kmeans.algorithms import two_levels
from gpu_kmeans.algorithms.lloyd import Clustering, Stopping, lloyd
from gpu_kmeans.algorithms.probing import probed_shortlists
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Dataset, Step

LISTED = 8  # centres a row
ROW_BYTES = 12 * LISTED  # of a full pass's numbers and costs
# Centres move less and less, so each round may take this many times the iterations of all before it.
FIRST_ROUND, GROWTH = 5, 3


class Round(NamedTuple):
    """Where the iterations on one set of shortlists ended."""

    centers: Array
    labels: Array
    steps: list[Step]  # of all rounds so far
    sse: float
    last_gain: float
    settled: bool  # whether it stopped before its iterations ran out


def shortlist_lloyd(
    data: Dataset, centers: Array, stop: Stopping, on_step: Callable[[Step], None] | None = None, *, tol: float
) -> Clustering:
    """As `lloyd`, for one segment. It ends on a full pass, so the labels are exact.

    It stops once a round has settled and the full pass after it lowers the SSE by less than the share `tol`.
    """
    assert isinstance(data, LocalDataset)
    if centers.shape[1] <= LISTED:
        return lloyd(data, centers, stop, on_step)
    stage = data.progress.stage("shortlist", Round)
    last = stage.start(Round(centers, None, [], 0.0, 0.0, False))
    if not last.steps and centers.shape[1] >= two_levels.LEAST_CLUSTERS:
        last = _iterate(data, probed_shortlists(data, centers, LISTED), last, 0.0, stop, FIRST_ROUND, on_step)
        stage.reach(last)
    while True:
        is_spent = len(last.steps) == stop.max_iter
        shortlists, costs = _full_pass(data, last.centers, 1 if is_spent else LISTED)
        labels, sse = data.xp.ascontiguousarray(shortlists[:, 0]), data.weighted_sums(costs)
        pass_gain = last.sse - float(sse[0]) if last.steps else 0.0
        gain = last.last_gain + pass_gain
        if is_spent or (last.settled and (pass_gain < tol * sse[0] or bool((labels == last.labels).all()))):
            return Clustering(
                last.centers, labels, sse, np.array([len(last.steps)]), last.steps, np.array([gain]), costs
            )
        del labels, costs
        last = _iterate(data, shortlists, last, gain, stop, max(FIRST_ROUND, GROWTH * len(last.steps)), on_step)
        del shortlists
        stage.reach(last)


def _iterate(
    data: LocalDataset,
    shortlists: Array,
    last: Round,
    gain: float,
    stop: Stopping,
    n_allowed: int,
    on_step: Callable[[Step], None] | None,
) -> Round:
    """The next round. `gain` is the fall in SSE since the last update."""
    n_allowed = min(n_allowed, stop.max_iter - len(last.steps))
    run = lloyd(data.restricted_to(shortlists), last.centers, stop._replace(max_iter=n_allowed), on_step)
    if not data.metric.is_builtin:  # a run then measures its gains, and the first one from an SSE of 0
        gain = last.sse + last.last_gain
    steps = [*last.steps, run.steps[0]._replace(gain=run.steps[0].gain + gain), *run.steps[1:]]
    return Round(run.centers, run.labels, steps, float(run.sse[0]), float(run.last_gain[0]), len(run.steps) < n_allowed)


def _full_pass(data: LocalDataset, centers: Array, m: int) -> tuple[Array, Array]:
    """Each row's (rows, m) nearest centres, and its cost at the first."""
    if m == 1:
        labels = data.nearest(centers)
        return labels[:, None], data.costs(centers, labels)
    shortlists, costs = data.nearest_centers(centers, m)
    return shortlists, data.xp.ascontiguousarray(costs[:, 0])
