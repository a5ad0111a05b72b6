"""The kernels for bisecting, mini-batches and sparse rows give the bits of array code, through whole fits."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpu_kmeans import BisectingKMeans, KMeans, MiniBatchKMeans
from gpu_kmeans.backends.cpu.launch import Launch
from gpu_kmeans.backends.sparse import launches
from tests.conftest import running_on
from tests.oracle import assert_nearest, blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def spoiled(X, how):
    rng = np.random.default_rng(2)
    if how == "ties":
        return np.round(X)
    if how == "far":
        return X / 64 + X.dtype.type(4096) * (X != 0)
    if how == "wild":
        X[[0, 77], 0] = 1e30, -1e25
    if how == "duplicates":
        return X[np.where(rng.random(len(X)) < 0.995, 0, np.arange(len(X)))]
    if how in ("tiny", "huge"):
        return X.astype("f8") * (1e-138 if how == "tiny" else 1e137)
    return X


def dense_rows(d, dtype, how=None, n=2300):
    X = blobs(n, d, 5, "f8", spread=3)
    return np.clip(X * 8 + 128, 1, 255).astype(dtype) if dtype == "u1" else spoiled(X.astype(dtype), how)


def sparse_rows(d, dtype, how=None, index_type=np.int32, n=1300):
    X = blobs(n, d, 5, "f8", spread=3) * (np.random.default_rng(1).random((n, d)) < np.geomspace(1, 10 / d, d) ** 2)
    X[:, 0] = abs(X[:, 0]) + 1
    matrix = sparse.csr_array(np.ceil(abs(X)).astype(dtype) if dtype == "u1" else spoiled(X.astype(dtype), how))
    matrix.indices, matrix.indptr = matrix.indices.astype(index_type), matrix.indptr.astype(index_type)
    return matrix


@contextmanager
def kernels_launched():
    names = set()

    def note(launch, library, kernel, *arguments):
        names.add(kernel)
        start(launch, library, kernel, *arguments)

    start = Launch.__init__
    with mock.patch.object(Launch, "__init__", note):
        yield names


def assert_same_bits(work, *kernels):
    """`work` gives arrays. It must launch each of the `kernels`, except in array code."""
    with running_on("numpy"), kernels_launched() as unexpected:
        expected = work()
    with running_on("cpu-kernels"), kernels_launched() as launched:
        found = work()
    assert unexpected.isdisjoint(kernels)
    assert launched >= set(kernels)
    for number, (ours, reference) in enumerate(zip(found, expected, strict=True)):
        assert_array_equal(ours, reference, err_msg=f"result {number}", strict=True)


def weights_for(X, weighted):
    return np.arange(X.shape[0]) % 4 * 0.37 if weighted else None


def tree_of(X, weighted=False, k=9, **options):
    model = BisectingKMeans(k, random_state=0, device="cpu", **options).fit(X, sample_weight=weights_for(X, weighted))
    return [*model.tree_, model.labels_, model.predict(X)]


def steps_of(X, weighted=False, k=7, **options):
    """A fit, more steps after it, and steps from the start."""
    options = {"batch_size": 200, "max_iter": 2, "reassignment_ratio": 0.3, "device": "cpu", **options}
    weights, results = weights_for(X, weighted), []
    fitted = MiniBatchKMeans(k, random_state=0, **options).fit(X, sample_weight=weights)
    results += [fitted.cluster_centers_, fitted.labels_, fitted.inertia_]
    for model in (fitted, MiniBatchKMeans(k, random_state=1, **options)):
        for rows in (slice(150), slice(150, 1200), slice(7, 10)):
            model.partial_fit(X[rows], sample_weight=None if weights is None else weights[rows])
            results += [model.cluster_centers_, model.labels_, model.inertia_]
        results.append([list(record.values()) for record in model.history_])
    return results


KINDS = [("f4", "euclidean", False), ("f8", "euclidean", True), ("f4", "cosine", True), ("u1", "euclidean", False)]
AWKWARD = ["ties", "far", "wild", "duplicates", "tiny", "huge"]


@pytest.mark.parametrize("d", [1, 8, 21, 300])
@pytest.mark.parametrize(("dtype", "metric", "weighted"), KINDS)
def test_dense_rows(d, dtype, metric, weighted):
    X = dense_rows(d, dtype)
    assert_same_bits(lambda: tree_of(X, weighted, metric=metric), "split_leaf")
    assert_same_bits(lambda: steps_of(X, weighted, metric=metric), "absorb_rows")


@pytest.mark.parametrize("how", AWKWARD)
def test_awkward_dense_rows(how):
    X = dense_rows(3, "f4", how)
    assert_same_bits(lambda: tree_of(X), "split_sample", "split_leaf")
    assert_same_bits(lambda: steps_of(X), "absorb_rows", "label_directly")


@pytest.mark.parametrize(
    "options", [{"init": "random"}, {"init": "k-means++"}, {"max_iter": 1}, {"tol": 0}, {"tol": 1}]
)
@pytest.mark.parametrize("make", [dense_rows, sparse_rows])
def test_each_start_and_stop_of_a_split(make, options):
    X = make(40, "f4")
    assert_same_bits(lambda: tree_of(X, **options), "split_leaf" if make is dense_rows else "split_sparse_leaf")


@pytest.mark.parametrize("make", [dense_rows, sparse_rows])
def test_a_split_goes_step_by_step_to_the_same_tree(make, tmp_path):
    X = make(40, "f8")
    with running_on("cpu-kernels"):
        at_once, by_steps = tree_of(X, True), tree_of(X, True, checkpoint=tmp_path / "progress")
    for ours, reference in zip(at_once, by_steps, strict=True):
        assert_array_equal(ours, reference)


def lloyd_of(X, k, weighted=False, **options):
    model = KMeans(k, n_init=1, init="k-means++", max_iter=4, random_state=0, device="cpu", **options)
    model.fit(X, sample_weight=weights_for(X, weighted))
    return [model.cluster_centers_, model.labels_, model.inertia_, model.transform(X[:99])]


@pytest.mark.parametrize(("d", "index_type"), [(90, np.int64), (4500, np.int32)])
@pytest.mark.parametrize(("dtype", "metric", "weighted"), KINDS)
def test_sparse_rows(d, index_type, dtype, metric, weighted):
    X = sparse_rows(d, dtype, index_type=index_type)
    assert_same_bits(lambda: tree_of(X, weighted, 5, metric=metric), "split_sparse_leaf")
    assert_same_bits(lambda: steps_of(X, weighted, metric=metric), "absorb_entries")


@pytest.mark.parametrize("k", [2, 3, 5, 17, 41, 1030])
def test_any_number_of_centres_for_sparse_rows(k):
    X = sparse_rows(70, "f4")
    start = X[:k].toarray()

    def fit():
        model = KMeans(k, init=start, max_iter=3, device="cpu").fit(X)
        assert_nearest(X.toarray(), model.cluster_centers_, model.labels_)
        return [model.cluster_centers_, model.labels_, model.transform(X[:50])]

    assert_same_bits(fit, "move_entries", "sparse_scores" if k > 4 else "sparse_dots")


@pytest.mark.parametrize("how", AWKWARD)
def test_awkward_sparse_rows(how):
    X = sparse_rows(60, "f4", how)
    assert_same_bits(lambda: [*tree_of(X), *steps_of(X), *lloyd_of(X, 6)], "move_entries", "absorb_entries")


def test_products_whose_bits_count_stay_with_a_scipy_that_rounds_otherwise():
    X = sparse_rows(60, "f8")
    with mock.patch.object(launches, "rounds_like_scipy", return_value=False):
        with running_on("cpu-kernels"), kernels_launched() as launched:
            tree_of(X)
        assert "split_sparse_leaf" not in launched
        assert_same_bits(lambda: [*tree_of(X), *steps_of(X), *lloyd_of(X, 6)], "sparse_scores")


@pytest.mark.parametrize(("value", "named"), [(np.nan, "NaN"), (np.inf, "infinity"), (2e140, "limit")])
@pytest.mark.parametrize(("d", "k"), [(3, 1), (3, 4), (50, 1), (50, 4)])
def test_a_later_batch_with_a_bad_value_is_refused(d, k, value, named):
    X = dense_rows(d, "f8", n=100)
    with running_on("cpu-kernels"):
        model = MiniBatchKMeans(k, device="cpu").partial_fit(X)
        before = model.cluster_centers_.copy()
        X[99, d - 1] = value
        with pytest.raises(ValueError, match=named):
            model.partial_fit(X)
    assert_array_equal(model.cluster_centers_, before)
