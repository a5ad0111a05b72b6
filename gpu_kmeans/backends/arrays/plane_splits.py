"""Two starting centres for a split, from the best of a few planes through a sample of its rows."""

from typing import Any

import numpy as np

from gpu_kmeans.backends.block import Array

# On the benchmarks' mixtures of 17 to 769 columns, 8 planes gave up to 0.8% less SSE than 4, and 16 no less than 8.
PLANES = 8
TURNS = 5
# A sample is rounded to integers up to this. With `SAMPLE_VALUES`, its products are then exact in any order.
GRID = 2.0**17
LEAST_RANGE = 2.0**-900  # keeps the grid's step a normal float64
# Two planes often part a sample alike. The first then wins, whatever the rounding.
TIED_GAIN = 1 - 1e-9


def split_samples(xp: Any, samples: Array) -> Array:
    """Turn a few planes towards the gap between their two sides, and take the one that lowers the SSE most.

    `samples` is float64 (segments, count, features), and is overwritten. The result is the sides' means, as
    (segments, 2, features). In a centred sample the sum of one side gives both, and is the normal of the plane midway.
    """
    n_segments, count, _ = samples.shape
    mean, step = _center_on_grid(xp, samples)
    by_column = samples.transpose(0, 2, 1)
    normals, levels = by_column[..., count // (2 * PLANES) :: count // PLANES][..., :PLANES], 0.0
    for _ in range(TURNS):
        sides = (samples @ normals > levels).astype(np.float64)  # (segments, count, planes)
        normals = by_column @ sides  # (segments, features, planes)
        near = xp.clip(sides.sum(axis=1, keepdims=True), 1, count - 1)
        lengths = (normals * normals).sum(axis=1, keepdims=True)
        levels = lengths * (0.5 / near - 0.5 / (count - near))
    gains = (lengths / (near * (count - near)))[:, 0]
    best = xp.arange(n_segments), (gains >= gains.max(axis=1, keepdims=True) * TIED_GAIN).argmax(axis=1)
    normal, size = normals.transpose(0, 2, 1)[best], near.transpose(0, 2, 1)[best]
    return mean + xp.stack([normal / size, normal / (size - count)], axis=1) * step


def _center_on_grid(xp: Any, samples: Array) -> tuple[Array, Array]:
    """Make each sample integers whose sum is zero. Returns the point that zero stands for, and the grid's step."""
    origin = samples[:, :1].copy()
    samples -= origin
    step = xp.maximum(xp.abs(samples).max(axis=(1, 2), keepdims=True), LEAST_RANGE) / GRID
    samples *= 1 / step
    xp.rint(samples, out=samples)
    mean = xp.rint(samples.sum(axis=1, keepdims=True) / samples.shape[1])
    samples -= mean
    samples[:, 0] -= samples.sum(axis=1)  # what the rounding of the mean has left
    return origin + mean * step, step
