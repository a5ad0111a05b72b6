"""Starting centres that the user supplies as `init`: an array, or a function of the rows."""

from typing import Any

from gpu_kmeans.algorithms.restarts import Seeding
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.loading import is_compressed
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Dataset, Generators
from gpu_kmeans.inputs.checks import check_centers
from gpu_kmeans.inputs.exchange import Unwrapped, own_device


def supplied_seeding(init: Any, data: Dataset, rows: Unwrapped) -> Seeding:
    """A seeding that gives the (segments, k, features) centres of `init`, checked. A function sees each segment."""

    def seed(segments: Dataset, k: int, generators: Generators) -> Array:
        starts = [init] * len(generators)
        if callable(init):
            parts = (_segment_rows(segments, segment, rows) for segment in range(segments.n_segments))
            starts = [init(part, k, random_state=rng) for part, rng in zip(parts, generators, strict=True)]
        checked = [check_centers(start, k, data) for start in starts]
        return checked[0][None] if len(checked) == 1 else data.xp.stack(checked)

    return seed


def _segment_rows(data: Dataset, segment: int, rows: Unwrapped) -> Any:
    """A segment's rows in the caller's kind of array: a copy, since a user's function may write to it."""
    assert isinstance(data, LocalDataset)  # a distributed fit refuses a function as init
    block, span = data.block, slice(*data.offsets[segment : segment + 2].tolist())
    if is_compressed(rows.array):
        sources = rows.kind.wrap(block.sources(block.xp.arange(span.start, span.stop)))
        with own_device(sources):
            return rows.array[sources]
    return rows.kind.wrap(block.read(span, block.precision).copy())
