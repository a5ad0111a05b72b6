"""The processor that the kernels are compiled for."""

import json
import os
from dataclasses import dataclass
from functools import cached_property

TARGET_VARIABLE = "GPU_KMEANS_TARGET"


@dataclass(frozen=True)
class Target:
    """In LLVM's terms, such as "x86_64-unknown-linux-gnu", "znver3" and "+avx2,+fma"."""

    triple: str
    cpu: str
    features: str
    forced_tile_rows: int = 0  # so that AVX-512's tile can be tested without AVX-512

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @cached_property
    def register_lanes(self) -> int:
        """32-bit lanes in a vector register."""
        return 16 if self.has("avx512bw") else 8 if self.has("avx2") else 4

    @cached_property
    def tile_rows(self) -> int:
        """Rows that are scored at once. Their sums for four centres fill half of the registers."""
        return self.forced_tile_rows or (64 if self.register_lanes == 16 else 16)

    @cached_property
    def has_vnni(self) -> bool:
        """Whether one instruction adds products of bytes to int32 sums."""
        return self.has({16: "avx512vnni", 8: "avxvnni"}.get(self.register_lanes, "none"))

    @cached_property
    def has_int16_sums(self) -> bool:
        """Whether products of bytes are quick only if they are summed in int16."""
        return self.register_lanes > 4 and not self.has_vnni

    @cached_property
    def name(self) -> str:
        vectors = {16: "AVX-512", 8: "AVX2", 4: "portable vectors"}[self.register_lanes]
        return f"{vectors} with VNNI" if self.has_vnni else vectors


def current_target() -> Target:
    """This processor, unless Numba's variables name another. The compiler's process is told its target in full."""
    if given := os.environ.get(TARGET_VARIABLE):
        return Target(*json.loads(given))
    from llvmlite import binding

    cpu = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
    features = "" if cpu == "generic" else binding.get_host_cpu_features().flatten()
    return Target(binding.get_process_triple(), cpu, os.environ.get("NUMBA_CPU_FEATURES", features))
