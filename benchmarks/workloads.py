"""Generated data sets for the benchmarks.

`noise` is one Gaussian, with no structure to exploit. `mix` and `blobs` are mixtures of k/2 Gaussians of uneven
sizes, overlapping and well separated respectively, whose column j is scaled by 1/sqrt(j), as embeddings are after PCA.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfTransformer

_COMPONENT_SPREAD = {"mix": 1.0, "blobs": 6.0}
_VALUES_AT_ONCE = 2**24
DISTANT_CLUSTERS, DISTANT_ROWS = 16, 5
WORDS_PER_DOCUMENT, TOPICS = 160, 50
SHARDS = 10


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str
    rows: int
    columns: int
    clusters: int
    dtype: str = "float32"

    @property
    def shape(self) -> str:
        return f"{self.rows:,} x {self.columns}, k={self.clusters}"

    def __str__(self) -> str:
        text = f"{self.kind}, {self.shape}" + ("" if self.dtype == "float32" else f", {self.dtype}")
        return f"{self.name}: {text}" if self.name else text

    def generate(self, xp: Any = np, seed: int = 0) -> Any:
        """The rows, made by NumPy or by CuPy. The two draw different values from the same distribution."""
        if self.dtype == "float16":  # which the generators cannot draw
            return replace(self, dtype="float32").generate(xp, seed).astype(np.float16)
        random = xp.random.default_rng(seed)
        dtype = np.dtype(self.dtype)
        X = random.standard_normal((self.rows, self.columns), dtype=dtype)
        if self.kind == "noise":
            return X
        components = max(4, self.clusters // 2)
        means = random.standard_normal((components, self.columns), dtype=dtype) * _COMPONENT_SPREAD[self.kind]
        column_scales = 1 / xp.sqrt(xp.arange(1, self.columns + 1, dtype=dtype))
        step = _VALUES_AT_ONCE // self.columns
        for start in range(0, self.rows, step):
            part = X[start : start + step]
            # Squaring the uniform draw makes the first components the largest.
            part += means[(components * random.random(len(part)) ** 2).astype(np.int32)]
            part *= column_scales
        return X


GPU_WORKLOADS = [
    Workload("A", "mix", 20_000_000, 3, 16),
    Workload("B", "mix", 10_000_000, 16, 64),
    Workload("C", "mix", 4_000_000, 64, 256),
    Workload("D", "mix", 1_000_000, 128, 1024),
    Workload("E", "noise", 1_000_000, 128, 1024),
    Workload("F", "blobs", 1_000_000, 128, 1024),
    Workload("G", "mix", 4_000_000, 128, 16384),
    Workload("H", "mix", 1_000_000, 768, 4096),
    Workload("I", "mix", 10_000, 8, 8),
]
CPU_WORKLOADS = [
    Workload("cpu1", "mix", 10_000, 8, 8),
    Workload("cpu2", "mix", 10_000, 17, 31, "float64"),
    Workload("cpu3", "mix", 100_000, 2, 100, "float64"),
    Workload("cpu4", "mix", 1_000_000, 3, 16),
    Workload("cpu5", "mix", 500_000, 7, 5, "float64"),
    Workload("cpu6", "mix", 300_000, 16, 64),
    Workload("cpu7", "blobs", 100_000, 33, 101, "float64"),
    Workload("cpu8", "noise", 50_000, 128, 257),
    Workload("cpu9", "mix", 50_000, 64, 1000),
    Workload("cpu10", "mix", 20_000, 769, 50),
    Workload("cpu11", "mix", 100_000, 50, 4),
    Workload("cpu12", "mix", 200_000, 1, 7, "float64"),
    Workload("cpu13", "noise", 30_000, 300, 2),
    Workload("cpu14", "blobs", 20_000, 11, 2_001),
]
WORKLOADS = {workload.name: workload for workload in GPU_WORKLOADS + CPU_WORKLOADS}


def named(*names: str) -> list[Workload]:
    return [WORKLOADS[name] for name in names]


def write_shards(folder: Path, X: np.ndarray) -> list[Path]:
    paths = [folder / f"part-{number}.npy" for number in range(SHARDS)]
    for path, part in zip(paths, np.array_split(X, SHARDS), strict=True):
        np.save(path, part)
    return paths


def _uneven(X: np.ndarray, k: int, random: np.random.Generator) -> np.ndarray:
    """All but one row in a hundred are in one tight cluster."""
    return np.where(random.random((len(X), 1)) < 0.01, X, X[0] + random.standard_normal(X.shape, X.dtype) / 100)


def _outliers(X: np.ndarray, k: int, random: np.random.Generator) -> np.ndarray:
    """Ten rows are a million times as far out."""
    return np.where(random.permutation(len(X))[:, None] < 10, X * 1e6, X)


def _far_groups(X: np.ndarray, k: int, random: np.random.Generator) -> np.ndarray:
    """Four groups, 10,000 times as far apart as they are wide, each of which has to share out several centres."""
    return X + 1e4 * random.standard_normal((4, X.shape[1]), X.dtype)[random.integers(4, size=len(X))]


def _lattice(X: np.ndarray, k: int, random: np.random.Generator) -> np.ndarray:
    """Whole numbers, with at least 20k points to choose from, so that distances between rows tie exactly."""
    side = max(2, int(np.ceil((20 * k) ** (1 / X.shape[1]))))
    return random.integers(side, size=X.shape).astype(X.dtype)


def tied(X: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows in a plane, and centres in pairs that mirror each other in it. An odd centre is out of every row's reach."""
    rows = X.copy()
    rows[:, 0] = 0
    centers = rows[np.arange(k) // 2]
    centers[:, 0] = (-1) ** np.arange(k)
    centers[k - k % 2 :, 0] = 2 * np.linalg.norm(np.ptp(rows, axis=0))
    return rows, centers


# From usual rows, k and a generator, to awkward rows of the same shape and type.
AWKWARD: dict[str, Callable[[np.ndarray, int, np.random.Generator], np.ndarray]] = {
    "uneven clusters": _uneven,
    "sorted rows": lambda X, k, random: X[np.argsort(X[:, 0])],
    "duplicates": lambda X, k, random: X[random.integers(10 * k, size=len(X))],
    "far outliers": _outliers,
    "far from the origin": lambda X, k, random: X + 1e4,
    "far groups": _far_groups,
    "lattice": _lattice,
}


def distant_clusters(n_rows: int, n_features: int) -> np.ndarray:
    """A few tight clusters, on a circle or a sphere well outside the `n_rows` Gaussian rows that follow them."""
    random = np.random.default_rng(0)
    angles = np.arange(DISTANT_CLUSTERS) * 2 * np.pi / DISTANT_CLUSTERS
    places = random.normal(size=(DISTANT_CLUSTERS, n_features))
    places[:, :2] = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    places *= 4 * np.sqrt(n_features) / np.linalg.norm(places, axis=1, keepdims=True)
    small = random.normal(places.repeat(DISTANT_ROWS, axis=0), 0.05)
    return np.concatenate([small, random.normal(size=(n_rows, n_features))]).astype(np.float32)


def share_found(labels: np.ndarray) -> float:
    """The share of `distant_clusters` that have a cluster nearly to themselves."""
    own = labels[: DISTANT_CLUSTERS * DISTANT_ROWS : DISTANT_ROWS]
    return float((np.bincount(labels)[own] < 2 * DISTANT_ROWS).mean())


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
