"""Very wide rows stay within `memory_limit`, and take less than their own size without one."""

import tracemalloc

import numpy as np
import pytest

from gpu_kmeans import BisectingKMeans, KMeans, MiniBatchKMeans

LIMIT = 40_000_000
on_the_cpu = pytest.mark.parametrize("device", ["numpy", "cpu-kernels"], indirect=True)


@pytest.fixture(scope="module")
def X():
    return np.random.default_rng(0).random((600, 60_000), np.float32)


def peak_of_fit(model, X):
    tracemalloc.start()
    try:
        model.fit(X).predict(X)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@on_the_cpu
@pytest.mark.parametrize(
    "model",
    [
        KMeans(3, max_iter=1),
        KMeans(2, max_iter=1, metric="cosine", init="random", n_init=1),
        BisectingKMeans(3, max_iter=1),
        MiniBatchKMeans(3, max_iter=1, batch_size=100),
    ],
    ids=repr,
)
def test_a_fit_keeps_to_the_limit(device, model, X):
    assert peak_of_fit(model.set_params(memory_limit=LIMIT, device=device), X) < LIMIT


@on_the_cpu
def test_without_a_limit_a_fit_takes_less_than_the_rows(device, X):
    assert peak_of_fit(KMeans(3, max_iter=1, device=device), X) < X.nbytes
