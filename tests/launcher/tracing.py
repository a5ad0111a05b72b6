"""A fit at full size in which every kernel is compiled, loaded and launched, and none runs.

The few results that the host reads are made up. They keep it going for all its iterations, with a third of the rows
moving in the second, a sixth in the third, and so on, which is about what the workloads do.
"""

import ctypes
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from gpu_kmeans import KMeans
from gpu_kmeans.backends.cuda import self_check
from tests import fake_cupy
from tests.interpreter import CHECKS

ITERATIONS = 20


class Kernel(NamedTuple):
    compiled: Any
    arguments: dict


class Trace(NamedTuple):
    """Of a warm fit."""

    launches: int  # of kernels and array operations
    copies: int  # between the host and the device
    copied_bytes: int
    waits: int
    kernels: dict[str, Kernel]  # the last launch of each, by its role


class _MadeUpResults:
    def __init__(self, workload):
        self._workload, self._iteration = workload, 0
        self.kernels = {}

    def __call__(self, compiled, programs, arguments):
        name = compiled.name
        role = f"tier {1 + arguments['FINE']}" if name == "filter_rows" else name
        self.kernels[role] = Kernel(compiled, arguments)
        if name == "magnitudes":
            _array(arguments["out"], (programs, 2))[:] = 1e-7, 7
        elif name == "span_sums":
            _array(arguments["out"], (programs,))[:] = 3
        elif name in ("nearest_direct", "settle_rows"):
            k = self._workload.clusters
            _array(arguments["labels"], (k,), ctypes.c_int32)[:] = np.arange(k)
        elif name == "move_centers":
            n, d = self._workload.rows, self._workload.columns
            moved = n // (3 * self._iteration) if self._iteration else n
            _array(arguments["by_segment"], (5,))[:] = moved, 1, 1, 1, 0
            _array(arguments["sums"], (d + 1,), ctypes.c_int64)[d] = n * int(_array(arguments["fixed_point"], (1,))[0])
            self._iteration += 1


def _array(pointer, shape, element=ctypes.c_double):
    return np.ctypeslib.as_array(ctypes.cast(pointer.data_ptr(), ctypes.POINTER(element)), shape)


def trace_fit(driver, workload):
    machine, k = fake_cupy.machine, workload.clusters
    driver.executes, machine.memory = False, 80 << 30
    # Pages of zeros that nothing touches take no memory.
    with (
        mock.patch.object(fake_cupy, "_garbage", np.zeros),
        mock.patch.multiple(self_check, **dict.fromkeys(CHECKS, mock.DEFAULT)),
    ):
        X = fake_cupy.cupy.zeros((workload.rows, workload.columns), workload.dtype)
        for _ in ("cold", "warm"):
            driver.launches, machine.launches, machine.transfers = [], 0, []
            driver.observer = results = _MadeUpResults(workload)
            model = KMeans(k, init=X[:k], max_iter=ITERATIONS, tol=0).fit(X)
    assert model.n_iter_ == ITERATIONS
    copies = [each.nbytes for each in machine.transfers if each.kind != "sync"]
    launches = len(driver.launches) + machine.launches
    return Trace(launches, len(copies), sum(copies), len(machine.waits()), results.kernels)
