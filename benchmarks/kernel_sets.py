"""The sets of CPU kernels beside Lloyd's. Small jobs never wait for them, so a benchmark has to."""

from importlib import import_module
from pathlib import Path

import gpu_kmeans
from gpu_kmeans.backends.cpu.lazy import LARGE_WORK, LazyKernels

PACKAGE = Path(gpu_kmeans.__file__).parent


def other_kernel_sets() -> list[LazyKernels]:
    sources = [path for path in PACKAGE.rglob("*.py") if "= LazyKernels(" in path.read_text(encoding="utf-8")]
    names = [".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in sources]
    return list({value for name in names for value in vars(import_module(name)).values() if type(value) is LazyKernels})


def compile_all() -> None:
    for kernels in other_kernel_sets():
        kernels.get(LARGE_WORK)
