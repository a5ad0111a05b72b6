import numpy as np

import gpu_kmeans
from tests.docs.pages import ROOT, blocks
from tests.docs.running import run_shell


def check(model, **_):
    np.testing.assert_array_equal(
        gpu_kmeans.load("lasting/python-codebook.kmeans").cluster_centers_, model.cluster_centers_
    )
    first = gpu_kmeans.load("lasting/codebook.kmeans").cluster_centers_
    # The next node has its own copy of the shards, and runs the same command.
    _, command = blocks(ROOT / "docs/guide/cloud.md")[0]
    run_shell("mv embeddings old; cp -r old embeddings; rm lasting/codebook.kmeans\n" + command)
    np.testing.assert_array_equal(gpu_kmeans.load("lasting/codebook.kmeans").cluster_centers_, first)
