"""The right backend for each state of the machine, and a word about it only when something is broken."""

import os
import re
import subprocess
import sys
import warnings
from unittest import mock

import pytest

from gpu_kmeans.backends import select
from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.select import SMALL_WORK, SlowPathWarning, describe_backend, select_backend
from tests import fake_cupy
from tests.conftest import fresh_selection, running_on

pytestmark = pytest.mark.filterwarnings("error::gpu_kmeans.backends.select.SlowPathWarning")


@pytest.fixture(autouse=True)
def fresh():
    with fresh_selection():
        yield


def is_array_code_on_gpu(backend):
    return type(backend) is ArrayBackend and backend.device.name == "cuda:0"


def choose(device="auto", data_device=None, work=SMALL_WORK):
    return select_backend(device, data_device=data_device, work=work)


def choose_with_one_warning(device, cure):
    with warnings.catch_warnings(record=True, action="always") as caught:
        backend, _ = choose(device), choose(device)
    assert [warning.category for warning in caught] == [SlowPathWarning]
    assert cure in str(caught[0].message)
    return backend


@pytest.mark.parametrize("device", ["gpu", "CUDA", "cuda:", "cuda:-1", "cuda:0 ", "cpu:0", "", 0, None])
def test_bad_device_strings(device):
    with pytest.raises(ValueError, match="device must be"):
        choose(device, work=1)


def test_a_healthy_gpu_gets_the_fused_kernels_and_is_probed_once():
    with running_on("fake-kernels"):
        backend = choose()
        fake_cupy.machine.transfers.clear()
        assert (type(backend).__name__, backend.device.name) == ("TritonBackend", "cuda:0")
        assert choose("cuda", work=1) is choose("cuda:0") is backend
        assert not fake_cupy.machine.transfers
        info = describe_backend()
    assert (info.device, info.card, info.reason, info.cure) == ("cuda:0", "Simulated GPU", None, None)
    assert (info.kernels, info.versions["cuda-driver"]) == ("fused Triton kernels", "13.0")


@pytest.mark.parametrize(
    ("device", "data_device", "work", "name"),
    [
        ("auto", None, SMALL_WORK - 1, "cpu"),
        ("auto", None, SMALL_WORK, "cuda:0"),
        ("auto", 1, 1, "cuda:1"),
        ("cuda", 1, 1, "cuda:1"),
        ("cuda:0", 1, 1, "cuda:0"),
        ("cuda:1", None, 1, "cuda:1"),
        ("cpu", 1, SMALL_WORK, "cpu"),
    ],
)
def test_placement(device, data_device, work, name):
    with running_on("fake-arrays", devices=2):
        assert choose(device, data_device, work).device.name == name
        assert fake_cupy.machine.device == 0


def test_host_data_goes_to_the_current_device():
    with running_on("fake-arrays", devices=2), fake_cupy.Device(1):
        assert choose("cuda").device.name == "cuda:1"


def test_a_device_that_does_not_exist():
    with fake_cupy.install(devices=2), pytest.raises(RuntimeError, match=r"no CUDA device 2.*0 to 1"):
        choose("cuda:2")


@pytest.mark.parametrize("gpu_present", [False, True])
@pytest.mark.parametrize(
    ("hardware", "missing", "cure"),
    [
        (None, "CuPy is not installed", "pip install"),
        ({"driver": False}, "NVIDIA driver", "update the driver"),
        ({"devices": 0}, "no usable CUDA device", "nvidia-smi"),
    ],
)
def test_without_cuda_there_is_a_warning_only_if_a_gpu_is_lost(monkeypatch, hardware, missing, cure, gpu_present):
    monkeypatch.setattr(select, "_nvidia_gpu_present", lambda: gpu_present)
    with fake_cupy.install(**hardware or {}):
        if hardware is None:
            sys.modules["cupy"] = None
        assert missing in describe_backend().reason
        with pytest.raises(RuntimeError, match=missing):
            choose("cuda", work=1)
        assert (choose_with_one_warning("auto", cure) if gpu_present else choose()).device.name == "cpu"


