import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans.backends.arrays.backend import ArrayBackend
from gpu_kmeans.backends.device import HOST
from gpu_kmeans.datasets.loading import load_dataset
from gpu_kmeans.datasets.read_ahead import ReadAhead
from tests.datasets.conftest import WatchedSource

X = np.random.default_rng(0).random((1000, 16))
BATCHES = np.sort(np.random.default_rng(1).integers(0, len(X), (21, 10)))


@pytest.mark.parametrize(("is_right", "most_reads"), [(True, 3), (False, len(BATCHES))])
def test_a_forecast_saves_reads_and_changes_no_row(windows_of, is_right, most_reads):
    source = WatchedSource(X)
    batches = ReadAhead(load_dataset(ArrayBackend(HOST), source, X.dtype, memory_limit=windows_of(X, 100)))
    sweeps, take = [], source.take
    source.take = lambda rows: sweeps.append(len(rows)) or take(rows)
    for number, positions in enumerate(BATCHES):
        batch = batches.select(positions, iter(BATCHES[number + 1 :] if is_right else BATCHES[::-1] // 2))
        assert_array_equal(batch.block.read(slice(None)), X[positions])
    assert len(sweeps) == most_reads
    assert sum(sweeps) <= 4 * BATCHES.size
