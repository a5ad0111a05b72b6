"""The benchmark runs, compares like with like, and its judges can tell right from wrong."""

import contextlib
import io
import os
import sys
import types
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from scipy.sparse import csr_matrix

from benchmarks import chart, contenders, embed
from benchmarks.__main__ import main
from benchmarks.audit import audit, sparse_sse
from benchmarks.cases import Bench, Case, Entry, measure
from benchmarks.report import markdown
from benchmarks.results import Measurement, Results, Row, Table, Targets
from benchmarks.roofline import Roofline
from benchmarks.sections import GPU_ONLY, SECTIONS, commands, startup
from benchmarks.workloads import AWKWARD, Workload, tied
from gpu_kmeans.backends.select import import_cupy

SAME_ARITHMETIC = {"lloyd", "lloyd100", "many", "inputs"}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A quick run's tables. What would be a new process runs in this one, which saves a second of imports each."""

    def run_here(program, folder, **variables):
        with (
            contextlib.chdir(folder),
            contextlib.redirect_stdout(io.StringIO()) as printed,
            mock.patch.dict(os.environ, variables),
        ):
            try:
                exec(program, {})
            except SystemExit as stop:
                if stop.code:
                    raise
        return printed.getvalue(), None

    def run(*arguments):
        main([*arguments, "--quick", "--json", str(tmp_path / "results.json")])
        return Results.load(tmp_path / "results.json").tables

    monkeypatch.setattr(commands, "run_python", run_here)
    return run


def test_the_audit_counts_wrong_labels_but_not_ties():
    X = 1000 + np.array([[0], [1], [2], [4]], np.float32)
    centers = X[[0, 3]]
    assert audit(np, X, centers, np.array([0, 0, 0, 1])) == (5, 0)
    assert audit(np, X, centers, np.array([0, 1, 1, 1])) == (13, 1)
    assert audit(np, X, centers, np.array([0, 0, 0, 1]), np.array([1, 2, 3, 4])) == (14, 0)


def test_the_sparse_sse_counts_the_missing_values():
    assert sparse_sse(csr_matrix([[0, 3], [0, 0], [1, 0]]), np.array([[1, 1], [0, 2]]), np.array([0, 1, 0])) == 10


@pytest.mark.parametrize("kind", ["mix", "noise", "blobs"])
def test_workloads_are_repeatable(kind):
    workload = Workload("small", kind, 50, 3, 4, "float64")
    X = workload.generate()
    assert (X.shape, X.dtype) == ((50, 3), np.float64)
    np.testing.assert_array_equal(X, workload.generate())


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_rows_have_the_usual_shape_and_type(name):
    usual = Workload("", "mix", 300, 3, 4).generate()
    X = AWKWARD[name](usual, 4, np.random.default_rng(0))
    assert (X.shape, X.dtype) == (usual.shape, usual.dtype)


@pytest.mark.parametrize("k", [4, 5])
def test_every_tied_row_has_two_nearest_centres(k):
    X, centers = tied(Workload("", "mix", 300, 3, k).generate(), k)
    nearest, second, *_ = np.sort(((X[:, None] - centers) ** 2).sum(axis=2)).T
    np.testing.assert_array_equal(nearest, second)


@pytest.mark.parametrize("section", [name for name in SECTIONS if name not in GPU_ONLY])
def test_each_section_on_the_cpu(section, run, capsys):
    (table,) = run(section, "--device", "cpu")
    assert markdown(table) in capsys.readouterr().out
    for row in table.rows:
        assert not row.failures
        assert not row.ours.mean("wrong")
        assert None not in row.checks().values()
        if section in SAME_ARITHMETIC and "sse" in row.ours.figures:
            assert row.sse_ratio == pytest.approx(1, rel=1e-3)
        if section == "bisecting":
            assert 0.5 < row.sse_ratio < 2
    if section == "choosing":
        assert table.rows[-1].ours.figures["suggested"] == ["3"]


