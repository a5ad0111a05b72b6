"""The estimators on a real Dask cluster of two processes, on loopback."""

import json
import os
import pickle
import signal
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.base import clone

import gpu_kmeans
from benchmarks.clusters import local_dask
from gpu_kmeans import BisectingKMeans, KMeans, MiniBatchKMeans
from gpu_kmeans.cli import main
from gpu_kmeans.distributed import lloyd_state
from tests.distributed.cluster_suite import ENDS, ROWS, ClusterSuite
from tests.distributed.test_dataset import blobs, some_weights

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

pytestmark = pytest.mark.xdist_group("dask")

X, WEIGHTS = blobs(), some_weights()
CHUNKS = ((1, 129, 0, 290, 180), (2, 3))
PATIENCE = 120
FRAME = pd.DataFrame(X, columns=list("abcde"))


@pytest.fixture(scope="module")
def client():
    with local_dask() as client:
        yield client


def assert_same_model(ours, theirs):
    np.testing.assert_array_equal(ours.cluster_centers_, theirs.cluster_centers_, strict=True)
    assert isinstance(ours.labels_, da.Array)
    np.testing.assert_array_equal(ours.labels_.compute(), theirs.labels_, strict=True)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-12)
    assert (ours.n_iter_, ours.n_features_in_, ours.device_) == (theirs.n_iter_, theirs.n_features_in_, "cpu")


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(
    ("dtype", "metric", "weights"),
    [(np.float64, "euclidean", None), (np.float32, "cosine", WEIGHTS), (np.float16, "euclidean", "lazy")],
    ids=["plain", "cosine", "narrow"],
)
def test_an_array_gives_the_in_memory_model(dtype, metric, weights):
    rows, model = X.astype(dtype), KMeans(7, init=X[::90], metric=metric)
    given, weights = (da.from_array(WEIGHTS, 77), WEIGHTS) if isinstance(weights, str) else (weights, weights)
    ours = clone(model).fit(da.from_array(rows, CHUNKS), sample_weight=given)
    assert_same_model(ours, model.fit(rows, sample_weight=weights))


@pytest.mark.usefixtures("client")
def test_a_filtered_dataframe_with_a_column_of_weights():
    table = dd.from_pandas(FRAME.assign(weight=WEIGHTS), npartitions=4)
    table, kept = table[table.a > X[200, 0]], X[:, 0] > X[200, 0]  # the first partition is left empty
    model = KMeans(4, init=X[-400::100])
    ours = clone(model).fit(table[list("abcde")], sample_weight=table.weight)
    assert_same_model(ours, model.fit(FRAME[kept], sample_weight=WEIGHTS[kept]))
    assert ours.feature_names_in_.tolist() == list("abcde")
    np.testing.assert_array_equal(table.assign(cluster=ours.labels_).compute().cluster, model.labels_)
    with pytest.raises(ValueError, match="feature names should match"):
        ours.predict(table[list("edcba")])


@pytest.mark.usefixtures("client")
def test_weights_from_parquet_files_that_dask_joins(tmp_path):
    dd.from_pandas(FRAME.assign(weight=WEIGHTS), npartitions=12).to_parquet(tmp_path)
    table, model = dd.read_parquet(tmp_path), KMeans(4, init=X[::150], max_iter=2)
    ours = clone(model).fit(table[list("abcde")], sample_weight=table.weight)
    assert_same_model(ours, model.fit(FRAME, sample_weight=WEIGHTS))


