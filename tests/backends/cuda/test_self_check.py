"""The kernels' checks of themselves: they find a faulty card, pass a sound one, and cost next to nothing."""

import functools
import types
import warnings
from collections import Counter

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytest.importorskip("triton")

from triton.runtime.interpreter import InterpreterBuilder

from gpu_kmeans import KMeans
from gpu_kmeans.algorithms.lloyd import Stopping, lloyd
from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cuda import assigners, cluster_sums, launch, ranking, recheck, self_check, work_lists
from gpu_kmeans.backends.cuda.one_hot_sums import add_by_product
from gpu_kmeans.backends.cuda.self_check import check_ranking, check_shortlists, check_sums, check_variant
from gpu_kmeans.backends.cuda.shortlists import ListedAssigner
from gpu_kmeans.backends.cuda.sum_kernels import allocate_sums
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.select import SlowPathWarning, describe_backend, select_backend
from gpu_kmeans.datasets import placement
from gpu_kmeans.datasets.loading import load_dataset
from tests import fake_cupy
from tests.conftest import running_on
from tests.interpreter import recording
from tests.oracle import assert_exact, blobs, squared_distances

GPU_KERNELS = pytest.param("gpu-kernels", marks=pytest.mark.gpu)


@pytest.fixture
def checked(monkeypatch):
    """The stand-in's kernels with their checks of planted rows, on fewer rows to keep the interpreter quick."""
    monkeypatch.setattr(self_check, "MOST_ROWS", 200)
    monkeypatch.setattr(work_lists, "PROGRAMS", 1)
    with running_on("fake-kernels"), monkeypatch.context() as patch:
        patch.setattr(self_check, "check_variant", check_variant)
        yield


@pytest.fixture
def launches(monkeypatch):
    """How often each kernel has run."""
    counts, call = Counter(), launch.Launcher.__call__

    def counted(self, *args):
        counts[self._kernel.fn.__name__] += launch._deferred.calls is None
        call(self, *args)

    monkeypatch.setattr(launch.Launcher, "__call__", counted)
    return counts


def prune_small_jobs(monkeypatch):
    for name, value in {"PRUNING_WORK": 0, "HOT_WORK": 0, "HOT_CLUSTERS": 65}.items():
        monkeypatch.setattr(assigners, name, value)


def fit(X, k, device, **options):
    return KMeans(k, init=X[:k], tol=0, device=device, **{"max_iter": 3} | options).fit(X)


