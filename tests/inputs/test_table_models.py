"""A scaled model takes rows in its table's own units, and scales none twice."""

import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans import BisectingKMeans, KMeans, MiniBatchKMeans, load, plot, segment
from gpu_kmeans.preparation import prepare_like
from gpu_kmeans.segmentation import predict_table
from gpu_kmeans.tables.shards.shard_table import ShardTable
from tests.conftest import running_on
from tests.oracle import blobs

RAW = blobs(200, 2, 4, np.float64) * [1, 5000] + [40, 60_000]
FRAME = pd.DataFrame({"name": "a", "age": RAW[:, 0], "pay": RAW[:, 1]})


@pytest.fixture(params=[KMeans, BisectingKMeans, MiniBatchKMeans])
def found(request):
    return segment(FRAME, request.param(4, random_state=0), scale=True)


@pytest.mark.filterwarnings("error")
def test_every_method_and_kind_of_input(found, tmp_path):
    model, shuffled = found.model, FRAME[["pay", "name", "age"]]
    np.save(tmp_path / "x.npy", RAW)
    shuffled.to_parquet(tmp_path / "x.parquet")
    frames = [shuffled, pl.from_pandas(shuffled), pa.table(shuffled)]
    for rows in [RAW, RAW.tolist(), scipy.sparse.csr_array(RAW), *frames, *tmp_path.iterdir()]:
        assert_array_equal(model.predict(rows), found.labels)
        assert_allclose(model.assign(rows)[1], found.distances**2)
        assert_allclose(model.transform(rows)[np.arange(200), found.labels], found.distances)
        assert model.score(rows) == pytest.approx(-found.sse)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(RAW), found.labels)
    assert_array_equal(model.predict(found.centers), np.arange(4))


def test_rows_on_a_device(found):
    with running_on("fake-arrays"):
        import cupy

        assert_array_equal(found.model.predict(cupy.asarray(RAW)).get(), found.labels)


def test_dask_rows(found):
    dd = pytest.importorskip("dask.dataframe")
    labels = found.model.predict(dd.from_pandas(FRAME[["pay", "name", "age"]], 3))
    assert_array_equal(labels.compute(scheduler="sync"), found.labels)


def test_a_further_batch_and_a_plot():
    found = segment(FRAME, MiniBatchKMeans(4, random_state=0), scale=True)
    assert_array_equal(found.model.partial_fit(RAW).predict(RAW), found.labels)
    drawn = np.asarray(plot.clusters(found.model, FRAME).collections[0].get_offsets())
    assert_allclose(np.sort(drawn, axis=0), np.sort(RAW, axis=0))


def test_nothing_is_scaled_twice(found, tmp_path):
    model, scaled = found.model, found.prepared.matrix
    FRAME.to_parquet(tmp_path / "x.parquet")
    streamed = prepare_like(model.features_, ShardTable(tmp_path / "x.parquet")).matrix
    with pytest.raises(AttributeError):
        model.predict(model.features_.transform(RAW))
    for rows in (scaled, [scaled], list(scaled), scaled[:5].copy(), streamed, streamed[:5], model.cluster_centers_):
        for use in (model.predict, model.score, partial(plot.clusters, model), partial(predict_table, model)):
            with pytest.raises(ValueError, match="scaled already"):
                use(rows)


def test_bad_rows_are_refused(found):
    with pytest.raises(ValueError, match="NaN, first at row 0, column 1"):
        found.model.predict([[1, np.nan]])
    with pytest.raises(ValueError, match="column 'pay', which X lacks"):
        found.model.predict(FRAME[["age"]])
    with pytest.raises(ValueError, match="X has 1 features"):
        found.model.predict(RAW[:, :1])


def test_a_scaled_model_of_release_0_1_0():
    """It was fitted with `scale=True` on the four rows below, and gave them the clusters 0, 0, 1, 1."""
    model = load(Path(__file__).parents[1] / "storage" / "saved" / "scaled-1.kmeans")
    assert model.predict([[20.5, 1e3], [22, 2e3], [60, 8e3], [64, 9e3]]).tolist() == [0, 0, 1, 1]
