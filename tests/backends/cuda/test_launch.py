"""Launching Triton kernels on CuPy arrays, and the test tools that stand in for a GPU."""

import threading
import warnings
from unittest import mock

import numpy as np
import pytest

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

from gpu_kmeans.backends.cuda import driver  # noqa: E402
from gpu_kmeans.backends.cuda.launch import KernelError, Launcher, compile_only, launch  # noqa: E402
from tests import fake_cupy, interpreter  # noqa: E402

GPU_KERNELS = pytest.param("gpu-kernels", marks=pytest.mark.gpu)
with_kernels = pytest.mark.parametrize("device", ["fake-kernels", GPU_KERNELS], indirect=True)
interpreted = pytest.mark.parametrize("device", ["fake-kernels"], indirect=True)


@triton.jit
def block_sums(values, weights, sums, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    block = tl.load(values + at, at < count, 0).to(tl.float64)
    if weights is not None:
        block *= tl.load(weights + at, at < count, 0)
    tl.store(sums + tl.program_id(0), block.sum())


@triton.jit
def square(matrix, SIDE: tl.constexpr):
    at = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    tl.store(matrix + at, tl.dot(tl.load(matrix + at), tl.load(matrix + at)))


@with_kernels
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "bool"])
def test_every_element_type(device, dtype):
    import cupy

    sums = cupy.empty(2)
    launch(block_sums, 2, cupy.asarray(np.array([1, 0, 1, 1, 1, 1], dtype)), None, sums, 6, BLOCK=4, num_warps=1)
    assert sums.tolist() == [3, 2]


@with_kernels
def test_repeated_calls_keep_their_specialisations_apart(device):
    import cupy

    values, sums = cupy.arange(1, 65, dtype="f4"), cupy.empty(1)
    for start, count, weighted in 2 * [(0, 1, False), (0, 32, False), (0, 7, False), (1, 32, False), (0, 7, True)]:
        launch(block_sums, 1, values[start:], values if weighted else None, sums, count, BLOCK=32)
        assert sums.item() == sum(value ** (1 + weighted) for value in range(start + 1, start + count + 1))


@interpreted
def test_a_repeated_call_goes_straight_to_the_compiled_kernel(device):
    values, sums = fake_cupy.cupy.ones(8), fake_cupy.cupy.empty(2)
    compiled = mock.MagicMock()
    with mock.patch.object(triton.JITFunction, "run", return_value=compiled) as dispatch:
        launch(block_sums, 2, values, None, sums, 7, BLOCK=4, num_warps=1)
        with fake_cupy.Stream() as stream:
            launch(block_sums, 2, values, None, sums, 6, BLOCK=4, num_warps=1)
    dispatch.assert_called_once()
    compiled[2, 1, 1].assert_called_once_with(values.data.ptr, None, sums.data.ptr, 6, 4, stream=stream.ptr)


@with_kernels
def test_a_launcher_takes_its_last_arguments_call_by_call(device):
    import cupy

    sums = cupy.zeros(2)
    add_up = Launcher(block_sums, 1, cupy.arange(1, 33, dtype="f4"), None, BLOCK=32)
    for count in (1, 32, 7, 1):
        add_up(sums[count % 2 :], count)
        assert sums[count % 2].item() == sum(range(count + 1))


@with_kernels
def test_compile_only_runs_nothing(device):
    import cupy

    sums = cupy.zeros(1)
    add_up = Launcher(block_sums, 1, cupy.ones(4), None, sums, 3, BLOCK=4)
    for _ in ("not yet compiled", "compiled"):
        sums.fill(0)
        with compile_only():
            add_up()
        assert sums.item() == 0
        add_up()
        assert sums.item() == 3


@interpreted
def test_a_kernel_that_failed_to_precompile_fails_at_its_launch(device):
    add_up = Launcher(block_sums, 1, fake_cupy.cupy.ones(4), None, fake_cupy.cupy.zeros(1), 3, BLOCK=4)
    fake_cupy.machine.compiles = False
    with compile_only():
        add_up()
    with pytest.raises(KernelError, match=r"block_sums.*C compiler"):
        add_up()


@interpreted
def test_compile_only_leaves_the_warning_filters_as_they_were(device):
    before = list(warnings.filters)
    with (
        mock.patch.object(triton.JITFunction, "run", side_effect=lambda *_, **__: warnings.simplefilter("once")) as run,
        compile_only(),
    ):
        launch(square, 1, fake_cupy.cupy.ones(256), SIDE=16)
    run.assert_called_once()
    assert warnings.filters == before


@interpreted
def test_a_thread_waits_for_the_kernel_that_another_is_compiling(device):
    multiply, events = Launcher(square, 1, fake_cupy.cupy.ones(256), SIDE=16), []
    other = threading.Thread(target=multiply)

    def compile_slowly(*_, **__):
        events.append("begin")
        if threading.current_thread() is not other:
            other.start()
            other.join(0.05)
        events.append("end")

    with mock.patch.object(triton.JITFunction, "run", compile_slowly):
        multiply()
        other.join()
    assert events == ["begin", "end"] * 2


@interpreted
def test_constants_must_be_named(device):
    with pytest.raises(TypeError, match="SIDE by keyword"):
        launch(square, 1, fake_cupy.cupy.ones(256), 16)


@interpreted
def test_other_users_of_triton_keep_their_driver(device, monkeypatch):
    drivers, theirs, seen = triton.runtime.driver, object(), []
    monkeypatch.setattr(drivers, "_active", theirs)

    def look_during_launch(*_, **__):
        seen.append(drivers.active)
        other = threading.Thread(target=lambda: seen.append(drivers.active))
        other.start()
        other.join()
        raise RuntimeError("the launch failed")

    with mock.patch.object(triton.JITFunction, "run", look_during_launch), pytest.raises(RuntimeError, match="failed"):
        launch(square, 1, fake_cupy.cupy.ones(256), SIDE=16)
    assert isinstance(seen[0], driver.CupyDriver)
    assert seen[1] is theirs
    assert drivers.active is theirs


@interpreted
def test_the_interpreter_catches_an_access_out_of_bounds(device):
    with pytest.raises(KernelError, match="outside the arrays"):
        launch(square, 1, fake_cupy.cupy.ones(255, "f4"), SIDE=16)


@interpreted
def test_recorded_launches_compile_as_they_were_specialised(device):
    matrix = fake_cupy.cupy.ones(2048, "f2")
    with interpreter.recording() as launches:
        for start in (0, 8, 1):
            launch(square, 1, matrix[start:], SIDE=32)
        launch(block_sums, 1, matrix, None, fake_cupy.cupy.empty(1), 4, BLOCK=4)
    aligned, unaligned, sums = launches
    assert "tt.divisibility = 16" in aligned.compile(86).asm["ttir"]
    assert "tt.divisibility = 16" not in unaligned.compile(86).asm["ttir"]
    assert 0 < aligned.shared_memory(86) <= interpreter.SHARED_MEMORY[86]
    assert ".target sm_90" in sums.compile(90).asm["ptx"]
