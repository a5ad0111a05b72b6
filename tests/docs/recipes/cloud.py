from contextlib import contextmanager

import numpy as np
import pytest

import gpu_kmeans
from benchmarks.s3_server import pointed_at, s3_server, why_unavailable
from tests.docs.pages import ROOT, blocks
from tests.docs.running import run_shell


@contextmanager
def prepare():
    if reason := why_unavailable():
        pytest.skip(reason)
    with s3_server() as endpoint, pointed_at(endpoint) as system:
        system.mkdir("my-bucket")
        system.put("embeddings", "my-bucket/embeddings", recursive=True)
        yield


def check(model, labels, **_):
    saved = gpu_kmeans.load("s3://my-bucket/python-codebook.kmeans")
    np.testing.assert_array_equal(saved.cluster_centers_, model.cluster_centers_)
    np.testing.assert_array_equal(labels, model.labels_)
    first = gpu_kmeans.load("s3://my-bucket/codebook.kmeans")
    written = gpu_kmeans.open_shards("s3://my-bucket/labels")[:].ravel()
    np.testing.assert_array_equal(written, first.predict("embeddings"))
    # The next node runs the same command, and writes the codebook again.
    gpu_kmeans.KMeans(2).fit(np.eye(3)).save("s3://my-bucket/codebook.kmeans")
    run_shell(blocks(ROOT / "docs/guide/cloud.md")[0][1])
    again = gpu_kmeans.load("s3://my-bucket/codebook.kmeans")
    np.testing.assert_array_equal(again.cluster_centers_, first.cluster_centers_)
