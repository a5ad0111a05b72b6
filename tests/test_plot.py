"""The plots show the right numbers in the right places."""

import importlib
import sys
from unittest import mock

import matplotlib
import matplotlib.pyplot as plt
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from PIL import Image
from scipy.spatial.distance import pdist

from gpu_kmeans import BisectingKMeans, KMeans, MiniBatchKMeans, choose_k, plot
from gpu_kmeans.segmentation import segment
from tests import fake_cupy
from tests.conftest import running_on
from tests.oracle import blobs, col
from tests.profiles.helpers import customers

matplotlib.use("Agg")
X = blobs(200, 5, 3).round()


@pytest.fixture(autouse=True)
def _closing():
    plt.close("all")  # other files' tests may have left some open
    yield
    plt.close("all")


def drawn(ax):
    """The rows' and the centres' places."""
    return [np.asarray(points.get_offsets()) for points in ax.collections]


def test_two_columns_are_drawn_as_they_are_in_their_clusters_colours():
    model = KMeans(3, random_state=0).fit(X[:, :2])
    ax = plot.clusters(model, X[:, :2])
    rows, centers = drawn(ax)
    assert sorted(rows.tolist()) == sorted(X[:, :2].tolist())
    np.testing.assert_array_equal(centers, model.cluster_centers_)
    row_colors, center_colors = (points.get_facecolors()[:, :3] for points in ax.collections)
    np.testing.assert_array_equal(row_colors, center_colors[model.predict(rows)])


@pytest.mark.parametrize("k", [2, 3])
def test_the_projection_keeps_the_distances_between_a_few_centres(k):
    model = KMeans(k, random_state=0).fit(X + 1e9)
    rows, centers = drawn(plot.clusters(model, X + 1e9))
    np.testing.assert_allclose(pdist(centers), pdist(model.cluster_centers_), rtol=1e-6)
    assert rows.std(axis=0).min() > 0.5


def as_tensor(rows):
    return pytest.importorskip("torch").from_numpy(rows)


@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, pd.DataFrame, scipy.sparse.coo_matrix, as_tensor, lambda rows: rows.astype(ml_dtypes.bfloat16)],
)
def test_every_kind_of_input_gives_the_same_picture(convert):
    model = KMeans(2, metric="cosine", random_state=0).fit(X)
    expected, found = (drawn(plot.clusters(model, rows, max_points=50)) for rows in (X, convert(X)))
    np.testing.assert_allclose(np.vstack(found), np.vstack(expected), atol=1e-9)


def test_only_the_sample_leaves_the_device_and_the_title_says_so():
    with running_on("fake-arrays") as device:
        import cupy

        rows = cupy.asarray(blobs(20_000, 3, 3))
        model = KMeans(50, max_iter=1, device=device).fit(rows[:100])
        fake_cupy.machine.transfers.clear()
        ax = plot.clusters(model, rows, max_points=100)
        assert fake_cupy.machine.bytes_moved("download") < len(rows)
    assert (ax.get_title(), len(drawn(ax)[0])) == ("50 clusters, a sample of 100 of 20,000 rows", 100)


def test_a_tables_columns_are_drawn_by_name_in_their_own_units(tmp_path):
    frame = pd.DataFrame({"age": [20.5, 22, 60, 64], "$ in, $ out_": [1e3, 2e3, 8e3, 9e3], "visits": [1.5, 1, 5, 6]})
    found = segment(frame, 2, scale=True)
    ax = plot.clusters(
        found.model, found.prepared.matrix, features=found.prepared.features, columns=["$ in, $ out_", 0]
    )
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("$ in, $ out_", "age")
    np.testing.assert_allclose(sorted(drawn(ax)[1].tolist()), [[1500, 21.25], [8500, 62]])
    plot.save(ax, tmp_path / "clusters.PNG")
    with Image.open(tmp_path / "clusters.PNG") as picture:
        assert (picture.format, plt.get_fignums()) == ("PNG", [])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [col([1, 2, 3]), np.ones((4, 3)), np.ones((1, 3))])
def test_one_column_one_cluster_and_equal_rows(rows):
    model = BisectingKMeans(1).fit(rows)
    assert np.isfinite(np.vstack(drawn(plot.clusters(model, rows)))).all()
    assert len(plot.dendrogram(model).get_xticks()) == len(plot.convergence(model).lines[0].get_xdata()) == 1


@pytest.mark.parametrize("model", [KMeans(5, random_state=0), MiniBatchKMeans(5, batch_size=50, random_state=0)])
def test_convergence_draws_the_history(model):
    steps, sse = plot.convergence(model.fit(X)).lines[0].get_data()
    assert (steps[0], sse.tolist()) == (1, [record["sse"] for record in model.history_])


