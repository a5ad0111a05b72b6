"""What a compiled kernel's machine code says about its speed on an H100: resources, occupancy and loops."""

import re
import subprocess
import tempfile
from typing import NamedTuple

import triton

# Of one multiprocessor of sm_90, from the CUDA C++ Programming Guide.
MOST_WARPS, MOST_PROGRAMS, SHARED_BYTES = 64, 32, 228 * 1024
SCHEDULERS, REGISTERS_PER_SCHEDULER = 4, 16_384
REGISTER_GRAIN, RESERVED_SHARED_BYTES, WARP = 8, 1024, 32

PRODUCT = "HG?MMA"  # on the tensor cores
# An address, perhaps a predicate, the operation, and its operands.
INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+\s+)?([\w.]+)(.*?);")


class Resources(NamedTuple):
    registers: int  # of a thread
    spilled_bytes: int  # of a thread
    resident_warps: int  # on a multiprocessor


def resources_of(compiled):
    usage = _dump(compiled, "-res-usage")
    registers, stack = (int(re.search(rf"{name}:(\d+)", usage)[1]) for name in ("REG", "STACK"))
    return Resources(registers, stack, _resident_warps(registers, compiled.metadata))


def loops_of(compiled):
    """The operations in each loop, the shortest loop first. A branch backwards closes a loop."""
    code = [(int(address, 16), *rest) for address, *rest in INSTRUCTION.findall(_dump(compiled, "-sass"))]
    loops = []
    for end, operation, operands in code:
        if operation.startswith("BRA") and (start := int(operands.split("0x")[-1], 16)) < end:
            loops.append([each for address, each, _ in code if start <= address <= end])
    return sorted(loops, key=len)


def count(loop, pattern):
    return sum(re.match(pattern, operation) is not None for operation in loop)


def instructions_per_score(compiled, constants):
    """What one thread issues in the loop over centres, for each pair of a row and a centre."""
    loops = loops_of(compiled)
    if compiled.name == "nearest_direct":
        # The unrolled loop has the most multiply-adds of those in float32, and a score takes one for each column.
        loop = max((each for each in loops if not count(each, "DFMA")), key=lambda each: count(each, "FFMA"))
        return len(loop) * constants["D"] / count(loop, "FFMA")
    nest = [len(loop) for loop in loops if count(loop, PRODUCT)]
    issued = nest[0]
    if len(nest) == 3:  # over columns, centres and rows: the first has not been unrolled
        issued = nest[1] + (triton.cdiv(constants["D"], constants["COLUMNS"]) - 1) * nest[0]
    return issued * WARP * compiled.metadata.num_warps / (constants["ROWS"] * constants["SLOTS"])


def _dump(compiled, option):
    """By the cuobjdump that comes with Triton."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, option, file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _resident_warps(registers, metadata):
    warp_registers = WARP * triton.cdiv(registers, REGISTER_GRAIN) * REGISTER_GRAIN
    warps = min(MOST_WARPS, SCHEDULERS * (REGISTERS_PER_SCHEDULER // warp_registers))
    programs = min(
        MOST_PROGRAMS, warps // metadata.num_warps, SHARED_BYTES // (metadata.shared + RESERVED_SHARED_BYTES)
    )
    return programs * metadata.num_warps
