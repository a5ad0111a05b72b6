import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from gpu_kmeans import KMeans, ProductQuantizer, load, segment
from gpu_kmeans.segmentation import predict_table

# Scaled, the rows are (-1, -1) and (1, 1): the means are 30 and 2000, and the deviations 10 and 1000.
PEOPLE = "name,age,income\nann,20,1000\nbob,20,1000\ncy,40,3000\ndi,40,3000\n"


@pytest.fixture(autouse=True)
def young(run):
    """Save a scaled model, and give the cluster of its first rows."""
    Path("people.csv").write_text(PEOPLE)
    assert run("fit people.csv -k 2 --scale --model m.kmeans --out labelled.csv").status == 0
    return int(pd.read_csv("labelled.csv")["cluster"][0])


def predicted(run, text, options="", model="m.kmeans"):
    Path("new.csv").write_text(text)
    result = run(f"predict {model} new.csv --json {options}")
    assert (result.status, result.err) == (0, "")
    return json.loads(result.out)


@pytest.mark.parametrize("algorithm", ["lloyd", "breathing", "bisecting", "minibatch"])
def test_the_fitted_file_gets_the_fits_labels(run, algorithm):
    run("example")
    run(f"fit example.csv -k 7 --scale --algorithm {algorithm} --model e.kmeans --out fit.csv")
    assert run("predict e.kmeans example.csv --out predict.csv").status == 0
    assert Path("predict.csv").read_text() == Path("fit.csv").read_text()


def test_columns_are_matched_by_name_and_scaled_as_in_the_fit(run, young):
    # Unscaled, this income would put the row with the older people.
    result = predicted(run, "Income;height;AGE\n2200;1,8;20\n")
    assert result["labels"] == [young]
    assert result["distances"] == [pytest.approx(1.2)]
    assert result["sse"] == pytest.approx(1.44)


def test_columns_under_other_names_can_be_listed(run, mistake, young):
    assert predicted(run, "2200,20\n3000,40\n", "--columns 2,1")["labels"] == [young, 1 - young]
    assert "needs 'age', 'income', but there is no column 'age'" in mistake("predict m.kmeans new.csv")
    assert "takes 2 numbers a row, but gets 1" in mistake("predict m.kmeans new.csv --columns 1")


def test_gaps(run, mistake, young):
    assert predicted(run, "age,income\n20,\n40,3000\n", "--missing drop")["labels"] == [None, 1 - young]
    assert mistake("predict m.kmeans new.csv").endswith("give --missing drop or --missing mean")
    # The mean is the fit's, so even a column with no number at all can be filled.
    assert predicted(run, "age,income\n20,\n", "--missing mean")["distances"] == [pytest.approx(1)]


def test_the_report_shows_rows_unless_they_are_written(run, young):
    lines = [line.split() for line in run("predict m.kmeans people.csv").out.splitlines()]
    assert [str(young), "2", "50.0%", "50.0%", "0.000", "0.000"] in lines
    assert lines[-4][:3] == ["1", "ann", str(young)]
    assert "ann" not in run("predict m.kmeans people.csv --out o.csv").out


def test_a_model_saved_from_a_dataframe_matches_names(run):
    KMeans(2, init=[[0, 0], [0, 9]]).fit(pd.DataFrame({"a": [0, 0], "b": [0, 9]})).save("frame.kmeans")
    assert predicted(run, "b,a\n8,1\n1,8\n", model="frame.kmeans")["labels"] == [1, 0]


def test_a_model_saved_from_an_array_takes_the_numeric_columns(run, mistake):
    KMeans(2, init=[[0, 0], [0, 9]]).fit(np.array([[0, 0], [0, 9]])).save("array.kmeans")
    assert predicted(run, "id,p,q\n7,1,8\n9,8,1\n", model="array.kmeans")["labels"] == [1, 0]
    assert predicted(run, "p,q\n1,8\n2,\n", "--missing mean", "array.kmeans")["labels"] == [1, 1]
    Path("new.csv").write_text("p,q,r\n1,,3\n")
    assert "no number to take a mean of" in mistake("predict array.kmeans new.csv --columns p,q --missing mean")
    Path("new.csv").write_text("p,q,r\n1,2,3\n")
    assert "gets 3 from 'p', 'q', 'r'" in mistake("predict array.kmeans new.csv")


