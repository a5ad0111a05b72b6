import pickle
from functools import partial
from unittest import mock

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpu_kmeans
from gpu_kmeans import ProductQuantizer, ResidualQuantizer, fit_many
from gpu_kmeans.backends.select import import_cupy
from gpu_kmeans.datasets.streamed import StreamedDataset
from gpu_kmeans.estimators import quantizer
from gpu_kmeans.inputs.exchange import to_numpy
from tests.conftest import CUPY_DEVICES

KINDS = {
    "product": ProductQuantizer,
    "residual": ResidualQuantizer,
    "balanced": partial(ResidualQuantizer, balanced=True),
}


@pytest.fixture(params=KINDS)
def make(request):
    return partial(KINDS[request.param], max_iter=3, random_state=0)


def normal(n_rows, n_features=6):
    return np.random.default_rng(0).normal(size=(n_rows, n_features)).astype(np.float32)


def direct_codes(model, X):
    codebooks = to_numpy(model.codebooks_)
    if isinstance(model, ProductQuantizer):
        parts = np.split(X, len(codebooks), axis=1)
        return np.array([cdist(part, book).argmin(axis=1) for part, book in zip(parts, codebooks, strict=True)]).T
    codes = []
    for book, prices in zip(codebooks, to_numpy(getattr(model, "prices_", np.zeros(len(codebooks)))), strict=True):
        codes.append((cdist(X, book, "sqeuclidean") + prices).argmin(axis=1))
        X = X - book[codes[-1]]
    return np.array(codes).T


@parametrize_with_checks([ProductQuantizer(1, 2), ResidualQuantizer(2, 2, max_iter=2)])
def test_scikit_learn_accepts_them(estimator, check):
    check(estimator)


def test_every_backend_encodes_exactly(make, device):
    X, new = np.split(normal(200), [120])
    model = make(2, 5, max_iter=1, device=device).fit(X)
    codes = model.encode(new)
    assert codes.dtype == np.uint8
    np.testing.assert_array_equal(codes, direct_codes(model, new))
    entries = [book[column] for book, column in zip(model.codebooks_, codes.T, strict=True)]
    expected = np.hstack(entries) if isinstance(model, ProductQuantizer) else sum(entries)
    np.testing.assert_array_equal(model.decode(codes), expected, strict=True)


def test_the_inertia_is_the_error_of_the_codes(make):
    X = normal(2000)
    model = make(3, 16).fit(X)
    codes = getattr(model, "codes_", model.encode(X))
    assert model.inertia_ == pytest.approx(((model.decode(codes) - X) ** 2).sum(dtype=float), rel=1e-5)
    assert model.inertia_ < 0.2 * (X**2).sum()


def test_balanced_levels_use_every_entry_equally_often_even_on_duplicates():
    X = normal(40)[np.random.default_rng(0).integers(40, size=803)]
    model = ResidualQuantizer(3, 8, balanced=True, random_state=0).fit(X)
    assert all(set(np.bincount(column)) == {100, 101} for column in model.codes_.T)
    model.set_params(balanced=False).fit(X)
    np.testing.assert_array_equal(model.encode(X), model.codes_)


def test_a_few_steps_with_momentum_beat_twice_as_many_plain_ones():
    X = normal(8000, 16)
    plain = fit_many(X.reshape(-1, 4, 4).swapaxes(0, 1), 64, max_iter=12, random_state=0)
    assert ProductQuantizer(4, 64, random_state=0).fit(X).inertia_ < plain.inertia.sum()


def test_parts_with_few_distinct_values_are_kept_exactly():
    X = np.random.default_rng(0).integers(3, size=(5000, 4)).astype(np.uint8)
    model = ProductQuantizer(2, 16, random_state=0).fit(X)
    np.testing.assert_array_equal(model.decode(model.encode(X)), X)


@pytest.mark.parametrize(("k", "dtype"), [(1, np.uint8), (256, np.uint8), (257, np.uint16)])
def test_codes_have_the_narrowest_type(make, k, dtype):
    X = normal(600)
    codes = make(2, k, max_iter=1).fit(X).encode(X)
    assert (codes.dtype, codes.max()) == (dtype, k - 1)


