from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score


@contextmanager
def prepare():
    """Give the four groups a contract and a churn rate of their own."""
    for name in ("customers.csv", "new.csv"):
        table = pd.read_csv(name).drop(columns="region")
        group, turn = table["customer_id"] % 4, table["customer_id"] // 4 % 10
        table["Contract"] = np.array(["monthly", "yearly", "prepaid", "trial"])[group]
        table["Churn"] = np.where(turn < 2 * group, "Yes", "No")
        table.to_csv(name, index=False)
    yield


def check(printed, table, scored, **_):
    assert "Suggested k: 4" in printed
    assert all(f" {rate}.0% " in printed for rate in (0, 20, 40))
    assert Path("segments.png").read_bytes().startswith(b"\x89PNG")
    labelled = pd.read_excel("segments.xlsx", engine="openpyxl")
    np.testing.assert_array_equal(labelled["cluster"].fillna(-1), table["cluster"])
    kept = table[table["cluster"] >= 0]
    assert len(kept) == len(table) - 1
    assert adjusted_rand_score(kept["customer_id"] % 4, kept["cluster"]) == 1
    written = pd.read_csv("scored.csv")
    assert list(written) == ["customer_id", "cluster", "distance"]
    np.testing.assert_array_equal(written["cluster"], scored.labels)
