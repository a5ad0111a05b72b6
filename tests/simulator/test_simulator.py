"""CuPy gives the same answers on the simulated card as on a real one. These tests run on both."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.gpu

VALUES = 30 * np.random.default_rng(0).standard_normal((70, 45))
EXACT = {
    "arithmetic": lambda xp, x: (x - 3) * x / (x + 1),
    "root": lambda xp, x: xp.sqrt(abs(x)),
    "half": lambda xp, x: x.astype(np.float16),
    "rounding": lambda xp, x: xp.stack([xp.rint(x), xp.floor(x), xp.ceil(x)]),
    "integer division": lambda xp, x: xp.stack(divmod(x.astype(np.int64), -7)),
    "shifts": lambda xp, x: (x.astype(np.int32) << 9) >> 3,
    "exponents": lambda xp, x: xp.frexp(x)[1],
    "reduction": lambda xp, x: x.min(axis=0),
    "position": lambda xp, x: x.argmax(axis=1),
    "mask": lambda xp, x: x[x > 5],
    "scan": lambda xp, x: x.astype(np.int64).cumsum(axis=1),
    "counts": lambda xp, x: xp.bincount(abs(x).astype(np.int32).ravel()),
    "sort": lambda xp, x: xp.searchsorted(xp.sort(x[:, 0]), x[x[:, 1].argsort(), 2]),
}
ROUNDED = {
    "sum": lambda xp, x: (x * x).sum(axis=0),
    "logarithm": lambda xp, x: xp.log(abs(x)),
    "product": lambda xp, x: x[:9] @ x.T,
    "stacked product": lambda xp, x: x.reshape(2, 35, 45) @ x[:20].reshape(2, 45, 10),
    "broadcast product": lambda xp, x: x.reshape(2, 35, 45) @ x[:10].T,
}


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", EXACT)
def test_exact_operations_equal_numpys(cupy, name, dtype):
    x = VALUES.astype(dtype)
    assert_array_equal(EXACT[name](cupy, cupy.asarray(x)).get(), EXACT[name](np, x), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ROUNDED)
def test_other_operations_are_near_numpys(cupy, name, dtype):
    x = VALUES.astype(dtype)
    expected = ROUNDED[name](np, x)
    tolerance = 20 * np.finfo(dtype).eps * abs(expected).max()
    assert_allclose(ROUNDED[name](cupy, cupy.asarray(x)).get(), expected, rtol=0, atol=tolerance, strict=True)


def test_tiny_float32_values_are_flushed_to_zero(cupy):
    halves = cupy.asarray(np.float32([2**-125, 2**-126])) * np.float32(0.5)
    assert halves.tolist() == [2**-126, 0]


def test_threads_meet_in_warps_and_at_barriers(cupy):
    source = """
    extern "C" __global__ void mirrored_warp_sums(int *out) {
        __shared__ int sums[96];
        int sum = threadIdx.x;
        for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
        sums[threadIdx.x] = sum + __popc(__ballot_sync(~0u, threadIdx.x < 40));
        __syncthreads();
        out[threadIdx.x] = sums[95 - threadIdx.x];
    }"""
    out = cupy.empty(96, np.int32)
    cupy.RawKernel(source, "mirrored_warp_sums")((1,), (96,), (out,))
    expected = np.arange(96).reshape(3, 32).sum(axis=1) + np.array([32, 8, 0])
    assert_array_equal(out.get(), expected[::-1].repeat(32))


def test_directed_rounding(cupy):
    bracket = cupy.ElementwiseKernel(
        "float32 x", "float32 low, float32 high", "low = __fadd_rd(x, 1); high = __fadd_ru(x, 1)"
    )
    low, high = bracket(cupy.asarray(np.float32([1e-10])))
    assert (low.item(), high.item()) == (1, 1 + 2**-23)


def test_the_card_runs_out_of_memory(cupy):
    _, total = cupy.cuda.Device().mem_info
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(2 * total, np.uint8)
