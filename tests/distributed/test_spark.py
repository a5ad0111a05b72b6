"""`gpu_kmeans.spark` on real Spark with two executor cores, on loopback."""

import inspect
import os
import shutil
import signal
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from benchmarks.clusters import local_spark
from gpu_kmeans import BisectingKMeans, KMeans
from gpu_kmeans.distributed import lloyd_state
from tests.distributed.cluster_suite import ENDS, ROWS, ClusterSuite
from tests.distributed.test_dataset import blobs, some_weights

pytest.importorskip("pyspark")
if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
    pytest.skip("Spark needs Java", allow_module_level=True)

from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.mllib import clustering, linalg
from pyspark.sql import Row

from gpu_kmeans.distributed.spark_cluster import SparkCluster
from gpu_kmeans.spark import KMeansModel, ml, saving, train

pytestmark = pytest.mark.xdist_group("spark")

X, WEIGHTS = blobs(), some_weights()
SPARSE = np.where(blobs(n_features=30) > 4, blobs(n_features=30), 0)


@pytest.fixture(scope="module")
def spark():
    # For so short a life, the JVM's optimising compiler costs more than it saves.
    with local_spark(java_options="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC") as session:
        yield session


@pytest.fixture(scope="module")
def model():
    return KMeansModel(KMeans(5, random_state=0).fit(X))


@pytest.fixture(scope="module")
def scratch(spark):
    """The executor's own folder, which Spark removes when it stops."""
    return Path(spark.sparkContext.parallelize([0], 1).map(lambda _: os.environ["SPARK_LOCAL_DIRS"]).first())


def in_partitions(spark, rows, cuts=(250, 600)):
    parts = [rows[start:stop] for start, stop in zip([0, *cuts], cuts, strict=False)]
    return spark.sparkContext.parallelize(parts, len(parts)).flatMap(list)


def sparse_vector(row, vectors=Vectors):
    return vectors.sparse(len(row), np.flatnonzero(row), row[row != 0])


def assert_same_model(ours, theirs):
    np.testing.assert_array_equal(ours.centers, theirs.cluster_centers_, strict=True)
    assert ours.training_cost == pytest.approx(theirs.inertia_, rel=1e-12)
    assert (ours.k, ours.estimator.n_iter_) == (theirs.n_clusters, theirs.n_iter_)


def test_an_rdd_gives_the_in_memory_model_and_the_cost_of_mllib(spark):
    rdd = in_partitions(spark, [linalg.Vectors.dense(row) for row in X], cuts=(250, 250, 600))
    ours, theirs = train(rdd, 5, init=X[::120]), KMeans(5, init=X[::120]).fit(X)
    assert_same_model(ours, theirs)
    mllib = clustering.KMeansModel(list(ours.centers))
    assert ours.compute_cost(rdd) == pytest.approx(mllib.computeCost(rdd), rel=1e-12)
    assert ours.predict(rdd).collect() == theirs.labels_.tolist()
    assert spark.sparkContext._jsc.getPersistentRDDs().isEmpty()


def test_a_dataframe_of_float_arrays_with_weights(spark):
    rows, options = X.astype(np.float32), {"init": X[::120], "metric": "cosine"}
    pairs = list(zip(rows.tolist(), WEIGHTS.tolist(), strict=True))
    table = in_partitions(spark, pairs).toDF("`a.b` array<float>, `a.weight` double")
    ours = train(table, 5, 2, features_col="a.b", weight_col="a.weight", **options)
    theirs = KMeans(5, max_iter=2, **options).fit(rows, sample_weight=WEIGHTS)
    assert_same_model(ours, theirs)
    assert ours.compute_cost(table, "a.weight") == pytest.approx(theirs.inertia_, rel=1e-12)
    awkward = table.selectExpr("*", "1 as twice", "2 as twice")
    if not spark.version.startswith("3."):  # whose Python side has no type for it
        awkward = awkward.selectExpr("*", "make_interval(1, 2) as span")
    assert [row[0] for row in ours.transform(awkward).select("prediction").collect()] == theirs.labels_.tolist()


def test_a_dataframe_of_sparse_and_dense_vectors(spark):
    rows = [(at, sparse_vector(row) if at % 9 else Vectors.dense(row)) for at, row in enumerate(SPARSE)]
    table = in_partitions(spark, rows).toDF(["id", "features"])
    ours = train(table, 3, 2, init=SPARSE[::200], tol=0)
    theirs = KMeans(3, max_iter=2, init=SPARSE[::200], tol=0).fit(SPARSE)
    assert_same_model(ours, theirs)
    expected = [(*row, label) for row, label in zip(rows, theirs.labels_, strict=True)]
    assert [tuple(row) for row in ours.transform(table).collect()] == expected
    assert ours.compute_cost(table.select("features").rdd) == pytest.approx(theirs.inertia_, rel=1e-12)


