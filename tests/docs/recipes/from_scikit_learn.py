import numpy as np
from sklearn.cluster import KMeans as TheirKMeans


def check(same, better, X, clusters, **_):
    np.testing.assert_array_equal(same.labels_, TheirKMeans(10, random_state=0).fit(X).labels_)
    assert better.inertia_ <= same.inertia_
    np.testing.assert_array_equal(clusters, better.labels_)