@pytest.mark.usefixtures("client")
def test_only_the_chosen_parquet_columns_are_read(tmp_path):
    for number in range(2):
        file = tmp_path / f"{number}.parquet"
        FRAME[300 * number : 300 * number + 300].to_parquet(file, index=False)
        start = pq.read_metadata(file).row_group(0).column(4).dictionary_page_offset
        with file.open("r+b") as stream:  # so that reading the last column fails
            stream.seek(start)
            stream.write(b"\xff" * 64)
    table, model = dd.read_parquet(tmp_path), KMeans(4, init=X[::150, :2], max_iter=2)
    with pytest.raises(OSError, match="deserialize"):
        table.compute()
    ours = clone(model).fit(table[["a", "b"]], sample_weight=abs(table.c))
    assert_same_model(ours, model.fit(FRAME[["a", "b"]], sample_weight=abs(FRAME.c)))


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("filesystem", ["fsspec", "arrow"])
def test_labels_line_up_with_a_filtered_parquet_table(tmp_path, filesystem):
    dd.from_pandas(FRAME.assign(row=np.arange(600)), npartitions=6).to_parquet(tmp_path)
    table, model = dd.read_parquet(tmp_path, filesystem=filesystem), KMeans(4, random_state=0).fit(FRAME)
    table = table[table.row >= 250]
    labels = model.predict(table[list("abcde")])
    blocks, parts = dask.compute(labels.to_delayed().tolist(), table.to_delayed(optimize_graph=False))
    assert [block.tolist() for block in blocks] == [model.labels_[part.row].tolist() for part in parts]
    assert sum(map(len, blocks)) == 350


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(("n_init", "same_init"), [("auto", "auto"), (1, "k-means||")])
def test_unknown_chunk_sizes_and_the_default_seeding(n_init, same_init, monkeypatch):
    rows, kept = da.from_array(X, 200), X[:, 1] > -3
    lazy_kept = rows[:, 1] > -3
    lazy_weights = da.from_array(WEIGHTS, 200)[lazy_kept]
    ours = KMeans(5, n_init=n_init, random_state=0).fit(rows[lazy_kept], sample_weight=lazy_weights)
    monkeypatch.setattr("gpu_kmeans.datasets.few_rows.MANY_ROWS", 0)  # distributed rows never count as few
    theirs = KMeans(5, init=same_init, n_init=n_init, random_state=0).fit(X[kept], sample_weight=WEIGHTS[kept])
    assert_same_model(ours, theirs)