def assert_one_warning_and_the_cpus_fit(X, k, cause, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        models = [fit(X, k, "cuda", **options) for _ in range(2)]
        assert_exact(models[0], X)
    assert [warning.category for warning in caught] == [SlowPathWarning]
    assert cause in str(caught[0].message)
    assert "gpu-kmeans check" in str(caught[0].message)
    assert cause in describe_backend().reason
    expected = fit(X, k, "cpu", max_iter=options.get("max_iter", 3))
    for model in models:
        assert (model.device_, model.n_iter_) == ("cuda:0", expected.n_iter_)
        assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
        assert [step["moved"] for step in model.history_] == [step["moved"] for step in expected.history_]


def keep_bits(monkeypatch, bits):
    """Make the tensor cores truncate their results."""
    multiply = InterpreterBuilder.create_dot

    def truncated(*args):
        product = multiply(*args)
        product.data = (product.data.view("i4") & -(1 << 23 - bits)).view("f4")
        return product

    monkeypatch.setattr(InterpreterBuilder, "create_dot", truncated)


@pytest.mark.parametrize(("bits", "d", "k", "dtype"), [(5, 16, 64, "f4"), (12, 40, 70, "f8"), (8, 20, 9, "u1")])
def test_tensor_cores_that_keep_too_few_bits_are_found(checked, monkeypatch, bits, d, k, dtype):
    keep_bits(monkeypatch, bits)
    assert_one_warning_and_the_cpus_fit(np.abs(blobs(150, d, 5) * 9).astype(dtype), k, "test rows got a wrong label")


def test_a_direct_kernel_that_does_not_settle_near_ties_is_found(checked, monkeypatch):
    assign = assigners.DirectAssigner.assign

    def coarsely(self, centers, active):
        return assign(self, centers.astype("f2").astype("f8"), active)

    monkeypatch.setattr(assigners.DirectAssigner, "assign", coarsely)
    assert_one_warning_and_the_cpus_fit(blobs(60, 3, 4, "f4"), 6, "test rows got a wrong label")


def test_a_direct_kernel_that_leaves_a_mover_out_is_found(checked, monkeypatch):
    list_moves = assigners.DirectAssigner.list_moves

    def all_but_one(self, centers, active, recorded, movers, counts):
        labels = list_moves(self, centers, active, recorded, movers, counts)
        counts -= 1
        return labels

    monkeypatch.setattr(assigners.DirectAssigner, "list_moves", all_but_one)
    assert_one_warning_and_the_cpus_fit(blobs(60, 3, 4, "f4"), 6, "test rows got a wrong label")


@pytest.mark.parametrize("device", ["fake-kernels"], indirect=True)
def test_tensor_cores_that_round_whole_sums_are_found(device, monkeypatch):
    keep_bits(monkeypatch, 19)
    monkeypatch.setattr(self_check, "check_sums", check_sums)
    monkeypatch.setattr(cluster_sums, "PRODUCT_VALUES", 1)
    assert_one_warning_and_the_cpus_fit(blobs(60, 3, 4, "f4"), 6, "sums of test rows are wrong")


@pytest.mark.parametrize(("d", "dtype", "everything"), [(4, "f4", False), (5, "f2", True)])
@pytest.mark.parametrize("device", ["fake-kernels", GPU_KERNELS], indirect=True)
def test_sound_sums_pass_on_the_very_kernels_of_the_job(device, monkeypatch, d, dtype, everything):
    monkeypatch.setattr(self_check, "PART_ROWS", 100)
    monkeypatch.setattr(self_check, "_record_path", lambda *_: None)
    backend = select_backend(device, data_device=None, work=0)
    xp, n = backend.device.xp, 100_000
    parts = (xp.arange(n, dtype="i4"), xp.ones(n + 1)[1:], xp.ones(n)) if everything else ()
    block = Block(xp, xp.ones((n, d), dtype), np.dtype("f4"), np.array([0, 10, n]), *parts)
    target = allocate_sums(xp, FixedPointScale(3, 30, 1.0, 1.0), 2, 20, d)
    with recording() as recorded:
        with launch.compile_only():
            add_by_product(block, target, xp.zeros(n, "i4"), None)
            add_by_product(block, target, None, xp.zeros(n, "i8"))
        precompiled = len(recorded)
        check_sums(backend.device, block, 64)
    assert len(recorded) == precompiled


@pytest.mark.parametrize("device", ["fake-kernels"], indirect=True)
def test_a_ranking_on_coarse_tensor_cores_is_found(device, monkeypatch):
    keep_bits(monkeypatch, 5)
    monkeypatch.setattr(self_check, "MOST_ROWS", 100)
    monkeypatch.setattr(self_check, "check_ranking", check_ranking)
    monkeypatch.setattr(ranking, "RANKED_ROWS", 128)
    X = blobs(40, 12, 3, "f4")
    data = load_dataset(select_backend(device, data_device=None, work=0), X, X.dtype)
    with pytest.warns(SlowPathWarning, match="test rows got a wrong ranking"):
        numbers, _ = data.nearest_centers(data.as_centers(X[None, :9]), 3)
    assert_array_equal(numbers.get(), squared_distances(X, X[:9]).argsort(axis=1)[:, :3])


@pytest.mark.parametrize("device", ["fake-kernels"], indirect=True)
def test_shortlists_that_are_scored_coarsely_are_found(device, monkeypatch):
    assign = ListedAssigner.assign
    monkeypatch.setattr(ListedAssigner, "assign", lambda self, centers, active: assign(self, centers + 1e-3, active))
    monkeypatch.setattr(self_check, "check_shortlists", check_shortlists)
    X = blobs(40, 3, 3, "f4")
    data = load_dataset(select_backend(device, data_device=None, work=0), X, X.dtype)
    lists = data.xp.asarray(np.tile(np.arange(4, dtype="i4"), (40, 1)))
    with pytest.warns(SlowPathWarning, match="test rows got a wrong label"):
        labels = data.restricted_to(lists).nearest(data.as_centers(X[None, :9]))
    assert_array_equal(labels.get(), squared_distances(X, X[:4]).argmin(axis=1))


@pytest.mark.parametrize(("d", "dtype", "everything"), [(3, "f4", False), (130, "i1", True)])
@pytest.mark.parametrize("device", ["fake-kernels", GPU_KERNELS], indirect=True)
def test_sound_rankings_and_shortlists_pass_on_the_very_kernels_of_the_job(device, monkeypatch, d, dtype, everything):
    monkeypatch.setattr(self_check, "MOST_ROWS", 60)
    monkeypatch.setattr(self_check, "_record_path", lambda *_: None)
    monkeypatch.setattr(ranking, "RANKED_ROWS", 64)
    backend, n, k = select_backend(device, data_device=None, work=0), 3000, 100
    xp = backend.device.xp
    parts = (xp.arange(n, dtype="i4"), None, xp.ones(n)) if everything else (None,) * 3
    block = Block(xp, xp.ones((n, d), dtype), np.dtype("f4"), np.array([0, n]), *parts, xp.zeros((n, 5), "i4"))
    shift_scale, centers = self_check.ShiftScale(xp.zeros((1, d)), xp.ones(1)), xp.zeros((1, k, d))
    plan = ranking.ranking_plan(backend.device, block, k, 5)
    with recording() as recorded:
        with launch.compile_only():
            ranking.nearest_centers(backend.device, block, shift_scale, centers, 5, xp.zeros((1, k)), plan)
            ListedAssigner(block, k).assign(centers, np.ones(1, bool))
        precompiled = len(recorded)
        check_ranking(backend.device, block, plan)
        check_shortlists(backend.device, block)
    assert len(recorded) == precompiled


@pytest.mark.parametrize("device", ["fake-kernels", GPU_KERNELS], indirect=True)
def test_a_fit_on_shortlists_is_rechecked_against_them(device, recheck_small_fits, launches):
    X = blobs(60, 3, 4, "f4")
    data = load_dataset(select_backend(device, data_device=None, work=0), X, X.dtype)
    lists = np.random.default_rng(0).integers(5, size=(60, 2), dtype="i4")
    found = lloyd(data.restricted_to(data.xp.asarray(lists)), data.as_centers(X[None, :5]), Stopping(2))
    assert (found.labels.get()[:, None] == lists).any(axis=1).all()
    assert launches["count_nearer_centers"] == launches["nearest_listed"] > 1


def test_bounds_that_ignore_the_drift_are_found(checked, monkeypatch):
    prune_small_jobs(monkeypatch)
    plan = assigners.FilterAssigner._plan_pruning

    def without_drift(self, *, hot):
        return [
            functools.partial(self._centers.drifts.fill, 0),
            functools.partial(self._counters.fill, 0),
            *plan(self, hot=hot),
        ]

    monkeypatch.setattr(assigners.FilterAssigner, "_plan_pruning", without_drift)
    assert_one_warning_and_the_cpus_fit(blobs(60, 12, 4, "f4"), 20, "test rows got a wrong label")


@pytest.mark.parametrize(
    ("d", "k", "dtype", "spherical", "indexed", "shift"),
    [
        (1, 1, "i1", True, False, 1),
        (8, 300, "f8", False, True, 0),
        (9, 2, "f2", True, True, 1),
        (16, 40, ml_dtypes.bfloat16, False, False, 0),
        (33, 600, "f4", False, False, 1),
        (130, 130, "u1", False, False, 0),
    ],
)
@pytest.mark.parametrize("device", ["fake-kernels", GPU_KERNELS], indirect=True)
def test_a_sound_card_passes_on_the_very_kernels_of_the_job(
    device, monkeypatch, d, k, dtype, spherical, indexed, shift
):
    prune_small_jobs(monkeypatch)
    monkeypatch.setattr(self_check, "MOST_ROWS", 70)
    monkeypatch.setattr(self_check, "_record_path", lambda *_: None)
    backend, n, bfloat16 = select_backend(device, data_device=None, work=0), 5000, dtype is ml_dtypes.bfloat16
    xp, precision = backend.device.xp, np.dtype("f8" if dtype == "f8" else "f4")
    values = xp.ones((n + 1, d), "i2" if bfloat16 else dtype)[shift : n + shift]
    index, norms = xp.arange(n + 1, dtype="i4")[shift:-1] if indexed else None, xp.ones(n) if spherical else None
    block = Block(xp, values, precision, np.array([0, 1000, n - 1]), index, None, norms, bfloat16=bfloat16)
    plan, shift_scale = backend._plan(block, k, True), self_check.ShiftScale(xp.zeros((2, d)), xp.ones(2))
    with recording() as recorded:
        with launch.compile_only() as of_job:
            assigners.make_assigner(block, shift_scale, k, plan).assign(xp.zeros((2, k, d)), np.ones(2, bool))
        precompiled = len(recorded)
        check_variant(backend.device, block, plan, k)
    assert len(of_job) == (1 if d <= 8 else 9 if k > 64 else 7 if k > 16 else 6)
    assert len(recorded) == precompiled


def test_each_variant_is_checked_once(checked, monkeypatch):
    seen = []
    monkeypatch.setattr(self_check, "check_variant", lambda _, like, plan, k: seen.append((like.n_features, k)))
    for n, d, k in [(30, 3, 2), (50, 3, 7), (30, 9, 2), (40, 9, 16), (40, 9, 17), (30, 3, 4)]:
        fit(blobs(n, d, 2, "f4"), k, "cuda", max_iter=1)
    assert seen == [(3, 2), (9, 2), (9, 17)]


def test_a_pass_is_remembered_by_card_driver_and_kernel(checked, monkeypatch, tmp_path, launches):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(self_check, "DRIVER_VERSION_FILE", tmp_path / "version")
    backend, runtime = select_backend("cuda", data_device=None, work=0), fake_cupy.cupy.cuda.runtime
    block, kernel = (
        Block(backend.device.xp, backend.device.xp.ones((5, 2)), np.dtype("f8"), np.array([0, 5])),
        types.SimpleNamespace(),
    )
    record_path, kernel.hash = self_check._record_path, "first"
    monkeypatch.setattr(self_check, "_record_path", lambda xp, _: record_path(xp, [kernel]))

    def runs():
        before = launches.total()
        check_variant(backend.device, block, None, 4)
        return launches.total() - before

    for change in (
        lambda: None,
        lambda: setattr(kernel, "hash", "second"),
        lambda: monkeypatch.setattr(runtime, "getDeviceProperties", lambda _: {"name": b"Another GPU"}),
        lambda: monkeypatch.setattr(runtime, "driverGetVersion", lambda: 13010),
        lambda: (tmp_path / "version").write_text("580.95.05"),
        self_check.forget_passes,
    ):
        change()
        assert (runs(), runs()) == (2, 0)

    self_check.forget_passes()
    with monkeypatch.context() as patch:
        patch.setattr(self_check, "count_wrong_labels", lambda *_: 1)
        with pytest.raises(self_check.WrongResultError):
            runs()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "version"))  # no folder can be made there
    assert (runs(), runs()) == (2, 2)
    assert not (tmp_path / "gpu_kmeans_checks").exists()


