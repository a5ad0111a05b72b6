"""From a table to a model's matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans import KMeans, predict_table
from gpu_kmeans.preparation import prepare, prepare_like
from gpu_kmeans.tables.reading import read_table
from tests.tables.helpers import MEASURED, table


def test_a_model_of_an_array_takes_every_nameless_column_that_it_needs():
    rows = np.c_[np.arange(12) * 7919 + 10**6, MEASURED]
    model = KMeans(2, random_state=0).fit(rows)
    assert_array_equal(predict_table(model, rows).labels, model.labels_)


@pytest.mark.parametrize("words", [("True", "False"), ("TRUE", "FALSE"), ("t", "f"), ("yes", "no"), ("1", "0")])
@pytest.mark.parametrize("missing", ["stop", "mean"])
def test_a_boolean_column_of_a_fit_is_read_from_text(saved, words, missing):
    fitted = prepare(table(x=[1.5, 2, 4], vip=[True, False, True]), columns=["x", "vip"], scale=True)
    text = read_table(saved("x,vip\n1.5,{0}\n2,{1}\n4,{0}\n".format(*words)))
    assert_array_equal(prepare_like(fitted.features, text, missing).matrix, fitted.matrix)


def test_a_column_that_decides_alone_gets_a_warning():
    with pytest.warns(UserWarning, match="'income' holds 99.01% of the variance.*--scale"):
        prepare(table(age=[0.5, 1.5], income=[0.5, 10.5]))


@pytest.mark.filterwarnings("error")
def test_scaling_uses_the_weights_and_can_be_undone():
    prepared = prepare(table(x=[0, 400], flat=[0.1, 0.1], w=[3, 1]), weights="w", scale=True)
    assert prepared.left_out == {"w": "the weights"}
    assert_allclose(prepared.matrix, [[-(3**-0.5), 0], [3**0.5, 0]])
    assert_allclose(prepared.features.original_units(prepared.matrix), [[0, 0.1], [400, 0.1]], atol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["incme"]}, "did you mean 'income'"),
        ({"columns": ["9"]}, "the columns are 'city', 'income'"),
        ({"columns": ["city"]}, "'city' does not hold numbers"),
        ({"exclude": ["2-5"]}, "no column of numbers"),
        ({"weights": "debt", "columns": ["income"]}, "'debt', row 2 holds -1"),
        ({"weights": "gap", "columns": ["income"]}, "'gap', row 2 is blank"),
        ({"weights": "zero", "columns": ["income"]}, "above zero"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        prepare(table(city=["a", "b"], income=[1.5, 2], debt=[1, -1], gap=[1, None], zero=[0, 0]), **options)


@pytest.mark.parametrize("scale", [True, False])
def test_a_value_too_large_to_square_is_named(scale):
    with pytest.raises(ValueError, match=r"'y', row 3 holds 1e\+200"):
        prepare(table(x=[None, 1.5, 2, 4], y=[1, 2, 1e200, 4]), scale=scale, missing="drop")
