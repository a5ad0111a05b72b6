"""What every `Backend` and its `Assigner` do, against float64 on the host."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans.backends.protocol import RTOL, weighted_sums
from tests.backends.protocols.conftest import K


@pytest.mark.parametrize("reused", [False, True])
def test_an_assigner_follows_the_centres_of_the_active_segments(problem, reused):
    assigner = problem.backend.assigner(problem.block, problem.shift_scale(), K, reused=reused)
    centers, active = problem.centers, problem.everywhere
    for step in range(4):
        labels = assigner.assign(problem.upload(centers), active.copy())
        assert labels.dtype == np.int32
        assert_array_equal(problem.host(labels), problem.labels(centers))
        active[1:] = step < 1
        moved = centers + (problem.rows[-K:] - centers) * 0.8 / 4**step
        centers = np.where(active[:, None, None], moved, centers).astype(problem.block.precision).astype("f8")


def test_own_distances(problem):
    numbers = np.arange(len(problem.rows)) % K
    labels = problem.upload((problem.segments * K + numbers).astype(np.int32))
    found = problem.backend.own_distances(problem.block, problem.upload(problem.centers), labels)
    expected = problem.squares(problem.centers)[np.arange(len(numbers)), numbers]
    assert_allclose(problem.host(found), expected, rtol=1e-12, atol=1e-20)


def test_distances(problem):
    origin, centers = problem.shift_scale().origin, problem.upload(problem.centers)
    out = problem.block.xp.empty((len(problem.rows), K), problem.block.precision)
    problem.backend.distances(problem.block, origin, centers, 1e-9, out)
    squares = problem.squares(problem.centers)
    assert_allclose(problem.host(out), squares / 2 if problem.metric == "cosine" else np.sqrt(squares), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_two_nearest_centres(problem, dtype):
    shift_scale = problem.shift_scale()
    found = problem.backend.nearest(problem.block, shift_scale, problem.upload(problem.centers), 2, dtype)
    numbers, squares = map(problem.host, found)
    expected = problem.squares(problem.centers).T * problem.host(shift_scale.scale)[problem.segments] ** 2
    assert_array_equal(numbers, expected.argsort(axis=0)[:2])
    assert_allclose(squares, np.sort(expected, axis=0)[:2], rtol=RTOL[np.dtype(dtype)], atol=1e-10)


def test_trial_distances_are_capped_by_the_closest(problem):
    block, shift_scale = problem.block, problem.shift_scale()
    measure = problem.backend.trial_distances(block, shift_scale)
    expected = problem.squares(problem.centers).T * problem.host(shift_scale.scale)[problem.segments] ** 2
    closest = np.median(expected, axis=0).astype(block.precision)
    out = block.xp.empty(expected.shape, block.precision)
    for given, limit in [(None, np.inf), (problem.upload(closest), closest)]:
        measure(problem.upload(problem.centers), given, out)
        assert_allclose(problem.host(out), np.minimum(expected, limit), rtol=RTOL[block.precision], atol=1e-10)


@pytest.mark.parametrize("m", [1, 2, 3])
def test_nearest_centers_go_by_distance_plus_price(problem, m):
    squares, centers = problem.squares(problem.centers), problem.upload(problem.centers)
    for prices in np.zeros(centers.shape[:2]), np.random.default_rng(0).random(centers.shape[:2]) * squares.std():
        found = problem.backend.nearest_centers(
            problem.block, problem.shift_scale(), centers, m, problem.upload(prices)
        )
        expected = np.argsort(squares + prices[problem.segments], axis=1, kind="stable")[:, :m]
        np.testing.assert_array_equal(problem.host(found[0]), expected.astype(np.int32), strict=True)
        assert_allclose(problem.host(found[1]), np.take_along_axis(squares, expected, 1), rtol=1e-6, atol=1e-20)


def test_span_sums(problem):
    values = np.random.default_rng(0).random((2, len(problem.rows)))
    expected = [np.bincount(problem.segments, line * problem.weights) for line in values]
    assert_allclose(problem.backend.span_sums(problem.block, problem.upload(values)), expected, rtol=1e-13)
    assert_allclose(weighted_sums(problem.backend, problem.block, problem.upload(values[0])), expected[0], rtol=1e-13)


def test_magnitudes_leave_out_zeros(problem):
    values = np.abs(problem.rows[problem.rows != 0])
    assert_allclose(problem.backend.magnitudes(problem.block), (values.min(), values.max()), rtol=1e-15)


def test_moments_are_euclidean_whatever_the_metric(problem):
    problem = replace(problem, block=replace(problem.block, weights=None))
    origin = problem.shift_scale().origin
    sums, squares = problem.backend.moments(problem.block, origin, problem.fixed_point())
    shifted = problem.rows - problem.host(origin)[problem.segments]
    assert_allclose(sums, np.add.reduceat(shifted, problem.block.offsets[:-1]), atol=1e-7)
    assert_allclose(problem.host(squares), (shifted**2).sum(axis=1), rtol=1e-12, atol=1e-20)
