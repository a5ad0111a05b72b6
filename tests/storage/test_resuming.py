"""From any checkpoint, a fit ends with the bits of an unbroken one, and does not repeat its work."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone

from gpu_kmeans import BisectingKMeans, KMeans
from gpu_kmeans.algorithms import restarts
from gpu_kmeans.backends.cpu.assigner import KernelAssigner
from gpu_kmeans.backends.cpu.launch import Launch
from gpu_kmeans.datasets import lloyd_state
from gpu_kmeans.datasets.lloyd_state import BaseLloydState
from gpu_kmeans.datasets.part import Part
from gpu_kmeans.estimators import queries
from gpu_kmeans.storage import checkpoint
from tests.conftest import running_on
from tests.datasets.conftest import WatchedSource
from tests.storage.conftest import bits, rows


def manhattan(rows, centers):
    return abs(rows[:, None] - centers).sum(axis=2)


MODELS = {
    "lloyd": KMeans(6, n_init=1),
    "restarts": KMeans(5, n_init=4, init="random"),
    "cost_tol": KMeans(6, n_init=2, tol=0, cost_tol=0.5),
    "scalable": KMeans(6, n_init=1, init="k-means||", metric="cosine"),
    "bisecting seeds": KMeans(6, n_init=2, init="bisecting"),
    "empty clusters": KMeans(4, init=np.array([[0, 0, 0], [1, 1, 1], [90, 0, 0], [0, 90, 0]])),
    "metric": KMeans(4, n_init=2, metric=manhattan, max_iter=8),
    "breathing": KMeans(3, n_init=1, algorithm="breathing", metric="cosine", tol=0.01, max_iter=3),
    "breathing on the host": KMeans(5, algorithm="breathing"),
    "bisecting": BisectingKMeans(7),
    "best gain": BisectingKMeans(5, n_init=3, init="k-means++", bisecting_strategy="best_gain"),
}


@pytest.fixture
def check(tmp_path, snapshots, resume):
    def check(model, X, most=6, **options):
        model = clone(model).set_params(random_state=1)
        unbroken = bits(clone(model).fit(X, **options))
        assert bits(clone(model).set_params(checkpoint=tmp_path).fit(X, **options)) == unbroken
        taken = list(snapshots)
        assert len(taken) > 3
        for number in np.unique(np.linspace(0, len(taken) - 1, most).astype(int)):
            assert bits(resume(clone(model), taken[number], X, **options)) == unbroken, f"from save {number}"

    return check


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **options: calls.append(given) or function(*given, **options))
    return calls


@pytest.mark.parametrize("side_by_side", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_resident_rows(name, side_by_side, check, monkeypatch):
    if not side_by_side:
        monkeypatch.setattr(restarts, "BATCH_VALUES", 0)
    check(MODELS[name], rows(dtype="f4" if side_by_side else "f8"))


@pytest.mark.parametrize("name", ["lloyd", "restarts", "empty clusters", "metric", "bisecting"])
def test_streamed_rows(name, check, windows_of):
    X = rows(300, dtype="f8")
    model = clone(MODELS[name]).set_params(memory_limit=windows_of(X, rows=60), max_iter=2)
    check(model, WatchedSource(X), most=5)


@pytest.mark.parametrize("name", ["lloyd", "empty clusters", "metric"])
def test_resident_rows_in_slices(name, check, monkeypatch):
    monkeypatch.setattr(lloyd_state, "HOST_SLICE_WORK", 10_000)
    check(clone(MODELS[name]).set_params(n_init=1), rows())


@pytest.mark.parametrize("name", ["restarts", "bisecting"])
def test_weights_and_sparse_rows(name, check):
    X = rows()
    check(MODELS[name], scipy.sparse.csr_array(X * (X > 1)), most=5, sample_weight=np.arange(len(X)) % 4)


@pytest.mark.parametrize("name", ["restarts", "empty clusters", "bisecting"])
def test_every_backend(name, device, check, monkeypatch):
    monkeypatch.setattr(lloyd_state, "DEVICE_SLICE_WORK", 1500)
    model = clone(MODELS[name]).set_params(device=device, max_iter=2)
    if name != "empty clusters":
        model.set_params(n_clusters=3, n_init=2 if name == "restarts" else 1)
    check(model, rows(60), most=4)


@pytest.mark.parametrize("device", ["fake-kernels", pytest.param("gpu-kernels", marks=pytest.mark.gpu)], indirect=True)
def test_streamed_rows_on_the_kernels(device, check, windows_of):
    X = rows(60, 12, "f8")
    check(KMeans(2, init=X[:2], max_iter=2, device=device, memory_limit=windows_of(X, rows=20)), X, most=4)


def test_another_device_and_memory_limit_may_go_on(tmp_path, snapshots, resume):
    X, model = rows(), KMeans(5, n_init=4, random_state=0)
    with running_on("fake-arrays") as device:
        first = clone(model).set_params(device=device, checkpoint=tmp_path).fit(X)
    second = resume(model.set_params(device="cpu", memory_limit="200kB"), snapshots[len(snapshots) // 2], X)
    assert bits(second)[0] == bits(first)[0]


@pytest.mark.parametrize("estimator", [KMeans, BisectingKMeans])
def test_without_a_seed_the_first_run_decides(estimator, tmp_path, snapshots, resume, monkeypatch):
    monkeypatch.setattr(restarts, "BATCH_VALUES", 0)
    X, model = rows(), estimator(8, init="random", n_init=4, max_iter=2)
    first = bits(clone(model).set_params(checkpoint=tmp_path).fit(X))
    for snapshot in snapshots[::5]:
        assert bits(resume(clone(model), snapshot, X)) == first
    assert bits(clone(model).set_params(checkpoint=tmp_path / "other").fit(X)) != first


@pytest.mark.parametrize("source", [np.random.MT19937, np.random.PCG64])
def test_a_generator_is_left_as_an_unbroken_fit_leaves_it(source, tmp_path, snapshots, resume):
    X, generators = rows(), [np.random.RandomState(source(3)) for _ in range(4)]
    models = [KMeans(4, algorithm="breathing", tol=0.01, n_init=1, random_state=each) for each in generators]
    models[0].fit(X)
    models[1].set_params(checkpoint=tmp_path).fit(X)
    for model, snapshot in zip(models[2:], [snapshots[len(snapshots) // 2], snapshots[-1]], strict=True):
        assert bits(resume(model, snapshot, X)) == bits(models[0])
    assert len({generator.random_sample() for generator in generators}) == 1


def test_the_first_checkpoint_follows_seeding(tmp_path, snapshots, resume):
    starts = []

    def init(X, k, random_state):
        starts.append(len(snapshots))
        return X[:k]

    model = KMeans(4, init=init, n_init=1, checkpoint=tmp_path).fit(rows())
    resume(model, snapshots[0], rows())
    assert starts == [0]


def test_an_interrupt_saves_and_no_iteration_is_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "LEAST_SECONDS", np.inf)
    X, model = rows(), KMeans(6, n_init=1, random_state=np.random.RandomState(0), checkpoint=tmp_path)
    unbroken, update = clone(model).set_params(checkpoint=None).fit(X), BaseLloydState.update
    updates = []

    def interrupted(*arguments):
        updates.append(None)
        if len(updates) == 5:
            raise KeyboardInterrupt
        return update(*arguments)

    monkeypatch.setattr(BaseLloydState, "update", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert not hasattr(model, "n_features_in_")
    assert bits(model.fit(X)) == bits(unbroken)
    assert len(updates) == unbroken.n_iter_ + 1


@pytest.mark.parametrize("streamed", [True, False])
def test_within_a_long_pass_no_row_is_labelled_twice(streamed, tmp_path, windows_of, snapshots, resume, monkeypatch):
    X = rows(400, 12)
    monkeypatch.setattr(lloyd_state, "HOST_SLICE_WORK", 100 * 20 * 4)
    model = KMeans(4, init=X[:4], max_iter=3, memory_limit=windows_of(X, rows=100) if streamed else None)
    X = WatchedSource(X) if streamed else X
    calls = counted(monkeypatch, *((Part, "nearest") if streamed else (KernelAssigner, "assign")))
    # The kernels take a piece at a time, here of one window, in all but a resumed pass.
    monkeypatch.setattr("gpu_kmeans.datasets.windows.MOST_PIECE_BYTES", 1)
    monkeypatch.setattr("gpu_kmeans.backends.cpu.streamed.Launch", lambda *given: calls.append(given) or Launch(*given))
    clone(model).set_params(checkpoint=tmp_path).fit(X)
    assert len(calls) == 16
    left = set()
    for snapshot in list(snapshots):
        calls.clear()
        resume(model, snapshot, X)
        left.add(len(calls))
    assert left == set(range(17))


@pytest.mark.parametrize("name", ["lloyd", "bisecting"])
def test_a_finished_fit_returns_without_loading(name, tmp_path, monkeypatch):
    X, model = rows(), clone(MODELS[name]).set_params(checkpoint=tmp_path)
    first = clone(model).fit(X)
    loads = counted(monkeypatch, queries, "opened")
    assert bits(model.fit(X)) == bits(first)
    assert not loads
    assert vars(model).keys() == vars(first).keys()
    np.testing.assert_array_equal(model.predict(X), first.labels_)


def test_a_finished_fit_returns_the_callers_kind_of_array(tmp_path):
    with running_on("fake-arrays"):
        import cupy

        X, weights = cupy.asarray(rows(50)), cupy.ones(50)
        first, second = (KMeans(3, checkpoint=tmp_path).fit(X, sample_weight=weights) for _ in range(2))
        assert isinstance(second.labels_, cupy.ndarray)
        assert bits(second) == (expected := bits(first))
    assert bits(KMeans(3, checkpoint=tmp_path).fit(rows(50), sample_weight=np.ones(50))) == expected


def test_saves_are_spaced_by_what_they_cost(tmp_path, monkeypatch):
    clock, saving, write, update = [0.0], [], checkpoint.write_archive, BaseLloydState.update

    def slow(seconds, function):
        def call(*arguments, **options):
            clock[0] += seconds
            return function(*arguments, **options)

        return call

    monkeypatch.setattr(checkpoint, "monotonic", lambda: clock[0])
    monkeypatch.setattr(BaseLloydState, "update", slow(30, update))
    monkeypatch.setattr(checkpoint, "write_archive", slow(3, lambda *a, **o: saving.append(3) or write(*a, **o)))
    KMeans(12, n_init=1, tol=0, random_state=0, checkpoint=tmp_path).fit(rows(3000))
    assert len(saving) > 5
    assert sum(saving) < 0.05 * clock[0]
