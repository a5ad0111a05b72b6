"""The stand-in for CuPy catches the mistakes that it is there to catch."""

import sys

import numpy as np
import pytest

from tests import fake_cupy
from tests.fake_cupy import cupy, cupyx

HOST = np.arange(4.0)


@pytest.fixture
def machine():
    with fake_cupy.install(devices=2) as machine:
        yield machine


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: np.asarray(x), "Implicit conversion"),
        (lambda x: HOST.copy().__setitem__(slice(None), x), "Implicit conversion"),
        (lambda x: x + HOST, "Unsupported type"),
        (lambda x: HOST * x, "Unsupported type"),
        (lambda x: x - [1, 2, 3, 4], "Unsupported type"),
        (lambda x: x[np.array([0])], "Unsupported type"),
        (lambda x: x.__setitem__(slice(None), HOST), "Unsupported type"),
        (lambda x: cupy.where(x > 0, x, HOST), "Unsupported type"),
        (lambda x: cupy.concatenate([x, HOST]), "Unsupported type"),
        (lambda x: cupy.einsum("i,i", x, HOST), "Unsupported type"),
        (lambda x: x.max(initial=0), "unexpected keyword"),
        (lambda x: cupy.add(x, x, where=x > 0), "unexpected keyword"),
        (lambda x: range(x.argmax()), "integer"),
        (lambda x: x.cumsum(), "not repeatable"),
        (lambda x: cupy.add.at(x, cupy.arange(4), x), "not repeatable"),
        (lambda x: cupy.minimum.at(x.astype(float), cupy.arange(4), x), "rounds float64"),
        (lambda x: cupy.add.reduceat(x, cupy.arange(2)), "not repeatable"),
        (lambda x: cupy.bincount(cupy.arange(4), weights=x), "not repeatable"),
        (lambda x: x.__setitem__(cupy.zeros(4, int), x), "not repeatable"),
    ],
)
def test_mistakes_raise(machine, mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake(cupy.asarray(HOST))


def test_arithmetic_stays_on_the_device(machine):
    x = cupy.asarray(HOST)
    x += 1
    total = (2 * x[1:] / x[0]).sum()
    assert (type(total), total.shape) == (cupy.ndarray, ())
    assert machine.transfers == [("upload", 32, "upload")]
    assert float(total) == 18
    assert machine.bytes_moved("download") == 8


@pytest.mark.parametrize(
    "wait", [cupy.asnumpy, cupy.flatnonzero, lambda x: x[x > 1], lambda x: bool(x.any()), lambda x: x.tolist()]
)
def test_waits_are_logged(machine, wait):
    wait(cupy.arange(4))
    assert len(machine.waits()) == 1


def test_an_asynchronous_copy_arrives_only_when_waited_for(machine):
    early, late = cupyx.empty_pinned(4), cupyx.empty_pinned(4)
    x = cupy.asarray(HOST)
    x.get(out=early, blocking=False)
    event = cupy.cuda.get_current_stream().record()
    x.get(out=late, blocking=False)
    x += 1
    assert not np.array_equal(early, HOST)
    event.synchronize()
    assert np.array_equal(early, HOST)
    assert not np.array_equal(late, HOST)


def test_a_pinned_buffer_may_not_be_reused_during_its_upload(machine):
    buffer = cupyx.empty_pinned(4)
    cupy.empty(4).set(buffer)
    buffer[:] = 0
    with pytest.raises(RuntimeError, match="overwritten"):
        cupy.cuda.runtime.deviceSynchronize()


def test_memory_is_counted_until_the_last_view_goes(machine):
    view = cupy.empty(1024, np.float32)[:2]
    assert cupy.get_default_memory_pool().used_bytes() == 4096
    assert view.get().min() > 1e30
    del view
    assert (machine.live_bytes, machine.peak_bytes) == (0, 4096)


def test_an_array_is_usable_only_on_its_own_device(machine):
    with cupy.cuda.Device(1):
        x = cupy.ones(2)
    with pytest.raises(ValueError, match="on device 1"):
        x + 1


def test_dlpack_shares_memory_but_not_with_the_host(machine):
    x = cupy.ones(2)
    assert cupy.from_dlpack(x).data.ptr == x.data.ptr
    with pytest.raises(BufferError):
        np.from_dlpack(x)


def test_faults_are_simulated_and_the_modules_removed_afterwards():
    before = sys.modules.get("cupy")
    with fake_cupy.install(driver=False), pytest.raises(RuntimeError, match="InsufficientDriver"):
        sys.modules["cupy"].zeros(1)
    with fake_cupy.install(compiles=False), pytest.raises(fake_cupy.CompileException):
        cupy.zeros(1) + 1
    assert sys.modules.get("cupy") is before
