"""The distributed dataset against the resident one, on a cluster that is a loop in this process."""

import pickle
from contextlib import closing

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from gpu_kmeans import BisectingKMeans, KMeans
from gpu_kmeans.datasets.errors import RowError
from gpu_kmeans.distributed.cluster import placed
from tests.distributed.cluster_suite import ENDS, ROWS, ClusterSuite
from tests.distributed.loop import Loop


def blobs(n_rows=600, n_features=5, dtype=np.float64):
    """In the order of the first column, so that a block lacks most clusters."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features)) + 3 * rng.normal(size=(8, n_features))[rng.integers(8, size=n_rows)]
    return X[np.argsort(X[:, 0])].astype(dtype)


def some_weights(n_rows=600):
    weights = np.random.default_rng(1).uniform(0.1, 3, n_rows)
    weights[1:130] = weights[::7] = 0  # a whole block has none
    return weights


def assert_same_fit(model, X, weights=None, **cluster):
    resident = clone(model).fit(X, sample_weight=weights)
    model.fit(Loop(X, weights, **cluster))
    np.testing.assert_array_equal(model.cluster_centers_, resident.cluster_centers_, strict=True)
    assert model.n_iter_ == resident.n_iter_
    assert model.inertia_ == pytest.approx(resident.inertia_, rel=1e-12)
    for ours, theirs in zip(getattr(model, "history_", []), getattr(resident, "history_", []), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-9)
    if hasattr(model, "tree_"):
        np.testing.assert_array_equal(model.tree_.sizes, resident.tree_.sizes)


@pytest.fixture
def never_small(monkeypatch):
    """Small resident jobs are seeded in sorted order and breathe on the host, which distributed ones never do."""
    monkeypatch.setattr("gpu_kmeans.algorithms.seeding.SMALL_JOB", 0)
    monkeypatch.setattr("gpu_kmeans.datasets.few_rows.MANY_ROWS", 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.int8, np.int64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("weights", [None, some_weights()], ids=["plain", "weighted"])
def test_lloyd_has_the_bits_of_the_resident_fit(dtype, metric, weights):
    X = (blobs() * 5).astype(dtype)
    assert_same_fit(KMeans(7, init=X[::90], metric=metric), X, weights)


@pytest.mark.usefixtures("never_small")
@pytest.mark.parametrize("weights", [None, some_weights()], ids=["plain", "weighted"])
@pytest.mark.parametrize("cluster", [{}, {"n_caches": 2, "forgetting": 0.1}], ids=["steady", "forgetful"])
@pytest.mark.parametrize(
    "model",
    [
        *(KMeans(6, init=init, n_init=2) for init in ("k-means++", "k-means||", "bisecting", "random", "uniform")),
        KMeans(6, init="random", n_init=1, algorithm="breathing"),
        KMeans(4, init="random", n_init=1, metric=lambda x, c: np.abs(x[:, None] - c).sum(axis=2), max_iter=4),
        BisectingKMeans(7),
        BisectingKMeans(5, metric="cosine", bisecting_strategy="best_gain"),
        *(BisectingKMeans(4, init=init, n_init=2) for init in ("k-means++", "random", "uniform")),
    ],
    ids=lambda model: f"{type(model).__name__}-{model.init}",
)
def test_a_seed_gives_the_resident_model(model, cluster, weights):
    assert_same_fit(clone(model).set_params(random_state=3), blobs(), weights, **cluster)


@pytest.mark.usefixtures("never_small")
@pytest.mark.parametrize(
    "model",
    [KMeans(3, init="k-means||", max_iter=2), KMeans(2, init="k-means++", max_iter=1), BisectingKMeans(3, max_iter=1)],
    ids=["scalable", "plusplus", "bisecting"],
)
def test_blocks_run_on_every_backend(device, model):
    X, weights = blobs(40, 2, np.float32), np.arange(40.0) % 3
    assert_same_fit(clone(model).set_params(device=device, random_state=0), X, weights, cuts=[15, 40])


@pytest.mark.parametrize("weights", [None, some_weights()], ids=["plain", "weighted"])
def test_empty_clusters_take_the_farthest_rows_of_any_block(weights):
    X = blobs()
    assert_same_fit(KMeans(6, init=np.vstack([X[:2], np.full((4, 5), 1e3)])), X, weights)


@pytest.mark.usefixtures("never_small")
@pytest.mark.parametrize("model", [KMeans(5, init="k-means||"), BisectingKMeans(4)], ids=["lloyd", "bisecting"])
def test_sparse_blocks(model):
    X = blobs(n_features=30)
    assert_same_fit(clone(model).set_params(random_state=0), csr_array(np.where(X > 4, X, 0)))


@pytest.mark.usefixtures("never_small")
def test_blocks_beyond_the_memory_limit_are_streamed():
    X = np.asfortranarray(blobs(12_000, 64))  # in this order, rows cannot be used where they lie
    assert_same_fit(KMeans(5, init="k-means||", random_state=0, memory_limit="3MB"), X, cuts=[7000, 12_000])


@pytest.mark.parametrize("model", [KMeans(4), KMeans(4, init="random"), BisectingKMeans(4)], ids=repr)
def test_too_few_distinct_rows_warn(model):
    X = np.arange(600.0)[:, None] // 300
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        assert clone(model).fit(Loop(X, np.arange(600) % 299 == 2)).inertia_ == 0


def test_rounds_and_traffic_do_not_grow_with_the_rows_nor_seeding_with_k():
    def traffic(n_rows, k):
        cluster = Loop(blobs(n_rows), cuts=[n_rows // 2, n_rows])
        KMeans(k, max_iter=3, random_state=0).fit(cluster)
        return cluster.traffic

    few, more_rows, more_clusters = traffic(2000, 20), traffic(100_000, 20), traffic(2000, 200)
    assert max(more_rows) <= 1.5 * max(few)  # the exact sums of 50 times the rows have three digits, not two
    assert max(map(len, (few, more_rows, more_clusters))) < 45


def test_an_iteration_is_one_round_and_caches_stay_small():
    X, clusters = blobs(), []
    for max_iter in (2, 7):
        clusters.append(Loop(X))
        assert KMeans(9, init=X[:9], tol=0, max_iter=max_iter).fit(clusters[-1]).n_iter_ == max_iter
    assert len(clusters[1].traffic) - len(clusters[0].traffic) == 5
    assert clusters[1].most_held == clusters[0].most_held


@pytest.mark.parametrize(
    ("value", "weight", "message"),
    [
        (np.nan, 1, "NaN, first at row 425, column 0. That is in block 5"),
        (np.inf, 1, "infinity, first at row 425"),
        (0, 1, "Row 425 of X is all zeros"),
        (1, -1, "a negative weight, first at row 425"),
    ],
)
def test_bad_values_are_named_by_their_row_in_the_whole(value, weight, message):
    X, weights = blobs(), np.ones(600)
    X[425], weights[425] = value, weight
    with pytest.raises(ValueError, match=message):
        KMeans(3, metric="cosine").fit(Loop(X, weights))


def test_faults_of_the_whole_are_named():
    with pytest.raises(ValueError, match="Every sample weight is zero"):
        KMeans(3).fit(Loop(blobs(), np.zeros(600)))
    with pytest.raises(ValueError, match="n_samples=2 should be >= n_clusters=3"):
        KMeans(3).fit(Loop(blobs(2)))
    cluster = Loop(blobs())
    cluster.blocks[4] = np.ones((9, 2)), None
    with pytest.raises(ValueError, match="Block 4 has 2 features, but block 1 has 5"):
        KMeans(3).fit(cluster)


def test_a_block_that_comes_back_different_is_refused():
    class Shuffling(Loop):
        def sweep(self, step):
            if len(self.traffic) == 5:
                self.blocks[4] = self.blocks[4][0][::-1], None
                self.caches[4][0].clear()
            return super().sweep(step)

    with pytest.raises(ValueError, match="Block 4 was computed again"):
        KMeans(3).fit(Shuffling(blobs()))


def test_the_traffic_of_k_means_plus_plus_grows_with_k_and_not_its_square():
    def traffic(k):
        cluster = Loop(blobs())
        KMeans(k, init="k-means++", n_init=1, max_iter=1, random_state=0).fit(cluster)
        return sum(cluster.traffic)

    assert traffic(80) < 4.5 * traffic(20)


@pytest.mark.parametrize("part", [0, 1], ids=["value", "weight"])
def test_one_change_in_a_block_that_is_made_again_is_noticed(part):
    class Changing(Loop):
        def sweep(self, step):
            if len(self.traffic) == 4:
                self.blocks[4][part][101] += 1
                self.caches[4][0].clear()
            return super().sweep(step)

    with pytest.raises(ValueError, match="Block 4 was computed again"):
        KMeans(4, random_state=0).fit(Changing(blobs(), some_weights()))


def test_numbers_in_a_users_text_are_not_taken_for_rows():
    refusal = RowError("In 'row 7' row", 2, " is bad (row 1 of a.npy).")
    assert str(pickle.loads(pickle.dumps(refusal))) == str(refusal)
    assert str(placed(refusal, 3, 100)) == "In 'row 7' row 102 is bad (row 1 of a.npy). That is in block 3."


class TestLoop(ClusterSuite):
    @pytest.fixture
    def cluster(self):
        with closing(Loop(ROWS, cuts=ENDS)) as cluster:
            yield cluster
