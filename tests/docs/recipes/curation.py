import numpy as np
import pandas as pd

import gpu_kmeans


def check(X, model, kept, clusters, shared, pipeline, **_):
    assert len(model.cluster_centers_) <= len(kept) <= 3 * len(model.cluster_centers_)
    for labels in clusters[:, 0], shared.predict(X), pipeline.predict(X):
        np.testing.assert_array_equal(labels, model.labels_)
    written, saved = pd.read_parquet("nearest.parquet"), gpu_kmeans.load("curation.kmeans")
    np.testing.assert_array_equal(written[["cluster", "cluster_2"]], saved.nearest(X, 2)[0])
