import numpy as np

import gpu_kmeans


def check(X, model, shards, capped, ids, new_ids, **_):
    assert [len(shard) for shard in shards] == [len(X) // 8] * 8
    assert (gpu_kmeans.load("shards.kmeans").predict(X) != model.labels_).sum() < 8
    assert np.bincount(capped.labels_).max() <= 1.2 * len(X) / 8
    assert capped.inertia_ < model.inertia_
    assert all(np.ptp(np.bincount(tokens, minlength=32)) <= 1 for tokens in ids.T)
    np.testing.assert_array_equal(new_ids[:, 0], ids[:5, 0])
