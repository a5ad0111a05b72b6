"""Each variant of the CPU kernels compiles to its own instructions, and those that can run here give the same bits.

It takes over a minute, so it runs only when named: `python -m pytest tests/processors`.
"""

import platform
import re

import pytest

from benchmarks.kernel_sets import other_kernel_sets
from gpu_kmeans.backends.cpu.cache import read_code
from gpu_kmeans.backends.cpu.check_rows import FILTERS
from gpu_kmeans.backends.cpu.library import Library, compile_kernels
from gpu_kmeans.backends.cpu.select import LLOYD_KERNELS, selector
from gpu_kmeans.backends.cpu.self_check import check_kernels
from gpu_kmeans.backends.cpu.target import Target, current_target
from tests.backends.cpu.cases import KINDS, assert_same, in_array_code, random_fit, starting_with

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="Numba is given the names of x86 processors")

X86 = "x86_64-unknown-linux-gnu"
AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"
# Each target, and instructions that its hot loops must have, for where it cannot run.
VARIANTS = {
    "portable": (Target(X86, "generic", ""), []),
    "avx2": (Target(X86, "haswell", AVX2), ["vpmaddwd.*ymm", "vpmaddubsw.*ymm", "vfmadd.*ymm"]),
    "avx2 on the tile of avx512": (Target(X86, "haswell", AVX2, forced_tile_rows=64), ["vpmaddwd.*ymm"]),
    "avx-vnni": (Target(X86, "alderlake", f"{AVX2},+avxvnni"), ["vpdpbusd.*ymm"]),
    "avx512": (Target(X86, "skylake-avx512", AVX512), ["vpmaddwd.*zmm", "vpmaddubsw.*zmm"]),
    "avx512-vnni": (Target(X86, "cascadelake", f"{AVX512},+avx512vnni"), ["vpdpbusd.*zmm", "vfmadd.*zmm"]),
    "arm": (Target("aarch64-unknown-linux-gnu", "generic", ""), [r"fmla\s+v", r"sm(ull|lal)2?\s+v"]),
}


def runs_here(target):
    host = current_target()
    return target.triple == host.triple and all(host.has(name[1:]) for name in target.features.split(",") if name)


@pytest.mark.parametrize("name", VARIANTS)
def test_variant(name, monkeypatch, tmp_path):
    target, instructions = VARIANTS[name]
    if not runs_here(target):
        compile_kernels(target, LLOYD_KERNELS, tmp_path / "code", "--assembly")
        assembly = (tmp_path / "code").read_text()
        assert [each for each in instructions if not re.search(each, assembly)] == []
        return
    compile_kernels(target, LLOYD_KERNELS, tmp_path / "code")
    library = Library(target, LLOYD_KERNELS, read_code(tmp_path / "code"))
    check_kernels(library)
    monkeypatch.setattr(selector.loader, "library", library)
    for data in KINDS:
        for seed in range(4, 7):
            fit = random_fit(data, seed)
            expected = in_array_code(fit)
            for kind in FILTERS.values():
                with starting_with(kind):
                    assert_same(fit(), expected)


@pytest.mark.parametrize("name", ["portable", "avx2 on the tile of avx512", "avx512-vnni", "arm"])
def test_the_other_sets_compile_and_pass_their_checks(name, tmp_path):
    target, sets = VARIANTS[name][0], [each.kernel_set for each in other_kernel_sets()]
    assert sets
    kernels = sorted({kernel for each in sets for kernel in each.kernels})
    compile_kernels(target, kernels, tmp_path / "code")
    code = read_code(tmp_path / "code")
    assert code
    if runs_here(target):
        library = Library(target, kernels, code)
        for each in sets:
            each.check(library)


def test_numba_s_variables_name_the_target(monkeypatch):
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    assert current_target().name == "portable vectors"
    monkeypatch.setenv("NUMBA_CPU_FEATURES", f"{AVX512},+avx512vnni")
    assert (current_target().name, current_target().tile_rows) == ("AVX-512 with VNNI", 64)
