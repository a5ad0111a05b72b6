"""The columns and scaling that a model keeps."""

import json

import pytest
from numpy.testing import assert_array_equal

from gpu_kmeans.features import Features
from gpu_kmeans.preparation import prepare, prepare_like
from tests.tables.helpers import MEASURED, table


def test_features_survive_json_and_match_a_new_table_by_name():
    fitted = prepare(table(x=[0, 2], y=[10, 30]), scale=True).features
    features = Features.from_dict(json.loads(json.dumps(fitted.to_dict())))
    assert features == fitted
    new = prepare_like(features, table(other=[1, 1], Y=[40, None], x=[1, 3]), missing="mean")
    assert_array_equal(new.matrix, [[0, 2], [2, 0]])
    with pytest.raises(ValueError, match="no column 'y'"):
        prepare_like(features, table(x=[1]))
    with pytest.raises(ValueError, match="'y' has 2 numbers"):
        prepare_like(features, table(x=[1], y=[[1, 2]]))


@pytest.mark.parametrize(
    "damage", [{"columns": [1]}, {"widths": [1.0]}, {"means": [None]}, {"scales": ["a"]}, {"scales": [0]}]
)
def test_saved_features_of_the_wrong_kind_are_refused(damage):
    with pytest.raises(ValueError, match="wrong kind"):
        Features.from_dict(prepare(table(x=MEASURED)).features.to_dict() | damage)