def test_bisecting_gives_the_in_memory_tree(spark):
    rdd, options = in_partitions(spark, X.tolist()), {"init": "random", "tol": 0.05}
    ours = train(rdd, 3, algorithm="bisecting", seed=0, **options)
    theirs = BisectingKMeans(3, random_state=0, **options).fit(X)
    assert_same_model(ours, theirs)
    assert ours.predict(rdd).collect() == theirs.labels_.tolist()


def test_a_killed_worker_and_a_task_without_its_file_change_nothing(spark, scratch, monkeypatch, tmp_path):
    sweep, rounds, mark = SparkCluster.sweep, [], tmp_path / "killed"

    def sweep_and_kill(blocks, step):
        def dying(number, block, cache):
            if number == 0 and not mark.exists():
                mark.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return step(number, block, cache)

        rounds.append(step)
        if len(rounds) == 7:
            next(scratch.glob(f"gpu-kmeans-{blocks._name}-1/rows")).unlink()
        return sweep(blocks, dying if len(rounds) == 6 else step)

    monkeypatch.setattr(SparkCluster, "sweep", sweep_and_kill)
    ours = train(in_partitions(spark, list(X)), 5, 3, init=X[:5], tol=0)
    assert mark.exists()
    assert not list(scratch.glob("gpu-kmeans-*"))
    assert_same_model(ours, KMeans(5, max_iter=3, init=X[:5], tol=0).fit(X))


def test_large_sums_come_in_several_jobs(spark, monkeypatch):
    context, jobs, run = spark.sparkContext, [], spark.sparkContext.runJob
    monkeypatch.setattr(lloyd_state, "GATHERED_BYTES", 0)
    monkeypatch.setattr(context, "runJob", lambda *given: jobs.append(given[2]) or run(*given))
    ours = train(in_partitions(spark, list(X), cuts=(250, 250, 600)), 5, 1, init=X[::120], tol=0)
    assert_same_model(ours, KMeans(5, max_iter=1, init=X[::120], tol=0).fit(X))
    assert jobs[:2] == [[0, 1], [2]]


