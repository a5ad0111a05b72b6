"""When the kernels are compiled, where they are kept, and what happens without them."""

import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpu_kmeans import KMeans
from gpu_kmeans.backends import caches, select
from gpu_kmeans.backends.cpu import library
from gpu_kmeans.backends.cpu.assigner import KernelAssigner
from gpu_kmeans.backends.cpu.backend import NumbaBackend
from gpu_kmeans.backends.cpu.cache import cache_paths, read_code, write_code
from gpu_kmeans.backends.cpu.lazy import LARGE_WORK, LOADING_WORK
from gpu_kmeans.backends.cpu.select import LLOYD_KERNELS, CpuSelector, selector
from gpu_kmeans.backends.cpu.target import current_target
from tests.conftest import fresh_selection
from tests.oracle import assert_exact, blobs


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """An empty cache, and a compiler that answers at once. Lists the threads that called it."""
    code, callers = read_code(cache_paths(current_target(), LLOYD_KERNELS)[-1]), []
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        library,
        "compile_kernels",
        lambda _, __, path: callers.append(threading.current_thread()) or write_code(path, code),
    )
    return callers


def has_kernels(backend):
    return isinstance(backend, NumbaBackend)


def test_a_large_job_compiles_once_for_all_processes(compilations):
    assert has_kernels(CpuSelector().select(LARGE_WORK))
    assert has_kernels(CpuSelector().select(LARGE_WORK))
    assert has_kernels(CpuSelector().select(LOADING_WORK))
    assert compilations == [threading.current_thread()]


def test_small_jobs_never_wait_and_many_compile_in_the_background(compilations):
    process = CpuSelector()
    assert not has_kernels(process.select(LOADING_WORK))
    assert not compilations
    process.select(LARGE_WORK - 1)
    process.loader._background.join()
    assert compilations == [process.loader._background]
    assert has_kernels(process.select(0))


def test_the_example_loads_no_compiler(tmp_path):
    program = "import sys, gpu_kmeans as g, gpu_kmeans.example as e; e.write_example('e.csv'); g.segment('e.csv', 4)"
    check = "; assert 'numba' not in sys.modules"
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program + check], cwd=tmp_path, env=variables, check=True)
    assert os.listdir(tmp_path) == ["e.csv"]


def test_a_damaged_cache_is_compiled_anew(compilations):
    CpuSelector().select(LARGE_WORK)
    path = cache_paths(current_target(), LLOYD_KERNELS)[-1]
    path.write_bytes(path.read_bytes()[:-9])
    assert has_kernels(CpuSelector().select(LARGE_WORK))
    assert len(compilations) == 2


def test_with_a_read_only_home_the_cache_lasts_in_a_private_folder(compilations, monkeypatch, tmp_path):
    (tmp_path / "home").touch()  # not even root can make a folder in a file
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(caches.tempfile, "tempdir", str(tmp_path))
    for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert has_kernels(CpuSelector().select(LARGE_WORK))
    assert has_kernels(CpuSelector().select(LARGE_WORK))
    assert len(compilations) == 1


def test_a_filled_cache_that_cannot_be_written_is_read(compilations, monkeypatch):
    CpuSelector().select(LARGE_WORK)
    monkeypatch.setattr(caches, "_can_write", lambda _: False)
    assert has_kernels(CpuSelector().select(LARGE_WORK))
    assert len(compilations) == 1


def test_workers_that_start_together_compile_once(compilations):
    with ThreadPoolExecutor(4) as workers:
        assert all(workers.map(lambda _: has_kernels(CpuSelector().select(LARGE_WORK)), range(4)))
    assert len(compilations) == 1


def fit_warns_once(monkeypatch, cause):
    monkeypatch.setattr(select, "selector", CpuSelector())
    X = blobs(LARGE_WORK // (20 * 100) + 1, 12, 9)
    with fresh_selection(), warnings.catch_warnings(record=True, action="always") as caught:
        assert_exact(KMeans(100, init=X[:100], max_iter=2, device="cpu").fit(X), X)
        info = select.describe_backend("cpu")
    assert [each.category for each in caught] == [select.SlowPathWarning]
    assert cause in str(caught[0].message)
    assert info.kernels == "array code"
    assert cause in info.reason


def test_a_broken_numba_gives_one_warning_and_array_code(monkeypatch, tmp_path):
    (tmp_path / "numba.py").write_text("raise ImportError('Numba needs another NumPy')")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path, tmp_path])  # people add Paths too
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    fit_warns_once(monkeypatch, "Numba needs another NumPy")


def test_numba_s_switch_turns_the_kernels_off(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    fit_warns_once(monkeypatch, "NUMBA_DISABLE_JIT is set")


def test_kernels_that_give_a_wrong_label_are_neither_used_nor_kept(compilations, monkeypatch):
    def spoiled(assigner, *arguments):
        sweep(assigner, *arguments)
        assigner.labels[0] ^= 1

    sweep = KernelAssigner.sweep
    monkeypatch.setattr(KernelAssigner, "sweep", spoiled)
    monkeypatch.setattr(KernelAssigner, "runs_on_spans", property(lambda _: False, lambda *_: None), raising=False)
    fit_warns_once(monkeypatch, "disagrees with array code")
    assert not cache_paths(current_target(), LLOYD_KERNELS)[-1].exists()


def test_info_names_the_vectors():
    assert select.describe_backend("cpu").kernels == f"Numba vector kernels ({selector.loader.library.target.name})"
