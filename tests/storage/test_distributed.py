"""Checkpoints of rows on a cluster, which hold nothing for each row."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone

from gpu_kmeans import BisectingKMeans, KMeans
from tests.distributed.test_dataset import Loop, blobs, some_weights

X = blobs()


def outcome(model):
    tree = [part.tobytes() for part in getattr(model, "tree_", ())]
    return model.cluster_centers_.tobytes(), model.inertia_, getattr(model, "history_", None), tree


@pytest.mark.parametrize(
    "model",
    [
        KMeans(5, n_init=3, init="random", max_iter=3),
        KMeans(3, n_init=1, init="random", algorithm="breathing", tol=0.05, max_iter=1),
        BisectingKMeans(5, n_init=2, max_iter=2),
    ],
    ids=["restarts", "breathing", "bisecting"],
)
def test_any_checkpoint_gives_the_unbroken_fit(model, tmp_path, snapshots, resume):
    model, weights = clone(model).set_params(random_state=0), some_weights()
    unbroken = outcome(clone(model).fit(Loop(X, weights)))
    assert outcome(clone(model).set_params(checkpoint=tmp_path).fit(Loop(X, weights))) == unbroken
    for snapshot in [snapshots[at] for at in np.linspace(0, len(snapshots) - 1, 7).astype(int)]:
        assert outcome(resume(clone(model), snapshot, Loop(X, weights))) == unbroken


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_other_rows_weights_or_blocks_are_refused(form, tmp_path):
    changed = X.copy()
    changed[131, 2] += 1
    model = KMeans(3, init=X[:3], max_iter=1, checkpoint=tmp_path).fit(Loop(form(X)))
    for other, words in [
        (Loop(form(changed)), "X holds other values.* block 2"),
        (Loop(form(X), some_weights()), "sample_weight was None"),
        (Loop(form(X), cuts=[300, 600]), "in 4 blocks and is now .* in 2 blocks"),
        (form(X), "the type of X was"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.fit(other)
