"""Gradients for the distances of PyTorch tensors.

The kernels' exact values are kept. Adding `d - d.detach()`, for the same distances `d` in PyTorch's own operations,
changes no value and supplies the derivatives.
"""

import sys
from typing import Any

from gpu_kmeans.inputs.exchange import is_tensor


def wants_gradients(model: Any, X: Any) -> bool:
    if not is_tensor(X) or not sys.modules["torch"].is_grad_enabled():
        return False
    if not X.requires_grad and not getattr(model.cluster_centers_, "requires_grad", False):
        return False
    if callable(model.metric):
        raise ValueError("Gradients cannot flow through a function as metric: give X.detach(), or use torch.no_grad().")
    return True


def distances_with_gradients(model: Any, X: Any, distances: Any) -> Any:
    """`distances`, the (rows, k) result of `transform`, joined to the graph of `X` and the centres."""
    rows, centers = _operands(model, X)
    if model.metric == "cosine":
        return _joined(distances, 1 - rows @ centers.T)
    origin = centers.detach().mean(dim=0)  # cdist multiplies matrices, which is inexact far from the origin
    return _joined(distances, sys.modules["torch"].cdist(rows - origin, centers - origin))


def costs_with_gradients(model: Any, X: Any, labels: Any, costs: Any) -> Any:
    """`costs`, each row's from `assign`, joined to the graph of `X` and the centres."""
    rows, centers = _operands(model, X)
    own = centers[labels.to(X.device).long()]
    return _joined(costs, 1 - (rows * own).sum(dim=1) if model.metric == "cosine" else ((rows - own) ** 2).sum(dim=1))


def _operands(model: Any, X: Any) -> tuple[Any, Any]:
    """The rows as the model sees them, and the centres, as float64 tensors."""
    torch = sys.modules["torch"]
    rows, centers = X.double(), model.cluster_centers_
    centers = centers.to(rows) if is_tensor(centers) else torch.asarray(centers, copy=True).to(rows)
    if hasattr(model, "features_") and model.features_.scales is not None:
        rows = (rows - rows.new_tensor(model.features_.means)) / rows.new_tensor(model.features_.scales)
    if model.metric == "cosine":
        return rows / rows.norm(dim=1, keepdim=True), centers / centers.norm(dim=1, keepdim=True)
    return rows, centers


def _joined(exact: Any, differentiable: Any) -> Any:
    return exact + (differentiable - differentiable.detach()).to(exact)