def test_the_choice_of_k_is_marked():
    choice = choose_k(X, range(1, 5), random_state=0)
    panels = plot.choice_of_k(choice)
    np.testing.assert_array_equal(panels[1].lines[0].get_ydata(), choice.elbow)
    assert [line.get_xdata()[0] for line in panels[0].lines[1:] if line.get_linestyle() == "-"] == [3]


def test_the_limits_that_decide_k_are_drawn():
    panels = plot.choice_of_k(choose_k(np.random.default_rng(0).normal(size=(99, 4)), range(1, 5), random_state=0))
    assert [list(ax.lines[-1].get_ydata()) for ax in panels[1:3]] == [[3, 3], [0.6, 0.6]]


def test_a_projections_axes_name_the_heaviest_columns():
    frame = customers()[["plan", "tenure", "charges"]].assign(noise=np.arange(300) // 3 % 2 + 0.5)
    ax = plot.clusters(segment(frame, 3, categorical="plan").model, frame)
    titles = f"{ax.get_xlabel()} {ax.get_ylabel()}"
    assert ["higher tenure" in titles, "charges" in titles, "plan" in titles, "noise" in titles] == [True] * 3 + [False]
    share = drawn(ax)[0][:, 0].var() / 4  # each of the four columns has a variance of 1
    assert ax.get_xlabel().endswith(f"({share:.0%} of the variance)")


def test_cosine_centres_are_drawn_among_their_rows():
    rows, centers = drawn(plot.clusters(KMeans(1, metric="cosine").fit(X), X))
    np.testing.assert_allclose(centers[0], rows.mean(axis=0), atol=1e-12)


def test_a_profile_is_coloured_by_the_distance_from_the_mean():
    frame = customers()
    result = segment(frame, 3, categorical="plan", describe="churn")
    ax = plot.profile(result.profile())
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels[:3] == ["churn: Yes", "tenure", "charges"]
    assert sorted(labels[3:]) == ["plan: free", "plan: monthly", "plan: yearly"]
    means = frame["tenure"].groupby(result.labels).mean()
    expected = (means - frame["tenure"].mean()) / frame["tenure"].std(ddof=0)
    np.testing.assert_allclose(ax.collections[0].get_array()[1], [*expected, 0], atol=1e-5)
    assert [text.get_text() for text in ax.texts[4:7]] == [f"{mean:.1f}" for mean in means]


def test_the_dendrogram_stands_on_the_sse_at_each_k():
    model = BisectingKMeans(3, random_state=0).fit(col([0, 2, 10, 14, 40, 46]))
    ax = plot.dendrogram(model)
    np.testing.assert_allclose(
        [bracket[1, 1] for bracket in ax.collections[0].get_segments()], [149, model.inertias_[0]]
    )
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0 (2)", "1 (2)", "2 (2)"]
    names = [label.get_text() for label in plot.dendrogram(model, max_leaves=2).get_xticklabels()]
    assert names in (["0-1 (4)", "2 (2)"], ["0 (2)", "1-2 (4)"])


def test_mistakes_are_named(tmp_path):
    model = KMeans(2).fit(X)
    for message, draw in {
        "no column 'pay'": lambda: plot.clusters(model, X, columns=["pay"]),
        "one or two columns, not 3": lambda: plot.clusters(model, X, columns=[0, 1, 2]),
        "max_points": lambda: plot.clusters(model, X, max_points=0),
        "needs a BisectingKMeans": lambda: plot.dendrogram(model),
        "not fitted": lambda: plot.convergence(KMeans()),
        "picture's extension": lambda: plot.save(plot.convergence(model), tmp_path / "plot.csv"),
    }.items():
        with pytest.raises(ValueError, match=message):
            draw()


def test_without_matplotlib_the_extra_is_named():
    with mock.patch.dict(sys.modules, {"matplotlib": None}):
        del sys.modules["gpu_kmeans.plot"]
        with pytest.raises(ImportError, match="the plot extra"):
            importlib.import_module("gpu_kmeans.plot")


def test_characters_that_the_font_lacks_get_one_warning(tmp_path):
    result = segment(customers().rename(columns={"tenure": "契約期間"}), 3, scale=True)
    with matplotlib.rc_context({"font.family": "DejaVu Sans"}), pytest.warns(UserWarning, match="font lacks") as caught:
        result.plot_profile(tmp_path / "p.png")
    assert len(caught) == 1
