"""Two starting centres for each segment, from a good plane through a small sample of it."""

from typing import Any

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.protocol import Dataset, Generators
from gpu_kmeans.datasets.sampling import rows_by_weight

SAMPLE_ROWS = 256
SAMPLE_VALUES = 1 << 16  # wide rows get a smaller sample
LEAST_SAMPLE_ROWS = 16
# On the benchmarks' mixtures of 17 to 769 columns, 8 planes gave up to 0.8% less SSE than 4, and 16 no less than 8.
PLANES = 8
TURNS = 5


def sample_size(data: Dataset) -> int:
    """Too small a sample shows no structure, and splits of TF-IDF rows came out lopsided: two rows serve better."""
    size = min(SAMPLE_VALUES // data.n_features, SAMPLE_ROWS)
    return size if size >= LEAST_SAMPLE_ROWS else 2


def split_seeds(data: Dataset, k: int, generators: Generators) -> Array:
    """The means of the two sides of a sample, which has one row from each equal stretch of a segment's weight."""
    assert k == 2
    xp, count = data.xp, sample_size(data)
    offsets = np.array([generator.random_sample(count) for generator in generators])
    positions = rows_by_weight(data, (np.arange(count) + offsets) / count)
    seeds = xp.empty((data.n_segments, 2, data.n_features))

    def seed(segments: slice, sample: Array) -> None:
        seeds[segments] = sample if count == 2 else _best_sides(xp, sample)

    data.map_samples(seed, xp.asarray(positions))
    return data.as_centers(seeds)


def _best_sides(xp: Any, sample: Array) -> Array:
    """Turn a few planes towards the gap between their two sides, and take the one that lowers the SSE most.

    `sample` is (segments, count, features), and is overwritten. The result is (segments, 2, features).
    In a centred sample the sum of one side gives both sides' means, and is the normal of the plane midway.
    """
    n_segments, count, _ = sample.shape
    mean = xp.ones((1, count)) @ sample / count
    sample -= mean
    normals, levels = sample[:, count // (2 * PLANES) :: count // PLANES], 0.0
    for _ in range(TURNS):
        sides = (normals @ sample.transpose(0, 2, 1) > levels).astype(np.float64)
        normals = sides @ sample
        near = xp.clip(sides.sum(axis=2, keepdims=True), 1, count - 1)
        lengths = (normals * normals).sum(axis=2, keepdims=True)
        levels = lengths * (0.5 / near - 0.5 / (count - near))
    # Two planes often part the sample alike. The first then wins, whatever the rounding.
    gains = (lengths / (near * (count - near)))[:, :, 0]
    best = xp.arange(n_segments), (gains >= gains.max(axis=1, keepdims=True) * (1 - 1e-9)).argmax(axis=1)
    return mean + xp.stack([normals[best] / near[best], normals[best] / (near[best] - count)], axis=1)
