"""A profile holds what pandas would find, and shows it within a screen."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from rich.cells import cell_len

from gpu_kmeans import KMeans, predict_table, segment
from tests.profiles.helpers import TOPICS, customers, documents

FRAME = customers()


def test_the_figures_are_those_of_the_clusters_rows():
    frame = FRAME.assign(calls=np.where(np.arange(300) % 7, np.arange(300) % 11, np.nan) + 1e9)
    frame.loc[4, "tenure"], frame.loc[5, "churn"] = np.nan, None
    result = segment(frame, 4, categorical="auto", describe=["churn", "calls"], missing="drop")
    table = result.profile().to_arrow().to_pandas().set_index("cluster")
    kept = frame.assign(cluster=result.labels.astype(str)).drop(4)
    groups = pd.concat([kept, kept.assign(cluster="all")]).groupby("cluster")
    assert table["size"].tolist() == groups.size().tolist()
    assert_allclose(table["share"], groups.size() / 299)
    assert_allclose(table[["tenure", "charges"]], groups[["tenure", "charges"]].mean(), rtol=1e-6)
    assert_allclose(table["calls"] - 1e9, groups["calls"].mean() - 1e9, atol=1e-5)
    assert_allclose(table["churn: Yes"], groups["churn"].agg(lambda cells: (cells.dropna() == "Yes").mean()))
    assert table["plan"].tolist() == groups["plan"].agg(lambda cells: cells.mode()[0]).tolist()
    assert_allclose(table["plan share"], groups["plan"].agg(lambda cells: cells.value_counts(normalize=True).max()))


def test_weights_count_in_the_means_and_not_in_the_sizes():
    frame = pd.DataFrame({"x": [0, 4.0], "kind": ["a", "b"], "w": [3, 1]})
    whole = segment(frame, 1, categorical="kind", weights="w").profile().to_dict()["all"]
    assert (whole["size"], whole["columns"]["x"]) == (2, pytest.approx(1))
    assert whole["columns"]["kind"] == {"value": "a", "share": 0.75, "shares": {"a": 0.75, "b": 0.25}}


def test_traits_name_the_columns_that_differ_and_say_nothing_twice():
    frame = FRAME[["plan", "tenure", "churn"]].assign(
        tier=FRAME["plan"].str.upper(), noise=np.arange(300) // 3 % 2 + 0.5
    )
    result = segment(frame, 3, categorical="auto", describe="churn")
    mean, whole = frame["tenure"][1::3].mean(), frame["tenure"].mean()
    assert sorted(result.profile().traits(result.labels[1])) == [
        "plan is yearly for 100% (33%)",
        f"tenure is high at {mean:.1f} ({whole:.1f})",
    ]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_examples_are_the_nearest_rows_by_id_and_text(metric):
    frame = documents()
    frame.loc[0, "embedding"] = None
    result = segment(frame, KMeans(3, metric=metric, random_state=0), examples=4, missing="drop")
    for cluster, examples in enumerate(result.profile().examples):
        nearest = np.argsort(np.where(result.labels == cluster, result.distances, np.inf))[:4]
        assert [example.row for example in examples] == nearest.tolist()
        assert [example.id for example in examples] == frame["doc_id"][nearest].astype(str).tolist()
        assert [example.text for example in examples] == frame["text"][nearest].tolist()


def test_embeddings_show_texts_in_place_of_coordinates():
    text = segment(documents(), 3).profile().to_text(80)
    assert [text.count(topic) for topic in TOPICS] == [3, 3, 3]
    assert "embedding" not in text
    assert (len(text.splitlines()), max(map(len, text.splitlines()))) == (12, 80)
    assert "row " in str(segment(np.stack(documents()["embedding"]), 3).profile())


@pytest.mark.parametrize("k", [2, 9, 60])
def test_a_long_report_is_cut_to_a_screen_and_says_so(k):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 50))).add_prefix("a long column's name ")
    profile = segment(frame.assign(町=["東京", "大阪"] * 150), KMeans(k, n_init=1), categorical="町").profile()
    lines = profile.to_text(80, full=False, rest="See there.").splitlines()
    assert len(lines) <= 40
    assert "of 51 columns" in " ".join(lines[-2:])
    assert lines[-1].endswith("there.")
    whole = profile.to_text(80)
    assert all(name in whole for name in frame)
    assert "This is a part" not in whole
    assert max(map(cell_len, [*lines, *whole.splitlines()])) <= 80


def test_users_text_stays_text():
    frame = FRAME.assign(plan=FRAME["plan"].replace("free", "<script>\x1b[2J"), note=FRAME["customer_id"] + " <b>hi")
    profile = segment(frame.rename(columns={"tenure": "<i>"}), 3, categorical="plan", examples=1).profile()
    page = profile._repr_html_()
    assert page.count("<tr>") == 5
    assert all(f"&lt;{tag}&gt;" in page and f"<{tag}>" not in page for tag in ("script", "b", "i"))
    assert "\x1b" not in str(profile)


def test_clusters_without_rows_have_no_figures():
    model = segment(FRAME, 3, categorical="plan").model
    result = predict_table(model, FRAME[:1], describe="churn", examples=2)
    clusters = json.loads(json.dumps(result.summary(), allow_nan=False))["profile"]["clusters"]
    empty = clusters[(result.labels[0] + 1) % 3]
    assert (set(empty["columns"].values()), empty["traits"], empty["examples"]) == ({None}, [], [])
    assert "no rows" in str(result.profile())


def test_k_can_be_chosen():
    result = segment(FRAME, "auto", categorical="plan")
    assert (result.model.n_clusters, result.choice.suggested) == (3, 3)
    with pytest.warns(UserWarning, match="No k stands out"):
        result = segment(np.random.default_rng(0).normal(size=(100, 4)), KMeans("auto", random_state=0))
    assert len(result.sizes) == result.summary()["choice"]["best"] > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"describe": "embedding", "columns": "embedding"}, "one value in a cell"),
        ({"describe": "txet"}, "did you mean 'text'"),
        ({"keep": "nothing"}, "no column 'nothing'"),
        ({"examples": -1}, "examples must be"),
    ],
)
def test_mistakes_come_before_the_fit(options, message):
    model = KMeans(3)
    with pytest.raises(ValueError, match=message):
        segment(documents(), model, **options)
    assert not hasattr(model, "cluster_centers_")


def test_codes_are_described_by_their_commonest_value():
    frame = FRAME.assign(branch=["007", "012", "300"] * 100, zip=[10001, 60601, 94105] * 100)
    columns = segment(frame, 3, describe=["branch", "zip"]).profile().to_arrow().to_pydict()
    assert sorted(zip(columns["branch"], columns["zip"], strict=True))[-2:] == [("012", "60601"), ("300", "94105")]


def test_a_mean_of_zeros_is_zero():
    frame = FRAME.assign(senior=(np.arange(300) % 7 == 3).astype(int))
    model = segment(frame, 3, categorical="plan").model
    assert predict_table(model, frame[:3]).profile().to_dict()["all"]["columns"]["senior"] == 0


def test_nearest_centres_are_not_written_beside_an_earlier_runs_results(tmp_path):
    model, earlier = segment(FRAME, 3, scale=True).model, FRAME.assign(cluster=0)
    with pytest.raises(ValueError, match=r"'cluster' already.*--keep"):
        predict_table(model, earlier, nearest=2).write(tmp_path / "o.csv")
    predict_table(model, earlier, nearest=2, keep="plan").write(tmp_path / "o.csv")
    assert list(pd.read_csv(tmp_path / "o.csv")) == ["plan", "cluster", "distance", "cluster_2", "distance_2"]