def test_a_hidden_gpu_is_not_missed(monkeypatch):
    monkeypatch.setattr(select.Path, "glob", lambda *_: ["nvidia0"])
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert select._nvidia_gpu_present()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not select._nvidia_gpu_present()


def test_a_cupy_that_fails_to_load(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise OSError('libcudart.so is truncated')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    with pytest.raises(RuntimeError, match=r"cannot be imported.*truncated"):
        choose("cuda")


def test_a_device_on_which_no_kernel_compiles():
    with fake_cupy.install(compiles=False):
        assert choose_with_one_warning("auto", "pip install").device.name == "cpu"
        with pytest.raises(RuntimeError, match=r"cannot compile.*NVRTC"):
            choose("cuda")


@pytest.mark.parametrize("capability", ["60", "70"])
def test_a_card_too_old_for_cuda_13_is_told_to_install_12(monkeypatch, capability):
    with fake_cupy.install(capability=capability, compiles=False):
        assert choose_with_one_warning("auto", 'cuda12]"` in the clone').device.name == "cpu"
        assert f"sm_{capability}" in describe_backend().reason
    monkeypatch.setitem(sys.modules, "cupy", None)
    with fresh_selection():
        assert re.search(r"cuda12\]. if .* V100 or P100", describe_backend().cure)


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (fake_cupy.cupy.cuda.runtime, "getDeviceCount", RuntimeError("cudaErrorMemoryAllocation: out of memory")),
        (fake_cupy.cupy, "asarray", MemoryError("allocating 512 bytes")),
        (fake_cupy.cupy, "asarray", RuntimeError("cudaErrorDevicesUnavailable: device(s) is/are busy or unavailable")),
        (fake_cupy.ndarray, "__matmul__", RuntimeError("CUBLAS_STATUS_NOT_INITIALIZED")),
        (select, "_start_fused_backend", RuntimeError("Triton Error [CUDA]: out of memory")),
    ],
)
def test_a_card_that_is_full_at_first_use_is_tried_again(owner, name, error):
    with running_on("fake-kernels"):
        with mock.patch.object(owner, name, side_effect=error):
            assert type(choose_with_one_warning("auto", "full")).__name__ != "TritonBackend"
        assert type(choose()).__name__ == "TritonBackend"


def test_an_old_card_uses_array_code_without_complaint():
    with fake_cupy.install(capability="75"):
        assert is_array_code_on_gpu(choose())
        info = describe_backend()
    assert (info.backend, info.kernels) == ("CuPy", "array code")
    assert "sm_75" in info.reason


@pytest.mark.parametrize("device", ["auto", "cuda"])
@pytest.mark.parametrize(
    ("error", "cure"),
    [
        (ModuleNotFoundError("No module named 'triton'", name="triton"), 'pip install "triton'),
        (RuntimeError("Failed to find C compiler"), "gcc"),
    ],
)
def test_a_broken_triton_leaves_array_code_on_the_gpu(monkeypatch, device, error, cure):
    def fail(_):
        raise error

    monkeypatch.setattr(select, "_start_fused_backend", fail)
    monkeypatch.setattr(sys, "platform", "linux")
    with fake_cupy.install():
        assert is_array_code_on_gpu(choose_with_one_warning(device, cure))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_inherit_a_backend_that_it_cannot_use():
    with running_on("fake-arrays"):
        assert describe_backend().device == "cuda:0"
        child = os.fork()
        if child == 0:
            status = 1
            try:
                fake_cupy.machine.driver = False
                status = int(describe_backend().device != "cpu")
            finally:
                os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_import_and_small_jobs_never_touch_cuda():
    program = """
import sys

class Tripwire:
    def find_spec(self, name, *_):
        if name in ("cupy", "triton", "torch"):
            sys.exit(f"{name} was imported")

sys.meta_path.insert(0, Tripwire())
import gpu_kmeans
print(gpu_kmeans.KMeans(2).fit([[0], [1], [5]]).device_)
"""
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (finished.stdout, finished.stderr) == ("cpu\n", "")