def test_streamed_rows_give_the_resident_result(make, tmp_path):
    X = normal(1500, 720)
    np.save(path := str(tmp_path / "rows.npy"), X)
    resident = make(3, 4).fit(X)
    for rows in path, np.asfortranarray(X):
        with mock.patch.object(StreamedDataset, "parts", autospec=True, side_effect=StreamedDataset.parts) as parts:
            streamed = make(3, 4, memory_limit="4MB").fit(rows)
        assert parts.called
        np.testing.assert_array_equal(streamed.codebooks_, resident.codebooks_)
        np.testing.assert_array_equal(streamed.encode(rows), resident.encode(X))


@pytest.mark.parametrize("device", CUPY_DEVICES, indirect=True)
def test_rows_on_a_device_give_results_there(make, device):
    cupy, (X, new) = import_cupy(), np.split(normal(200), [120])
    model = make(2, 5).fit(cupy.asarray(X))
    codes = model.encode(cupy.asarray(new))
    decoded = model.decode(codes)
    assert all(isinstance(each, cupy.ndarray) for each in (model.codebooks_, codes, decoded))
    np.testing.assert_array_equal(codes.get(), direct_codes(model, new))
    np.testing.assert_array_equal(decoded.get(), model.decode(codes.get()))


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_tensors_give_tensors_and_are_left_alone(make, dtype):
    torch = pytest.importorskip("torch")
    X = torch.from_numpy(normal(200)).to(getattr(torch, dtype))
    wide = X.numpy().copy() if dtype == "float64" else X.float().numpy()
    model, plain = make(2, 5).fit(X), make(2, 5).fit(wide)
    np.testing.assert_array_equal(model.decode(model.encode(X)).numpy(), plain.decode(plain.encode(wide)), strict=True)
    np.testing.assert_array_equal(X.double().numpy(), wide)


def test_it_saves_and_pickles(make, tmp_path):
    X = normal(200)
    model = make(2, 5).fit(X)
    model.save(tmp_path / "model")
    for copy in gpu_kmeans.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert copy.get_params() == model.get_params()
        np.testing.assert_array_equal(copy.encode(X), model.encode(X))
    model.codebooks_ = model.codebooks_[:, :, :2]
    with pytest.raises(ValueError, match="codebooks do not fit"):
        model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="codebooks_ has shape"):
        model.encode(X)


def test_a_bad_value_is_named_by_its_own_row_and_leaves_the_model_alone(make):
    X = normal(200)
    model = make(3, 5).fit(X)
    codebooks, X[150, 5] = model.codebooks_, np.nan
    for method in model.fit, model.encode:
        with mock.patch.object(quantizer, "HOST_VALUES", 600), pytest.raises(ValueError, match="row 150"):
            method(X)
    assert model.codebooks_ is codebooks


@pytest.mark.parametrize(
    ("codes", "message"),
    [([[0, 5]], "from 0 to 4"), ([[-1, 0]], "from 0 to 4"), ([[0.0, 1.0]], "integers"), ([0, 1], r"\(rows, 2\)")],
)
def test_bad_codes_are_named(make, codes, message):
    with pytest.raises(ValueError, match=message):
        make(2, 5).fit(normal(50)).decode(codes)


def test_rows_that_do_not_suit_are_refused(make):
    X = normal(50)
    with pytest.raises(ValueError, match="n_parts=4 does not divide n_features=6"):
        ProductQuantizer(4, 5).fit(X)
    with pytest.raises(ValueError, match="n_samples=50 should be >= n_clusters=256"):
        make(2).fit(X)
    with pytest.raises(TypeError, match="dense rows"):
        make(2, 5).fit(csr_matrix(X))
    with pytest.raises(TypeError, match="Distributed data"):
        make(2, 5).fit(pytest.importorskip("dask.array").from_array(X))


def test_too_low_a_limit_is_refused_in_the_user_s_rows():
    with pytest.raises(ValueError, match="1,000 rows of 4 parts need at least 256,000"):
        ProductQuantizer(4, 2, memory_limit="100kB").fit(np.eye(1000, 8))
