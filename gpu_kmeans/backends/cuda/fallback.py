"""Array code takes over from the kernels once one of them has failed, even in the middle of a fit."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.cuda.launch import KernelError
from gpu_kmeans.backends.protocol import Assigner

Result = TypeVar("Result")


class KernelStatus:
    """Whether a device's kernels have failed. All copies of its backend share one."""

    def __init__(self, on_failure: Callable[[KernelError], None]) -> None:
        self.failed = False
        self._on_failure = on_failure

    def fail(self, error: KernelError) -> None:
        if not self.failed:
            self.failed = True
            self._on_failure(error)

    def attempt(self, kernels: Callable[[], Result], array_code: Callable[[], Result]) -> Result:
        """The result of `kernels`, or of `array_code` if they fail now or have failed before."""
        if not self.failed:
            try:
                return kernels()
            except KernelError as error:
                self.fail(error)
        return array_code()


class FallbackAssigner:
    """A `fused` assigner, replaced by one of `make_spare` when the kernels fail."""

    def __init__(self, status: KernelStatus, fused: Assigner, make_spare: Callable[[], Assigner]) -> None:
        self._status, self._make_spare = status, make_spare
        self.fused: Assigner | None = fused
        self._spare: Assigner | None = None

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        return self._status.attempt(
            partial(self._on_kernels, centers, active), partial(self._on_spare, centers, active)
        )

    def _on_kernels(self, centers: Array, active: np.ndarray) -> Array:
        assert self.fused is not None
        return self.fused.assign(centers, active)

    def _on_spare(self, centers: Array, active: np.ndarray) -> Array:
        if self._spare is None:
            self.fused = None  # frees its memory first
            self._spare = self._make_spare()
            active = np.ones_like(active)  # it has no labels yet for the segments that have stopped
        return self._spare.assign(centers, active)
