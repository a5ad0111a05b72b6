"""The fits that each release's archive holds. None has a seed, so only what was stored can give their results."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from gpu_kmeans import BisectingKMeans, KMeans, MiniBatchKMeans, segment

ROWS = (np.arange(480.0).reshape(160, 3) ** 3 % 997 / 8).astype(np.float32)
WEIGHTS = np.arange(160) % 4
TABLE = pd.DataFrame({"name": "a", "age": ROWS[:, 0], "pay": ROWS[:, 1] * 500.0})
MODEL_FITS = {
    "lloyd": lambda: KMeans(4).fit(TABLE[["age", "pay"]]),
    "breathing": lambda: KMeans(4, algorithm="breathing", metric="cosine").fit(TABLE[["age", "pay"]] + 1),
    "bisecting": lambda: BisectingKMeans(5).fit(TABLE[["age", "pay"]]),
    "minibatch": lambda: MiniBatchKMeans(4, batch_size=32, max_iter=2).fit(TABLE[["age", "pay"]]),
    "scaled": lambda: segment(TABLE, KMeans(4), scale=True).model,
    "scaled-bisecting": lambda: segment(TABLE, BisectingKMeans(4), scale=True).model,
}
# Each is an estimator, the form of its rows, and their weights.
CHECKPOINTED_FITS = {
    "lloyd": (KMeans(5, n_init=1), "array", None),
    "restarts": (KMeans(4, n_init=3, init="random"), "array", WEIGHTS),
    "parallel-seeds": (KMeans(4, n_init=1, init="k-means||", metric="cosine"), "sparse", None),
    "bisecting-seeds": (KMeans(5, n_init=1, init="bisecting"), "array", None),
    "breathing": (KMeans(4, n_init=1, algorithm="breathing", tol=0.01), "array", None),
    "bisecting": (BisectingKMeans(6), "array", WEIGHTS),
    "best-gain": (BisectingKMeans(5, n_init=2, init="k-means++", bisecting_strategy="best_gain"), "array", None),
    "streamed": (KMeans(3, n_init=1, init="random", max_iter=3, memory_limit="1MB"), "file", None),
    "dask": (KMeans(3, n_init=2, init="random", max_iter=2), "dask", None),
    "dask-bisecting": (BisectingKMeans(3, max_iter=2), "dask", None),
}


@contextmanager
def rows_as(form, folder):
    if form == "dask":
        array, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")
        with distributed.Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None):
            yield array.from_array(ROWS, chunks=(80, 3))
    elif form == "file":
        np.save(folder / "rows.npy", np.tile(ROWS, 1400))  # too wide for its memory limit
        yield folder / "rows.npy"
    else:
        yield scipy.sparse.csr_array(ROWS) if form == "sparse" else ROWS


def outcome(model):
    """What a fit gave, for JSON."""
    labels = "".join(map(str, np.asarray(model.labels_)))
    return {"labels": labels, "centers": model.cluster_centers_.tolist(), "inertia": model.inertia_}
