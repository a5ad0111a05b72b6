"""An estimator that is given Parquet uses the columns of the same DataFrame, or says what it does not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans import KMeans, choose_k, open_shards, segment

X = np.random.default_rng(0).normal(size=(40, 2))
FRAME = pd.DataFrame({"x": X[:, 0], "vip": X[:, 1] > 0, "days_to_date": np.arange(40) % 7})


@pytest.fixture
def saved(tmp_path):
    def saved(frame):
        frame.to_parquet(tmp_path / "t.parquet")
        return tmp_path / "t.parquet"

    return saved


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("index", [pd.RangeIndex(40), pd.Index(np.arange(40) ** 2), pd.Index(X[:, 1], name="when")])
def test_every_column_but_the_index_is_used(saved, index):
    model = KMeans(3, random_state=0).fit(saved(FRAME.set_axis(index)))
    assert_array_equal(model.cluster_centers_, KMeans(3, random_state=0).fit(FRAME).cluster_centers_)
    assert model.feature_names_in_.tolist() == ["x", "vip", "days_to_date"]


@pytest.mark.parametrize(
    "more",
    [{"counter": np.arange(40)}, {"user_id": np.arange(40) % 9}, {"name": "a"}, {"day": pd.Timestamp(0)}],
)
def test_a_column_that_may_be_no_measurement_stops(saved, more):
    path = saved(FRAME.assign(**more))
    for use in (KMeans(3).fit, choose_k):
        with pytest.raises(ValueError, match=rf"{next(iter(more))}.*open_shards\(names, columns="):
            use(path)
    with pytest.warns(UserWarning, match=f"leaves out .*{next(iter(more))}"):
        open_shards(path)
    model = KMeans(3).fit(open_shards(path, columns=["x", "vip"]))
    assert_array_equal(model.predict(path), model.labels_)


def test_what_lies_beside_embeddings_is_named(saved):
    frame = pd.DataFrame({"id": np.arange(40), "embedding": list(X)})
    with pytest.warns(UserWarning, match="'embedding' are used, without .?id"):
        assert KMeans(3).fit(saved(frame)).n_features_in_ == 2
    with pytest.raises(ValueError, match=r"score.? beside the vectors"):
        KMeans(3).fit(saved(frame.assign(score=0.5)))


def test_integers_that_would_be_rounded_stop(saved, tmp_path):
    times = np.array([0, 100, 800, 900]) + 1_700_000_000_000_000_000
    frame = pd.DataFrame({"t": times, "pair": [[time, 1] for time in times], "x": X[:4, 0]})
    path = saved(frame)
    frame[["t", "x"]].to_csv(tmp_path / "t.csv", index=False)
    for name in ("t", "pair"):
        with pytest.raises(ValueError, match=f"column '{name}' holds .* float64 cannot hold exactly"):
            KMeans(2).fit(open_shards(path, columns=[name]))
    for source in (frame, path, tmp_path / "t.csv"):
        with pytest.raises(ValueError, match="float64 cannot hold exactly"):
            segment(source, 2, columns=["t"], scale=True)
        assert segment(source, 2, columns=["x"]).sizes.sum() == 4
