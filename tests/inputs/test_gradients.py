"""Distances of a tensor that requires gradients can be used in a loss."""

import numpy as np
import pytest

from gpu_kmeans import BisectingKMeans, KMeans, segment
from tests.oracle import blobs

torch = pytest.importorskip("torch")
X = blobs(12, 3, 3, np.float64)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("estimator", [KMeans, BisectingKMeans])
def test_gradients_match_finite_differences(estimator, metric, scale):
    model = segment(X, estimator(3, metric=metric, random_state=0), scale=scale).model
    rows = torch.tensor(X + 0.1, requires_grad=True)
    assert torch.equal(model.transform(rows), model.transform(rows.detach()))
    assert torch.autograd.gradcheck(model.transform, rows)
    assert torch.autograd.gradcheck(lambda rows: model.assign(rows)[1], rows)


def test_a_row_on_its_centre_and_centres_that_are_learned():
    model = KMeans(3, random_state=0).fit(torch.tensor(X, dtype=torch.float32))
    rows = model.cluster_centers_.clone().requires_grad_()
    model.cluster_centers_.requires_grad_()
    model.transform(rows).sum().backward()
    assert rows.grad.isfinite().all()
    assert rows.grad.any()
    assert model.cluster_centers_.grad.any()


def test_a_function_as_metric_stops():
    model = KMeans(3, metric=lambda rows, centers: abs(rows[:, None] - centers).sum(axis=2)).fit(X)
    rows = torch.tensor(X, requires_grad=True)
    with pytest.raises(ValueError, match=r"X\.detach\(\)"):
        model.transform(rows)
    with torch.no_grad():
        assert model.transform(rows).shape == (12, 3)
