"""One suite for `Dataset` and its states, which every kind of dataset passes. Plain NumPy gives the answers."""

from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from gpu_kmeans import KMeans
from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.device import HOST
from gpu_kmeans.datasets.loading import load_dataset
from gpu_kmeans.datasets.protocol import Dataset
from gpu_kmeans.datasets.sampling import distinct_rows, rows_by_cost, rows_by_weight
from gpu_kmeans.datasets.streamed import StreamedDataset
from gpu_kmeans.distributed.fitting import fitting_on_cluster
from tests.datasets.conftest import WatchedSource
from tests.distributed.loop import Loop

N, D, K = 600, 4, 3
EVERY_ROW = np.arange(N)


class Case(NamedTuple):
    data: Dataset
    X: np.ndarray  # in the dataset's order
    weights: np.ndarray
    segments: np.ndarray  # each row's

    def by_segment(self, values):
        return [values[self.segments == segment] for segment in range(self.data.n_segments)]

    def sums(self, values):
        return np.bincount(self.segments, self.weights * values)

    def first_rows(self, k):
        """As (segments, k, features) centres."""
        return self.X[self.data.offsets[:-1, None] + np.arange(k)]

    def squares(self, centers):
        """(rows, k)."""
        return ((self.X[:, None] - centers[self.segments]) ** 2).sum(axis=2)

    def nearest(self, centers):
        return self.segments * centers.shape[1] + self.squares(centers).argmin(axis=1)

    def means(self, labels):
        weights = np.bincount(labels, self.weights)
        return np.column_stack([np.bincount(labels, self.weights * column) for column in self.X.T]) / weights[:, None]

    def passing(self, odds, fractions):
        """The positions at which each segment's running sum of `odds` passes its fractions."""
        running = [part.cumsum() for part in self.by_segment(odds)]
        found = [np.searchsorted(run, own * run[-1], "right") for run, own in zip(running, fractions, strict=True)]
        return self.data.offsets[:-1, None] + np.array(found)


@pytest.fixture(params=["resident", "sparse", "streamed", "distributed", "distributed-streamed"])
def load(request, windows_of):
    with ExitStack() as stack:

        def load(X, weights):
            kind = request.param
            limit = windows_of(X, 40) if "streamed" in kind else None
            if "distributed" in kind:
                # Rows in Fortran order cannot be used where they lie, so those beyond the limit are streamed.
                limit = limit and windows_of(X[:300], 40)
                cluster = Loop(np.asfortranarray(X), weights, cuts=[0, 1, 300, 300, N])
                data = stack.enter_context(fitting_on_cluster(KMeans(K, memory_limit=limit), cluster, None))
            else:
                values = {"resident": np.asarray, "sparse": csr_array, "streamed": WatchedSource}[kind](X)
                data = load_dataset(ArrayBackend(HOST), values, X.dtype, weights=weights, memory_limit=limit)
            assert any(data.each(lambda rows: isinstance(rows, StreamedDataset))) == ("streamed" in kind)
            return data

        yield load


