"""`choose_k`: its scores against scikit-learn's, and its verdicts."""

import json

import numpy as np
import pytest
import scipy.sparse
from sklearn import metrics
from sklearn.datasets import make_blobs

from benchmarks.sections import choosing as benchmark
from gpu_kmeans import choose_k
from tests import fake_cupy
from tests.conftest import running_on
from tests.oracle import blobs, col, directions, squared_distances

SCORES = ("sse", "silhouette", "calinski_harabasz", "davies_bouldin")


def table(choice):
    return np.array([getattr(choice, name) for name in SCORES])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_scores_are_scikit_learns(device, metric):
    X = blobs(40, 3, 3)
    # One iteration, so that the centres are not the means which two of the scores are defined by.
    choice = choose_k(X, [2], metric=metric, algorithm="lloyd", max_iter=1, device=device, random_state=0)
    rows = directions(X) if metric == "cosine" else X
    squares = squared_distances(rows, choice.centers[2])
    labels = squares.argmin(axis=1)
    expected = [
        squares.min(axis=1).sum() * (0.5 if metric == "cosine" else 1),
        metrics.silhouette_score(X, labels, metric=metric),
        metrics.calinski_harabasz_score(rows, labels),
        metrics.davies_bouldin_score(rows, labels),
    ]
    np.testing.assert_allclose(table(choice)[:, 0], expected, rtol=1e-7)


def test_weighted_scores_by_hand():
    choice = choose_k(col([0, 4, 20, 900]), [2], sample_weight=[3, 1, 4, 0], random_state=0)
    # The means are 1 and 20, about a mean of 10.5. The row at 20 is alone, so its silhouette is 0.
    expected = [12, (3 * 16 / 20 + 12 / 16) / 8, 8 * 9.5**2 / 12, 1.5 / 19]
    np.testing.assert_allclose(table(choice)[:, 0], expected)


def test_the_sampled_silhouette_is_close_with_weights_too():
    X, weights = blobs(1500, 2, 4), np.random.default_rng(0).integers(3, size=1500)
    choice = choose_k(X, [4], sample_weight=weights, sample_size=400, random_state=0)
    repeated = X.repeat(weights, axis=0)
    whole = metrics.silhouette_score(repeated, squared_distances(repeated, choice.centers[4]).argmin(axis=1))
    assert choice.sample_size <= 400
    assert choice.silhouette[0] == pytest.approx(whole, abs=0.02)


@pytest.mark.parametrize("ks", [range(1, 9), range(2, 6), range(5, 8), [3, 5, 9]])
def test_it_finds_the_clusters_wherever_they_lie_in_ks(ks):
    X = make_blobs([300, 200, 100, 50, 50], centers=[[0, 0], [9, 0], [0, 9], [9, 9], [18, 4]], random_state=0)[0]
    assert choose_k(X, ks, random_state=0).suggested == 5


def test_clusters_within_far_groups_are_preferred_and_the_groups_are_mentioned():
    X = make_blobs(400, centers=[[0, 0], [0, 12], [70, 0], [70, 12]], random_state=0)[0]
    assert choose_k(X, range(1, 7), random_state=0).verdict == "Suggested k: 4. Clusters are also distinct at k = 2."


@pytest.mark.parametrize("name", ["uniform-1d", "uniform-2d", "uniform-50d-small", "gaussian-2d", "gaussian-long"])
def test_it_suggests_nothing_on_noise(name):
    choice = choose_k(benchmark.GENERATED[name].make(np.random.default_rng(0))[:800], range(1, 6), random_state=0)
    assert choice.suggested is None
    assert "No k stands out" in str(choice)


def test_there_is_a_best_candidate_even_if_no_k_stands_out():
    overlapping = make_blobs(3000, centers=np.eye(3) * 1.9, random_state=0)[0]
    choice = choose_k(overlapping, range(1, 8), random_state=0)
    assert (choice.suggested, choice.best, choice.to_dict()["best"]) == (None, 3, 3)
    assert choose_k(col([0, 1] * 20 + [10, 11] * 20), range(1, 4)).best == 2
    assert choose_k(col([2] * 30), range(1, 4)).best == 1


def test_scale_seed_and_memory_limit_change_nothing():
    X = blobs(300, 2, 3, np.float32)
    plain = choose_k(X, [2, 3], random_state=0)
    np.testing.assert_array_equal(table(choose_k(X, [2, 3], random_state=0)), table(plain))
    np.testing.assert_allclose(table(choose_k(X, [2, 3], memory_limit="4MB", random_state=0)), table(plain))
    np.testing.assert_allclose(table(choose_k(X * np.float32(2**70), [2, 3], random_state=0))[1:], table(plain)[1:])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_give_the_dense_result(metric):
    X = np.maximum(blobs(200, 30, 3), 0)
    dense, sparse = (choose_k(rows, [3], metric=metric, random_state=0) for rows in (X, scipy.sparse.csr_array(X)))
    np.testing.assert_allclose(table(sparse), table(dense))
    assert sparse.suggested == 3


def test_the_search_runs_on_every_backend(device):
    choice = choose_k(
        col([0, 1] * 10 + [10, 11] * 10), [2], sample_weight=[1, 1, 0, 0] * 10, sample_size=16, device=device
    )
    assert (choice.suggested, choice.sse.tolist()) == (2, [5])


def test_degenerate_data():
    assert choose_k(col([2] * 30 + [6] * 30), range(1, 5)).suggested == 2
    assert choose_k(col([2] * 30), range(1, 4)).suggested is None
    assert choose_k(col([1, 2, 4])).ks.tolist() == [1, 2, 3]
    assert choose_k(col([1])).suggested is None


def test_the_table_and_the_plain_values():
    choice = choose_k(col([0, 1] * 20 + [10, 11] * 20), [2, 1, 2], random_state=0)
    heading, one, two, _, verdict = str(choice).splitlines()
    assert heading.split()[:3] == ["k", "SSE", "Silhouette"]
    assert one.split() == ["1", "2020", "-", "-", "-", "-", "-"]
    assert (two.split()[:2], two.endswith("<- suggested"), verdict) == (["2", "20"], True, "Suggested k: 2.")
    plain = json.loads(json.dumps(choice.to_dict(), allow_nan=False))
    assert (plain["suggested"], plain["scores"][0]["silhouette"], plain["scores"][1]["sse"]) == (2, None, 20)


def test_the_rows_go_to_the_device_once_and_stay_there():
    X = blobs(20_000, 20, 3, spread=0.1)
    with running_on("fake-arrays") as device:
        choose_k(X, [2, 3], sample_weight=np.ones(len(X)), sample_size=100, max_iter=3, device=device, random_state=0)
        large = [each for each in fake_cupy.machine.transfers if each.nbytes >= 4 * len(X)]
    assert [(each.kind, each.nbytes) for each in large] == [("upload", X.nbytes), ("upload", 8 * len(X))]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ks": 5}, "such as range"),
        ({"ks": []}, "ks is empty"),
        ({"ks": [0, 2]}, "at least 1, not 0"),
        ({"ks": [2.5]}, "whole number"),
        ({"ks": [5]}, "only 4 rows"),
        ({"ks": [3], "sample_weight": [1, 1, 0, 0]}, "only 2 rows with any weight"),
        ({"metric": abs}, "'metric' parameter"),
        ({"sample_size": 1}, "'sample_size' parameter"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        choose_k(col([1, 2, 3, 4]), **options)


def test_a_huge_range_is_refused_before_it_is_held():
    with pytest.raises(ValueError, match="only 5 rows"):
        choose_k(np.eye(5), range(1, 10**12))
