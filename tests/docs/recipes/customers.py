import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score


def check(printed, table, scored, **_):
    assert "Suggested k: 4" in printed
    labelled = pd.read_csv("labelled.csv")
    np.testing.assert_array_equal(labelled["cluster"].fillna(-1), table["cluster"])
    kept = table[table["cluster"] >= 0]
    assert len(kept) == len(table) - 1
    assert adjusted_rand_score(kept["customer_id"] % 4, kept["cluster"]) == 1
    np.testing.assert_array_equal(pd.read_csv("scored.csv")["cluster"], scored.labels)
