"""Costs, distances and centres under each metric."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpu_kmeans.backends.metric import COSINE, EUCLIDEAN

POINTS = np.random.default_rng(0).normal(size=(6, 11))


def test_euclidean_costs_are_squared_and_its_distances_are_not():
    squares = cdist(POINTS, POINTS, "sqeuclidean")
    assert_array_equal(EUCLIDEAN.costs(squares.copy()), squares)
    assert_allclose(EUCLIDEAN.distances(np, squares), cdist(POINTS, POINTS))


def test_cosine_costs_and_distances_are_both_one_less_the_cosine():
    directions = COSINE.normalize(np, POINTS)
    squares, expected = cdist(directions, directions, "sqeuclidean"), cdist(POINTS, POINTS, "cosine")
    assert_allclose(COSINE.costs(squares.copy()), expected, atol=1e-15)
    assert_allclose(COSINE.distances(np, squares), expected, atol=1e-15)


def test_zero_is_a_euclidean_centre_but_no_direction():
    means = np.array([[0.0, 0.0], [3.0, 4.0]])
    assert_array_equal(EUCLIDEAN.has_center(np, means), [True, True])
    assert_array_equal(COSINE.has_center(np, means), [False, True])
    assert_array_equal(COSINE.normalize(np, means), [[0, 0], [0.6, 0.8]])
