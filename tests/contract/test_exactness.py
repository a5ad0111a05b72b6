"""Every backend against the float64 oracle, over shapes, types, offsets and scales."""

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans import KMeans
from tests.oracle import assert_centers_are_means, assert_exact, assert_nearest, blobs, squared_distances

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def with_centers(centers, device):
    model = KMeans(len(centers), device=device)
    model.cluster_centers_, model.n_features_in_ = centers, centers.shape[1]
    return model


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    k, d = draw(st.integers(1, 20)), draw(st.sampled_from([1, 2, 3, 8, 9, 17, 33, 130]))
    X = blobs(k + draw(st.integers(0, 140)), d, 5, seed=rng, spread=draw(st.sampled_from([1e-4, 1, 5])))
    if draw(st.booleans()):
        X = X.round()  # duplicates and exact ties
    dtype = draw(st.sampled_from(["f8", "f4", "f2"]))
    if dtype != "f2":
        X[rng.integers(len(X))] *= draw(st.sampled_from([1, 1e4, 1e15]))
        X = (X + draw(st.sampled_from([0, 100, -1e5]))) * draw(st.sampled_from([1, 1e-20, 1e15]))
    weights = rng.integers(0, 3, len(X)) * 10 ** rng.uniform(-3, 3, len(X)) + (np.arange(len(X)) == 0)
    return X.astype(dtype), k, draw(st.sampled_from([None, weights]))


def test_any_problem(device, slow_kernels):
    examples = 12 if slow_kernels else 60

    @settings(max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
    @given(problems())
    def check(problem):
        X, k, weights = problem
        model = KMeans(k, init=X[:k], tol=0, max_iter=8, device=device).fit(X, sample_weight=weights)
        assert_exact(model, X, weights)
        if model.n_iter_ < 8:
            assert_centers_are_means(model, X, weights)
        rtol = 1e-11 if X.dtype == np.float64 else 1e-7
        assert_allclose(model.transform(X), np.sqrt(squared_distances(X, model.cluster_centers_)), rtol=rtol)

    check()


@pytest.mark.parametrize(
    ("n", "d", "k"),
    [(1025, 1, 3), (513, 3, 257), (257, 17, 257), (129, 100, 1), (1025, 16, 65), (129, 1025, 3), (17, 4096, 3)],
)
def test_shapes_at_the_edges_of_tiles(device, n, d, k):
    X = blobs(n, d, 3, "f4", spread=4) - 50
    assert_exact(KMeans(k, init=X[:k], max_iter=1, device=device).fit(X), X)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("d", [2, 24, 200])
def test_rows_ever_closer_to_a_boundary(device, d, dtype):
    """Gaps from 0.1 down to 1e-12 pass through every tier of precision."""
    rng = np.random.default_rng(d)
    centers = rng.normal(size=(70, d)).astype(dtype)
    first = rng.integers(70, size=250)
    a, b = centers[first].astype("f8"), centers[squared_distances(centers[first], centers).argsort(axis=1)[:, 1]]
    X = ((a + b) / 2 + (a - b) * col_of_gaps(rng, 250)).astype(dtype)
    assert_nearest(X, centers, with_centers(centers, device).predict(X))


def col_of_gaps(rng, n):
    return rng.choice([-1, 1], (n, 1)) * 10 ** rng.uniform(-12, -1, (n, 1))


@pytest.mark.parametrize("d", [2, 16])
def test_the_first_of_equal_centres_wins(device, d):
    X = blobs(40, d, 3, "f4")
    centers = np.tile(X[:3], (24, 1))
    assert_array_equal(with_centers(centers, device).predict(X), squared_distances(X, X[:3]).argmin(axis=1))


def test_tight_groups_far_apart(device):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 16)) + rng.choice([-1e6, 1e6], (400, 1))
    assert_nearest(X, X[:24], with_centers(X[:24], device).predict(X))


