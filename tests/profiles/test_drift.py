"""New rows are compared with the fit's, and only a real change gets a warning."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpu_kmeans import BalancedKMeans, BisectingKMeans, load, predict_table, segment
from tests.profiles.helpers import customers

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def fit():
    return segment(customers(), 3, scale=True)


@pytest.mark.parametrize("n_rows", [1, 2, 10, 1000])
def test_rows_like_the_fits_get_no_warning(fit, n_rows):
    for seed in range(1, 6):
        assert predict_table(fit.model, customers(n_rows, seed)).drift.finding is None


def test_shares_and_distances_stand_beside_the_fits(fit):
    result = predict_table(fit.model, customers(40, 1))
    drift = result.summary()["drift"]
    for rows, prefix in ((result, ""), (fit, "fit_")):
        assert_allclose(drift[f"{prefix}shares"], rows.sizes / rows.sizes.sum())
        means = [rows.distances[rows.labels == cluster].mean() for cluster in range(3)]
        assert_allclose(drift[f"{prefix}mean_distances"], means)


@pytest.mark.parametrize(("n_rows", "factor"), [(1, 100), (300, 100), (300, 0.01), (300, 1.2)])
def test_a_column_in_other_units_is_named(fit, n_rows, factor):
    new = customers(n_rows, 1)
    new["charges"] *= factor
    with pytest.warns(UserWarning, match="farther from their centre.*'charges' has moved most"):
        assert predict_table(fit.model, new).summary()["drift"]["drifted"]


def test_rows_that_crowd_into_one_cluster_get_a_warning(fit):
    with pytest.warns(UserWarning, match=rf"cluster {fit.labels[0]} has 100.0% of these rows, and had 33.3%"):
        predict_table(fit.model, customers(600, 1)[::3])


def test_a_model_without_figures_for_its_clusters_predicts_without_them():
    result = segment(customers(), BisectingKMeans(3, random_state=0), scale=True)
    assert predict_table(result.model.cut(2), customers()).drift is None
    result.model.features_ = replace(result.model.features_, baseline=None)
    prediction = predict_table(result.model, customers())
    assert prediction.summary()["drift"] is None
    np.testing.assert_array_equal(prediction.labels, result.labels)


def test_a_column_that_shrinks_among_many_is_named():
    frame = pd.DataFrame(np.random.default_rng(0).exponential(size=(1000, 20))).add_prefix("x")
    model = segment(frame, 2, scale=True).model
    with pytest.warns(UserWarning, match="mean has moved far. Column 'x3'"):
        predict_table(model, frame.assign(x3=frame["x3"] / 1000))


def test_the_fits_own_rows_get_no_warning_after_outliers():
    rows = np.random.default_rng(0).normal(size=(1000, 6))
    rows[:9] *= 10_000
    assert predict_table(segment(rows, 2).model, rows).drift.finding is None


def test_the_fits_own_rows_get_no_warning_after_ties_were_shared_out():
    frame = pd.DataFrame({"plan": ["free"] * 900 + ["paid"] * 100})
    result = segment(frame, BalancedKMeans(4, random_state=0), categorical="auto")
    assert result.sizes.tolist() == [250] * 4
    assert predict_table(result.model, frame).drift.finding is None


def test_the_fits_own_rows_get_no_warning_after_weights(tmp_path):
    frame = customers()
    frame["weight"] = np.where(frame["plan"] == "yearly", 50.5, 1)
    segment(frame, 3, weights="weight", scale=True).save_model(tmp_path / "m.kmeans")
    assert predict_table(load(tmp_path / "m.kmeans"), frame).drift.finding is None
