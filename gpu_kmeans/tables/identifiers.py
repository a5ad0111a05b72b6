"""Columns of whole numbers that name or date rows and do not measure them.

What is surely a label is left out. What only may be one is for a person to judge, if it would decide the clusters.
The values alone raise that doubt. A name such as `income` lifts it only where amounts could have such values too.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np

from gpu_kmeans.tables import value_patterns as patterns
from gpu_kmeans.tables.column_names import ColumnName
from gpu_kmeans.tables.table import INDEX, Table

# In a shorter table, measurements can be consecutive or all different by chance.
_FEWEST_ROWS_TO_TELL = 10
_FEWEST_GROUPS = 5
_THREE_DIGITS, _FOUR_DIGITS, _FIVE_DIGITS, _SEVEN_DIGITS, _NINE_DIGITS = 10**2, 10**3, 10**4, 10**6, 10**8
_DECISIVE_SHARE = 0.5
_ID, _DATES = "an id", "dates as a spreadsheet or Unix counts them"


def why_label(table: Table, name: str) -> str | None:
    """Why a numeric column surely identifies or dates rows, if it does."""
    called = ColumnName.of(name)
    if called.is_pandas_index:
        return INDEX
    sample, formatted = _sample(table, name), table.column(name).formatted
    if not patterns.are_whole(sample):
        timed = called.has_time and not called.has_measure and not formatted
        return "dates" if timed and _are_counted_dates(sample) else None
    unnamed = table.header is not None and table.positions[name] == 0 and not table.header[0] and any(table.header)
    if unnamed or called.is_index:
        return INDEX
    if called.is_id:
        return "an id, by its name"
    if not len(sample) or formatted:
        return None
    distinct, amount = patterns.are_distinct(sample), called.has_measure
    if called.is_key and distinct and not amount:
        return "an id, by its name"
    if called.has_phone and not amount and sample.min() >= _SEVEN_DIGITS:
        return "phone numbers"
    if called.is_date:
        return "dates, by its name"
    timed = called.has_time and not amount
    if (patterns.are_calendar_dates(sample) and (timed or len(sample) > 2)) or (timed and _are_counted_dates(sample)):
        return "dates"
    return "consecutive numbers" if distinct and _are_consecutive(table, name) else None


def check_possible_labels(table: Table, names: Sequence[str]) -> None:
    """Stop at a column that may be an id or dates and would decide the clusters. Warn of one that would not.

    Its share of the variance is taken before any scaling, which would only hide it among the others.
    """
    doubts = {name: doubt for name in names if len(names) > 1 and (doubt := _possible_label(table, name))}
    if not doubts:
        return
    samples = {name: _sample(table, name) for name in names}
    with np.errstate(over="ignore", invalid="ignore"):
        variances = {name: sample.var() if len(sample) else 0.0 for name, sample in samples.items()}
    points = [name for name in doubts if ColumnName.of(name).is_placeholder and _is_coordinate(name, samples)]
    doubts = {name: doubt for name, doubt in doubts.items() if name not in points}
    if sum(variances[name] for name in doubts) > _DECISIVE_SHARE * sum(variances.values()):
        name = max(doubts, key=variances.__getitem__)
        raise ValueError(
            f"column {name!r} may hold {doubts[name]}, and would decide the clusters: "
            f"leave it out with --exclude {table.positions[name] + 1}, or keep it by listing it in --columns"
        )
    for name, doubt in doubts.items():
        warnings.warn(f"column {name!r} may hold {doubt}: if so, leave it out with --exclude", stacklevel=2)


def _possible_label(table: Table, name: str) -> str | None:
    """What a column that is not surely a label may hold, if not measurements."""
    sample, called = _sample(table, name), ColumnName.of(name)
    if table.column(name).formatted or len(sample) < 3 or sample.min() < 0:
        return None
    enough = len(sample) >= _FEWEST_ROWS_TO_TELL
    if enough and table.header is not None and patterns.are_unix_times(sample) and not called.is_quantity:
        return _DATES
    if not patterns.are_whole(sample):
        return None
    if _is_amount(called, sample):
        return None
    if called.is_key and sample.max() >= _THREE_DIGITS and not patterns.are_bell_shaped(sample):
        return _ID
    if table.header is not None and _are_counted_dates(sample) and not patterns.are_rounded(sample):
        return _DATES
    return _ID if _look_like_ids(sample, table.positions[name] == 0) else None


def _is_amount(called: ColumnName, sample: np.ndarray) -> bool:
    """Whether the name settles it. The longer the numbers, the clearer it must be."""
    if called.is_quantity or (called.is_placeholder and called.has_measure):
        return True
    if not called.has_measure and not called.is_period:
        return False
    size = np.median(sample)
    if size >= _NINE_DIGITS and patterns.have_one_length(sample):
        return False
    if called.ends_in_measure:
        return True
    if called.is_period:
        return size < _FIVE_DIGITS and not patterns.are_counter(sample)
    names_a_number = called.is_key and called.words[-1] != "index"  # A price index is an amount.
    return called.has_measure and size < _SEVEN_DIGITS and not names_a_number


def _look_like_ids(sample: np.ndarray, first: bool) -> bool:
    """By the values alone. `first` says that they are in the first column, where ids usually are."""
    if patterns.are_years(sample):
        return False
    if patterns.are_counter(sample):
        return True
    return _have_id_pattern(sample, first) and not patterns.are_rounded(sample) and not patterns.are_bell_shaped(sample)


def _have_id_pattern(sample: np.ndarray, first: bool) -> bool:
    """Whether they are long and alike, in order, or repeat as measurements do not."""
    size = np.median(sample)
    if size >= _FIVE_DIGITS and (first or patterns.have_one_length(sample)):
        return True
    no_tail = sample.max() < 3 * size  # Amounts of several lengths have a long one.
    if size >= _SEVEN_DIGITS and no_tail:
        return True
    if len(sample) < _FEWEST_ROWS_TO_TELL:
        return False
    n_distinct = len(np.unique(sample))
    grouped = n_distinct >= _FEWEST_GROUPS and (first or size >= _THREE_DIGITS)
    if patterns.are_sorted(sample) and (n_distinct == len(sample) or grouped):
        return True
    if size < _THREE_DIGITS:
        return False
    if n_distinct == len(sample):
        return first or patterns.repeat_too_seldom(sample)
    return no_tail and (first or size >= _FOUR_DIGITS) and patterns.repeat_too_often(sample)


def _is_coordinate(name: str, samples: dict[str, np.ndarray]) -> bool:
    """Whether a column is one of several of like size, as in a list of points, with at most a class beside."""
    sizes = {other: np.abs(sample).max(initial=0) for other, sample in samples.items()}
    alike = sum(size * 30 > sizes[name] for size in sizes.values())
    if alike == len(samples):
        return True
    seldom_repeats = 5 * len(np.unique(samples[name])) > 4 * len(samples[name])
    return alike > 1 and seldom_repeats and (alike == len(samples) - 1 or 2 * alike > len(samples))


def _sample(table: Table, name: str) -> np.ndarray:
    sample = table.sample(name).astype(np.float64)
    return sample[np.isfinite(sample)]


def _are_consecutive(table: Table, name: str) -> bool:
    if table.n_rows < _FEWEST_ROWS_TO_TELL or np.ptp(_sample(table, name)) >= table.n_rows:
        return False
    values = table.matrix([name])[:, 0].astype(np.float64)
    values = values[np.isfinite(values)]
    if len(values) < _FEWEST_ROWS_TO_TELL or np.ptp(values) != len(values) - 1:
        return False
    return patterns.are_whole(values) and patterns.are_distinct(values)


def _are_counted_dates(values: np.ndarray) -> bool:
    return patterns.are_unix_times(values) or patterns.are_spreadsheet_days(values)
