"""The kernels' threads."""

import contextlib
import multiprocessing
import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from threadpoolctl import threadpool_limits

from gpu_kmeans import KMeans
from gpu_kmeans.backends.cpu import filtering, launch
from gpu_kmeans.backends.cpu.select import selector
from gpu_kmeans.backends.cpu.team import Team
from gpu_kmeans.backends.threads import process_threads
from tests.backends.cpu.cases import assert_same, in_array_code
from tests.oracle import blobs


def fit(n=9000, d=11, k=7):
    X = blobs(n, d, 4, "f4", spread=3)
    model = KMeans(k, init=X[:k], max_iter=4).fit(X)
    return model.labels_, model.cluster_centers_, [list(step.values()) for step in model.history_], model.predict(X)


@pytest.fixture
def helpers_offered(monkeypatch):
    """How many helpers each launch asks for. Even small launches ask."""
    counts, offer = [], Team.offer
    monkeypatch.setattr(launch, "THREAD_CYCLES", 1)
    monkeypatch.setattr(filtering, "SPLIT_CYCLES", 0)
    monkeypatch.setattr(filtering, "REPLAY_WINS_CYCLES", 0)
    monkeypatch.setattr(Team, "offer", lambda team, jobs, arrays: (counts.append(len(jobs)), offer(team, jobs, arrays)))
    return counts


@pytest.fixture
def five_cores(monkeypatch):
    threads = process_threads()
    with ThreadPoolExecutor(5) as pool:
        for name, value in {"n_cores": 5, "pool": pool, "_libraries": [], "count": 5}.items():
            monkeypatch.setattr(threads, name, value)
        yield


@pytest.mark.usefixtures("five_cores")
@pytest.mark.parametrize("shape", [(45_000, 3, 4), (9000, 11, 7), (6000, 20, 300)], ids=["fused", "apart", "locked"])
def test_callers_at_once_with_many_threads_get_the_same_bits(shape, helpers_offered):
    expected = in_array_code(lambda: fit(*shape))
    with ThreadPoolExecutor(3) as callers:  # new threads, whose teams are made for five cores
        for found in callers.map(lambda _: fit(*shape), range(3)):
            assert_same(found, expected)
    assert max(helpers_offered) == 4


@pytest.mark.parametrize("api", ["blas", "openmp"])
def test_threadpoolctl_sets_the_number_of_threads(api, helpers_offered):
    with threadpool_limits(1, user_api=api):
        alone = fit()
    assert not helpers_offered
    assert_same(fit(), alone)
    assert bool(helpers_offered) == (process_threads().count > 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.usefixtures("helpers_offered")
def test_a_forked_child_gets_threads_of_its_own():
    expected = fit()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pool = multiprocessing.get_context("fork").Pool(1)
    with pool:
        assert pool.apply(os.getpid) != os.getpid()
        assert_same(pool.apply_async(fit).get(60), expected)


@pytest.mark.usefixtures("helpers_offered")
def test_an_interrupt_stops_the_helpers_and_spoils_no_later_fit(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    expected = fit()
    with monkeypatch.context() as patch:
        patch.setattr(launch, "FIRST_CALL_CYCLES", 1)
        patch.setattr(launch.Launch, "is_finished", property(interrupt))
        with pytest.raises(KeyboardInterrupt):
            fit()
    assert_same(fit(), expected)


@pytest.mark.usefixtures("helpers_offered")
@pytest.mark.parametrize("step", ["offer", "collect"])
def test_an_interrupt_just_before_a_step_of_the_handover_hangs_nothing(step, monkeypatch):
    functions, expected = selector.loader.library.functions, fit()
    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setitem(functions, step, mock.Mock(side_effect=KeyboardInterrupt))
        fit()
    assert_same(fit(), expected)