@pytest.fixture
def recheck_small_fits(monkeypatch):
    monkeypatch.setattr(recheck, "SAMPLE_WORK", 0)
    monkeypatch.setattr(recheck, "LABELS_PER_SAMPLE", 30)


@pytest.mark.parametrize("device", ["fake-kernels"], indirect=True)
@pytest.mark.parametrize("how", ["resident", "streamed", "checkpoint"])
def test_labels_that_go_wrong_in_mid_fit_are_found(device, recheck_small_fits, monkeypatch, tmp_path, how):
    label, calls, options = assigners.DirectAssigner._label, [], {"max_iter": 4}
    X = blobs(120, 4, 1, "f4")
    if how == "streamed":
        monkeypatch.setattr(placement, "LEAST_WINDOW_BYTES", 768)
        options["memory_limit"] = 64 * len(X)

    def by_wrong_centers(self, centers, *others):
        calls.append(len(self._labels))
        is_faulty = 2 * len(X) < sum(calls) <= 4 * len(X)
        return label(self, centers[:, ::-1].copy() if is_faulty else centers, *others)

    monkeypatch.setattr(assigners.DirectAssigner, "_label", by_wrong_centers)
    if how == "checkpoint":
        options["checkpoint"] = tmp_path
    assert_one_warning_and_the_cpus_fit(X, 5, "sampled labels", **options)
    assert (max(calls) < len(X)) == (how == "streamed")


