import numpy as np

import gpu_kmeans


def check(model, labels, topics, **_):
    np.testing.assert_array_equal(labels, model.labels_)
    np.testing.assert_array_equal(topics.cpu().numpy(), labels[: len(topics)])
    written = np.concatenate([np.load(f"labels/part-{number}.npy") for number in range(3)])
    np.testing.assert_array_equal(written, gpu_kmeans.load("topics.kmeans").predict("embeddings/part-*.npy"))
