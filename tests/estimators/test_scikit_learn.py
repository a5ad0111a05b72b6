"""scikit-learn's own k-means tests, from the installed package, with our classes in the place of its own."""

import importlib.util
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import sklearn.cluster

import gpu_kmeans

OURS = ("KMeans", "MiniBatchKMeans", "BisectingKMeans", "kmeans_plusplus")

_PRIVATE = "reads a private attribute or method of scikit-learn's classes"
_VERBOSE = "expects scikit-learn's printed lines, where verbose shows a progress bar"
LEFT_OUT = {
    "test_kmeans_tol_scaled_by_mean_feature_variance": _PRIVATE,
    "test_kmeans_blas_limited_in_openmp_loop": "watches scikit-learn's own compiled loop",
    "test_kmeans_plusplus_sparse_int64_indices": "expects a refusal of 64-bit indices, which are taken here",
    "test_kmeans_init_auto_with_initial_centroids": _PRIVATE,
    "test_minibatch_kmeans_init_size": _PRIVATE,
    "test_n_init_auto": _PRIVATE,
    "test_sample_weight_init": _PRIVATE,
    "test_sample_weight_zero": _PRIVATE,
    "test_kmeans_verbose": _VERBOSE,
    "test_minibatch_declared_convergence": _VERBOSE,
    "test_warning_elkan_1_cluster": "expects a warning that Lloyd's algorithm runs instead, which it always does here",
}


def collected(file_name):
    path = Path(sklearn.cluster.__file__).parent / "tests" / file_name
    spec = importlib.util.spec_from_file_location(f"sklearn_{path.stem}", path)
    module = importlib.util.module_from_spec(spec)
    with mock.patch.multiple(sklearn.cluster, **{name: getattr(gpu_kmeans, name) for name in OURS}):
        spec.loader.exec_module(module)
    tests = {name: test for name, test in vars(module).items() if name.startswith("test_")}
    for name in tests.keys() & LEFT_OUT.keys():
        tests[name] = pytest.mark.xfail(reason=LEFT_OUT[name], strict=True)(tests[name])
    return tests


@pytest.fixture(params=[42])
def global_random_seed(request):
    return request.param


@pytest.fixture(params=[np.float32, np.float64])
def global_dtype(request):
    return request.param


TESTS = collected("test_k_means.py")
TESTS |= {f"{name}_bisecting": test for name, test in collected("test_bisect_k_means.py").items()}
globals().update(TESTS)


def test_their_tests_use_our_classes():
    assert TESTS["test_kmeans_results"].__globals__["KMeans"] is gpu_kmeans.KMeans
    assert TESTS["test_three_clusters_bisecting"].__globals__["BisectingKMeans"] is gpu_kmeans.BisectingKMeans