def test_a_bare_matrix_stands_for_a_column_of_embeddings(run):
    segment(pd.DataFrame({"embedding": [[0.0, 9], [9, 0]]}), KMeans(2, init=[[0, 9], [9, 0]])).save_model("e.kmeans")
    assert predicted(run, "8,1\n1,8\n", model="e.kmeans")["labels"] == [1, 0]


@pytest.mark.parametrize("algorithm", ["lloyd", "bisecting"])
def test_nearest_writes_the_other_centres_in_order(run, algorithm):
    rows = np.random.default_rng(0).normal(size=(200, 2))
    np.save("rows.npy", rows)
    run(f"fit rows.npy -k 9 --algorithm {algorithm} --model r.kmeans")
    np.save("gap.npy", np.vstack([rows, [np.nan, 0]]))
    assert run("predict r.kmeans gap.npy --missing drop --nearest 3 --keep 1 --out o.parquet").status == 0
    written, model = pd.read_parquet("o.parquet"), load("r.kmeans")
    assert list(written)[1:] == ["cluster", "distance", "cluster_2", "distance_2", "cluster_3", "distance_3"]
    assert written.iloc[-1].isna().all()
    distances = model.transform(rows)
    distances[np.arange(200), model.predict(rows)] = np.inf
    np.testing.assert_array_equal(written[["cluster_2", "cluster_3"]][:-1], distances.argsort(axis=1)[:, :2])
    np.testing.assert_allclose(written[["distance_2", "distance_3"]][:-1], np.sort(distances, axis=1)[:, :2])


def test_mistakes(mistake):
    assert "memory_limit" in mistake("predict m.kmeans people.csv --memory-limit lots")
    assert "--nearest needs --out" in mistake("predict m.kmeans people.csv --nearest 2")
    assert "model's 2 clusters" in mistake("predict m.kmeans people.csv --nearest 3 --out o.csv")
    assert "labels alone" in mistake("predict m.kmeans people.csv --nearest 2 --out o.npy")
    ProductQuantizer(1, 2).fit(np.eye(2)).save("codes.kmeans")
    assert "is a ProductQuantizer" in mistake("predict codes.kmeans people.csv")
    assert "not a saved model" in mistake("predict people.csv m.kmeans")
    assert "No such file" in mistake("predict absent.kmeans people.csv")
    Path("m.npy").write_bytes(Path("m.kmeans").read_bytes())
    assert "would change the input" in mistake("predict m.npy people.csv --out m.npy")


def test_from_python_the_scaling_stays_with_the_model():
    fit = segment("people.csv", 2, scale=True)
    fit.model.save("python.kmeans")
    for model in (fit.model, "python.kmeans"):
        assert predict_table(model, pd.DataFrame({"income": [2200], "age": [20]})).distances == pytest.approx([1.2])
    with pytest.raises(NotFittedError):
        predict_table(KMeans(), "people.csv")


def test_nameless_columns_need_the_width_of_the_fit(run, mistake):
    Path("bare.csv").write_text("a,1.5,2\nb,9.5,8\n")
    run("fit bare.csv -k 2 --model bare.kmeans")
    labels = predicted(run, "a,1.5,2\nb,9.5,8\n", model="bare.kmeans")["labels"]
    assert predicted(run, "a,7,1.5,2\nb,3,9.5,8\n", "--columns 3,4", "bare.kmeans")["labels"] == labels
    assert "4 columns where the fit's had 3" in mistake("predict bare.kmeans new.csv")


def test_a_dirty_cell_in_a_single_row_is_a_gap(run, mistake):
    assert predicted(run, "name,age,income\nq,n.a.,3000\n", "--missing mean")["distances"] == [pytest.approx(1)]
    assert "'age', row 1 holds 'n.a.'" in mistake("predict m.kmeans new.csv")
    Path("new.csv").write_text("name,age,income\nq,,\n")
    assert mistake("predict m.kmeans new.csv --missing mean").endswith("no row has a number in 'age', 'income'")


def test_a_row_without_direction_is_counted_as_in_the_file(run, mistake):
    Path("zero.csv").write_text("age,income\n,1\n1,2\n0,0\n3,4\n")
    run("fit people.csv -k 1 --metric cosine --model c.kmeans")
    for command in ("fit -k 2 --metric cosine", "choose-k --metric cosine", "predict c.kmeans"):
        assert "row 3 is all zeros" in mistake(f"{command} zero.csv --missing drop")
