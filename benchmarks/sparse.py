"""Time the estimators on TF-IDF rows beside scikit-learn's: python -m benchmarks.sparse"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import sklearn.cluster
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfTransformer

import gpu_kmeans
from benchmarks.memory import host_peak

WORDS_PER_DOCUMENT = 160
TOPICS = 50


def tfidf(documents: int, terms: int) -> csr_matrix:
    """Words follow Zipf's law. Half of a document's are ranked in an order that its topic has."""
    rng = np.random.default_rng(0)
    shape = documents, WORDS_PER_DOCUMENT
    ranks = (terms ** rng.random(shape)).astype(np.int32) - 1
    shifts = rng.integers(terms, size=TOPICS, dtype=np.int32)[rng.integers(TOPICS, size=documents)]
    words = (ranks + shifts[:, None] * (rng.random(shape) < 0.5)) % terms
    starts = np.arange(documents + 1) * WORDS_PER_DOCUMENT
    counts = csr_matrix((np.ones(words.size), words.ravel(), starts), shape=(documents, terms))
    counts.sum_duplicates()
    return TfidfTransformer().fit_transform(counts)


def _seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=100_000)
    parser.add_argument("--terms", type=int, default=50_000)
    parser.add_argument("-k", type=int, default=50)
    options = parser.parse_args(arguments)

    X = tfidf(options.documents, options.terms)
    size = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
    print(f"{X.shape[0]:,} x {X.shape[1]:,}, {X.nnz:,} values, {size / 1e6:.0f} MB, k={options.k}\n")
    print("| Fit | Library | Seconds | SSE | Peak extra MB |\n|---|---|---|---|---|")
    jobs = {
        "10 Lloyd iterations": ("KMeans", {"init": X[: options.k].toarray(), "max_iter": 10, "tol": 0}),
        **{f"{name}, defaults": (name, {}) for name in ("KMeans", "BisectingKMeans", "MiniBatchKMeans")},
    }
    for title, (name, settings) in jobs.items():
        for library in (gpu_kmeans, sklearn.cluster):
            fit = partial(getattr(library, name)(options.k, random_state=0, **settings).fit, X)
            seconds, model = _seconds(fit)
            cells = title, library.__name__, f"{seconds:.2f}", f"{model.inertia_:.1f}", f"{host_peak(fit) / 1e6:.0f}"
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
