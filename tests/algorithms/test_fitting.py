"""The default fit, and breathing on the host."""

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

from gpu_kmeans import KMeans
from tests.algorithms.test_breathing import lattice
from tests.algorithms.test_seeding import array_code
from tests.oracle import assert_centers_are_means, assert_exact, blobs, col, groups

IRIS_OPTIMA = {7: 34.2982, 8: 29.9889, 9: 27.7861, 10: 25.834}  # as published


@pytest.mark.parametrize(("algorithm", "margin"), [("lloyd", 1e-3), ("breathing", 1e-4)])
@pytest.mark.parametrize("k", IRIS_OPTIMA)
def test_the_published_optima_of_iris(k, algorithm, margin):
    X = load_iris().data
    found = [KMeans(k, algorithm=algorithm, random_state=seed).fit(X).inertia_ for seed in range(5)]
    assert np.median(found) == pytest.approx(IRIS_OPTIMA[k], rel=margin)


@pytest.mark.parametrize("copies", [1, 11])
@pytest.mark.parametrize("seed", range(5))
def test_the_default_finds_every_cluster_among_few_rows_and_many(copies, seed):
    X, truth = lattice(7, seed)
    assert groups(KMeans(49, random_state=seed).fit(np.tile(X, (copies, 1))).labels_[: len(X)]) == groups(truth)


@array_code
@pytest.mark.parametrize("n_rows", [300, 17_000])
def test_the_default_is_exact_and_the_same_on_every_backend(device, n_rows):
    X, weights = blobs(n_rows, 3, 9, "f4", spread=2), np.arange(n_rows) % 4
    model, on_cpu = (
        KMeans(6, tol=0, device=each, random_state=0).fit(X, sample_weight=weights) for each in (device, "cpu")
    )
    assert_exact(model, X, weights)
    assert_centers_are_means(model, X, weights)
    assert_array_equal(model.labels_, on_cpu.labels_)


def test_few_rows_may_come_in_any_order_and_as_weights():
    X, counts = blobs(200, 3, 1), np.arange(200) % 3
    shuffled = np.random.default_rng(0).permutation(X.repeat(counts, axis=0))
    weighted, repeated = (
        KMeans(12, random_state=0).fit(X, sample_weight=counts),
        KMeans(12, random_state=0).fit(shuffled),
    )
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, rtol=1e-12)


@pytest.mark.parametrize("algorithm", ["lloyd", "breathing"])
@pytest.mark.parametrize("factor", [2.0**-400, 2.0**400])
def test_scale_changes_nothing(algorithm, factor):
    X = blobs(200, 2, 1)
    plain, scaled = (KMeans(9, algorithm=algorithm, random_state=0).fit(rows) for rows in (X, X * factor))
    assert_array_equal(plain.labels_, scaled.labels_)


def test_wild_rows_and_weights_hide_no_cluster():
    X, truth = lattice(4)
    X, truth = np.concatenate([X, [[1e100, 1e100]]]), np.append(truth, 16)
    weights = np.where(np.arange(len(X)) % 20, 1, 1e6)
    assert groups(KMeans(17, random_state=0).fit(X, sample_weight=weights).labels_) == groups(truth)


@pytest.mark.parametrize("copies", [1, 6000])
def test_directions_that_cancel_out_give_unit_centres(copies):
    X = np.tile(col([2, -3]), (copies, 1))
    assert sorted(KMeans(2, metric="cosine", random_state=0).fit(X).cluster_centers_[:, 0]) == [-1, 1]


@pytest.mark.parametrize("n_init", [1, 4])
@pytest.mark.parametrize("shape", [(150, 2), (900, 40)])
def test_with_init_and_n_init_spelled_out_the_model_is_scikit_learns(shape, n_init):
    X, options = blobs(*shape, 5, spread=3), {"init": "k-means++", "n_init": n_init, "random_state": 3}
    ours, theirs = KMeans(11, **options).fit(X), sklearn.cluster.KMeans(11, **options).fit(X)
    assert_array_equal(ours.labels_, theirs.labels_)
