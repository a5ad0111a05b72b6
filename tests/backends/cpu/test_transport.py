"""The solver of size bounds against SciPy's linear program, and compiled against plain Python."""

from unittest import mock

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.sparse import csr_matrix, vstack

from gpu_kmeans.backends.cpu import shortest_paths, transport
from gpu_kmeans.backends.cpu.transport import TRANSPORT_KERNELS, Candidates, SizeBounds, solve_transport


def least_cost(costs, size_min, size_max):
    """By linear programming, over the finite entries of (rows, k) `costs`."""
    rows, clusters = np.nonzero(np.isfinite(costs))
    ones, columns = np.ones(len(rows)), np.arange(len(rows))
    by_row = csr_matrix((ones, (rows, columns)))
    by_cluster = csr_matrix((ones, (clusters, columns)), shape=(costs.shape[1], len(rows)))
    limits = np.concatenate([np.broadcast_to(bound, costs.shape[1]) for bound in (size_max, np.negative(size_min))])
    result = linprog(costs[rows, clusters], vstack([by_cluster, -by_cluster]), limits, by_row, np.ones(len(costs)))
    assert result.success
    return result.fun


def problem(seed):
    """Costs, some with many ties and some with gaps, and bounds around the sizes of some labelling."""
    random = np.random.default_rng(seed)
    n_rows, k = random.integers(1, 150), random.integers(1, 12)
    costs = random.random((n_rows, k)) + 2 * random.random(k)
    if seed % 3 == 0:
        costs = costs.round()
    labels = random.integers(k, size=n_rows)
    if seed % 2:
        costs[(random.random(costs.shape) < 0.6) & (np.arange(k) != labels[:, None])] = np.inf
    sizes = np.bincount(labels, minlength=k)
    below, above = random.integers(random.choice([1, 2, 30], (2, 1)), size=(2, k))
    return costs, SizeBounds(np.maximum(sizes - below, 0), sizes + above)


def solve(costs, bounds, prices):
    listed = np.isfinite(costs)
    starts = np.concatenate([[0], listed.sum(axis=1).cumsum()])
    candidates = Candidates(starts, listed.nonzero()[1].astype(np.int32), costs[listed])
    return solve_transport(candidates, (costs + prices).argmin(axis=1), prices, bounds)


@pytest.mark.parametrize("seed", range(60))
def test_it_finds_the_optimum_and_prices_that_prove_it_from_any_start(seed):
    costs, bounds = problem(seed)
    k, rows = costs.shape[1], np.arange(len(costs))
    optimum = least_cost(costs, *bounds)
    for start in np.zeros(k), np.random.default_rng(seed).normal(size=k):
        labels, prices = solve(costs, bounds, start)
        sizes = np.bincount(labels, minlength=k)
        assert ((bounds.size_min <= sizes) & (sizes <= bounds.size_max)).all()
        assert costs[rows, labels].sum() == pytest.approx(optimum, abs=1e-9)
        np.testing.assert_allclose((costs + prices)[rows, labels], (costs + prices).min(axis=1), atol=1e-12)
        np.testing.assert_array_equal(sizes[prices > 0], bounds.size_max[prices > 0])
        np.testing.assert_array_equal(sizes[prices < 0], bounds.size_min[prices < 0])


@pytest.mark.parametrize("seed", range(10))
def test_plain_python_gives_the_same_bits(seed):
    costs, bounds = problem(seed)
    assert TRANSPORT_KERNELS.get(0) is not None
    compiled = solve(costs, bounds, np.zeros(costs.shape[1]))
    with mock.patch.object(TRANSPORT_KERNELS, "get", return_value=None):
        plain = solve(costs, bounds, np.zeros(costs.shape[1]))
    assert all(map(np.array_equal, compiled, plain))


def test_it_goes_on_when_the_heaps_are_full():
    """Along a line, a row is pushed from cluster to cluster many times."""
    places, k = np.linspace(0, 1, 60), 20
    costs = (places[:, None] - np.linspace(1, 3, k)) ** 2
    workspaces = []

    def recorded(*arguments, make=transport._workspace):
        workspaces.append(make(*arguments))
        return workspaces[-1]

    with mock.patch.object(transport, "_workspace", recorded):
        labels, _ = solve(costs, SizeBounds(np.full(k, 3), np.full(k, 3)), np.zeros(k))
    assert shortest_paths.FULL in [graph.counts[shortest_paths.STATUS] for _, graph, _ in workspaces]
    np.testing.assert_array_equal(labels, np.arange(60) // 3)


def test_candidates_that_allow_no_solution_are_an_error():
    with pytest.raises(ValueError, match="No choice among the candidates"):
        solve(np.array([[0, np.inf], [1, np.inf]]), SizeBounds(np.ones(2, int), np.ones(2, int)), np.zeros(2))
