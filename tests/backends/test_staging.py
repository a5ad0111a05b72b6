"""Copies between the host and devices."""

import gc
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans.backends import staging
from gpu_kmeans.backends.device import GpuDevice
from tests import fake_cupy
from tests.conftest import CUPY_DEVICES

PIECE_BYTES = 4000


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(staging, "UPLOAD_PIECE_BYTES", PIECE_BYTES)
    monkeypatch.setattr(staging, "LEAST_READ_BYTES", 500)


@pytest.mark.parametrize("device", CUPY_DEVICES, indirect=True)
@pytest.mark.parametrize("shape", [(0,), (3, 0), (5,), (501,), (9001,), (1, 9001), (1201, 7), (50, 9, 11)])
@pytest.mark.parametrize("order", "CF")
def test_arrays_go_there_and_back(device, small_pieces, shape, order):
    device, array = GpuDevice(0), np.arange(np.prod(shape), dtype="i4").reshape(shape, order=order)
    uploaded = device.upload(array)
    assert isinstance(uploaded, sys.modules["cupy"].ndarray)
    assert uploaded.flags.c_contiguous
    assert_array_equal(device.to_host(uploaded), array, strict=True)
    assert_array_equal(device.to_host(uploaded.T), array.T, strict=True)


def test_large_copies_go_in_pieces_and_leave_nothing_pinned(small_pieces):
    with fake_cupy.install() as machine:
        device, array = GpuDevice(0), np.arange(5000.0)
        fetched = device.to_host(device.upload(array))
        assert max(transfer.nbytes for transfer in machine.transfers) == PIECE_BYTES
        assert machine.bytes_moved("upload") == machine.bytes_moved("download") == fetched.nbytes
        gc.collect()
        assert not machine.pinned


def test_a_copy_between_devices_is_ordered_with_both_streams(monkeypatch):
    with fake_cupy.install(devices=2) as machine:
        with fake_cupy.Device(1):
            array = fake_cupy.cupy.arange(6).reshape(2, 3).T
        waits = []
        monkeypatch.setattr(fake_cupy.Stream, "record", lambda _: machine.device)
        monkeypatch.setattr(fake_cupy.Stream, "wait_event", lambda _, event: waits.append((machine.device, event)))
        copied = GpuDevice(0).upload(array)
        assert waits == [(0, 1), (1, 0)]
        assert (copied.device.id, copied.tolist()) == (0, [[0, 3], [1, 4], [2, 5]])


def test_a_dropped_result_waits_for_its_copy():
    with fake_cupy.install() as machine:
        result = staging.AsyncResult(fake_cupy.cupy, (2,))
        result.send()
        assert machine.pending
        del result
        assert not machine.pending
