"""The options that make a fit's answer useful, as a terminal of 80 columns shows them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.profiles.helpers import TOPICS, customers, documents


@pytest.fixture(autouse=True)
def files(run):
    customers().to_csv("customers.csv", index=False)


def report(run, line):
    result = run(line)
    assert (result.status, result.err) == (0, "")
    assert max(map(len, result.out.splitlines())) <= 80
    return result.out


def test_one_line_says_how_to_use_the_columns_left_out(run):
    assert "To cluster on 3 of these columns too, give --categorical auto." in report(
        run, "fit customers.csv -k 3 --scale"
    )
    assert "on plan too" in report(run, "fit customers.csv -k 3 --scale --describe churn --exclude paperless")
    assert "--categorical" not in report(run, "fit customers.csv -k 3 --categorical auto")


def test_from_a_file_to_segments_and_the_next_file(run):
    line = "fit customers.csv -k auto --categorical plan --describe churn --model m.kmeans --plot-profile p.svg"
    out = report(run, line)
    rates = customers().groupby("plan")["churn"].agg(lambda cells: (cells == "Yes").mean())
    for plan, rate in rates.items():
        (row,) = (row for row in out.splitlines() if f"{plan} 100%" in row)
        assert f"{rate:.1%}" in row
    assert "Suggested k: 3" in out
    assert "churn: Yes" in Path("p.svg").read_text()

    customers(90, 1).to_csv("next.csv", index=False)
    assert "fit's share  mean distance  fit's distance" in report(run, "predict m.kmeans next.csv")
    assert "churn: Yes" in report(run, "predict m.kmeans next.csv --describe churn")
    customers(90, 1).eval("charges = charges * 100").replace("free", "trial").to_csv("cents.csv", index=False)
    unseen, drift = run("predict m.kmeans cents.csv").err.splitlines()
    assert "'trial' (30)" in unseen
    assert "'charges' has moved most" in drift


def test_auto_goes_on_where_no_k_stands_out(run):
    np.save("noise.npy", np.random.default_rng(0).normal(size=(100, 4)))
    best = json.loads(run("choose-k noise.npy --json").out)["best"]
    out = " ".join(report(run, "fit noise.npy -k auto").split())
    assert "No k stands out" in out
    assert f"Going on with k = {best}." in out


def test_full_prints_what_a_screen_has_no_room_for(run):
    documents(300).to_parquet("notes.parquet")
    line = "fit notes.parquet -k 40 --algorithm lloyd"
    assert len(report(run, line).splitlines()) < 48
    assert "of 40 clusters. --full prints the rest" in report(run, line)
    assert report(run, f"{line} --full").count("Cluster ") == 40


def test_shards_of_embeddings_show_texts_and_write_only_the_kept_columns(run):
    Path("labels").mkdir()
    frame = documents()
    frame[:50].to_parquet("a.parquet", index=False)
    frame[50:].to_parquet("b.parquet", index=False)
    line = "fit a.parquet b.parquet -k 3 --metric cosine --examples 2"
    out = report(run, f"{line} --keep doc_id --out labels/{{}}.parquet --plot-profile p.svg")
    assert [out.count(topic) for topic in TOPICS] == [2, 2, 2]
    assert all(topic in Path("p.svg").read_text() for topic in TOPICS)
    written = pd.read_parquet("labels")
    assert list(written) == ["doc_id", "cluster", "distance"]
    for cluster, found in enumerate(json.loads(run(f"{line} --json").out)["profile"]["clusters"]):
        nearest = written[written["cluster"] == cluster].nsmallest(2, "distance")
        assert [example["id"] for example in found["examples"]] == nearest["doc_id"].astype(str).tolist()


def test_a_workbook_in_and_out(run):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"note": ["see the other sheet"]}).to_excel(book, sheet_name="About", index=False)
        customers().replace("C0000", "007").to_excel(book, sheet_name="Rows", index=False)
    line = "-k 3 --categorical auto --keep customer_id,plan"
    assert run(f"fit book.xlsx --sheet Rows {line} --out out.xlsx").status == 0
    assert run(f"fit customers.csv {line} --out out.csv").status == 0
    written = pd.read_excel("out.xlsx", engine="openpyxl", dtype={"customer_id": object})
    assert written["customer_id"][0] == "007"
    pd.testing.assert_frame_equal(written.iloc[:, 1:], pd.read_csv("out.csv").iloc[:, 1:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-k many", "neither a number"),
        ("-k 3 --keep plan", "--keep needs --out"),
        ("-k 3 --keep plan --out labels.npy", "labels alone"),
        ("-k 3 --keep paln --out out.csv", "did you mean 'plan'"),
        ("-k 3 --plot p.png --plot-profile p.png", "p.png"),
        ("-k 3 --plot-profile p.csv", "must end in .png"),
    ],
)
def test_mistakes(mistake, options, message):
    assert message in mistake(f"fit customers.csv {options}")
