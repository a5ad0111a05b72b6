"""Two starting centres for each segment, from a good plane through a small sample of it."""

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.splits import SAMPLE_VALUES
from gpu_kmeans.datasets.protocol import Dataset, Generators
from gpu_kmeans.datasets.sampling import rows_by_weight
from gpu_kmeans.datasets.splitting import split_samples

SAMPLE_ROWS = 256  # wide rows get a smaller sample
LEAST_SAMPLE_ROWS = 16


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
    if count == 2:
        return data.centers_at(positions)
    seeds = xp.empty((data.n_segments, 2, data.n_features))

    def seed(segments: slice, sample: Array) -> None:
        seeds[segments] = split_samples(data, sample)

    data.map_samples(seed, xp.asarray(positions))
    return data.as_centers(seeds)
