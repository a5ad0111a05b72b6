"""Categorical columns, from the cells to a saved model and new rows."""

import io
import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans import BisectingKMeans, KMeans, MiniBatchKMeans, load, predict_table, segment
from gpu_kmeans.features import Features
from gpu_kmeans.preparation import prepare, prepare_like
from gpu_kmeans.tables.reading import as_table, read_table
from gpu_kmeans.tables.shards.shard_table import ShardTable
from tests.profiles.helpers import customers
from tests.tables.helpers import table

FRAME = customers()


@pytest.mark.parametrize("held_bytes", [0, 1 << 30])
@pytest.mark.parametrize("weights", [None, "charges"])
def test_each_column_counts_as_much_as_one_scaled_number(held_bytes, weights):
    prepared = prepare(as_table(FRAME), categorical=["auto"], weights=weights, held_bytes=held_bytes)
    rows, features = np.asarray(prepared.matrix[:]), prepared.features
    assert list(features.categorical) == ["plan", "paperless", "churn"]
    assert rows.dtype == np.float32
    variances = np.average(rows**2, axis=0, weights=prepared.weights)
    assert_allclose([variances[run].sum() for run in features.slices.values()], 1, rtol=1e-5)
    plans = features.original_units(rows)[:, features.slices["plan"]]
    assert_allclose(plans, pd.get_dummies(FRAME["plan"]), atol=1e-6)
    assert features.names[features.slices["plan"]] == ["plan=free", "plan=monthly", "plan=yearly"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"categorical": "plan"}, "tenure charges plan"),
        ({"categorical": ["auto"], "describe": ["churn", "charges"]}, "tenure plan paperless"),
        ({"categorical": ["auto"], "exclude": ["plan"]}, "tenure charges paperless churn"),
        ({"categorical": ["auto"], "columns": ["charges,plan"]}, "charges plan"),
        ({"categorical": ["2"], "columns": ["charges"]}, "charges plan"),
        ({"categorical": ["auto,tenure"], "exclude": ["4-6"]}, "plan tenure"),
        ({"categorical": ["churn"], "describe": ["churn", "tenure"], "columns": ["tenure"]}, "tenure churn"),
    ],
)
def test_which_columns_are_used(options, expected):
    prepared = prepare(as_table(FRAME), **options)
    assert prepared.features.columns == tuple(expected.split())
    assert set(prepared.left_out) == set(FRAME) - set(expected.split())


def test_auto_passes_over_ids_constants_dates_and_many_values_that_the_sample_missed():
    rare = ["a"] * 5000
    rare[200:230] = map("code {}".format, "abcdefghijklmnopqrstuvwxyzABCD")
    days = np.datetime64("2020-01-01") + np.arange(5000) % 3
    rows = table(x=np.sin(np.arange(5000)), rare=rare, same=["a"] * 5000, day=days, age=["18-25", "26-40"] * 2500)
    assert prepare(rows, categorical="auto").features.columns == ("x", "age")


def test_blanks_are_a_value_and_dropped_rows_leave_none_behind():
    rows = table(x=[1.5, 2, None, 4, 5], kind=["a", " a ", "b", None, " "])
    assert prepare(rows, categorical="kind", missing="drop").features.categories == (("", "a"),)
    assert prepare(rows, categorical="kind", missing="mean").kept.all()


def test_spellings_of_one_value_are_merged_and_named():
    rows = table(kind=["Fiber optic", "Fiber\u00a0optic", "FIBER  OPTIC", "DSL", "\uff24SL", "DSL.", ".", ""])
    with pytest.warns(UserWarning, match="'DSL' and 'DSL.', which count as one value"):
        prepared = prepare(rows, categorical="kind")
    assert prepared.features.categories == (("", ".", "DSL", "Fiber optic"),)
    assert prepared.encoded["kind"].codes.tolist() == [3, 3, 3, 2, 2, 2, 1, 0]
    new = prepare_like(prepared.features, table(kind=["dsl"]))
    assert (new.unseen, new.encoded["kind"].codes.tolist()) == ({}, [2])


def test_values_match_across_formats(saved):
    frame = pd.DataFrame({"vip": [True, False, True], "floor": [1, 2, None], "town": ["Köln", "Ulm", "Ulm"]})
    frame["town"] = frame["town"].astype("category")
    fitted = prepare(as_table(frame), categorical="vip,floor,town")
    for text in (frame.to_csv(index=False), "town;floor;vip\nKo\u0308ln;1;TRUE\nUlm ;2;FALSE\nUlm;;TRUE\n"):
        again = prepare_like(fitted.features, read_table(saved(text)))
        assert again.unseen == {}
        assert_array_equal(again.matrix[:], fitted.matrix[:])


