"""The code and commands of the guide and the reference, run as they stand, on the files that the pages speak of."""

import contextlib
import importlib
import re
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, make_blobs

from tests.docs.pages import GUIDE, REFERENCE, blocks, name
from tests.docs.running import run_page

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


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("page", GUIDE, ids=name)
def test_a_recipe_does_what_it_says(page):
    for module in re.findall(r"^import (torch|faiss)$", page.read_text(encoding="utf-8"), re.MULTILINE):
        pytest.importorskip(module)
    Path("lasting").mkdir()
    recipe = importlib.import_module(f"tests.docs.recipes.{page.stem.replace('-', '_')}")
    with getattr(recipe, "prepare", contextlib.nullcontext)():
        recipe.check(**run_page(page))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "page", [page for page in REFERENCE if blocks(page) and page.name not in NEEDS_A_SERVER], ids=name
)
def test_the_examples_of_the_reference_run_without_a_warning(page):
    run_page(page, X=load_digits().data[:1000])
