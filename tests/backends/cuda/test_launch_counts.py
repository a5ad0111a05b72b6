"""On small data a step takes as long as its launches and waits, and a first fit as long as its compilations."""

import numpy as np
import pytest

pytest.importorskip("triton")

from gpu_kmeans import BisectingKMeans, KMeans, MiniBatchKMeans
from gpu_kmeans.backends.cuda import launch
from tests import fake_cupy
from tests.conftest import GPU_KERNELS
from tests.oracle import blobs

X = blobs(120, 12, 1, "f4")
on_the_stand_in = pytest.mark.parametrize("device", ["fake-kernels"], indirect=True)


@pytest.fixture
def cost(device, monkeypatch):
    """`cost(model)` fits it, and gives the launches of kernels and array operations, and the waits."""
    machine, call = fake_cupy.machine, launch.Launcher.__call__

    def counted(self, *args):
        machine.launches += 1
        call(self, *args)

    def measure(model):
        machine.launches, machine.transfers = 0, []
        model.set_params(device=device, random_state=0).fit(X)
        return np.array([machine.launches, len(machine.waits())])

    monkeypatch.setattr(launch.Launcher, "__call__", counted)
    return measure


@on_the_stand_in
def test_a_bisecting_level_of_two_iterations(cost):
    _, root, split = (cost(BisectingKMeans(k, max_iter=2, tol=0)) for k in (1, 1, 2))
    launches, waits = split - root
    assert launches <= 66
    assert waits <= 8


@on_the_stand_in
def test_a_mini_batch_step(cost):
    options = {"init": X[:4], "batch_size": len(X) // 2, "max_no_improvement": None, "reassignment_ratio": 0}
    _, two_steps, four_steps = (cost(MiniBatchKMeans(4, max_iter=passes, **options)) for passes in (1, 1, 2))
    launches, waits = (four_steps - two_steps) / 2
    assert launches <= 13
    assert waits == 1


@pytest.mark.parametrize("device", [GPU_KERNELS], indirect=True)
def test_the_cupy_kernels_of_a_fit_seeded_as_large_ones_are(device, request):
    """CuPy compiles one for each operation and each mix of types."""
    if not request.config.getoption("simulator"):
        pytest.skip("only the simulated card sees CuPy's launches")
    from tests.simulator.card import CARD

    CARD.launched.clear()
    KMeans(12, init="k-means||", n_init=1, max_iter=1, random_state=0, device=device).fit(X)
    assert 0 < len(set(CARD.launched)) <= 12
