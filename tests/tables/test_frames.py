"""DataFrames and Series as tables."""

import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from gpu_kmeans.preparation import prepare
from gpu_kmeans.tables.reading import as_table
from tests.tables.helpers import MEASURED


def test_mixed_columns_and_series():
    mixed = as_table(pd.DataFrame({"a": [1, "A2", None, 4.5], "b": [1, 2, 5, 4.5]}))
    assert_array_equal(prepare(mixed, columns=["b"]).matrix[:, 0], [1, 2, 5, 4.5])
    with pytest.raises(ValueError, match="'a', row 2 holds 'A2'"):
        prepare(mixed)
    assert prepare(as_table(pd.Series(MEASURED, name="x"))).features.columns == ("x",)


def test_a_sparse_matrix_is_sent_to_an_estimator():
    with pytest.raises(ValueError, match="sparse matrix to an estimator"):
        as_table(scipy.sparse.eye_array(3))
