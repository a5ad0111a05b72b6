"""Patterns in a sample of whole numbers that tell ids and dates from amounts, whatever their column is called.

Every function takes finite values of shape (n,), in the table's order.
"""

import numpy as np
from scipy.special import ndtri

_SPREADSHEET_DAYS = (36_526, 51_135)  # The years 2000 to 2039.
_UNIX_SECONDS = (946_684_800, 2_208_988_800)  # The same years.
_YEARS = (1700, 2100)
_LONGEST_CYCLE = 60  # Minutes, hours, weeks and days of a month also count up and start again.
_FEWEST_VALUES_FOR_SHAPE = 30
# One minus the correlation of a Q-Q plot. Of 200 simulated columns of 100 values, these limits passed no uniform or
# clumped one, and over 190 log-normal ones.
_MOST_BELL_MISFIT, _BELL_ADVANTAGE = 0.03, 3
# Chance gives no repeat in under 1% of the samples in which it should give this many.
_CHANCE_REPEATS = 5


def are_whole(values: np.ndarray) -> bool:
    return bool((values == np.round(values)).all())


def are_distinct(values: np.ndarray) -> bool:
    return len(np.unique(values)) == len(values)


def are_years(values: np.ndarray) -> bool:
    return _are_within(values, *_YEARS)


def are_calendar_dates(values: np.ndarray) -> bool:
    """Whether all have the form 20240131, with or without hours, minutes and seconds after it."""
    return values.min() >= 1900_01_01 and any(_are_days(values // 100**power) for power in range(4))


def are_unix_times(values: np.ndarray) -> bool:
    """In seconds, or in thousandths, millionths or billionths of one."""
    ends = np.array([values.min(), values.max()])
    return any(_are_within(ends / 1000**power, *_UNIX_SECONDS) for power in range(4))


def are_spreadsheet_days(values: np.ndarray) -> bool:
    return _are_within(values, *_SPREADSHEET_DAYS)


def are_rounded(values: np.ndarray) -> bool:
    """Whether nearly all end in 0, or as prices do in 95 or 99."""
    return np.mean((values % 10 == 0) | np.isin(values % 100, (95, 99))) > 0.9


def have_one_length(values: np.ndarray) -> bool:
    _, counts = np.unique(np.floor(np.log10(np.maximum(values, 1))), return_counts=True)
    return counts.max() >= 0.9 * len(values)


def are_sorted(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def are_counter(values: np.ndarray) -> bool:
    """Whether they go up or down by one step, such as 1 or 10. They may stand still, and now and then jump."""
    steps = np.diff(values)
    steps = steps[steps != 0]
    regular = len(steps) > 0 and np.mean(steps == np.median(steps)) >= 0.9
    return bool(regular) and len(np.unique(values)) > _LONGEST_CYCLE


def are_bell_shaped(values: np.ndarray) -> bool:
    """Whether they or their logarithms fit a normal distribution far better than a uniform one, as amounts do."""
    if len(np.unique(values)) < _FEWEST_VALUES_FOR_SHAPE:
        return False
    ordered = np.sort(values / values.max())
    uniform = (np.arange(len(values)) + 0.5) / len(values)
    logarithms = np.log(ordered + 1 / values.max())
    bell = min(_misfit(ordered, ndtri(uniform)), _misfit(logarithms, ndtri(uniform)))
    return bell < _MOST_BELL_MISFIT and _BELL_ADVANTAGE * bell < _misfit(ordered, uniform)


def repeat_too_often(values: np.ndarray) -> bool:
    """Whether most rows share their value with another, though the values lie far apart, as in customers' orders."""
    distinct, counts = np.unique(values, return_counts=True)
    repeated = counts[counts > 1]
    return len(repeated) >= 3 and 2 * repeated.sum() > len(values) and 4 * _chance_repeats(distinct) < len(repeated)


def repeat_too_seldom(values: np.ndarray) -> bool:
    """Whether no value repeats, though they lie so close together that some should."""
    return are_distinct(values) and _chance_repeats(np.sort(values)) >= _CHANCE_REPEATS


def _chance_repeats(distinct: np.ndarray) -> float:
    """How many repeats chance would give among sorted values: a gap of 0 is half as likely as a gap of 1."""
    return np.count_nonzero(np.diff(distinct) == 1) / 2


def _misfit(values: np.ndarray, quantiles: np.ndarray) -> float:
    return 1 - np.corrcoef(values, quantiles)[0, 1]


def _are_days(values: np.ndarray) -> bool:
    year, month, day = values // 10_000, values // 100 % 100, values % 100
    return _are_within(year, 1900, 2100) and _are_within(month, 1, 12) and _are_within(day, 1, 31)


def _are_within(values: np.ndarray, low: int, high: int) -> bool:
    return bool(low <= values.min() and values.max() <= high)
