import json

import numpy as np
import pytest

from gpu_kmeans import KMeans, diagnostics
from gpu_kmeans.backends.select import describe_backend
from gpu_kmeans.datasets import placement, streamed
from tests import fake_cupy
from tests.conftest import CUPY_DEVICES, GPU_KERNELS, fresh_selection, running_on


@pytest.fixture(autouse=True)
def small(monkeypatch, tmp_path):
    sizes = {"SHAPES": [(160, 3, 4), (160, 8, 4)], "ITERATIONS": 2, "SAMPLE_ROWS": 40, "TIE_ROWS": 30}
    for name, value in (sizes | {"STREAMED_ROWS": 150}).items():
        monkeypatch.setattr(diagnostics, name, value)
    monkeypatch.setattr(placement, "LEAST_WINDOW_BYTES", 2048)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))


def failures(result):
    return {check["name"]: check["detail"] for check in json.loads(result.out)["checks"] if not check["passed"]}


@pytest.mark.parametrize("device", ["cpu-kernels", *CUPY_DEVICES, GPU_KERNELS], indirect=True)
def test_a_sound_machine_passes_and_is_described(run, device, monkeypatch):
    passes, assign = [], streamed.StreamedLloydState.assign
    monkeypatch.setattr(streamed.StreamedLloydState, "assign", lambda *args: passes.append(assign(*args)))
    result, info = run(f"check --device {device}"), describe_backend(device)
    assert (result.status, result.err) == (0, "")
    for expected in (info.kernels, info.device, f"numpy {np.__version__}", "2 iterations in", "All 10 checks passed"):
        assert expected in result.out
    assert passes


@pytest.mark.parametrize(
    ("attribute", "spoil", "complaint"),
    [
        ("labels_", lambda labels: np.roll(labels, 1), "name no nearest centre"),
        ("inertia_", lambda sse: sse * 1.00001, "the SSE is given as"),
        ("inertia_", lambda sse: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_wrong_results_are_named_and_the_other_checks_still_run(run, monkeypatch, attribute, spoil, complaint):
    fit = KMeans.fit

    def spoilt(self, X):
        setattr(self, attribute, spoil(getattr(fit(self, X), attribute)))
        return self

    monkeypatch.setattr(KMeans, "fit", spoilt)
    result = run("check --device cpu --json")
    assert result.status == 1
    assert complaint in failures(result)["Fit 20 x 3, k=4"]
    assert not any("ties" in name for name in failures(result))


def test_a_card_that_is_right_only_by_falling_back_fails(run, monkeypatch, tmp_path):
    pytest.importorskip("triton")
    from gpu_kmeans.backends.cuda import self_check

    def fail(*_):
        raise self_check.WrongResultError("9 of 70 test rows got a wrong label")

    (tmp_path / "gpu_kmeans_checks").mkdir()
    with running_on("fake-kernels"), monkeypatch.context() as patch:
        patch.setattr(self_check, "check_variant", fail)
        result = run("check")
    (line,) = (line for line in result.out.splitlines() if line.startswith("FAILED"))
    assert "9 of 70 test rows" in line
    assert (result.status, "Simulated GPU" in result.out, "bug report" in result.out) == (1, True, True)
    assert not (tmp_path / "gpu_kmeans_checks").exists(), "earlier passes do not count"


def test_a_gpu_that_was_asked_for_and_cannot_start_fails(run):
    with fresh_selection(), fake_cupy.install(driver=False):
        assert "NVIDIA driver" in failures(run("check --device cuda --json"))["Start the device"]
