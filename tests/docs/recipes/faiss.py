import numpy as np
from sklearn.metrics import pairwise_distances_argmin


def check(faiss, X, coarse, index, neighbours, codebooks, **_):
    np.testing.assert_array_equal(neighbours[:, 0], np.arange(100))
    sizes = [index.invlists.list_size(cluster) for cluster in range(index.nlist)]
    np.testing.assert_array_equal(sizes, np.bincount(coarse.labels_))

    stored = faiss.read_index("vectors.index")
    np.testing.assert_array_equal(stored.search(X[:100], 1)[1][:, 0], np.arange(100))
    # FAISS decodes a row to its centre plus the nearest entry of each codebook, so it has them in our layout.
    centers = coarse.cluster_centers_[coarse.labels_]
    pieces = np.split(X - centers, len(codebooks), axis=1)
    entries = [book[pairwise_distances_argmin(piece, book)] for piece, book in zip(pieces, codebooks, strict=True)]
    np.testing.assert_allclose(stored.reconstruct_n(0, 100), (centers + np.hstack(entries))[:100], atol=1e-4)
