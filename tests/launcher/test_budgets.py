"""What a fit of each benchmark workload costs on an H100, as far as a trace and the compiler's output can tell.

The limits are the worse of what Triton 3.6 and 3.9 give, with about 5% of room for instructions.
"""

import math
from typing import NamedTuple

import pytest

from benchmarks.workloads import WORKLOADS
from tests.launcher.machine_code import instructions_per_score, resources_of
from tests.launcher.tracing import trace_fit


class Host(NamedTuple):
    """Of a whole fit of 20 iterations, each of which makes one copy and waits for it."""

    launches: int
    copies: int
    copied_bytes: int
    waits: int


class Code(NamedTuple):
    resident_warps: int  # at least
    instructions: float = math.inf  # a score
    spilled_bytes: int = 0


# E and F have the shape of D, and so its kernels and its trace.
HOST = {
    "A": Host(145, 38, 1_260_000, 29),
    "B": Host(254, 40, 700_000, 30),
    "C": Host(266, 40, 540_000, 30),
    "D": Host(288, 40, 330_000, 30),
    "G": Host(296, 40, 1_120_000, 30),
    "H": Host(294, 40, 710_000, 30),
    "I": Host(79, 36, 7_000, 27),
}
HELD = {"tier 1": Code(16, 7.5), "check_hot": Code(16, 7.1), "tier 2": Code(8, 12.0, 16), "move_rows": Code(16)}
CODE = {
    "A": {"nearest_direct": Code(24, 12.7), "multiply_one_hot": Code(20), "move_rows": Code(16, spilled_bytes=8)},
    "B": {"tier 1": Code(20, 20.4), "tier 2": Code(12, 27.1), "multiply_one_hot": Code(12), "move_rows": Code(12)},
    "C": {"tier 1": Code(16, 6.5), "tier 2": Code(8, 10.0), "add_sorted_moves": Code(12), "move_rows": Code(12)},
    "D": HELD,
    "G": HELD,
    "H": {
        "tier 1": Code(8, 11.9, 16),
        "check_hot": Code(8, 11.5, 8),
        "tier 2": Code(8, 131, 576),
        "settle_rows": Code(8, spilled_bytes=24),
    },
    "I": {"nearest_direct": Code(24, 24.7)},
}
ANY_OTHER = Code(8, spilled_bytes=16)  # Triton 3.6 spills a word or two in some small kernels


@pytest.mark.parametrize("name", HOST)
def test_a_fit_stays_within_its_budget(driver, name):
    trace = trace_fit(driver, WORKLOADS[name])
    host = Host(*trace[: len(Host._fields)])
    excess = [host] if any(found > limit for found, limit in zip(host, HOST[name], strict=True)) else []
    assert CODE[name].keys() <= trace.kernels.keys()
    for role, kernel in trace.kernels.items():
        limit, resources = CODE[name].get(role, ANY_OTHER), resources_of(kernel.compiled)
        instructions = instructions_per_score(*kernel) if math.isfinite(limit.instructions) else 0
        found = Code(resources.resident_warps, instructions, resources.spilled_bytes)
        is_larger = found.instructions > limit.instructions or found.spilled_bytes > limit.spilled_bytes
        if is_larger or found.resident_warps < limit.resident_warps:
            excess.append((role, found))
    assert not excess, str(excess)


def test_every_workload_has_the_shape_of_one_with_a_budget():
    assert {WORKLOADS[name].shape for name in "ABCDEFGHI"} == {WORKLOADS[name].shape for name in HOST}
