"""The kernels' results, their bounds, and the memory that they touch."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans import BisectingKMeans, KMeans
from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cpu.arguments import FLOAT32, INT8, INT16
from gpu_kmeans.backends.cpu.assigner import KernelAssigner
from gpu_kmeans.backends.cpu.check_rows import FILTERS
from gpu_kmeans.backends.cpu.select import selector
from gpu_kmeans.backends.shift_scale import ShiftScale
from tests.backends.cpu.cases import KINDS, assert_same, in_array_code, random_fit, starting_with
from tests.oracle import assert_exact, assert_nearest, blobs, squared_distances

each_filter = pytest.mark.parametrize("kind", FILTERS.values(), ids=FILTERS)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("data", KINDS)
def test_every_filter_gives_the_bits_of_array_code(data, seed):
    fit = random_fit(data, seed)
    expected = in_array_code(fit)
    for kind in FILTERS.values():
        with starting_with(kind):
            assert_same(fit(), expected)


@pytest.mark.parametrize("per_center", [1, 3])
@pytest.mark.parametrize("d", [130, 1031])
def test_one_hot_rows_that_tie_with_every_center_get_the_labels_of_array_code(d, per_center):
    rng, model = np.random.default_rng(d), KMeans(40)
    X = np.eye(d)[rng.integers(d, size=200)] * 0.7
    model.cluster_centers_ = np.eye(d)[rng.permutation(d)[: 40 * per_center].reshape(40, -1)].mean(axis=1)
    expected = in_array_code(lambda: model.assign(X))
    assert_nearest(X, model.cluster_centers_, expected[0])
    for kind in FILTERS.values():
        with starting_with(kind):
            assert_same(model.assign(X), expected)


@pytest.mark.parametrize("spread", [1e-158, 1e-160, 1e-162])
def test_predict_agrees_where_squared_distances_underflow(spread):
    X = np.random.default_rng(0).normal(size=(2000, 3)) * spread
    X[:, 0] = 1
    model = KMeans(6, init=X[:6], tol=0, max_iter=30).fit(X)
    assert_array_equal(model.predict(X), model.labels_)


def assigner_for(X, k, kind):
    """With no shift and a scale of 1, so that its bounds are plain distances."""
    backend, block = selector.select(0), Block(np, X, X.dtype, np.array([0, len(X)]))
    unchanged = ShiftScale(np.zeros((1, X.shape[1])), np.ones(1))
    return KernelAssigner(backend.device, backend.library, block, unchanged, k, reused=True, first_filter=kind)


HARD_VECTORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    # Every product is as large as it can be, and of one sign: the worst case for the integer sums.
    "level": lambda rng, shape: rng.choice([-1, 1], (shape[0], 1)) * rng.uniform(0.99, 1, shape),
    "one pair": lambda rng, shape: np.pad(rng.uniform(0.9, 1, (shape[0], 2)), [(0, 0), (0, shape[1] - 2)]),
    # One large value sets the step, and all others round the same way.
    "rounded alike": lambda rng, shape: np.where(np.arange(shape[1]), 0.0039, rng.uniform(0.99, 1, (shape[0], 1))),
    "of all lengths": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.uniform(-20, 14, (shape[0], 1)),
}


@each_filter
@pytest.mark.parametrize("vectors", HARD_VECTORS)
@pytest.mark.parametrize(("d", "k", "dtype"), [(5, 7, "f8"), (131, 6, "f4"), (20, 210, "f4")])
def test_bounds_hold_while_centres_drift(kind, vectors, d, k, dtype):
    rng = np.random.default_rng(d)
    X, centers = (HARD_VECTORS[vectors](rng, (count, d)).astype(dtype) for count in (300, k))
    assigner = assigner_for(X, k, kind)
    for _ in range(5):
        labels = assigner.assign(centers[None].astype("f8"), np.ones(1, bool))
        assert_nearest(X, centers, labels)
        distances, bounds = np.sqrt(squared_distances(X, centers)), assigner._bounds.group
        assert (distances[np.arange(len(X)), labels] <= bounds.upper).all()
        distances[np.arange(len(X)), labels] = np.inf
        assert (distances.min(axis=1) >= bounds.lower).all()
        steps = rng.normal(size=centers.shape) * 10.0 ** rng.uniform(-6, -0.5, (k, 1))
        centers = (centers * (1 + steps)).astype(dtype)


@each_filter
def test_rows_far_from_any_boundary_are_not_read_again(kind):
    X = (np.arange(400)[:, None] % 4 * 100 + blobs(400, 20, 1)).astype("f4")
    assigner, centers = assigner_for(X, 4, kind), X[None, :4].astype("f8")
    assigner.assign(centers, np.ones(1, bool))
    X[:] = 0  # a row that was scored would now go to the first centre
    if (kept := assigner._filter.group.rows) is not None:
        kept[:] = 0
    assert_array_equal(assigner.assign(centers + 0.5, np.ones(1, bool)), np.arange(400) % 4)


@pytest.mark.parametrize(("spread", "last"), [(1, INT8), (0.1, INT16), (1e-5, FLOAT32)])
def test_a_filter_that_leaves_much_doubt_gives_way(spread, last):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(2, 64))[np.arange(3000) % 2] + spread * rng.normal(size=(3000, 64))).astype("f4")
    assigner = assigner_for(X, 256, INT8)
    for centers in (X[:256], X[256:512]):  # other threads may finish a pass before the first can change it
        assert_nearest(X, centers, assigner.assign(centers[None].astype("f8"), np.ones(1, bool)))
    assert assigner._filter.group.kind == last


@each_filter
@pytest.mark.parametrize("estimator", [KMeans(5), KMeans(1), BisectingKMeans(5), BisectingKMeans(1)], ids=repr)
@pytest.mark.parametrize(("bad", "named"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e141, "the limit is")])
@pytest.mark.parametrize("method", ["predict", "assign", "score", "transform"])
def test_a_bad_value_is_found_without_a_pass_of_its_own(kind, estimator, bad, named, method):
    X = blobs(1500, 13, 5)
    model = estimator.fit(X[:50])
    X[1499, 12] = bad
    with starting_with(kind), pytest.raises(ValueError, match=named) as caught:
        getattr(model, method)(X)
    assert "row 1499, column 12" in str(caught.value)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@each_filter
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "u1"])
@pytest.mark.parametrize("d", [1, 8, 11])
def test_nothing_past_the_last_row_is_read(kind, dtype, d):
    values, size = np.abs(blobs(70, d, 3) * 9).astype(dtype), 2 * mmap.PAGESIZE
    memory = mmap.mmap(-1, size + mmap.PAGESIZE)
    X = np.frombuffer(memory, dtype, values.size, size - values.nbytes).reshape(values.shape)
    X[:] = values
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(X.ctypes.data + X.nbytes), mmap.PAGESIZE, 0) == 0
    with starting_with(kind):
        assert_exact(KMeans(3, init="k-means++", n_init=1).fit(X), X)
