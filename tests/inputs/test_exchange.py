"""Arrays come in and go out in the caller's type, without copies."""

import contextlib
import pickle
import sys
import types

import ml_dtypes
import numpy as np
import pytest

from gpu_kmeans.backends.select import SlowPathWarning
from gpu_kmeans.inputs.exchange import Kind, to_numpy, unwrap
from tests import fake_cupy
from tests.conftest import fresh_selection
from tests.fake_cupy import cupy

VALUES = np.array([[1.5, -2.0], [0.25, 384.0]], np.float32)
BFLOAT16_BITS = VALUES.astype(ml_dtypes.bfloat16).view(np.int16)


@pytest.fixture
def machine():
    with fake_cupy.install(devices=2) as machine:
        yield machine


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cuda_tensor(torch, monkeypatch):
    """A tensor that claims to be on cuda:1, with a PyTorch whose current stream is 77."""

    class CudaTensor(torch.Tensor):
        is_cuda = True
        device = torch.device("cuda:1")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

        def __dlpack_device__(self):
            return fake_cupy.DLPACK_CUDA, 1

        def __dlpack__(self, *, stream, max_version, copy):
            return self.cpu().numpy().__dlpack__(max_version=max_version)

    def from_dlpack(array):
        return torch.utils.dlpack.from_dlpack(array.__dlpack__(stream=77))

    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: types.SimpleNamespace(cuda_stream=77))
    monkeypatch.setattr(torch, "from_dlpack", from_dlpack)
    return torch.tensor(VALUES).as_subclass(CudaTensor)


@pytest.mark.parametrize("X", [VALUES, VALUES.tolist(), "text", None])
def test_host_data_passes_through(X):
    unwrapped = unwrap(X)
    assert unwrapped.array is X
    assert (unwrapped.bfloat16, unwrapped.device, unwrapped.kind) == (False, None, Kind())


def test_numpy_bfloat16_is_viewed_as_bits():
    X = VALUES.astype(ml_dtypes.bfloat16).T
    unwrapped = unwrap(X)
    assert unwrapped.bfloat16
    assert np.shares_memory(unwrapped.array, X)
    np.testing.assert_array_equal(unwrapped.array, BFLOAT16_BITS.T, strict=True)
    np.testing.assert_array_equal(to_numpy(X), VALUES.T, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_cupy_array_stays_where_it_is(machine, dtype):
    with cupy.cuda.Device(1):
        X = cupy.asarray(VALUES.astype(dtype))
    unwrapped = unwrap(X)
    assert (unwrapped.array.data.ptr, unwrapped.device) == (X.data.ptr, 1)
    assert unwrapped.bfloat16 == (unwrapped.array.dtype == np.int16) == (dtype is ml_dtypes.bfloat16)
    assert unwrapped.kind.wrap(X) is X
    assert unwrapped.kind.wrap(VALUES).device.id == unwrapped.kind.wrap(cupy.ones(1)).device.id == 1
    assert not machine.waits()
    np.testing.assert_array_equal(to_numpy(X), VALUES, strict=True)


@pytest.mark.parametrize("protocol", [("__dlpack__", "__dlpack_device__"), ("__cuda_array_interface__",)])
def test_other_device_arrays_become_cupy_views(machine, protocol):
    pytest.importorskip("numpy", "2.1", reason="the stand-in speaks DLPack 1.0 through NumPy")
    X = cupy.asarray(VALUES)
    unwrapped = unwrap(types.SimpleNamespace(**{name: getattr(X, name) for name in protocol}))
    assert (unwrapped.array.data.ptr, unwrapped.kind) == (X.data.ptr, Kind("cupy", 0))
    assert not machine.waits()


def test_a_device_result_goes_back_to_a_numpy_caller(machine):
    kind = pickle.loads(pickle.dumps(unwrap(VALUES).kind))
    np.testing.assert_array_equal(kind.wrap(cupy.asarray(VALUES)), VALUES, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int64", "bool"])
def test_a_cpu_tensor_is_viewed(torch, dtype):
    X = torch.tensor(VALUES, requires_grad=True).to(getattr(torch, dtype)).T
    unwrapped = unwrap(X)
    assert (unwrapped.array.ctypes.data, unwrapped.device) == (X.data_ptr(), None)
    assert unwrapped.bfloat16 == (dtype == "bfloat16")
    assert to_numpy(X).tolist() == X.tolist()
    assert unwrapped.kind.wrap(VALUES).data_ptr() == VALUES.ctypes.data


def test_unusable_tensors_are_named(torch):
    with pytest.raises(ValueError, match="sparse"):
        unwrap(torch.eye(2).to_sparse())
    with pytest.raises(ValueError, match="float8"):
        unwrap(torch.eye(2).to(torch.float8_e5m2))


def test_a_cuda_tensor_is_shared_and_worked_on_in_its_own_stream(machine, cuda_tensor):
    unwrapped = unwrap(cuda_tensor)
    assert (unwrapped.array.data.ptr, unwrapped.device) == (cuda_tensor.data_ptr(), 1)
    with unwrapped.kind.streams():
        assert cupy.cuda.get_current_stream().ptr == 77
        doubled = unwrapped.array * 2
        result = unwrapped.kind.wrap(doubled)
    assert (cupy.cuda.get_current_stream().ptr, machine.device) == (0, 0)
    assert result.data_ptr() == doubled.data.ptr
    assert not machine.transfers


def test_a_cuda_tensor_without_cupy_goes_to_the_cpu_with_one_warning(cuda_tensor, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with fresh_selection(), pytest.warns(SlowPathWarning, match="pip install") as warnings:
        unwrapped, _ = unwrap(cuda_tensor), unwrap(cuda_tensor)
    assert len(warnings) == 1
    assert (unwrapped.device, unwrapped.kind) == (None, Kind("torch", 1))
    with unwrapped.kind.streams():
        np.testing.assert_array_equal(unwrapped.array, VALUES, strict=True)


@pytest.mark.gpu
def test_a_real_cuda_tensor_on_a_side_stream(torch):
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    with torch.cuda.stream(torch.cuda.Stream()):
        X = torch.zeros(2**24, device="cuda")
        for _ in range(100):
            X += 1
        unwrapped = unwrap(X)
        with unwrapped.kind.streams():
            result = unwrapped.kind.wrap(unwrapped.array * 2)
        assert unwrapped.array.data.ptr == X.data_ptr()
        assert result.device == X.device
        assert (result == 200).all()
