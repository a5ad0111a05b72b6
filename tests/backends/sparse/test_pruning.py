"""Pruning spares most sparse rows, and changes no label."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpu_kmeans import KMeans
from gpu_kmeans.backends.sparse.scoring import SparseScorer
from tests.oracle import assert_exact, blobs


@pytest.mark.parametrize(("n", "d", "k"), [(20_000, 2, 12), (10_000, 40, 6)])
def test_most_rows_are_spared_in_a_long_fit(n, d, k, monkeypatch):
    scored, product = [], SparseScorer._product

    def counted(scorer, chunk, packed):
        scored.append(chunk.size)
        return product(scorer, chunk, packed)

    monkeypatch.setattr(SparseScorer, "_product", counted)
    X = blobs(n, d, 3, "f4", spread=2)
    X[np.abs(X) < 1] = 0
    options = {"init": X[:k], "max_iter": 60, "tol": 0, "device": "cpu"}
    model = KMeans(k, **options).fit(sparse.csr_array(X))
    assert 0 < sum(scored) < 0.7 * n * model.n_iter_
    assert_exact(model, X)
    assert_array_equal(model.labels_, KMeans(k, **options).fit(X).labels_)
