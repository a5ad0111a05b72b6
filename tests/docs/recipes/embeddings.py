from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

import gpu_kmeans
from tests.profiles.helpers import TOPICS, documents


@contextmanager
def prepare():
    Path("notes").mkdir()
    documents().rename(columns={"doc_id": "id"}).to_parquet("notes/part-0.parquet")
    yield


def check(printed, model, labels, topics, **_):
    assert all(f"is all about {topic}" in printed for topic in TOPICS)
    assert list(pd.read_parquet("topics.parquet")) == ["id", "cluster", "distance"]
    np.testing.assert_array_equal(labels, model.labels_)
    np.testing.assert_array_equal(topics.cpu().numpy(), labels[: len(topics)])
    written = np.concatenate([np.load(f"labels/part-{number}.npy") for number in range(3)])
    np.testing.assert_array_equal(written, gpu_kmeans.load("topics.kmeans").predict("embeddings/part-*.npy"))
