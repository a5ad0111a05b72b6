"""Generated data sets for the benchmarks.

`noise` is one Gaussian, with no structure to exploit. `mix` and `blobs` are mixtures of k/2 Gaussians of uneven
sizes, overlapping and well separated respectively, whose column j is scaled by 1/sqrt(j), as embeddings are after PCA.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

_COMPONENT_SPREAD = {"mix": 1.0, "blobs": 6.0}
_VALUES_AT_ONCE = 2**24


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str
    rows: int
    columns: int
    clusters: int
    dtype: str = "float32"

    def __str__(self) -> str:
        return f"{self.name}: {self.kind}, {self.rows:,} x {self.columns}, k={self.clusters}, {self.dtype}"

    def generate(self, xp: Any = np, seed: int = 0) -> Any:
        """The rows, made by NumPy or by CuPy. The two draw different values from the same distribution."""
        random = xp.random.default_rng(seed)
        dtype = np.dtype(self.dtype)
        X = random.standard_normal((self.rows, self.columns), dtype=dtype)
        if self.kind == "noise":
            return X
        components = max(4, self.clusters // 2)
        means = random.standard_normal((components, self.columns), dtype=dtype) * _COMPONENT_SPREAD[self.kind]
        column_scales = 1 / xp.sqrt(xp.arange(1, self.columns + 1, dtype=dtype))
        step = _VALUES_AT_ONCE // self.columns
        for start in range(0, self.rows, step):
            part = X[start : start + step]
            # Squaring the uniform draw makes the first components the largest.
            part += means[(components * random.random(len(part)) ** 2).astype(np.int32)]
            part *= column_scales
        return X


GPU_WORKLOADS = [
    Workload("A", "mix", 20_000_000, 3, 16),
    Workload("B", "mix", 10_000_000, 16, 64),
    Workload("C", "mix", 4_000_000, 64, 256),
    Workload("D", "mix", 1_000_000, 128, 1024),
    Workload("E", "noise", 1_000_000, 128, 1024),
    Workload("F", "blobs", 1_000_000, 128, 1024),
    Workload("G", "mix", 4_000_000, 128, 16384),
    Workload("H", "mix", 1_000_000, 768, 4096),
    Workload("I", "mix", 10_000, 8, 8),
]
CPU_WORKLOADS = [
    Workload("cpu1", "mix", 10_000, 8, 8),
    Workload("cpu2", "mix", 10_000, 17, 31, "float64"),
    Workload("cpu3", "mix", 100_000, 2, 100, "float64"),
    Workload("cpu4", "mix", 1_000_000, 3, 16),
    Workload("cpu5", "mix", 500_000, 7, 5, "float64"),
    Workload("cpu6", "mix", 300_000, 16, 64),
    Workload("cpu7", "blobs", 100_000, 33, 101, "float64"),
    Workload("cpu8", "noise", 50_000, 128, 257),
    Workload("cpu9", "mix", 50_000, 64, 1000),
    Workload("cpu10", "mix", 20_000, 769, 50),
]
WORKLOADS = {workload.name: workload for workload in GPU_WORKLOADS + CPU_WORKLOADS}
