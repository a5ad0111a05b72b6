"""The backends that tests run on, and the `gpu` marker."""

import contextlib
import functools
import math
import warnings
from unittest import mock

import numpy as np
import pytest

from gpu_kmeans.backends import select
from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.caches import ensure_writable_caches
from gpu_kmeans.backends.cpu.lazy import LARGE_WORK, LazyKernels
from gpu_kmeans.backends.cpu.select import selector
from gpu_kmeans.backends.device import HOST
from tests import fake_cupy
from tests.simulator import simulated_card

ensure_writable_caches()

# These run only when named: the first loads a mock driver for good, and the others are slow.
collect_ignore = ["launcher", "processors", "backends/cuda/test_compilation.py"]

GPU_ARRAYS, GPU_KERNELS = (pytest.param(name, marks=pytest.mark.gpu) for name in ("gpu-arrays", "gpu-kernels"))
CUPY_DEVICES, TRITON_DEVICES = ["fake-arrays", GPU_ARRAYS], ["fake-kernels", GPU_KERNELS]
CUDA_DEVICES = CUPY_DEVICES + TRITON_DEVICES
DEVICES = ["numpy", "cpu-kernels", *CUDA_DEVICES]
# For tests that would take too long in Triton's interpreter.
UNINTERPRETED_DEVICES = [
    "numpy",
    "cpu-kernels",
    "fake-arrays",
    pytest.param("gpu-arrays", marks=pytest.mark.gpu),
    pytest.param("gpu-kernels", marks=[pytest.mark.gpu, pytest.mark.large]),
]


@functools.cache
def _gpu_present():
    try:
        import cupy
    except ImportError:
        return False
    return cupy.cuda.is_available()


def pytest_addoption(parser):
    parser.addoption("--simulator", action="store_true", help="run the gpu tests on CuPy over a simulated card")


def pytest_configure(config):
    if config.getoption("simulator"):
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        stack.enter_context(simulated_card())


def pytest_runtest_setup(item):
    if not item.get_closest_marker("gpu"):
        return
    if not _gpu_present():
        pytest.skip("needs CuPy and a CUDA device")
    if item.get_closest_marker("large") and item.config.getoption("simulator"):
        pytest.skip("too large for the simulated card")


@pytest.fixture(autouse=True, scope="session")
def cpu_kernels():
    """Every job waits for its kernels, so that which code a small one runs on does not depend on earlier tests."""
    assert selector.loader.load(compiles=True), selector.loader.failure
    get = LazyKernels.get
    with mock.patch.object(LazyKernels, "get", lambda kernels, work: get(kernels, LARGE_WORK)):
        yield


@pytest.fixture(autouse=True)
def seeded_global_generator():
    """An estimator with `random_state=None` draws from it, and must do the same in every run of a test."""
    np.random.seed(0)  # noqa: NPY002


@contextlib.contextmanager
def fresh_selection():
    """Forget which backends were found, and which warnings were given, on the way in and on the way out."""
    with mock.patch.object(select, "_probes", {}), mock.patch.object(select, "_warned", set()):
        yield


@contextlib.contextmanager
def running_on(name, **hardware):
    """Set up one of `DEVICES` and yield the string for `KMeans(device=...)`. `hardware` is for `fake_cupy.Machine`.

    "fake-launches" is "fake-kernels" without the interpreter, for a mock driver.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(fresh_selection())
        # Otherwise a test of the kernels could pass on their fallback.
        stack.enter_context(warnings.catch_warnings(action="error", category=select.SlowPathWarning))
        if name == "numpy":
            stack.enter_context(mock.patch.object(selector, "select", return_value=ArrayBackend(HOST)))
        if name.startswith("fake"):
            stack.enter_context(fake_cupy.install(**hardware))
        if name.endswith("arrays"):
            stack.enter_context(mock.patch.object(select, "OLDEST_FUSED_CAPABILITY", math.inf))
        if name == "fake-kernels":
            pytest.importorskip("triton")
            from tests.interpreter import interpreting

            stack.enter_context(interpreting())
        yield "cpu" if name in ("numpy", "cpu-kernels") else "cuda"


@pytest.fixture(params=DEVICES)
def device(request):
    """Each backend in turn. Narrow it with `@pytest.mark.parametrize("device", [...], indirect=True)`."""
    with running_on(request.param) as device:
        yield device


@pytest.fixture
def slow_kernels(request):
    """Whether this test's kernels run in Triton's interpreter, which has no time for much data."""
    name = request.node.name
    return "fake-kernels" in name or ("gpu-kernels" in name and request.config.getoption("simulator"))


@pytest.fixture
def saved(tmp_path):
    """Save text or bytes as a file, and give its path."""

    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
