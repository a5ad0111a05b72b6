"""Searching a (k, rows) table of scores, in the way that is quick for its memory order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_kmeans.backends.block import Array

FOLDED_VALUES = 1 << 13


def cells_of(xp: Any, table: Array, centers: Array) -> tuple[Array, Array]:
    """A flat view of the table, and where each row's entry for its one of `centers` lies in that."""
    k, n_rows = table.shape
    if table.flags.c_contiguous:
        return table.reshape(-1), centers * np.intp(n_rows) + xp.arange(n_rows)
    return table.T.reshape(-1), centers + xp.arange(0, n_rows * k, k)


def highest(xp: Any, table: Array) -> Array:
    if table.flags.c_contiguous:
        return table.max(axis=0)
    flat, cells = cells_of(xp, table, table.argmax(axis=0))  # quicker than `max` along short runs
    return flat.take(cells)


def of_rows(table: Array, rows: Array) -> Array:
    return table.take(rows, axis=1) if table.flags.c_contiguous else table.T.take(rows, axis=0).T


def flagged(flags: Array) -> tuple[Array, Array]:
    """The centre and the row of each true entry. NumPy's `nonzero` is slow on two axes."""
    by_center = flags.flags.c_contiguous
    lines = flags if by_center else flags.T
    cells = lines.reshape(-1).nonzero()[0]
    line, place = cells // lines.shape[1], cells % lines.shape[1]
    return (line, place) if by_center else (place, line)


def reduce_columns(xp: Any, extreme: Callable[..., Array], rows: Array) -> Array:
    """`extreme(rows, axis=0)` for `xp.min` or `xp.max`.

    CuPy gives a reduction one thread block for each few results, so narrow rows are first laid side by side.
    """
    n, d = rows.shape
    group = FOLDED_VALUES // d
    if 1 < group < n:
        whole = n - n % group
        rows = xp.concatenate([extreme(rows[:whole].reshape(-1, group * d), axis=0).reshape(group, d), rows[whole:]])
    return extreme(rows, axis=0)