@pytest.mark.parametrize(("fitted", "asked"), [("f4", "f8"), ("f8", "f4")])
@pytest.mark.parametrize("d", [2, 12])
def test_predict_on_another_type(device, fitted, asked, d):
    X = blobs(100, d, 4) * 1e-3 + 1000
    model = KMeans(4, init=X[:4], max_iter=2, device=device).fit(X.astype(fitted))
    assert_nearest(X.astype(asked), model.cluster_centers_, model.predict(X.astype(asked)))


def read_only(X, _):
    X = X.copy()
    X.flags.writeable = False
    return X


def memmap(X, folder):
    np.save(folder / "rows.npy", X)
    return np.load(folder / "rows.npy", mmap_mode="r")


FORMS = {
    "fortran": ("f8", lambda X, _: np.asfortranarray(X)),
    "strided": ("f8", lambda X, _: np.repeat(np.repeat(X, 2, axis=0), 2, axis=1)[::2, ::2]),
    "read-only": ("f8", read_only),
    "memmap": ("f8", memmap),
    "big-endian": ("f8", lambda X, _: X.astype(">f8")),
    "lists": ("f8", lambda X, _: X.tolist()),
    "frame": ("f8", lambda X, _: pd.DataFrame(X).astype({0: "int32", 1: "Float64"})),
    "int64": ("f8", lambda X, _: X.astype("i8")),
    "int16": ("f8", lambda X, _: X.astype("i2")),
    "bool": ("f8", lambda X, _: X > 0),
    "uint8": ("f4", lambda X, _: (X + 200).astype("u1")),
    "int8": ("f4", lambda X, _: X.astype("i1")),
    "float16": ("f4", lambda X, _: X.astype("f2")),
    "bfloat16": ("f4", lambda X, _: X.astype(ml_dtypes.bfloat16)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_what_the_float_array_gives(device, form, tmp_path):
    precision, convert = FORMS[form]
    X = convert(blobs(40, 10, 3).round(), tmp_path)
    plain = np.ascontiguousarray(X, precision)
    model = KMeans(3, n_init=1, random_state=0, device=device).fit(X)
    expected = KMeans(3, n_init=1, random_state=0, device="cpu").fit(plain)
    assert model.cluster_centers_.dtype == precision
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.labels_, expected.labels_)


@pytest.mark.parametrize("d", [4, 40])
def test_a_memory_limit_changes_no_bit(device, d):
    X = blobs(300, d, 6, "f4", spread=4)
    free, limited = (KMeans(6, init=X[:6], max_iter=3, memory_limit=m, device=device).fit(X) for m in (None, "40kB"))
    assert_array_equal(limited.cluster_centers_, free.cluster_centers_)
    assert_array_equal(limited.labels_, free.labels_)


def test_rows_sorted_by_cluster_before_the_first_sum(device):
    X = blobs(700, 128, 2, "f4")
    weights = np.random.default_rng(0).random(700)
    model = KMeans(2, init=X[:2], tol=0, device=device).fit(X, sample_weight=weights)
    assert_centers_are_means(model, X, weights)


@pytest.mark.parametrize("device", ["numpy", "cpu-kernels", "fake-arrays"], indirect=True)
@pytest.mark.parametrize(("d", "k"), [(2, 60), (30, 6)])
@pytest.mark.parametrize("outlier", [1, 1e4, 1e30])
def test_long_runs_skip_no_row_that_moves(device, d, k, outlier):
    """Late in a run most rows are not scored. Restarted at every iteration, a run scores them all."""
    X = blobs(1500, d, k // 2, "f4", spread=2) + 100
    X[9] *= outlier
    model = KMeans(k, init=X[:k], tol=0, device=device).fit(X)
    centers = X[:k]
    for _ in range(model.n_iter_):
        centers = KMeans(k, init=centers, max_iter=1, device="cpu").fit(X).cluster_centers_
    assert model.n_iter_ > 6
    assert_array_equal(model.cluster_centers_, centers)
    assert_exact(model, X)
