"""Small inputs whose answers can be worked by hand. Every backend gives them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from gpu_kmeans import KMeans
from tests.oracle import assert_centers_are_means, assert_exact, blobs, col, groups

POINTS = np.array([[1.658985, 4.285136], [-3.453687, 3.424321], [4.838138, -1.151539], [-5.379713, -3.362104]])
PAIRS = [[0, 1], [2, 3]]


@pytest.fixture
def fit(device):
    def fit(X, k, weights=None, **options):
        return KMeans(k, **{"random_state": 0, "n_init": 1, **options}, device=device).fit(X, sample_weight=weights)

    return fit


@pytest.fixture(params=[1, 12], ids=["narrow", "wide"])
def pad(request):
    """Columns of zeros send the same case through the kernels for wide rows."""
    return lambda X: np.pad(X, [(0, 0), (0, request.param - 1)])


def test_six_points(fit):
    model = fit([[1, 2], [1, 4], [1, 0], [4, 2], [4, 4], [4, 0]], 2, n_init="auto")
    assert_array_equal(model.labels_, [0, 0, 0, 1, 1, 1])
    assert_array_equal(model.cluster_centers_, [[1, 2], [4, 2]])
    assert model.inertia_ == 16
    assert_array_equal(model.predict([[0, 0], [4, 4]]), [0, 1])


def test_four_points_from_given_rows(fit):
    model = fit(POINTS, 2, init=POINTS[[0, 2]])
    assert_allclose(model.cluster_centers_, [[-2.3914716667, 1.4491176667], [4.838138, -1.151539]], rtol=1e-10)
    assert_array_equal(model.labels_, [0, 0, 1, 0])
    assert model.inertia_ == pytest.approx(61.55637, abs=1e-5)


def test_four_points_reach_the_optimum(fit):
    assert fit(POINTS, 2, n_init="auto").inertia_ == pytest.approx(44.71479, abs=1e-5)


def test_iris(fit):
    assert fit(load_iris().data, 3, n_init="auto").inertia_ == pytest.approx(78.8514, abs=1e-4)


def test_float32_far_from_the_origin(fit, pad):
    X = pad(col([50000, 50001, 50004, 50005], "f4"))
    model = fit(X, 2)
    assert groups(model.labels_) == groups(model.predict(X)) == PAIRS
    assert model.score(X) == -1


def test_close_pairs_far_apart(fit, pad):
    X = pad(col([-30001, -30000, 30000, 30001], "f4"))
    model = fit(X, 4, init=X)
    assert_array_equal(model.labels_, [0, 1, 2, 3])
    assert model.inertia_ == 0


def test_timestamps(fit, pad):
    X = pad(col([0, 1, 4, 5]) + 1.7e9)
    model = fit(X, 2)
    assert groups(model.labels_) == PAIRS
    assert sorted(model.transform(X)[0]) == [0.5, 4.5]


def test_coordinates_within_a_city(fit):
    X = np.random.default_rng(0).normal((48.85, 2.35), 0.01, (2000, 2)).astype("f4")
    assert_exact(fit(X, 8, max_iter=4), X)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_sums(fit, dtype, slow_kernels):
    pairs = 2_500 if slow_kernels else 500_000
    X = np.tile(col([-0.3, 0.3], dtype), (pairs, 1))
    assert fit(X, 1).inertia_ == pytest.approx(2 * pairs * float(X[0, 0]) ** 2, rel=1e-12)
    model = fit(X, 2)
    assert_array_equal(np.sort(model.cluster_centers_, axis=0), X[:2])
    assert model.inertia_ == 0


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e20), ("f4", 1e-25), ("f4", 3e37), ("f8", 1e139), ("f8", 1e-139)])
def test_extreme_scales(fit, pad, dtype, scale):
    model = fit(pad(col(np.array([1, 2, 8, 9]) * scale, dtype)), 2)
    assert groups(model.labels_) == PAIRS
    assert model.inertia_ == pytest.approx(scale**2, rel=1e-5, abs=0)


@pytest.mark.parametrize("start", ["k-means++", "first rows"])
@pytest.mark.parametrize("d", [2, 20])
def test_one_wild_row(fit, start, d):
    X = blobs(200, d, 4, "f4")
    X[17] = 1e30
    model = fit(X, 5, init=X[:5] if start == "first rows" else start)
    assert [17] in groups(model.labels_)
    assert_exact(model, X)
    assert_centers_are_means(model, X)


def test_float16_sums_do_not_overflow(fit, pad):
    model = fit(pad(col([300] * 400 + [900] * 400, "f2")), 2)
    assert sorted(model.cluster_centers_[:, 0]) == [300, 900]
    assert model.cluster_centers_.dtype == np.float32


@pytest.mark.parametrize("d", [3, 12])
def test_powers_of_two_change_nothing(fit, d):
    X = blobs(150, d, 3, "f4", spread=3)
    plain, *scaled = (fit(X * np.float32(2.0**power), 4, tol=1e-2) for power in (0, -20, 20))
    for model in scaled:
        assert_array_equal(model.labels_, plain.labels_)
        assert model.n_iter_ == plain.n_iter_


def test_an_empty_cluster_takes_the_farthest_row(fit, pad):
    model = fit(pad(col([0, 1, 8, 9])), 3, init=pad(col([0, 9, 500])))
    assert_array_equal(model.cluster_centers_[:, 0], [0, 8.5, 1])
    assert model.inertia_ == 0.5


def test_a_refill_is_not_mistaken_for_convergence(fit):
    X = col([0, 10, 20, 90, 90])
    model = fit(X, 3, init=col([1, 121, 51]), tol=0)
    assert_exact(model, X)
    assert model.inertia_ == 50


@pytest.mark.parametrize("weights", [None, [0.1, 0.7, 0.3, 1.1, 1e-3]])
def test_fewer_distinct_rows_than_clusters(fit, pad, weights):
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)") as caught:
        model = fit(pad(col([2, 2, 2, 6, 6])), 4, weights, n_init="auto")
    assert len(caught) == 1
    assert model.n_iter_ == 1
    assert model.inertia_ == pytest.approx(0, abs=0 if weights is None else 1e-28)


def test_all_zeros(fit, pad):
    model = fit(pad(col([0, 0, 0])), 1)
    assert not model.cluster_centers_.any()
    assert model.inertia_ == 0


def test_labels_follow_the_last_update(fit):
    X = col([0, 1, 2, 3, 4, 20])
    model = fit(X, 2, init=X[:2], max_iter=1)
    assert_array_equal(model.cluster_centers_, col([0, 6]))
    assert_exact(model, X)
    assert model.inertia_ == 214


@pytest.mark.parametrize("init", ["auto", "k-means++", "random", "uniform"])
def test_a_row_without_weight_does_not_count(fit, init):
    model = fit(col([0, 2, 10, 12, 900]), 2, [1, 1, 1, 1, 0], init=init)
    assert sorted(model.cluster_centers_[:, 0]) == [1, 11]
    assert model.inertia_ == 4


def test_weights_pull_the_centre_and_inputs_stay_as_they_were(fit):
    X, weights, init = col([0, 4]), np.array([3.0, 1.0]), col([7])
    model = fit(X, 1, weights, init=init, copy_x=False)
    assert (model.cluster_centers_.item(), model.inertia_) == (1, 12)
    assert (X.tolist(), weights.tolist(), init.tolist()) == ([[0], [4]], [3, 1], [[7]])