@pytest.mark.parametrize("device", ["fake-arrays"], indirect=True)
@pytest.mark.parametrize(
    ("section", "only"),
    [
        *((name, "I:") for name in ("lloyd", "lloyd100", "float16", "float64", "upload", "predict")),
        *((name, "") for name in ("bisecting", "queries", "many", "inputs", "real", "startup")),
        ("seeded", "blobs"),
        ("seeding", "D:"),
        ("minibatch", "x 2,"),
        ("choosing", "blobs"),
        ("sparse", "iterations"),
        ("awkward", "tied"),
    ],
)
def test_each_section_on_a_device(section, only, device, run, monkeypatch):
    for peer in (contenders.FLASHLIB, contenders.FLASH_KMEANS):  # which cannot read fake arrays
        monkeypatch.setitem(sys.modules, peer.module, None)
    (table,) = run(section, "--only", only, "--device", device)
    for row in table.rows:
        assert not row.failures
        assert not row.ours.mean("wrong")
        assert row.ours.peak_bytes or section == "startup"
        assert row.peers or not row.targets.speedup or row.checks()[f"{row.targets.speedup:g}x"] is None


def test_embeddings_join_the_real_data(run, tmp_path):
    np.save(tmp_path / "vectors.npy", Workload("", "mix", 50, 6, 4).generate())
    (table,) = run("real", "--only=sentences", "--device=cpu", "--cpu-time", f"--embeddings={tmp_path}/vectors.npy")
    assert len(table.rows) == 3
    assert all("50 x 6" in row.case for row in table.rows)


def test_sentences_come_from_docstrings(tmp_path):
    (tmp_path / "a.py").write_text('"""Title\n\nOne two three four. Five six\n  seven eight."""\nx = "no no no no"')
    (tmp_path / "b.py").write_text('def f():\n    """One two three four."""')
    (tmp_path / "broken.py").write_text("def")
    assert sorted(embed.sentences(tmp_path, 10)) == ["Five six seven eight.", "One two three four."]


def test_a_new_process_gets_the_variables_and_its_failure_is_not_timed(tmp_path):
    printed, peak = commands.run_python("import os, benchmarks; print(os.environ['WORD'])", tmp_path, WORD="here")
    assert printed == "here\n"
    assert sys.platform != "linux" or peak > 10**6
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        commands.run_python("1 / 0", tmp_path)


def test_compilations_are_the_kernels_that_a_fit_adds_to_the_caches(run, monkeypatch, tmp_path):
    def compile_one(*_):
        folder = Path(os.environ["TRITON_CACHE_DIR"], "digest")
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("kernel.cubin", "kernel.ptx"):
            (folder / name).touch()

    monkeypatch.setattr(startup.KMeans, "fit", compile_one)
    monkeypatch.setattr(startup, "import_cupy", lambda: np)
    rows = startup.startup(Bench(object(), True, tmp_path))
    assert [row.ours.mean("compilations") for row in rows] == [1, 0, 0, 0, 0, 0]


def test_a_gpu_peer_is_judged_on_the_centres_that_it_returns(monkeypatch):
    torch = pytest.importorskip("torch")

    def assign(x, centroids):
        return torch.cdist(x, centroids).argmin(-1)

    def cluster(x, n_clusters, *, max_iters, tol, init_centroids):
        """One iteration which, like flashlib's, overwrites the start and returns the labels from before the update."""
        labels = assign(x, init_centroids)
        for j in range(n_clusters):
            init_centroids[0, j] = x[labels == j].mean(0)
        return labels, init_centroids, max_iters

    monkeypatch.setitem(sys.modules, "peer", types.SimpleNamespace(cluster=cluster, euclid_assign_triton=assign))
    peer, X = contenders.Flash("peer", "peer", "cluster", "peer", False), np.array([[0], [1], [8], [9]], np.float32)
    fit, predict = peer.fit(np, X, X[:2], 1), peer.assign(X, X[:2])
    assert fit.judge(fit.run(0)) == {"sse": 14, "wrong": 0, "iterations": 1}
    assert contenders.judge_labels(np, X, X[:2], predict.run(0)) == {"sse": 113, "wrong": 0}


@pytest.mark.parametrize("device", ["fake-arrays"], indirect=True)
def test_gpu_peers_run_no_more_iterations_than_we_do(device, monkeypatch, tmp_path):
    bench, X = Bench(import_cupy(), False, tmp_path), np.array([[0], [1], [8], [9]], np.float32)
    monkeypatch.setattr(contenders, "installed", lambda: [types.SimpleNamespace(fit=lambda *given: given[-1])])
    case = contenders.lloyd_case(bench, "", X, X[:2], iterations=100)
    assert case.peers == [case.ours.run(0).n_iter_] == [3]