def test_one_point_in_any_form_and_a_saved_model(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, row = KMeansModel.load(tmp_path / "model"), X[590]
    forms = row, row.tolist(), Vectors.dense(row), sparse_vector(row), sparse_vector(row, linalg.Vectors)
    forms += sparse.csr_matrix(row), sparse.coo_array(row), Row(features=Vectors.dense(row)), Row(*row.tolist())
    assert [loaded.predict(form) for form in forms] == [model.estimator.labels_[590]] * len(forms)
    with pytest.raises(ValueError, match="is not one vector"):
        loaded.predict(sparse.csr_matrix(X[:2]))


@pytest.mark.parametrize(
    ("row", "as_table", "message"),
    [
        ([1.0, 2.0], False, "block 1: Row 10 has 2 values, but the one before has 5"),
        ("1,2,3", False, "block 1: Row 10 is '1,2,3', not a vector"),
        (None, True, "block 1: Row 10 is null"),
        ([1.0, None, 1.0, 1.0, 1.0], True, "NaN, first at row 260, column 1"),
    ],
)
def test_bad_rows_are_named(spark, row, as_table, message):
    rows = X.tolist()
    rows[260] = row
    data = in_partitions(spark, rows)
    with pytest.raises(ValueError, match=message):
        train(data.map(lambda row: (row,)).toDF("features array<double>") if as_table else data, 3)


def test_bad_arguments_are_named(spark, model):
    table = spark.sql("select array(1.0) as features, 'a' as name, 1 as Prediction")
    for error, message, use in [
        (ValueError, "no column 'x'; the DataFrame has features, name", lambda: train(table, 1, features_col="x")),
        (TypeError, "'name' holds string, not vectors", lambda: train(table, 1, features_col="name")),
        (TypeError, "'name' holds string, not weights", lambda: train(table, 1, weight_col="name")),
        (TypeError, "an RDD or a Spark DataFrame, not ndarray", lambda: train(X, 1)),
        (ValueError, "algorithm must be one of", lambda: train(table, 1, algorithm="minibatch")),
        (ValueError, "already has a column 'Prediction'", lambda: model.transform(table)),
        (TypeError, "Use transform", lambda: model.predict(table)),
        (TypeError, "gpu_kmeans.spark.train", lambda: KMeans(1).fit(table)),
    ]:
        with pytest.raises(error, match=message):
            use()


def test_a_failed_job_leaves_no_rows_behind(spark, scratch):
    def fail_last(number, rows):
        if number == 2:
            assert list(scratch.glob("gpu-kmeans-*/rows"))
            raise OSError("the source is gone")
        return rows

    with pytest.raises(Exception, match="the source is gone"):
        train(in_partitions(spark, list(X), (200, 400, 600)).mapPartitionsWithIndex(fail_last), 5)
    assert not list(scratch.glob("gpu-kmeans-*"))


@pytest.mark.parametrize("cached", [False, True])
def test_a_table_is_read_once_and_left_cached_or_not(spark, scratch, monkeypatch, cached):
    """Even with an empty partition, and a task that finds no file and needs Spark's own copy."""
    sweep, n_read = SparkCluster.sweep, spark.sparkContext.accumulator(0)

    def sweep_and_lose(blocks, step):
        results = sweep(blocks, step)
        next(scratch.glob(f"gpu-kmeans-{blocks._name}-2")).joinpath("rows").unlink(missing_ok=True)
        return results

    monkeypatch.setattr(SparkCluster, "sweep", sweep_and_lose)
    rows = in_partitions(spark, X.tolist(), (250, 250, 600)).map(lambda row: n_read.add(1) or (row,))
    table = rows.toDF("features array<double>")
    ours = train(table.cache() if cached else table, 5, 1, init=X[::120])
    assert_same_model(ours, KMeans(5, max_iter=1, init=X[::120]).fit(X))
    assert n_read.value == len(X)
    assert spark.sparkContext._jsc.getPersistentRDDs().size() == cached
    table.unpersist()


def test_transform_names_a_null_vector(spark, model):
    table = spark.createDataFrame([(Vectors.dense(X[0]),), (None,)], ["features"]).coalesce(1)
    with pytest.raises(Exception, match="Row 1 is null"):
        model.transform(table).collect()


def test_a_pipeline_gives_the_in_memory_model_and_is_saved_whole(spark, tmp_path, monkeypatch):
    rows = np.column_stack([X, WEIGHTS]).tolist()
    table = in_partitions(spark, rows).toDF([*"abcde", "weight"])
    stage = ml.KMeans(featuresCol="row", initMode="random", maxIter=2, seed=-1).setK(4).setWeightCol("weight")
    Pipeline(stages=[VectorAssembler(inputCols=[*"abcde"], outputCol="row"), stage]).save(f"{tmp_path}/unfitted")
    pipeline = Pipeline.load(f"{tmp_path}/unfitted")
    fitted = pipeline.fit(table, {pipeline.getStages()[1].predictionCol: "cluster"})
    theirs = KMeans(4, init="random", n_init=1, max_iter=2, random_state=2**32 - 1).fit(X, sample_weight=WEIGHTS)

    monkeypatch.setattr(saving, "PIECE_BYTES", 1000)
    fitted.save(f"{tmp_path}/fitted")
    loaded = PipelineModel.load(f"{tmp_path}/fitted")
    labelled, ours = loaded.transform(table), loaded.stages[1]
    assert [row.cluster for row in labelled.collect()] == theirs.labels_.tolist()
    np.testing.assert_array_equal(ours.clusterCenters(), theirs.cluster_centers_)
    assert (ours.uid, ours.getK(), ours.getSeed()) == (fitted.stages[1].uid, 4, -1)
    assert ours.predict(Vectors.dense(X[9])) == theirs.labels_[9]
    assert ours.computeCost(labelled) == pytest.approx(-theirs.score(X), rel=1e-12)


def test_a_stage_has_the_defaults_of_its_signature_and_wraps_any_model():
    defaults = {name: each.default for name, each in inspect.signature(ml.KMeans).parameters.items()}
    assert {param.name: value for param, value in ml.KMeans().extractParamMap().items()} | {
        "weightCol": None
    } == defaults
    estimator = BisectingKMeans(3, metric="cosine", random_state=0).fit(X)
    stage = ml.KMeansModel(estimator).setDevice("cpu")
    assert (stage.getK(), stage.getDistanceMeasure(), stage.predict(X[9])) == (3, "cosine", estimator.labels_[9])
    assert estimator.device == "auto"


class TestSparkCluster(ClusterSuite):
    @pytest.fixture
    def cluster(self, spark):
        with closing(SparkCluster(in_partitions(spark, ROWS, ENDS), "features", None)) as cluster:
            yield cluster
