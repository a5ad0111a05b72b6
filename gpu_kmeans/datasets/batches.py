"""The backend's mini-batch steps, for any rows of one process."""

from gpu_kmeans.backends.arrays.running_means import ArrayBatchSteps
from gpu_kmeans.backends.batch_steps import BatchSteps, LazyShiftScale
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.streamed import StreamedDataset


def steps_on(batch: LocalDataset, shift_scale: LazyShiftScale, k: int, earlier: BatchSteps | None = None) -> BatchSteps:
    """`earlier` are the steps on another batch of as many of the same rows."""
    if isinstance(batch, StreamedDataset) or not batch.metric.is_builtin:
        return _StepsByPasses(batch, shift_scale, k)
    if earlier is None:
        return batch.backend.batch_steps(batch.block, shift_scale, batch.fixed_point, k)
    return earlier.over(batch.block)


class _StepsByPasses(ArrayBatchSteps):
    """Labels and measures the rows through the dataset's passes."""

    def __init__(self, batch: LocalDataset, shift_scale: LazyShiftScale, k: int) -> None:
        super().__init__(batch.backend, batch.block, shift_scale, batch.fixed_point, k)
        self._batch = batch

    def nearest(self, centers: Array) -> Array:
        return self._batch.nearest(centers, self.shift_scale())

    def _costs(self, centers: Array, labels: Array) -> Array:
        return self._batch.costs(centers, labels)

    def _totals(self, labels: Array) -> Array:
        return self._batch.cluster_totals(labels, self.k)