@pytest.mark.parametrize("device", ["fake-arrays"], indirect=True)
def test_predict_on_a_device_fits_no_model_on_the_host(device, run, monkeypatch):
    monkeypatch.setattr(contenders, "installed", list)
    monkeypatch.delattr(contenders, "sklearn_fit")
    (table,) = run("predict", "--only", "I:", "--device", device)
    assert table.rows[0].ours.figures["wrong"] == [0]


def test_a_target_is_not_met_while_a_peer_is_absent():
    peers = replace(contenders.FLASHLIB, module="absent_peer"), replace(contenders.FLASH_KMEANS, module="json")
    assert contenders.installed(peers) == list(peers)
    assert contenders.installed(peers[:1]) == []
    row = Row("", Measurement("ours", 1), [Measurement("peer", 3)], Targets(2), failures={"other": "RuntimeError"})
    assert row.checks() == {"2x": True}
    row = replace(row, failures={"other": "ModuleNotFoundError"})
    assert row.checks() == {"2x": None}
    assert replace(row, targets=Targets(4)).checks() == {"4x": False}


def test_libraries_take_turns_and_one_that_fails_is_reported(tmp_path):
    calls = []

    def entry(name):
        return Entry(name, lambda seed: calls.append(f"{name}{seed}"), lambda _: {"iterations": 5}, None)

    case = Case("job", entry("a"), [Entry("broken", lambda _: 1 / 0), entry("b")], work=(60, 8))
    row = measure(case, Bench(np, True, tmp_path), 2, Roofline(10, 2))
    assert calls == ["b0", "a0", "b0", "a1", "b1"]
    assert row.failures == {"broken": "ZeroDivisionError"}
    assert row.share_of_limit * row.ours.seconds == pytest.approx(5 * 6)


@pytest.fixture
def table():
    ours = Measurement("ours", 1, 3_000_000, {"sse": [1, 3], "wrong": [0, 0]})
    peers = [Measurement("slow", 9, 9_000_000), Measurement("fast", 2, 2_000_000, {"sse": [4, 4], "wrong": [0, 7]})]
    win = Row("a|b", ours, peers, Targets(2, same_sse=True))
    loss = Row("c", replace(ours, seconds=16), peers, Targets(1, no_more_memory=True))
    alone = Row("alone", ours, targets=Targets(2, multiple=4), baseline=Measurement("ours", 0.5))
    return Table("lloyd", "Caption.", [win, loss, alone], mean_target=1.3)


def test_the_table_says_which_targets_are_met(table):
    assert markdown(table).splitlines()[6:] == [
        r"| a\|b | 1,000.0 | fast | 2,000.0 | 2.00 |  | 2x, SSE | yes | 0.5000 | 0 / 7 | 3.0 / 2.0 |",
        "| c | 16,000.0 | fast | 2,000.0 | 0.12 |  | 1x, memory | **no**: 1x, memory | 0.5000 | 0 / 7 | 3.0 / 2.0 |",
        "| alone | 1,000.0 |  |  |  | 2.00 | 2x, multiple 4 | not measured: 2x |  | 0 | 3.0 |",
        "| Geometric mean |  |  |  | 0.50 |  | 1.3x | **no** |  |  |  |",
    ]


def test_the_chart_draws_saved_wins_and_losses_to_one_scale(table, tmp_path):
    results = Results("Hardware: some.", [table])
    results.save(tmp_path / "results.json")
    assert Results.load(tmp_path / "results.json") == results
    chart.main([str(tmp_path / "results.json"), str(tmp_path / "chart.svg")])
    assert chart.SLOWER in (tmp_path / "chart.svg").read_text()
    (axes,) = chart.draw([table], results.machine, tmp_path / "chart.png").axes
    assert [bar.get_width() for bar in axes.patches] == [1, -3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("loyd", "no section loyd"),
        ("upload", "needs a GPU"),
        ("lloyd --only nothing", "no case"),
        ("--embeddings absent.npy", "does not exist"),
        ("--json absent/results.json", "not a folder"),
    ],
)
def test_mistakes_are_named(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main([*arguments.split(), "--quick", "--device", "cpu"])
    assert message in capsys.readouterr().err
