"""A fitted model as it is sent to workers, where it answers for one block at a time."""

from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.utils.validation import check_is_fitted

from gpu_kmeans.datasets.loading import require_weight
from gpu_kmeans.distributed.cluster import Cluster, WorkerCache, checked, placed
from gpu_kmeans.inputs.checks import check_rows, check_weights, host_centers
from gpu_kmeans.inputs.exchange import device_name, to_numpy

_NEEDED = ("metric", "inertia_", "memory_limit", "n_features_in_", "features_", "tree_", "_unpickled_on")


class PortableModel:
    """Only what queries read, as it is now: a later fit of the model changes no lazy result."""

    def __init__(self, model: Any) -> None:
        check_is_fitted(model)
        self.centers = host_centers(model.cluster_centers_, "cluster_centers_").copy()
        self._class = type(model)
        self._state = {name: value for name, value in vars(model).items() if name in _NEEDED}
        if hasattr(model, "prices_"):
            self._state["prices_"] = to_numpy(model.prices_).copy()
        self.device = self._state["device"] = device_name(model.device)

    def rebuilt(self) -> Any:
        model = object.__new__(self._class)
        vars(model).update(self._state, cluster_centers_=self.centers)
        return model

    def answer(self, method: str, values: Any, number: int, first_row: float = np.nan, **options: Any) -> Any:
        """The result of the model's `method` for a block that has rows."""
        try:
            with config_context(transform_output="default"):
                rows = check_rows(values).array if hasattr(values, "columns") else values
                return getattr(self.rebuilt(), method)(rows, **options)
        except ValueError as refusal:
            raise placed(refusal, number, first_row) from None

    def cost(self, cluster: Cluster) -> float:
        """The weighted SSE of all the blocks."""
        parts = [part for part in checked(cluster.sweep(self._cost)) if part is not None]
        if not parts:
            raise ValueError("The data has no rows.")
        costs, weighty = zip(*parts, strict=True)
        require_weight(any(weighty))
        return float(sum(costs))

    def _cost(self, number: int, block: Any, cache: WorkerCache) -> tuple[float, bool] | Exception | None:
        try:
            values, weights = block
            if not values.shape[0]:
                return None
            weights = check_weights(weights, values.shape[0], on_host=True)
            weighty = weights is None or bool(weights.any())
            return -self.answer("score", values, number, sample_weight=weights if weighty else None) * weighty, weighty
        except ValueError as refusal:
            return refusal
