"""What earlier releases stored opens, and gives the results that they gave. `releases/record.py` made the archives."""

import json
import pickle
import zipfile
from pathlib import Path

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from gpu_kmeans import load, predict_table
from tests.storage.releases.cases import CHECKPOINTED_FITS, MODEL_FITS, TABLE, outcome, rows_as


@pytest.fixture(params=["0.1.0"])
def stored(request):
    with zipfile.ZipFile(Path(__file__).parent / "releases" / f"{request.param}.zip") as archive:
        yield zipfile.Path(archive)


def assert_outcome(model, expected, name):
    found = outcome(model)
    assert found["labels"] == expected["labels"], name
    assert_allclose(found["centers"], expected["centers"], rtol=1e-12, err_msg=name)
    assert found["inertia"] == pytest.approx(expected["inertia"], rel=1e-12), name


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["kmeans", "pickle"])
@pytest.mark.parametrize("name", MODEL_FITS)
def test_a_model_opens_whole(name, form, stored, tmp_path):
    content, expected = (stored / f"{name}.{form}").read_bytes(), json.loads((stored / "models.json").read_text())
    (tmp_path / "model").write_bytes(content)
    model = pickle.loads(content) if form == "pickle" else load(tmp_path / "model")
    assert_outcome(model, expected[name], name)

    table = TABLE[["age", "pay"]] + (name == "breathing")
    assert_array_equal(model.predict(table), model.labels_)
    assert model.score(table) == pytest.approx(-model.inertia_)
    assert_array_equal(predict_table(model, table[["pay", "age"]]).labels, model.labels_)
    model.save(tmp_path / "again")
    assert_array_equal(load(tmp_path / "again").predict(table), model.labels_)
    if "bisecting" in name:
        assert_outcome(model.cut(2), expected[f"{name} cut"], name)
    if name == "minibatch":
        assert_outcome(model.partial_fit(table), expected[f"{name} step"], name)


@pytest.mark.parametrize("name", CHECKPOINTED_FITS)
def test_a_checkpoint_resumes_from_any_save(name, stored, resume, tmp_path):
    model, form, weights = CHECKPOINTED_FITS[name]
    expected, saves = json.loads((stored / "checkpoints.json").read_text())[name], list((stored / name).iterdir())
    assert len(saves) > 3
    with rows_as(form, tmp_path) as rows:
        for save in saves:
            assert_outcome(resume(clone(model), save.read_bytes(), rows, sample_weight=weights), expected, save.name)
