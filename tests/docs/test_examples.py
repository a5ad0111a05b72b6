"""The code and commands of the guide and the reference, run as they stand, on the files that the pages speak of."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans as TheirKMeans
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin

import gpu_kmeans
from tests.docs.pages import GUIDE, REFERENCE, ROOT, blocks, name

NEEDS_A_SERVER = {"distributed.md", "docker.md"}
N_SHARDS, N_CUSTOMERS = 3, 400


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vectors, _ = make_blobs(3000, 16, centers=64, random_state=0)
    np.save("vectors.npy", vectors.astype(np.float32))
    Path("embeddings").mkdir()
    for number, shard in enumerate(np.split(vectors, N_SHARDS)):
        np.save(f"embeddings/part-{number}.npy", shard.astype(np.float16))

    random = np.random.default_rng(0)
    habits = np.tile([(4, 300), (6, 2400), (30, 1500), (50, 200)], (N_CUSTOMERS // 4, 1))
    table = pd.DataFrame(habits * random.lognormal(sigma=0.05, size=habits.shape), columns=["visits", "spending"])
    table.insert(0, "customer_id", np.arange(N_CUSTOMERS))
    table["region"] = random.choice(["north", "south"], N_CUSTOMERS)
    table.loc[7, "spending"] = np.nan
    table.round(2).to_csv("customers.csv", index=False)
    table.iloc[:20, ::-1].round(2).to_csv("new.csv", index=False)

    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


def run_shell(script):
    """What the script prints. `gpu-kmeans` is this checkout's, whatever is installed."""
    program = 'gpu-kmeans() { "$PYTHON" -m gpu_kmeans "$@"; }\n'
    variables = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(["bash", "-ec", program + script], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    return done.stdout


def run_page(page, **given):
    """The page's variables, with what its commands printed as `printed`."""
    variables = given | {"printed": ""}
    for language, code in blocks(page):
        if language == "sh":
            variables["printed"] += run_shell(code)
        else:
            assert language == "python"
            exec(compile(code, page, "exec"), variables)
    return variables


def check_scikit_learn(same, better, X, clusters, **_):
    np.testing.assert_array_equal(same.labels_, TheirKMeans(10, random_state=0).fit(X).labels_)
    assert better.inertia_ <= same.inertia_
    np.testing.assert_array_equal(clusters, better.labels_)


def check_embeddings(model, labels, topics, **_):
    np.testing.assert_array_equal(labels, model.labels_)
    np.testing.assert_array_equal(topics.cpu().numpy(), labels[: len(topics)])
    written = np.concatenate([np.load(f"labels/part-{number}.npy") for number in range(N_SHARDS)])
    np.testing.assert_array_equal(written, gpu_kmeans.load("topics.kmeans").predict("embeddings/part-*.npy"))


def check_faiss(faiss, X, coarse, index, neighbours, codebooks, **_):
    np.testing.assert_array_equal(neighbours[:, 0], np.arange(100))
    sizes = [index.invlists.list_size(cluster) for cluster in range(index.nlist)]
    np.testing.assert_array_equal(sizes, np.bincount(coarse.labels_))

    stored = faiss.read_index("vectors.index")
    np.testing.assert_array_equal(stored.search(X[:100], 1)[1][:, 0], np.arange(100))
    # FAISS decodes a row to its centre plus the nearest entry of each codebook, so it has them in our layout.
    centers = coarse.cluster_centers_[coarse.labels_]
    pieces = np.split(X - centers, len(codebooks), axis=1)
    entries = [book[pairwise_distances_argmin(piece, book)] for piece, book in zip(pieces, codebooks, strict=True)]
    np.testing.assert_allclose(stored.reconstruct_n(0, 100), (centers + np.hstack(entries))[:100], atol=1e-4)


def check_customers(printed, table, scored, **_):
    assert "Suggested k: 4" in printed
    labelled = pd.read_csv("labelled.csv")
    np.testing.assert_array_equal(labelled["cluster"].fillna(-1), table["cluster"])
    kept = table[table["cluster"] >= 0]
    assert len(kept) == N_CUSTOMERS - 1
    assert adjusted_rand_score(kept["customer_id"] % 4, kept["cluster"]) == 1
    np.testing.assert_array_equal(pd.read_csv("scored.csv")["cluster"], scored.labels)


def check_cloud(model, **_):
    np.testing.assert_array_equal(
        gpu_kmeans.load("lasting/python-codebook.kmeans").cluster_centers_, model.cluster_centers_
    )
    first = gpu_kmeans.load("lasting/codebook.kmeans").cluster_centers_
    # The next node has its own copy of the shards, and runs the same command.
    _, command = blocks(ROOT / "docs/guide/cloud.md")[0]
    run_shell("mv embeddings old; cp -r old embeddings; rm lasting/codebook.kmeans\n" + command)
    np.testing.assert_array_equal(gpu_kmeans.load("lasting/codebook.kmeans").cluster_centers_, first)


CHECKS = {
    "from-scikit-learn.md": check_scikit_learn,
    "embeddings.md": check_embeddings,
    "faiss.md": check_faiss,
    "customers.md": check_customers,
    "cloud.md": check_cloud,
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("page", GUIDE, ids=name)
def test_a_recipe_does_what_it_says(page):
    for module in re.findall(r"^import (torch|faiss)$", page.read_text(encoding="utf-8"), re.MULTILINE):
        pytest.importorskip(module)
    Path("lasting").mkdir()
    CHECKS[page.name](**run_page(page))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "page", [page for page in REFERENCE if blocks(page) and page.name not in NEEDS_A_SERVER], ids=name
)
def test_the_examples_of_the_reference_run_without_a_warning(page):
    run_page(page, X=load_digits().data[:1000])
