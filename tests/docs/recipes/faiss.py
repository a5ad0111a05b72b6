import numpy as np


def check(faiss, X, coarse, index, neighbours, product, residuals, **_):
    np.testing.assert_array_equal(neighbours[:, 0], np.arange(100))
    sizes = [index.invlists.list_size(cluster) for cluster in range(index.nlist)]
    np.testing.assert_array_equal(sizes, np.bincount(coarse.labels_))

    stored = faiss.read_index("vectors.index")
    np.testing.assert_array_equal(stored.search(X[:100], 1)[1][:, 0], np.arange(100))
    # FAISS decodes a row as we do, so it has the codebooks in our layout.
    decoded = coarse.cluster_centers_[coarse.labels_] + product.decode(product.encode(residuals))
    np.testing.assert_allclose(stored.reconstruct_n(0, 100), decoded[:100], atol=1e-4)