@pytest.fixture(params=["plain", "weighted halves"])
def case(request, load):
    """All rows as one segment, or with weights in two segments that both have rows from all over."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, D)) + 5
    if request.param == "plain":
        return Case(load(X, None), X, np.ones(N), np.zeros(N, int))
    weights = rng.uniform(1, 1000, N) * (EVERY_ROW % 7 < 6)
    whole = load(X, weights)
    grouping = whole.grouping()
    groups = grouping.take(np.array([0]), whole.sizes)
    halves = grouping.split(groups, groups.data.nearest(X[None, :2]))
    sides = ((X[:, None] - X[:2]) ** 2).sum(axis=2).argmin(axis=1)
    order = np.argsort(sides, kind="stable")
    return Case(grouping.take(halves.starts, halves.sizes).data, X[order], weights[order], sides[order])


def fractions_for(case):
    return np.random.default_rng(1).random((case.data.n_segments, 20))


def test_rows_weights_and_segments(case):
    data = case.data
    assert (data.n_rows, data.n_features) == (N, D)
    assert_array_equal(data.sizes, np.bincount(case.segments))
    positions = np.array([[599, 0], [301, 301]])
    assert_array_equal(data.centers_at(positions), case.X[positions])
    assert_array_equal(data.by_row(np.arange(data.n_segments))[EVERY_ROW], case.segments)
    assert_array_equal((data.row_weights() if data.weighted else data.full(1.0))[EVERY_ROW], case.weights)
    assert_allclose(data.total_weights(), case.sums(1))


def test_labels_costs_and_means(case):
    data, centers = case.data, case.first_rows(K)
    labels = data.nearest(centers)
    assert_array_equal(labels[EVERY_ROW], case.nearest(centers))
    costs = case.squares(centers).min(axis=1)
    assert_allclose(data.costs(centers, labels)[EVERY_ROW], costs, atol=1e-12)
    assert_allclose(data.sse(centers, labels), case.sums(costs))
    means, weights = data.means_of(data.cluster_totals(labels, K))
    assert_allclose(means, case.means(case.nearest(centers)))
    assert_allclose(weights, np.bincount(case.nearest(centers), case.weights))


def test_column_statistics_count_each_row_that_has_any_weight_once(case):
    counted = [X[weights > 0] for X, weights in zip(*map(case.by_segment, case[1:3]), strict=True)]
    assert_allclose(case.data.tolerance_scale(), [X.var(axis=0).mean() for X in counted])
    low, high = case.data.column_ranges()
    assert_array_equal(low, [X.min(axis=0) for X in counted])
    assert_array_equal(high, [X.max(axis=0) for X in counted])


def test_draws_follow_the_weights_and_costs(case):
    data, centers, fractions = case.data, case.first_rows(1), fractions_for(case)
    assert_array_equal(rows_by_weight(data, fractions), case.passing(case.weights, fractions))
    costs = data.costs(centers, data.nearest(centers))
    expected = case.passing(case.weights * case.squares(centers)[:, 0], fractions)
    assert_array_equal(rows_by_cost(data, costs, data.weighted_sums(costs), fractions), expected)


def test_distinct_rows_are_those_that_numpy_chooses(case):
    found = distinct_rows(case.data, 40, [np.random.RandomState(2) for _ in case.data.sizes])
    for rows, start, weights in zip(found, case.data.offsets, case.by_segment(case.weights), strict=False):
        expected = np.random.RandomState(2).choice(len(weights), 40, replace=False, p=weights / weights.sum())
        assert_array_equal(rows - start, expected)


def test_samples_come_line_by_line(case):
    positions, found = np.random.default_rng(3).integers(N, size=(30, 5)), np.zeros((30, 5, D))
    case.data.map_samples(found.__setitem__, positions)
    assert_array_equal(found, case.X[positions])


def test_lloyd_state_takes_lloyds_steps(case):
    data, centers, active = case.data, case.first_rows(K), np.ones(case.data.n_segments, bool)
    state, before = data.lloyd_state(K), np.full(N, -1)
    for _ in range(3):
        state.assign(centers, active)
        labels = case.nearest(centers)
        means, step = state.update(active)
        assert_allclose(means.reshape(-1, D), case.means(labels))
        assert_array_equal(step.moved, np.bincount(case.segments, labels != before))
        assert_allclose(step.shift, ((means - centers) ** 2).sum(axis=(1, 2)))
        centers, before = means, labels
    state.assign(centers, active)
    outcome, costs = state.finish(), case.squares(centers).min(axis=1)
    assert_array_equal(outcome.labels[EVERY_ROW], case.nearest(centers))
    assert_allclose(outcome.sse, case.sums(costs))
    assert_allclose(outcome.gain, case.sums(case.squares(centers)[EVERY_ROW, before % K] - costs))


def test_lloyd_state_refills_an_empty_cluster_of_an_active_segment(case):
    data, centers = case.data, case.first_rows(K)
    centers[:, -1] = 1e3
    state, active = data.lloyd_state(K), np.arange(data.n_segments) == data.n_segments - 1
    state.assign(centers, np.ones_like(active))
    means, step = state.update(active)
    costs = case.squares(centers).min(axis=1) * (case.weights > 0) * active[case.segments]
    assert_allclose(means[-1, -1], case.X[costs.argmax()])
    assert_array_equal(step.refilled, active)
    assert_array_equal(means[:-1], centers[:-1])


def test_seed_distances_follow_the_chosen_centres(case):
    state, fractions, candidates = case.data.seed_distances(), fractions_for(case), case.first_rows(K)
    assert_array_equal(state.sample(fractions), case.passing(case.weights, fractions))
    squares = case.squares(candidates)
    expected = np.column_stack([case.sums(column) for column in squares.T])
    masses = state.trial(candidates)
    # Each segment has a unit of its own.
    assert_allclose(masses / masses[:, :1], expected / expected[:, :1])
    winners = 1 + np.arange(case.data.n_segments)
    state.keep(winners)
    assert_allclose(state.total(), masses[winners - 1, winners])
    closest = squares[EVERY_ROW, winners[case.segments]]
    assert_array_equal(state.sample(fractions), case.passing(case.weights * closest, fractions))


def test_grouping_splits_measures_and_labels(case):
    data, centers = case.data, case.first_rows(2)
    grouping, expected = data.grouping(), case.nearest(centers)
    groups = grouping.take(data.offsets[:-1], data.sizes)
    labels = groups.data.nearest(centers)
    halves = grouping.split(groups, labels)
    assert_array_equal(halves.sizes, np.bincount(expected))
    sse, weights = grouping.measure(groups, halves, groups.data.costs(centers, labels))
    assert_allclose(sse, np.bincount(expected, case.weights * case.squares(centers).min(axis=1)))
    assert_allclose(weights, np.bincount(expected, case.weights))
    values = 10 + np.arange(len(halves.sizes))
    assert_array_equal(grouping.labels(halves.starts, halves.sizes, values)[EVERY_ROW], 10 + expected)
    last = grouping.take(halves.starts[-1:], halves.sizes[-1:]).data
    assert_array_equal(last.centers_at(np.arange(last.n_rows)), case.X[expected == expected.max()])
