"""`fit_many` gives each problem what `KMeans` would, in shared launches."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from gpu_kmeans import KMeans, fit_many
from tests import fake_cupy
from tests.conftest import running_on
from tests.oracle import assert_nearest, blobs


def problems(count, n, d, dtype="f8"):
    return np.stack([blobs(n, d, 3, dtype, seed, spread=3) for seed in range(count)])


@pytest.mark.parametrize(("d", "dtype", "metric"), [(2, "f8", "euclidean"), (12, "f4", "cosine")])
def test_each_problem_is_as_if_alone(device, d, dtype, metric):
    X = problems(3, 50, d, dtype) * np.array([1, 1e-6, 1e6], dtype)[:, None, None]
    weights = np.random.default_rng(0).integers(3, size=(3, 50))
    options = {"metric": metric, "tol": 1e-2}
    fits = fit_many(X, 3, init=X[:, :3], sample_weight=weights, device=device, **options)
    for problem, rows in enumerate(X):
        alone = KMeans(3, init=rows[:3], device="cpu", **options).fit(rows, sample_weight=weights[problem])
        assert_array_equal(fits.labels[problem], alone.labels_, strict=True)
        assert_allclose(fits.centers[problem], alone.cluster_centers_, rtol=1e-12, strict=True)
        assert fits.inertia[problem] == pytest.approx(alone.inertia_, rel=1e-9, abs=0)
        assert fits.n_iter[problem] == alone.n_iter_


@pytest.mark.parametrize("device", ["numpy", "cpu-kernels", "fake-arrays"], indirect=True)
@pytest.mark.parametrize("init", ["auto", "k-means++", "k-means||", "bisecting", "random", "uniform"])
def test_every_seeding_gives_exact_labels(device, init):
    X = problems(3, 80, 3)
    fits = fit_many(X, 4, init=init, n_init=2, max_iter=3, random_state=0, device=device)
    for rows, centers, labels, sse in zip(X, *fits[:3], strict=True):
        assert sse == pytest.approx(assert_nearest(rows, centers, labels).sum(), rel=1e-12)


@pytest.mark.parametrize("memory_limit", [None, "100kB"], ids=["side by side", "in turn"])
def test_each_problem_keeps_its_own_best_run(memory_limit):
    X, generator = problems(6, 60, 2), np.random.RandomState(0)
    runs = [fit_many(X, 7, init="random", random_state=generator) for _ in range(4)]
    best = fit_many(X, 7, init="random", n_init=4, random_state=0, memory_limit=memory_limit)
    winners = np.argmin([run.inertia for run in runs], axis=0)
    assert len(set(winners)) > 1
    for problem, winner in enumerate(winners):
        for found, wanted in zip(best, runs[winner], strict=True):
            assert_array_equal(found[problem], wanted[problem])


def test_one_init_and_one_set_of_weights_serve_all():
    X, init, weights = problems(2, 30, 2), np.eye(2), np.arange(30)
    shared = fit_many(X.tolist(), 2, init=init, sample_weight=weights)
    with pytest.warns(RuntimeWarning, match="n_init=3"):
        spelled = fit_many(np.asfortranarray(X), 2, init=[init] * 2, sample_weight=[weights] * 2, n_init=3)
    assert_array_equal(shared.centers, spelled.centers)


def test_more_problems_take_no_more_launches_or_waits():
    pytest.importorskip("triton")
    from triton.runtime import interpreter

    counts = []
    for count in (2, 5):
        with (
            running_on("fake-kernels") as device,
            mock.patch.object(interpreter, "GridExecutor", wraps=interpreter.GridExecutor) as launch,
        ):
            fit_many(problems(count, 20, 2), 2, max_iter=1, random_state=0, device=device)
            counts.append((launch.call_count, len(fake_cupy.machine.waits())))
    assert counts[0] == counts[1]
    assert min(counts[0]) > 0


def test_outputs_follow_the_input():
    with running_on("fake-arrays") as device:
        X, weights = fake_cupy.cupy.asarray(problems(2, 30, 2, "f2")), fake_cupy.cupy.ones(30)
        fits = fit_many(X, 2, sample_weight=weights, init=X[:, :2], device=device)
        assert all(isinstance(field, fake_cupy.ndarray) for field in fits)
        assert fits.centers.dtype == np.float32


def test_tensors_give_tensors():
    torch = pytest.importorskip("torch")
    X = torch.from_numpy(problems(2, 30, 2)).bfloat16()
    for narrow, wide in zip(fit_many(X, 2, random_state=0), fit_many(X.float(), 2, random_state=0), strict=True):
        assert torch.equal(narrow, wide)


def test_a_problem_with_too_few_distinct_rows_is_named():
    X = problems(3, 10, 2)
    X[1] = 7
    with pytest.warns(ConvergenceWarning, match="in 1 of the problems, first in problem 1"):
        assert fit_many(X, 2).inertia[1] == 0


def spoilt(shape, place, value):
    array = np.ones(shape)
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.ones((4, 2)), {}, r"shape \(problems, rows, features\)"),
        (np.ones((0, 4, 2)), {}, "each at least 1"),
        ([[[1], [2]], [[1]]], {}, "all have one shape"),
        (np.ones((3, 1, 2)), {}, "n_samples=1"),
        (np.ma.masked_equal(spoilt((3, 4, 2), 0, 0), 0), {}, "masked"),
        (spoilt((3, 4, 2), (2, 1, 0), np.nan), {}, "NaN, first at row 1 of problem 2, column 0"),
        (spoilt((3, 4, 2), (1, 3), 0), {"metric": "cosine"}, "Row 3 of problem 1 of X is all zeros"),
        (np.ones((3, 4, 2)), {"sample_weight": spoilt((3, 4), 1, 0)}, "weight of problem 1 is zero"),
        (np.ones((3, 4, 2)), {"sample_weight": spoilt((3, 4), (1, 2), -1)}, "negative.*row 2 of problem 1"),
        (np.ones((3, 4, 2)), {"sample_weight": np.ones(12)}, r"sample_weight has shape \(12,\)"),
        (np.ones((3, 4, 2)), {"init": np.ones((2, 2, 2))}, r"init has shape \(2, 2, 2\)"),
        (np.ones((3, 4, 2)), {"n_init": 0}, "n_init"),
    ],
)
def test_bad_input_names_the_cause(X, options, message):
    with pytest.raises(ValueError, match=message):
        fit_many(X, 2, **options)


def test_empty_clusters_of_all_problems_are_refilled_at_once(device):
    X = np.random.default_rng(0).normal(size=(4, 30, 2))
    starts = X[:, :5].copy()
    starts[0, 1:4], starts[2, 4], starts[3, :2] = 50, -50, 70
    found = fit_many(X, 5, init=starts, max_iter=1, device=device)
    for rows, start, centers in zip(X, starts, found.centers, strict=True):
        np.testing.assert_array_equal(centers, KMeans(5, init=start, max_iter=1).fit(rows).cluster_centers_)
        assert np.abs(centers).max() < 5
