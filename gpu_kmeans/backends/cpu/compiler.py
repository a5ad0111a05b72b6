"""Compile kernels to one object file: `python -m gpu_kmeans.backends.cpu.compiler FILE KERNEL... [--assembly]`.

Numba turns them into LLVM's language, and LLVM optimises all of them once. Loading the result takes no Numba, whose
own cache would cost half a second in every process.
"""

import gc
import pkgutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, get_type_hints

import numba
import numpy as np
from llvmlite import binding
from numba import types

from gpu_kmeans.backends.cpu.arguments import FINISHED, HANDOVER, SLOT_WORDS, STOP, Schedule, field_types
from gpu_kmeans.backends.cpu.cache import write_code
from gpu_kmeans.backends.cpu.memory import fetch_add, peek
from gpu_kmeans.backends.cpu.simd import NOT_INLINED, TARGET, primitive


def _numba_type(group: type) -> Any:
    special = {int: types.int64, float: types.float64, np.dtype(bool): types.CPointer(types.uint8)}
    fields = [special.get(kind) or types.CPointer(numba.from_dtype(kind)) for kind in field_types(group)]
    return types.BaseTuple.from_types(fields, group)


def _entry_point(kernel: Any) -> Any:
    """A C function that takes a `Schedule` and the kernel's tuples end to end, and runs the kernel on tasks."""
    groups = list(get_type_hints(kernel.py_func).values())[1:-1]
    layout = types.Tuple([_numba_type(Schedule), types.Tuple(list(map(_numba_type, groups)))])

    @primitive
    def unpack(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.load(builder.bitcast(values[0], context.get_value_type(layout).as_pointer()), align=1)

        return layout(address), generate

    def run(address: Any) -> None:
        schedule, arguments = unpack(address)
        quota, n_threads = schedule.quota, schedule.n_threads
        for turn in range(n_threads):
            owner = (schedule.thread + turn) % n_threads
            taken = schedule.control + (1 + owner) * SLOT_WORDS
            start, stop = owner * schedule.n_tasks // n_threads, (owner + 1) * schedule.n_tasks // n_threads
            while start + peek(taken) < stop:
                if quota == 0 or peek(schedule.control + STOP):
                    return
                quota -= 1
                first = start + fetch_add(taken, schedule.batch)
                for task in range(first, min(first + schedule.batch, stop)):
                    kernel(task, *arguments)
        schedule.control[FINISHED] = 1

    return numba.cfunc(types.void(types.voidptr), error_model="numpy")(run)


def _plain_entry_point(function: Any) -> Any:
    """A C function that takes a pointer to int64 and then integers."""
    integers = [types.int64] * (HANDOVER[function.__name__] - 1)
    return numba.cfunc(types.void(types.CPointer(types.int64), *integers), error_model="numpy")(function.py_func)


def _find(path: str) -> Any:
    """The function at a path within the package. Its module is imported."""
    module, _, name = path.rpartition(".")
    return pkgutil.resolve_name(f"gpu_kmeans.{module}:{name}")


def _translate(path: str) -> tuple[str, str]:
    """One function in LLVM's language, and the name of its entry point there."""
    function = _find(path)
    entry = _plain_entry_point(function) if function.__name__ in HANDOVER else _entry_point(function)
    return entry.inspect_llvm(), entry.native_name


def optimized_module(machine: Any, kernels: list[str]) -> Any:
    """An entry point for each kernel, under its name."""
    paths = [*kernels, *(f"backends.cpu.handover.{name}" for name in HANDOVER)]
    names = [_find(path).__name__ for path in paths]
    try:
        with ProcessPoolExecutor(2, initializer=gc.disable) as pool:  # the sweep takes as long as all the others
            translations = list(pool.map(_translate, paths))
    except (OSError, NotImplementedError):  # some containers have no semaphores
        translations = list(map(_translate, paths))
    module = binding.parse_assembly("")
    for name, (text, entry) in zip(names, translations, strict=True):
        part = binding.parse_assembly(text)
        part.triple, part.data_layout = machine.triple, str(machine.target_data)
        for value in (*part.functions, *part.global_variables):
            if not value.is_declaration:
                value.linkage = "internal"
        part.get_function(entry).linkage = "external"
        part.get_function(entry).name = name
        module.link_in(part)
    for function in module.functions:
        if not function.is_declaration and function.name not in names:
            apart = any(f"{len(name)}{name}B" in function.name for name in NOT_INLINED)  # as Numba mangles them
            function.add_function_attribute("noinline" if apart else "alwaysinline")
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False  # the vectors are explicit
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


def target_machine() -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    options = {"cpu": TARGET.cpu, "features": TARGET.features, "opt": 3, "reloc": "pic", "codemodel": "small"}
    return binding.Target.from_triple(TARGET.triple).create_target_machine(**options)


if __name__ == "__main__":
    gc.disable()  # it would take a tenth of the time
    machine = target_machine()
    code = optimized_module(machine, [name for name in sys.argv[2:] if name != "--assembly"])
    if "--assembly" in sys.argv:
        Path(sys.argv[1]).write_text(machine.emit_assembly(code))
    else:
        write_code(Path(sys.argv[1]), machine.emit_object(code))