@pytest.mark.parametrize("device", ["fake-kernels"], indirect=True)
def test_sums_that_lose_a_row_are_found(device, recheck_small_fits, monkeypatch):
    add_all = cluster_sums.FusedClusterSums._add_all

    def add_all_but_one(self, labels):
        add_all(self, labels)
        self._sums[0, 1, -1] -= 2**self.fixed_point.bits

    monkeypatch.setattr(cluster_sums.FusedClusterSums, "_add_all", add_all_but_one)
    assert_one_warning_and_the_cpus_fit(blobs(60, 3, 1, "f4"), 3, "do not add up")


@pytest.mark.parametrize("device", ["fake-kernels", GPU_KERNELS], indirect=True)
@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}], ids=["plain", "segments"])
def test_a_sound_fit_passes_its_recheck(device, recheck_small_fits, launches, options):
    X = blobs(30, 9, 2, "f4").round().repeat(2, axis=0) + 0.5  # with exact ties
    weights = np.arange(len(X)) % 3 / 7 if options else None
    KMeans(4, init="random", n_init=1 + bool(options), max_iter=3, random_state=0, device=device, **options).fit(
        X, sample_weight=weights
    )
    assert launches["count_nearer_centers"] == launches["settle_rows"] > 1


@pytest.mark.parametrize("device", ["fake-kernels"], indirect=True)
def test_a_recheck_waits_only_at_the_end_and_a_small_fit_has_none(device, monkeypatch, launches):
    X = blobs(100, 3, 1, "f4")

    def cost():
        launches.clear()
        before = len(fake_cupy.machine.waits())
        assert fit(X, 8, device, max_iter=5).n_iter_ == 5
        return np.array([launches.total(), len(fake_cupy.machine.waits()) - before])

    cost()
    small = cost()
    assert "count_nearer_centers" not in launches
    monkeypatch.setattr(recheck, "SAMPLE_WORK", 3 * len(X) * 128 * (16 + 64))
    assert (cost() - small).tolist() == [2, 2]


@pytest.mark.parametrize(("n", "d", "k"), [(20_000_000, 3, 16), (10_000_000, 16, 64), (1_000_000, 128, 1024)])
def test_a_large_fit_samples_a_few_times_and_few_rows(monkeypatch, n, d, k):
    programs = []
    monkeypatch.setattr(recheck, "launch", lambda _, count, *args, **shape: programs.append(count))
    block = Block(np, np.broadcast_to(np.float32(0), (n, d)), np.dtype("f4"), np.array([0, n]))
    checks = recheck.Recheck(None, block, k)
    for _ in range(21):
        checks.sample(block, None, None)
    assert 1 <= len(programs) <= 3
    assert 50 < checks._n_sampled < 21 * n / 2**17
