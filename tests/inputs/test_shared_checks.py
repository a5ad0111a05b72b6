"""Every entry point puts rows, weights and centres through the same checks."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans import BisectingKMeans, KMeans, MiniBatchKMeans, choose_k, fit_many, kmeans_plusplus, load
from tests.conftest import running_on
from tests.oracle import col

X = col([0, 1, 8, 9, 20])
MASKED = np.ma.masked_equal(X, 20)
DAYS = [datetime.datetime(2020, 1, day) for day in (1, 2, 3, 4)] + [None]
OFFSET = 1_700_000_000_000_000_000
LARGE = np.array([[0], [100], [800], [900], [1024]]) + OFFSET

ENTRY_POINTS = {
    "fit": lambda rows, **options: KMeans(2).fit(rows, **options),
    "bisecting": lambda rows, **options: BisectingKMeans(2).fit(rows, **options),
    "minibatch": lambda rows, **options: MiniBatchKMeans(2).fit(rows, **options),
    "first batch": lambda rows, **options: MiniBatchKMeans(2).partial_fit(rows, **options),
    "later batch": lambda rows, **options: MiniBatchKMeans(2).partial_fit(X).partial_fit(rows, **options),
    "score": lambda rows, **options: KMeans(2).fit(X).score(rows, **options),
    "choose_k": lambda rows, **options: choose_k(rows, [1, 2], **options),
    "plusplus": lambda rows, **options: kmeans_plusplus(rows, 2, **options),
    "fit_many": lambda rows, **options: fit_many([rows], 2, **options),
}
entry_points = pytest.mark.parametrize("enter", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
BAD_ROWS = [
    (MASKED, "masked"),
    (list(MASKED), "masked"),
    (pl.DataFrame({"day": DAYS}), "Column 'day' of .* holds datetime64"),
    (pl.DataFrame({"day": DAYS}).cast(pl.Date), "Column 'day'"),
    (pl.DataFrame({"wait": [datetime.timedelta(1)] * 4 + [None]}), "Column 'wait'"),
    (pl.DataFrame({"hour": [datetime.time(1)] * 5}), "Column 'hour'"),
    (pa.table({"day": DAYS}), "Column 'day'"),
    (pd.DataFrame({"day": pd.Categorical(pd.to_datetime(DAYS))}), "Column 'day'"),
    (pl.DataFrame({"x": [1, 2, 3, 4, None]}), "NaN, first at row 4"),
    (pl.DataFrame({"x": [True, False, True, True, None]}), "NaN, first at row 4"),
    (LARGE, "float64 cannot hold exactly"),
    (LARGE.astype(np.uint64).tolist(), "float64 cannot hold exactly"),
    ([*LARGE[1:].tolist(), [0.5]], "float64 cannot hold exactly"),
    (pd.DataFrame({"time": LARGE[:, 0]}), "Column 'time' of .* float64 cannot hold exactly"),
    (pa.table({"time": list(map(decimal.Decimal, LARGE[:, 0].tolist()))}), "float64 cannot hold exactly"),
    (pd.DataFrame({"time": LARGE[:, 0].astype(str)}), "float64 cannot hold exactly"),
    (LARGE.astype(str).tolist(), "float64 cannot hold exactly"),
]


@entry_points
@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize(("rows", "message"), BAD_ROWS)
def test_rows(enter, rows, message):
    with pytest.raises(ValueError, match=message):
        enter(rows)


@entry_points
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (MASKED[:, 0], "sample_weight has masked"),
        (pl.Series([1, 1, 1, 1, None]), "sample_weight contains NaN"),
        (pl.Series(DAYS), "sample_weight holds datetime64"),
        (np.full(5, 1e-300), "weight is under 1e-140"),
    ],
)
def test_weights(enter, weights, message):
    with pytest.raises(ValueError, match=message):
        enter(X, sample_weight=weights)


@pytest.mark.parametrize(("rows", "message"), [BAD_ROWS[0], BAD_ROWS[2], BAD_ROWS[10]])
def test_starting_centres(rows, message):
    for fit in (
        lambda: KMeans(5, init=rows).fit(X),
        lambda: MiniBatchKMeans(5, init=rows).partial_fit(X),
        lambda: KMeans(5, init=lambda *_, **__: rows, n_init=1).fit(X),
        lambda: fit_many(X[None], 5, init=rows),
    ):
        with pytest.raises(ValueError, match=message):
            fit()


def test_large_integers_in_files_and_sparse_rows(tmp_path):
    np.save(tmp_path / "x.npy", LARGE)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for rows in (tmp_path / "x.npy", mapped, [LARGE, LARGE], scipy.sparse.csr_array(LARGE)):
        with pytest.raises(ValueError, match=f"holds {OFFSET + 100}, which float64"):
            KMeans(2).fit(rows)
    if np.finfo(np.longdouble).nmant > 52:
        with pytest.raises(ValueError, match="float64 cannot hold exactly"):
            KMeans(2).fit(LARGE.astype(np.longdouble))
    assert KMeans(2).fit(LARGE[:4] - LARGE.min()).inertia_ == 10_000
    assert KMeans(2).fit(col([0, 512, 4096, 4608]).astype(np.int64) + OFFSET).inertia_ == 4 * 256**2


def test_what_is_too_small_or_large_gets_the_true_reason():
    with pytest.raises(ValueError, match="Row 1 of X is shorter than 1e-140"):
        KMeans(2, metric="cosine").fit([[1, 0], [0, 1e-200], [1, 1]])
    with pytest.raises(ValueError, match="Row 1 of init is shorter than 1e-140"):
        KMeans(2, metric="cosine", init=[[1, 0], [0, 1e-200]]).fit(np.eye(2))
    with pytest.raises(ValueError, match="weights of problem 1 are too small"):
        fit_many([X, X], 2, sample_weight=[[1] * 5, [1e-300] * 5])
    model = BisectingKMeans(4, bisecting_strategy="best_gain")
    with pytest.raises(ValueError, match="SSE is too large"):
        model.fit(col([1, 2, 4, 5, 8, 9]) * 1e130, sample_weight=np.full(6, 1e60))
    with pytest.raises(ValueError, match="SSE is too small"):
        model.fit(X * 1e-130, sample_weight=np.full(5, 1e-100))


VECTORS = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(list(VECTORS)),
        pd.Series(list(VECTORS)).to_numpy(),
        pd.DataFrame({"embedding": list(VECTORS)}),
        pd.Series(VECTORS.tolist(), dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
        pl.Series(VECTORS),
        pl.Series(VECTORS.tolist(), dtype=pl.List(pl.Float32)),
        pl.DataFrame({"embedding": VECTORS}),
        pa.table({"embedding": list(VECTORS)}),
        pa.array(list(VECTORS)),
    ],
)
def test_a_column_of_vectors_is_a_matrix(column):
    model, expected = KMeans(3, random_state=0).fit(column), KMeans(3, random_state=0).fit(VECTORS)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
    assert_array_equal(model.predict(column), expected.labels_)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.Series([[1, 2], [3], [4, 5]]), "vectors of 2 values, but row 1 has 1 values"),
        (pl.Series([[1, 2], None, [4, 5]]), "row 1 has None"),
        (pl.Series([[1, 2], [3, None], [4, 5]]), "NaN, first at row 1, column 1"),
        (pd.DataFrame({"id": [1, 2], "embedding": [[1, 2], [3, 4]]}), "'embedding' of X holds vectors, beside"),
        (pl.LazyFrame({"x": [1, 2]}), "collect it first"),
    ],
)
@pytest.mark.filterwarnings("ignore:Determining the column names")
def test_other_columns_are_refused(column, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(column)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_of_mixed_numeric_types(library):
    frame = library({"x": [0.5, 1.5], "n": [1, 3], "flag": [True, False], "price": [decimal.Decimal("2.5")] * 2})
    assert_allclose(KMeans(1).fit(frame).cluster_centers_, [[1, 2, 0.5, 2.5]])


def test_a_pandas_index_in_an_arrow_table_is_no_feature():
    frame = pd.DataFrame({"x": [0.0, 1, 8, 9], "y": 2.0}, index=[7000, 10, 7001, 11])
    for table in pa.Table.from_pandas(frame), pa.Table.from_pandas(frame.rename_axis("customer")):
        model = KMeans(2, random_state=0).fit(table)
        assert sorted(model.cluster_centers_.tolist()) == [[0.5, 2], [8.5, 2]]
        assert_array_equal(model.predict(table), model.predict(frame))


@pytest.mark.parametrize("fitted", [False, True])
def test_cosine_centres_that_were_set_by_hand_are_directions(fitted, device, tmp_path):
    model = KMeans(2, metric="cosine", device=device)
    if fitted:
        model.fit(np.eye(2))
    model.cluster_centers_ = np.array([[0.5, 0], [0, 100]])
    model.save(tmp_path / "model")
    for each in model, load(tmp_path / "model"):
        assert each.predict([[3, 4]]).tolist() == [1]
        assert_allclose(each.transform([[3, 4]]), [[0.4, 0.2]])
        assert each.score([[3, 4]]) == pytest.approx(-0.2)


@pytest.mark.parametrize(
    ("centers", "message"),
    [
        (col([np.nan, 1]), "cluster_centers_ contains NaN"),
        (col([1e200, 1]), "cluster_centers_ holds a value beyond"),
        (col([0, 1]) + 1j, "Complex data"),
        (np.zeros((0, 1)), "0 sample"),
    ],
)
def test_centres_that_replace_those_of_a_fit_are_checked(centers, message):
    model = KMeans(2).fit(X)
    model.cluster_centers_ = centers
    for query in model.predict, model.assign, model.transform, model.score:
        with pytest.raises(ValueError, match=message):
            query(X)


def test_a_tensors_device_names_the_device(tmp_path):
    torch = pytest.importorskip("torch")
    rows = torch.tensor(X)
    model = KMeans(2, device=rows.device, random_state=0).fit(rows)
    assert model.device_ == "cpu"
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").device == "cpu"
    assert_array_equal(fit_many(rows[None], 5, device=rows.device).inertia, [0])
    assert choose_k(rows, [1, 2], device=rows.device).device == "cpu"
    with pytest.raises(ValueError, match=r"device must be .* not 'meta'"):
        KMeans(2, device=torch.device("meta")).fit(X)


def test_a_cupy_arrays_device_names_the_device():
    with running_on("fake-arrays"):
        import cupy

        rows = cupy.asarray(X)
        assert KMeans(2, device=rows.device).fit(rows).device_ == "cuda:0"
        with pytest.raises(ValueError, match="float64 cannot hold exactly"):
            KMeans(2).fit(cupy.asarray(LARGE))


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("init", ["auto", "k-means++", "k-means||", "random", "uniform"])
@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_used_clusters_come_first(estimator, init):
    rows = np.array([[0.0, 0], [0, 1], [1, 0], [1, 0]])
    for seed in (0, 1, 2, 42):
        model = estimator(4, init=init, random_state=seed).fit(rows)
        assert set(model.labels_) == {0, 1, 2}
        assert_array_equal(model.predict(rows), model.labels_)
        fits = fit_many([rows, rows[::-1]], 4, init=init, random_state=seed)
        assert [set(labels) for labels in fits.labels] == [{0, 1, 2}] * 2
        assert_array_equal(fits.centers[1][fits.labels[1]], rows[::-1])
