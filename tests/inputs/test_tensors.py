"""Models of tensors, as a PyTorch program uses them."""

import copy
import pickle

import numpy as np
import pytest

import gpu_kmeans
from gpu_kmeans import BisectingKMeans, KMeans, MiniBatchKMeans

torch = pytest.importorskip("torch")

X = torch.from_numpy(np.random.default_rng(0).normal(size=(80, 3)).astype(np.float32))


@pytest.mark.parametrize("kind", [KMeans, BisectingKMeans, MiniBatchKMeans])
@pytest.mark.parametrize("device", [X.device, torch.device("cpu", 0)])
def test_labels_go_into_pytorchs_losses(kind, device):
    model = kind(4, device=device, random_state=0).fit(X)
    for labels in (model.labels_, model.predict(X), model.assign(X)[0]):
        assert torch.equal(torch.nn.functional.one_hot(labels, 4).argmax(dim=1), model.labels_)
        assert torch.nn.functional.cross_entropy(-model.transform(X), labels).isfinite()
    assert model.predict(X.numpy()).dtype == np.int32


def test_every_way_to_labels_gives_int64(tmp_path):
    finished = [KMeans(3, random_state=0, checkpoint=tmp_path).fit(X) for _ in range(2)][-1]
    cut = BisectingKMeans(4, random_state=0).fit(X).cut(2)
    many = gpu_kmeans.fit_many(X.reshape(2, 40, 3), 3, device=X.device)
    assert {finished.labels_.dtype, cut.labels_.dtype, many.labels.dtype, cut.nearest(X, 2)[0].dtype} == {torch.int64}


def test_a_saved_or_pickled_model_holds_numpy_arrays(tmp_path):
    model = KMeans(3, device=X.device, random_state=0).fit(X)
    model.save(tmp_path / "model")
    for restored in (gpu_kmeans.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert isinstance(restored.cluster_centers_, np.ndarray)
        assert restored.labels_.tolist() == restored.predict(X).tolist() == model.labels_.tolist()


@pytest.mark.parametrize("kind", [KMeans, BisectingKMeans, MiniBatchKMeans])
def test_a_deep_copy_keeps_tensors_and_shares_none(kind):
    model = kind(3, device=X.device, random_state=0).fit(X)
    twin = copy.deepcopy(model)
    assert twin.device == X.device
    for name in ("cluster_centers_", "labels_"):
        assert torch.equal(getattr(twin, name), getattr(model, name))
        assert getattr(twin, name).data_ptr() != getattr(model, name).data_ptr()
    assert copy.copy(model).cluster_centers_ is model.cluster_centers_


@pytest.mark.parametrize("kind", [gpu_kmeans.ProductQuantizer, gpu_kmeans.ResidualQuantizer])
def test_a_copy_of_a_quantizer_keeps_tensors(kind):
    model = kind(3, n_clusters=4, random_state=0).fit(X)
    twin = copy.deepcopy(model)
    assert torch.equal(twin.codebooks_, model.codebooks_)
    assert twin.codebooks_.data_ptr() != model.codebooks_.data_ptr()
    assert copy.copy(model).codebooks_ is model.codebooks_


def test_a_deep_copy_takes_starting_centres_out_of_their_graph():
    model = KMeans(3, init=X.clone().requires_grad_()[:3]).fit(X)
    assert torch.equal(copy.deepcopy(model).init, X[:3])
