"""NumPy in place of what CuPy ships as machine code: CUB's device-wide calls, Thrust's sorts, cuBLAS and cuRAND.

CuPy still decides when to call them, and with what. Functions have the names and parameters of those they replace.
"""

import sys
import types

import cupy
import numpy as np
from cupy.cuda import cub, runtime, thrust
from cupy_backends.cuda import libs

_CUB_OPERATIONS = {
    getattr(cub, f"CUPY_CUB_{name.upper()}"): name
    for name in ("sum", "prod", "min", "max", "argmin", "argmax", "cumsum", "cumprod")
}
_MATRIX_TYPES = {runtime.CUDA_R_16F: np.float16, runtime.CUDA_R_32F: np.float32, runtime.CUDA_R_64F: np.float64}


def install():
    cub.device_reduce = cub.device_segmented_reduce = _reduce
    cub.device_scan, cub.cub_histogram = _scan, _histogram
    thrust.sort, thrust.argsort, thrust.lexsort = _sort, _argsort, _lexsort
    for library in (Cublas("cublas"), Cusparse("cusparse")):
        setattr(libs, library.__name__, library)
        sys.modules[f"{libs.__name__}.{library.__name__}"] = library
    cupy.random.default_rng = _default_rng
    # Reductions use CuPy's own kernels, as those that it builds on CUB take seconds each to compile.
    cupy._core.set_reduction_accelerators([])


def _view(address, shape, dtype, strides=None):
    interface = {"version": 3, "shape": tuple(shape), "typestr": np.dtype(dtype).str, "strides": strides}
    interface["data"] = (address or 1, False)  # an empty array has no address, which NumPy refuses
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def _values(array):
    return _view(array.data.ptr, array.shape, array.dtype, array.strides)


def _reduce(x, op, reduce_axis, out_axis, out=None, keepdims=False, contiguous_size=0):
    name = _CUB_OPERATIONS[op]
    with np.errstate(all="ignore"):
        values = getattr(_values(x), name)(axis=reduce_axis if out_axis else None, keepdims=keepdims)
    dtype = np.int64 if name.startswith("arg") else x.dtype
    result = cupy.empty(values.shape, dtype, order="C" if x.flags.c_contiguous else "F")
    _values(result)[...] = values
    if out is None:
        return result
    cupy._core.elementwise_copy(result, out)
    return out


def _scan(x, op):
    x = cupy.ascontiguousarray(x)
    flat = _values(x).reshape(-1)
    flat[:] = getattr(flat, _CUB_OPERATIONS[op])(dtype=x.dtype)
    return x


def _histogram(x, y, bins):
    edges = _values(bins) if isinstance(bins, cupy.ndarray) else np.arange(bins)
    _values(y)[...], _ = np.histogram(_values(x), edges)
    return y


def _sort(dtype, data, keys, shape):
    _view(data, shape, dtype).sort(kind="stable")


def _argsort(dtype, order, data, keys, shape):
    _view(order, shape, np.intp)[...] = _view(data, shape, dtype).argsort(kind="stable")


def _lexsort(dtype, order, keys, n_keys, length):
    _view(order, [length], np.intp)[...] = np.lexsort(_view(keys, [n_keys, length], dtype))


def _default_rng(seed=None):
    host = np.random.default_rng(seed)
    return types.SimpleNamespace(
        random=lambda size, dtype=np.float64: cupy.asarray(host.random(size, dtype)),
        standard_normal=lambda size, dtype=np.float64: cupy.asarray(host.standard_normal(size, dtype)),
    )


def _matrices(address, dtype, shape, leading, stride=0, transposed=False):
    """A view of a stack of column-major matrices. `shape` is (matrices, rows, columns), after any transposition."""
    if leading < max(1, shape[2] if transposed else shape[1]):
        raise RuntimeError("CUBLAS_STATUS_INVALID_VALUE")
    steps = (stride, leading, 1) if transposed else (stride, 1, leading)
    return _view(address, shape, dtype, tuple(step * np.dtype(dtype).itemsize for step in steps))


def _multiply(dtype, transa, transb, m, n, k, a, b, c, count):
    """c = a @ b, as CuPy always has alpha 1 and beta 0. Each operand is (address, leading dimension, stride)."""
    left = _matrices(a[0], dtype, (count, m, k), *a[1:], transa)
    right = _matrices(b[0], dtype, (count, k, n), *b[1:], transb)
    with np.errstate(all="ignore"):
        _matrices(c[0], dtype, (count, m, n), *c[1:])[...] = left @ right


class Cublas(types.ModuleType):
    CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
    # Every product is computed in the type of its operands, whatever these ask for.
    CUBLAS_GEMM_DEFAULT = CUBLAS_GEMM_DEFAULT_TENSOR_OP = -1
    CUBLAS_COMPUTE_32F = CUBLAS_COMPUTE_32F_FAST_TF32 = CUBLAS_COMPUTE_64F = -1

    def create(self):
        return 1

    def destroy(self, handle):
        pass

    def gemmEx(self, handle, transa, transb, m, n, k, alpha, *operands):
        a, kind, lda, b, _, ldb, _beta, c, _, ldc, *_options = operands
        _multiply(_MATRIX_TYPES[kind], transa, transb, m, n, k, (a, lda, 0), (b, ldb, 0), (c, ldc, 0), 1)

    def gemmStridedBatchedEx(self, handle, transa, transb, m, n, k, alpha, *operands):
        a, kind, lda, stride_a, b, _, ldb, stride_b, _beta, c, _, ldc, stride_c, count, *_options = operands
        stacks = (a, lda, stride_a), (b, ldb, stride_b), (c, ldc, stride_c)
        _multiply(_MATRIX_TYPES[kind], transa, transb, m, n, k, *stacks, count)

    def sgemmBatched(self, *arguments):
        self._multiply_listed(np.float32, *arguments)

    def dgemmBatched(self, *arguments):
        self._multiply_listed(np.float64, *arguments)

    def _multiply_listed(self, dtype, handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, count):
        addresses = [_view(table, [count], np.uintp).tolist() for table in (a, b, c)]
        for left, right, result in zip(*addresses, strict=True):
            _multiply(dtype, transa, transb, m, n, k, (left, lda, 0), (right, ldb, 0), (result, ldc, 0), 1)


class Cusparse(types.ModuleType):
    """Enough to make a sparse matrix. The project computes nothing with cuSPARSE."""

    def createMatDescr(self):
        return 1

    def destroyMatDescr(self, descriptor):
        pass
