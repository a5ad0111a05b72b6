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

# An address, perhaps a predicate, the operation, and its operands.
INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+\s+)?([\w.]+)(.*?);")


class MachineCode(NamedTuple):
    registers: int  # of a thread
    spilled_bytes: int  # of a thread
    resident_warps: int  # on a multiprocessor
    loops: list[list[str]]  # the operations in each loop, the shortest loop first

    def innermost_loop(self, operation):
        """The shortest loop with an operation that matches this pattern, or None."""
        return next((loop for loop in self.loops if count(loop, operation)), None)


def count(loop, operation):
    return sum(re.match(operation, each) is not None for each in loop)


def read_machine_code(kernel):
    """Of a `CompiledKernel`, by the cuobjdump that comes with Triton."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", file.name]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack = (int(re.search(rf"{name}:(\d+)", listing)[1]) for name in ("REG", "STACK"))
    return MachineCode(registers, stack, _resident_warps(registers, kernel.metadata), _loops(listing))


def _resident_warps(registers, metadata):
    warp_registers = WARP * triton.cdiv(registers, REGISTER_GRAIN) * REGISTER_GRAIN
    warps = min(MOST_WARPS, SCHEDULERS * (REGISTERS_PER_SCHEDULER // warp_registers))
    programs = min(
        MOST_PROGRAMS, warps // metadata.num_warps, SHARED_BYTES // (metadata.shared + RESERVED_SHARED_BYTES)
    )
    return programs * metadata.num_warps


def _loops(listing):
    """A branch backwards closes a loop."""
    code = [(int(address, 16), operation, operands) for address, operation, operands in INSTRUCTION.findall(listing)]
    loops = []
    for end, operation, operands in code:
        if operation.startswith("BRA") and (start := int(operands.split("0x")[-1], 16)) < end:
            loops.append([each for address, each, _ in code if start <= address <= end])
    return sorted(loops, key=len)
