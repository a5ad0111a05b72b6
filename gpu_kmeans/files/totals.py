"""The row of totals that a spreadsheet leaves under a table, which would become a cluster of its own."""

from __future__ import annotations

import re

import numpy as np

from gpu_kmeans.files.spelling import AmbiguousNumberError
from gpu_kmeans.files.table import Table

_LABEL = re.compile(r"\b((sub)?totals?|totale|sum|summe|gesamt)\b", re.IGNORECASE)
# Summing means converting every cell, which a long table is spared unless its last row is labelled.
_MOST_ROWS_UNLABELLED = 10_000
# Among fewer rows, the last can be the sum of the others by chance.
_FEWEST_ROWS_UNLABELLED = 6


def ends_in_totals(table: Table) -> bool:
    if table.n_rows < 3:
        return False
    labelled = any(_LABEL.search(str(table.cell(table.n_rows - 1, name))) for name in table.names)
    if not labelled and not _FEWEST_ROWS_UNLABELLED <= table.n_rows <= _MOST_ROWS_UNLABELLED:
        return False
    sums = []
    for name in table.names:
        try:
            values = table.matrix([name])[:, 0] if table.column(name).width else None
        except AmbiguousNumberError:
            continue  # Reported if the column is used.
        if values is not None and np.isfinite(values[-1]) and values[-1] != 0:
            others = values[:-1][np.isfinite(values[:-1])]
            # The tolerance allows for totals of values that were rounded for display.
            sums.append(np.count_nonzero(others) > 1 and np.isclose(others.sum(), values[-1], rtol=1e-3, atol=0))
            if not (labelled or sums[-1]):
                return False
    return any(sums) if labelled else len(sums) > 1
