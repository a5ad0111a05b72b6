"""Choosing columns."""

import pytest

from gpu_kmeans.preparation import prepare
from tests.tables.helpers import MEASURED, table


@pytest.mark.parametrize("wanted", [["b,c"], ["2-3"], ["B", "3"], "b, c"])
def test_columns_by_name_position_or_range(wanted):
    assert prepare(table(a=[1, 3], b=[1, 3], c=[1, 3]), columns=wanted).features.columns == ("b", "c")


@pytest.mark.parametrize(
    ("names", "used"),
    [("x cluster distance cluster_2 distance_2", ("x",)), ("distance cluster distance_2", ("distance",))],
)
def test_every_earlier_result_is_left_out(names, used):
    assert prepare(table(**dict.fromkeys(names.split(), MEASURED))).features.columns == used
