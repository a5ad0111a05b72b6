"""k-means++ and Hartigan's method on small problems, and the sampling kernels: both give the bits of array code."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans import KMeans
from gpu_kmeans.backends.arrays.reductions import LANE_ROWS
from gpu_kmeans.backends.cpu.lazy import LARGE_WORK, LazyKernels
from gpu_kmeans.backends.cpu.sampling import LEAST_ROWS
from gpu_kmeans.backends.cpu.small_problems import SMALL_KERNELS, KernelSmallProblems
from gpu_kmeans.backends.small_problems import SmallProblems
from gpu_kmeans.datasets.sampling import rows_by_cost
from tests.algorithms.test_seeding import dataset
from tests.oracle import blobs, squared_distances


def without_these_kernels():
    return mock.patch.object(LazyKernels, "get", return_value=None)


@pytest.mark.parametrize("kind", ["normal", "ties", "wild"])
@pytest.mark.parametrize(("n_rows", "width", "k"), [(3, 1, 2), (8, 9, 7), (16, 2, 3), (17, 3, 5), (203, 21, 12)])
def test_the_kernels_give_the_bits_of_array_code(n_rows, width, k, kind):
    random = np.random.default_rng(n_rows)
    rows, weights = random.normal(size=(2, n_rows, width)), random.lognormal(size=(2, n_rows))
    if kind == "ties":
        rows, weights = rows.round(), np.ones_like(weights)
    if kind == "wild":
        rows[:, 0], weights[:, 1] = 1e90, 1e14
    fractions, results = random.random((6, 1 + 3 * (k - 1))), []
    for problems in SmallProblems(rows, weights), KernelSmallProblems(SMALL_KERNELS.get(LARGE_WORK), rows, weights):
        starts = problems.rows[:, np.arange(k) // 2].repeat(2, axis=0)  # half of the clusters start empty
        results.append([problems.plusplus(fractions, k, 3), *problems.hartigan(starts, 1e-3)])
    for expected, found in zip(*results, strict=True):
        assert_array_equal(found, expected)


def test_no_single_move_lowers_the_sse_after_hartigans_method():
    problem = SmallProblems(blobs(40, 2, 1)[None], np.ones((1, 40)))
    rows, found = problem.rows[0], problem.hartigan(problem.rows[:, :2], 0.0)
    labels = squared_distances(rows, found.centers[0]).argmin(axis=1)

    def sse(labels):
        return sum(rows[labels == label].var(axis=0).sum() * (labels == label).sum() for label in (0, 1))

    assert_allclose(found.errors.sum(), sse(labels) * problem.weights[0, 0])
    assert min(sse(labels ^ (np.arange(40) == row)) for row in range(40)) > sse(labels)


def test_hartigans_method_leaves_a_minimum_that_holds_lloyd():
    problem = SmallProblems(np.array([[[0.0], [4], [7]]]), np.ones((1, 3)))
    found = problem.hartigan(np.array([[[2.0], [7]]]) * problem.scale, 0.0)
    assert (found.centers / problem.scale).ravel().tolist() == [0, 5.5]


@pytest.mark.parametrize("weighted", [False, True])
def test_the_sampling_kernels_draw_the_rows_of_array_code(weighted):
    random, sizes = np.random.default_rng(0), np.array([LEAST_ROWS + 3, 1, 1500, 9, 1024])
    weights = random.integers(3, size=sizes.sum()) if weighted else None
    costs = random.random(sizes.sum()) ** 8 * (random.random(sizes.sum()) < 0.5)
    costs[sizes[:2].sum() : sizes[:3].sum()] = 0
    fractions = np.tile(np.append(random.random(200), [0, 1 - 2**-53]), (len(sizes), 1))
    with dataset(np.zeros((sizes.sum(), 1)), sample_weight=weights) as rows:
        data = rows.select(np.arange(sizes.sum()), sizes)
        assert data.backend.cost_sampler(data.block) is not None
        found = rows_by_cost(data, costs, data.weighted_sums(costs), fractions)
        with without_these_kernels():
            assert_array_equal(found, rows_by_cost(data, costs, data.weighted_sums(costs), fractions))


@pytest.mark.parametrize(
    ("n_rows", "options"),
    [
        (200, {}),
        (200, {"algorithm": "breathing"}),
        (LEAST_ROWS + 5, {}),
        (LEAST_ROWS, {"init": "k-means||", "n_init": 2}),
    ],
)
def test_a_model_does_not_depend_on_whether_they_were_compiled(n_rows, options):
    X = blobs(n_rows, 3, 2, "f4")
    model = KMeans(7, random_state=0, device="cpu", **options)
    with without_these_kernels():
        expected = model.fit(X).cluster_centers_
    assert_array_equal(model.fit(X).cluster_centers_, expected)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_sums_by_span_have_the_bits_of_array_code(dtype, weighted):
    random, n_rows = np.random.default_rng(0), LANE_ROWS + 13
    values, weights = random.lognormal(0, 5, (3, n_rows)).astype(dtype), random.random(n_rows) if weighted else None
    with dataset(np.zeros((n_rows, 1)), sample_weight=weights) as data:
        found = data.backend.span_sums(data.block, values)
        with without_these_kernels():
            assert_array_equal(found, data.backend.span_sums(data.block, values))
    assert_allclose(found.sum(axis=1), values @ (weights if weighted else np.ones(n_rows)), rtol=1e-12)
