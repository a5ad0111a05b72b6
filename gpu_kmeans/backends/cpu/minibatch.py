"""Mini-batch steps on the CPU kernels. The buffers and launches are made once, for all batches of a fit."""

from dataclasses import replace
from functools import cached_property, partial
from operator import is_
from typing import Self

import numpy as np

from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.arrays.running_means import ONE_SEGMENT, ArrayBatchSteps
from gpu_kmeans.backends.batch_steps import Absorbed, Averages, BatchSteps, LazyShiftScale
from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cpu.arguments import LANES, Centers, Packed, absent, padded
from gpu_kmeans.backends.cpu.launch import Launch, rows_of
from gpu_kmeans.backends.cpu.lazy import LazyKernels
from gpu_kmeans.backends.cpu.library import KernelSet, Library
from gpu_kmeans.backends.cpu.minibatch_arguments import DIRECT_FEATURES, Batch, Members, Running
from gpu_kmeans.backends.device import HOST, HostDevice
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.protocol import Assigner, Backend
from gpu_kmeans.backends.shift_scale import shift_scale_of
from gpu_kmeans.backends.work import assignment_work

DIRECT_CYCLES = 250_000  # up to here, a lone batch is labelled sooner than an assigner is set up (Zen 3)
TYPICAL_STEPS = 32  # a batch counts so many times when kernels are weighed against their loading or compiling


class Absorber:
    """Launches a kernel that takes batches like `block` into the averages of k clusters."""

    def __init__(self, device: HostDevice, library: Library, kernel: str, block: Block, k: int) -> None:
        n_rows, width = block.n_rows, block.n_features
        cycles = n_rows * (2 * block.row_width + 30) + k * (3 * width + n_rows / 8)
        most_threads = min(device.kernel_threads(), max(1, device.spare_bytes / 4 / (4 * n_rows + 16 * width)))
        self._launch = Launch(library, kernel, k, cycles, int(most_threads))
        self._layout = width, block.precision == np.float32, block.spherical
        self._shifts, self._running = np.empty(k), absent(Running)
        self._members = []
        for _ in range(self._launch.n_threads):
            lines = np.zeros((2, padded(width, LANES) + LANES))  # a cache line apart
            members = Members(np.empty(n_rows, np.int32), lines, lines[1] if kernel == "absorb_rows" else None)
            self._members.append((Packed(members),))

    def run(self, rows: Packed, labels: np.ndarray, averages: Averages, costs: np.ndarray | None) -> float:
        """Change `averages` in place, and return the means' squared shift."""
        if not all(map(is_, averages, self._running.group)):  # most steps have the arrays of the one before
            self._running = Packed(Running(*averages, self._shifts, *self._layout))
        self._launch.run((rows, Packed(Batch(labels, len(labels), costs)), self._running), self._members)
        return float(self._shifts.sum())


class KernelBatchSteps(ArrayBatchSteps):
    """Its block has an index of its own, which `over` overwrites, so that one assigner serves every batch."""

    def __init__(
        self,
        backend: Backend,
        library: Library,
        block: Block,
        shift_scale: LazyShiftScale,
        fixed_point: FixedPointScale,
        k: int,
    ) -> None:
        if block.index is not None:
            block = replace(block, index=block.index.copy())
        super().__init__(backend, block, shift_scale, fixed_point, k)
        assert isinstance(backend.device, HostDevice)
        self._library, self._rows = library, rows_of(block)
        self._absorber = Absorber(backend.device, library, "absorb_rows", block, k)
        cycles = block.n_rows * (k + 16) * (block.n_features + 3) / 8
        is_small = block.n_features <= DIRECT_FEATURES and cycles <= DIRECT_CYCLES
        self._direct = Launch(library, "label_directly", 1, cycles, 1) if is_small else None
        self._measured: tuple[np.ndarray, np.ndarray] | None = None  # the labels last found directly, and their squares

    @cached_property
    def _assigner(self) -> Assigner:
        return self.backend.assigner(self.block, self.shift_scale(), self.k, reused=False)  # it keeps no row

    def over(self, block: Block) -> Self:
        if block.values is self.block.values and block.index is not None and self.block.index is not None:
            self.block.index[:] = block.index
            self._direct = None  # over many batches, an assigner pays for its setup
            return self
        return type(self)(self.backend, self._library, block, self.shift_scale, self.fixed_point, self.k)

    def nearest(self, centers: np.ndarray) -> np.ndarray:
        if self._direct is not None:
            labels, squares = np.empty(self.block.n_rows, np.int32), np.empty(self.block.n_rows)
            points = Packed(Centers(np.ascontiguousarray(centers), self.k, None))
            self._direct.run((self._rows, points, Packed(Batch(labels, len(labels), squares))))
            if labels[0] >= 0:
                self._measured = labels, squares
                return labels
        return self._assigner.assign(centers, ONE_SEGMENT)

    def _costs(self, centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if self._measured is not None and labels is self._measured[0]:
            return self.block.metric.costs(self._measured[1].copy())
        return super()._costs(centers, labels)

    def absorb(self, labels: np.ndarray, before: Averages) -> Absorbed:
        squares = np.empty(len(labels))
        shift = self._absorber.run(self._rows, labels, before, squares)
        costs = self.block.metric.costs(squares)
        return Absorbed(before, costs, self._sse(costs), shift)


def batch_steps(
    backend: Backend, block: Block, shift_scale: LazyShiftScale, fixed_point: FixedPointScale, k: int
) -> BatchSteps:
    library = MINIBATCH_KERNELS.get(TYPICAL_STEPS * assignment_work(block.n_rows, block.n_features, 1))
    if library is None:
        return ArrayBatchSteps(backend, block, shift_scale, fixed_point, k)
    return KernelBatchSteps(backend, library, block, shift_scale, fixed_point, k)


def absorb_twice(steps: BatchSteps, centers: np.ndarray) -> list[np.ndarray | float]:
    """For a check: all that a first step and a later one give."""
    averages, results = Averages(centers.copy(), centers[None].copy(), np.zeros(len(centers))), []
    for _ in range(2):
        averages, *figures = steps.absorb(steps.nearest(averages.centers), averages)
        results += [*map(np.copy, averages), *figures]
    return results


def _check(library: Library) -> None:
    random, k = np.random.default_rng(0), 5
    rows = random.normal(size=(150, 21)).astype(np.float32)
    block, backend = Block(np, rows, rows.dtype, np.array([0, 150]), weights=random.random(150)), ArrayBackend(HOST)
    with HOST.activate():
        magnitudes = backend.magnitudes(block)
        shift_scale = partial(shift_scale_of, block, magnitudes.largest, np.asarray)
        arguments = block, shift_scale, FixedPointScale.covering(block, magnitudes, None), k
        expected = absorb_twice(ArrayBatchSteps(backend, *arguments), block.read(slice(k)))
        found = absorb_twice(KernelBatchSteps(backend, library, *arguments), block.read(slice(k)))
    if not all(map(np.array_equal, found, expected)):
        raise RuntimeError(f"the mini-batch step for {library.target.cpu} disagrees with array code")


MINIBATCH_KERNELS = LazyKernels(
    KernelSet(("backends.cpu.minibatch_kernels.absorb_rows", "backends.cpu.minibatch_kernels.label_directly"), _check)
)