@pytest.mark.parametrize("estimator", [KMeans, BisectingKMeans, MiniBatchKMeans])
def test_a_saved_model_takes_the_table_in_any_form(estimator, tmp_path):
    fit = segment(FRAME, estimator(5, random_state=0), categorical="auto", describe="churn")
    fit.save_model(tmp_path / "m.kmeans")
    FRAME.to_csv(tmp_path / "new.csv", index=False)
    for model in (load(tmp_path / "m.kmeans"), pickle.loads(pickle.dumps(fit.model))):
        assert model.features_ == fit.prepared.features
        assert_array_equal(predict_table(model, tmp_path / "new.csv").distances, fit.distances)
        for rows in (FRAME.iloc[:, ::-1], pa.table(FRAME), tmp_path / "new.csv"):
            assert_array_equal(np.sqrt(model.assign(rows)[1]), fit.distances)
    renamed = FRAME.add_prefix("new_")
    assert_array_equal(predict_table(fit.model, renamed, columns=["3,4,2,5"]).labels, fit.labels)
    with pytest.raises(ValueError, match="must list 4 columns"):
        predict_table(fit.model, renamed, columns=["3,4"])


def test_unseen_values_are_counted_named_and_none_of_the_known_ones():
    model = segment(FRAME, 3, categorical="plan").model
    new = FRAME.assign(plan=["trial", "trial", None, *FRAME["plan"][3:]])
    with pytest.warns(UserWarning, match=r"'plan' has values .* in 3 rows.*'trial' \(2\), a blank \(1\)"):
        result = predict_table(model, new)
    assert result.summary()["unseen"] == {"plan": {"trial": 2, "": 1}}
    one_hot = model.features_.original_units(result.prepared.matrix[:4])[:, 2:]
    assert_allclose(one_hot, [[0, 0, 0]] * 3 + [[0, 1, 0]], atol=1e-6)


def test_a_table_of_categories_alone():
    frame = pd.read_csv(io.StringIO("colour,shape\n" + "red,round\nblue,square\n" * 5))
    result = segment(frame, 2, categorical="auto")
    assert (result.sse, result.sizes.tolist()) == (0, [5, 5])
    assert_array_equal(predict_table(result.model, frame[:1]).labels, result.labels[:1])


def test_shards_give_what_one_table_gives(tmp_path):
    ordered = FRAME.sort_values("plan")  # the first shard lacks values
    ordered[:150].to_parquet(tmp_path / "0.parquet", index=False)
    ordered[150:].to_parquet(tmp_path / "1.parquet", index=False)
    whole = prepare(as_table(ordered.reset_index(drop=True)), categorical="auto")
    shards = prepare(ShardTable(tmp_path), categorical="auto")
    assert shards.features.categorical == whole.features.categorical
    assert_allclose(shards.matrix[:], whole.matrix[:], atol=1e-6)
    assert_array_equal(shards.matrix.take(np.array([299, 3])), shards.matrix[:][[299, 3]])


def test_no_one_hot_copy_in_float64_is_made():
    codes = np.random.default_rng(0).integers(20, size=(10, 40_000))
    rows = as_table(pa.table(list(codes), names=list("abcdefghij")))
    tracemalloc.start()
    prepared = prepare(rows, categorical="1-10", held_bytes=1 << 30)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert prepared.matrix.shape == (40_000, 200)
    assert peak < 4 * 40_000 * 200 + pa.cpu_count() * 10_000_000


@pytest.mark.parametrize(
    ("column", "message"),
    [("name", "over 1,000 different values"), ("vector", "cannot be categories"), ("nmae", "did you mean 'name'")],
)
def test_mistakes(column, message):
    rows = table(name=[f"n{row}" for row in range(1001)], vector=[[1.5, 2]] * 1001)
    with pytest.raises(ValueError, match=message):
        prepare(rows, categorical=column)


@pytest.mark.parametrize(
    "damage",
    [
        {"categories": [["free", "monthly"]]},
        {"categories": [[1, 2, 3]]},
        {"scales": None},
        {"baseline": {"sizes": [1, 2], "distances": [1.0], "radius": 1}},
        {"baseline": {"sizes": [0], "distances": [1.0], "radius": 1}},
    ],
)
def test_a_damaged_encoding_is_refused(damage):
    saved = json.loads(json.dumps(segment(FRAME, 3, categorical="plan").model.features_.to_dict()))
    with pytest.raises(ValueError, match="wrong kind"):
        Features.from_dict(saved | damage)


def test_whole_numbers_match_with_or_without_decimals_but_not_thousands():
    rows = table(fee=["2.00", "2", "2.0", "2,000", "free", "none", "waived", "gift", "other"])
    assert prepare(rows, categorical="fee").features.categories[0][:3] == ("2", "2,000", "free")


def test_the_bins_of_pandas_cut_are_categories():
    frame = FRAME[["charges"]].assign(band=pd.cut(FRAME["tenure"], [0, 12.5, 36, 99]))
    features = prepare(as_table(frame), categorical="auto").features
    assert features.categorical == {"band": ("(0.0, 12.5]", "(12.5, 36.0]", "(36.0, 99.0]")}
    assert isinstance(frame["band"][0], pd.Interval)


def test_a_column_of_words_among_the_numbers_is_pointed_to_categorical():
    with pytest.raises(ValueError, match=r"'plan' does not hold numbers.*--categorical"):
        prepare(as_table(FRAME), columns=["plan,tenure"])