@pytest.mark.usefixtures("client")
def test_bisecting_gives_the_in_memory_tree():
    model = BisectingKMeans(4, init="random", random_state=0)
    ours = clone(model).fit(da.from_array(X, 350))
    assert_same_model(ours, model.fit(X))
    assert_same_model(ours.cut(3), model.cut(3))


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("kind", [KMeans, BisectingKMeans, MiniBatchKMeans])
def test_queries_are_lazy_and_give_the_in_memory_answers(kind):
    model, rows = kind(4, random_state=0).fit(X), da.from_array(X, CHUNKS)
    expected = model.predict(X), *model.assign(X), model.transform(X), *model.nearest(X, 2)
    lazy = model.predict(rows), *model.assign(rows), model.transform(rows), *model.nearest(rows, 2)
    score = model.score(rows, sample_weight=WEIGHTS)
    assert score == pytest.approx(model.score(X, sample_weight=WEIGHTS), rel=1e-12)
    model.fit(X + 1)  # which must not reach them
    for ours, computed, theirs in zip(lazy, da.compute(*lazy), expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(computed, theirs, rtol=1e-10)


def test_queries_compute_nothing_until_asked():
    model, rows = KMeans(2).fit(X), X.copy()
    rows[433, 2] = np.nan
    labels = model.predict(da.from_array(rows, 100))
    with pytest.raises(ValueError, match="NaN, first at row 433, column 2"):
        labels.compute(scheduler="synchronous")


def test_blocks_stay_where_they_are_and_nothing_is_left_behind(client):
    rows = da.from_array(X, 100).map_blocks(np.negative).persist()
    distributed.wait(rows)
    before = dict(client.who_has(rows))
    KMeans(3, init="random", n_init=1, max_iter=5).fit(rows)
    assert dict(client.who_has(rows)) == before
    deadline = time.monotonic() + PATIENCE  # releases reach the scheduler in the background
    while left := [key for key in client.who_has() if "kmeans" in str(key)]:
        assert time.monotonic() < deadline, left
        time.sleep(0.01)


@pytest.mark.usefixtures("client")
def test_saved_and_pickled_models_leave_the_lazy_labels_out(tmp_path):
    model = KMeans(3, init=X[:3], max_iter=2).fit(da.from_array(X, 300))
    model.save(tmp_path / "model")
    for restored in (gpu_kmeans.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert not hasattr(restored, "labels_")
        np.testing.assert_array_equal(restored.predict(X), model.labels_.compute())


@pytest.mark.usefixtures("client")
def test_bad_input_is_named():
    rows = X.copy()
    rows[433, 2] = np.inf
    for data, weights, message in [
        (da.from_array(rows, 100), None, "infinity, first at row 433, column 2. That is in block 4"),
        (da.from_array(X[:, 0]), None, "2D Dask array"),
        (dd.from_pandas(FRAME.assign(name="x")), None, "Column 'name' of X holds str"),
        (da.from_array(X), da.ones(599), r"sample_weight has shape \(599,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            KMeans(3).fit(data, sample_weight=weights)
    with pytest.raises(ZeroDivisionError):
        KMeans(3).fit(da.from_array(X).map_blocks(lambda block: 1 // 0, meta=X[:0]))


@pytest.mark.parametrize(
    "use",
    [
        MiniBatchKMeans(3).fit,
        MiniBatchKMeans(3).partial_fit,
        KMeans(3, init=lambda rows, k, random_state: rows[:k]).fit,
        KMeans(3).fit(X).set_output(transform="pandas").transform,
        lambda rows: gpu_kmeans.kmeans_plusplus(rows, 3),
        lambda rows: gpu_kmeans.choose_k(rows),
        lambda rows: gpu_kmeans.fit_many(rows.reshape(2, 300, 5), 3),
    ],
)
def test_what_would_collect_the_rows_is_refused(use):
    with pytest.raises(TypeError, match=r"collect|one process"):
        use(da.from_array(X, 300))


@pytest.mark.parametrize("kind", ["npy", "parquet", "csv"])
def test_the_commands_take_a_scheduler(client, kind, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)  # which the workers do not share
    for number, part in enumerate([FRAME] if kind == "csv" else [FRAME[:170], FRAME[170:]]):
        write = {"npy": lambda name, part=part: np.save(name, part), "parquet": part.to_parquet}
        write.get(kind, lambda name, part=part: part.to_csv(name, index=False))(f"part-{number}.{kind}")
    files, remote = "part-0.csv" if kind == "csv" else f"part-*.{kind}", f"--scheduler {client.scheduler.address}"

    def run(line):
        assert main(f"{line} --json".split()) == 0
        return json.loads(capsys.readouterr().out)

    fit = f"fit {files} -k 4 --columns 1-4 --scale --init random --n-init 1 --max-iter 3"
    with distributed.get_task_stream(client) as tasks:
        assert run(f"{fit} {remote} --model model --checkpoint progress") == run(fit)
        assert run(f"predict model {files} {remote}") == run(f"predict model {files}")
    assert {"kmeans-step", "PortableModel"} <= {dask.utils.key_split(task["key"]) for task in tasks.data}


def test_minibatch_does_not_go_with_a_scheduler(client, capsys):
    assert main(f"fit rows.csv -k 2 --scheduler {client.scheduler.address} --algorithm minibatch".split()) == 2
    assert "--scheduler does not go with --algorithm minibatch" in capsys.readouterr().err


@pytest.mark.parametrize("model", [KMeans(7, init=X[:7]), BisectingKMeans(4, init="random", random_state=0)])
def test_a_killed_worker_changes_nothing(client, model, monkeypatch):
    from gpu_kmeans.distributed.dask_cluster import DaskCluster

    expected, sweep, rounds = clone(model).fit(X), DaskCluster.sweep, []
    client.wait_for_workers(2)
    processes = client.run(os.getpid)

    def sweep_and_kill(blocks, step):
        rounds.append(blocks._homes.get(0))
        if len(rounds) == (8 if isinstance(model, KMeans) else 20):
            os.kill(processes[rounds[-1][0]], signal.SIGKILL)
        return sweep(blocks, step)

    monkeypatch.setattr(DaskCluster, "sweep", sweep_and_kill)
    assert_same_model(clone(model).fit(da.from_array(X, 150)), expected)
    assert rounds[-1][0] != rounds[1][0]


def test_large_sums_come_a_few_at_a_time_and_outlive_a_worker(client, monkeypatch):
    from gpu_kmeans.distributed.dask_cluster import RESULTS_AT_ONCE, DaskCluster

    model, gather, iter_results, fetched, killed = (
        KMeans(7, init=X[:7], max_iter=2),
        DaskCluster._gather,
        DaskCluster.iter_results,
        [],
        [],
    )
    client.wait_for_workers(2)
    processes = client.run(os.getpid)

    def iter_results_and_kill(blocks, step):
        with monkeypatch.context() as patch:
            patch.setattr(blocks, "_gather", lambda tasks: fetched.append(len(tasks)) or gather(blocks, tasks))
            for result in iter_results(blocks, step):
                if not killed:  # the holder of a result that is still to be fetched
                    killed.append(processes[blocks._homes[5][0]])
                    os.kill(killed[0], signal.SIGKILL)
                yield result

    monkeypatch.setattr(lloyd_state, "GATHERED_BYTES", 0)
    monkeypatch.setattr(DaskCluster, "iter_results", iter_results_and_kill)
    assert_same_model(clone(model).fit(da.from_array(X, 100)), model.fit(X))
    assert max(fetched) == RESULTS_AT_ONCE


@pytest.mark.usefixtures("client")
def test_a_finished_checkpoint_gives_lazy_labels(tmp_path):
    model = KMeans(7, init=X[::90], max_iter=2)
    resident = clone(model).fit(X)
    for _ in range(2):
        assert_same_model(model.set_params(checkpoint=tmp_path).fit(da.from_array(X, CHUNKS)), resident)


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("method", ["p2p", "disk", "tasks"])
def test_labels_and_weights_are_never_matched_to_shuffled_rows(method):
    table, model = dd.from_pandas(FRAME.assign(e=np.arange(600) % 50), 3), KMeans(3, random_state=0).fit(FRAME)
    merged = table.merge(table[["e"]], on="e", shuffle_method=method)
    for shuffled in (table.shuffle("e", shuffle_method=method), merged):
        for use in (model.predict, model.transform, lambda rows: model.score(rows, sample_weight=rows.e)):
            with pytest.raises(ValueError, match=r"persist\(\) on the table"):
                use(shuffled)


@pytest.mark.usefixtures("client")
def test_a_shuffled_table_is_fitted_and_once_persisted_is_labelled():
    table = dd.from_pandas(FRAME, 3).shuffle("a")
    model = KMeans(3, init=X[::200]).fit(table)
    np.testing.assert_array_equal(model.cluster_centers_, clone(model).fit(FRAME).cluster_centers_)
    with pytest.raises(ValueError, match=r"persist\(\) on the table"):
        table.assign(cluster=model.labels_)
    table = table.persist()
    labelled = table.assign(cluster=model.fit(table).labels_).compute()
    np.testing.assert_array_equal(labelled.cluster, model.predict(labelled[list("abcde")]))


class TestDaskCluster(ClusterSuite):
    @pytest.fixture
    def cluster(self, client):
        from gpu_kmeans.distributed.dask_cluster import DaskCluster

        with closing(DaskCluster(da.from_array(ROWS, (tuple(np.diff([0, *ENDS]).tolist()), 2)))) as cluster:
            yield cluster
