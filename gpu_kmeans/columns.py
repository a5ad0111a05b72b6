"""Which columns of a table are measurements to cluster, and why the others are not."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gpu_kmeans.files.table import Table

RESULT_COLUMNS = ("cluster", "distance")

# Last words of a name. The first set always means a label, the second only if no value is repeated.
_ID_WORDS = {"id", "uuid", "guid", "zip", "zipcode", "postcode", "phone", "isbn", "ean", "sku"}
_KEY_WORDS = {"no", "nr", "num", "number", "key", "code", "index", "idx", "row", "ref", "#", "customer", "account"}
_ID_ENDINGS = re.compile(r"(customer|client|user|account|order|product|item|store|row|invoice)(id|no|number)")
_DATE_WORDS = {"date", "datetime", "timestamp"}
_SPREADSHEET_DATES = np.arange(36_526, 51_136)  # The days of the years 2000 to 2039.
_PANDAS_INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__")
# In a shorter table, measurements can be consecutive or all different by chance.
_FEWEST_ROWS_TO_TELL = 10


def choose_columns(
    table: Table, columns: Sequence[str] | None = None, exclude: Sequence[str] = (), weights: str | None = None
) -> tuple[list[str], dict[str, str]]:
    """The names to cluster, and for each other column the reason why it is left out."""
    reasons = dict.fromkeys(table.select(exclude), "excluded")
    if weights is not None:
        reasons[weights] = "the weights"
    if columns:
        used = [name for name in table.select(columns) if name not in reasons]
        reasons = {name: "not asked for" for name in table.names if name not in used} | reasons
    else:
        for pair in pairwise(table.names) if len(table.names) > len(RESULT_COLUMNS) else ():
            # A result whose name was taken has a number after it.
            if tuple(re.sub(r"_\d+$", "", name) for name in pair) == RESULT_COLUMNS:
                reasons = dict.fromkeys(pair, "results of an earlier run") | reasons
        used = _choose_unasked(table, reasons)
    if not used:
        found = "; ".join(f"{name!r}: {reason}" for name, reason in list(reasons.items())[:4])
        raise ValueError(f"there is no column of numbers to cluster ({found}): see --columns and --delimiter")
    return used, {name: reasons[name] for name in table.names if name in reasons}


def _choose_unasked(table: Table, reasons: dict[str, str]) -> list[str]:
    """Every numeric column that is no label, adding the others to `reasons`."""
    open_names = [name for name in table.names if name not in reasons]
    reasons.update({name: remark for name in open_names if (remark := table.column(name).remark)})
    numeric = [name for name in open_names if name not in reasons]
    embeddings = [name for name in numeric if table.column(name).width > 1]
    if len(embeddings) > 1:
        raise ValueError(f"{', '.join(map(repr, embeddings))} all hold embeddings: choose with --columns")
    if embeddings:
        reasons.update({name: "beside the embeddings" for name in numeric if name not in embeddings})
        return embeddings
    labels = {name: reason for name in numeric if (reason := _why_label(table, name))}
    # A bare list of whole numbers has nothing else that could be meant.
    if table.header is not None or len(labels) < len(numeric):
        reasons.update(labels)
    return [name for name in numeric if name not in reasons]


def _why_label(table: Table, name: str) -> str | None:
    """Why a numeric column seems to identify rows and not to measure them."""
    position = table.positions[name]
    unnamed = table.header is not None and position == 0 and not table.header[0] and any(table.header)
    if _PANDAS_INDEX.fullmatch(name):
        return "an index"
    sample = table.sample(name)
    sample = sample[np.isfinite(sample)]
    if not _are_whole(sample):
        return None
    words = re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]
    if unnamed:
        return "an index"
    if words[-1] in _ID_WORDS or words[0] == "id" or _ID_ENDINGS.fullmatch("".join(words)):
        return "an id, by its name"
    if words[-1] in _DATE_WORDS:
        return "dates, by its name"
    if table.header is not None and len(sample) > 2 and np.isin(sample, _SPREADSHEET_DATES).all():
        warnings.warn(
            f"column {name!r} may hold dates as a spreadsheet counts them: if so, leave it out with --exclude",
            stacklevel=2,
        )
    if not _are_distinct(sample):
        return None
    if words[-1] in _KEY_WORDS:
        return "an id, by its name"
    return _why_label_by_values(table, name)


def _why_label_by_values(table: Table, name: str) -> str | None:
    values = table.matrix([name])[:, 0].astype(np.float64)
    values = values[np.isfinite(values)]
    if len(values) < _FEWEST_ROWS_TO_TELL or not _are_whole(values):
        return None
    consecutive = np.ptp(values) == len(values) - 1
    # Ids usually come in order, or under a name and either first or all with one number of digits.
    same_length = len(f"{values.min():.0f}") == len(f"{values.max():.0f}") > 4
    suspect = (np.diff(values) > 0).all() or (table.header is not None and (table.positions[name] == 0 or same_length))
    if not (consecutive or suspect) or not _are_distinct(values):
        return None
    if consecutive:
        return "consecutive numbers"
    # Amounts can be all different too, so this one is for a person to judge.
    warnings.warn(
        f"column {name!r} has a different whole number in every row: if it is an id, leave it out with --exclude",
        stacklevel=2,
    )
    return None


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.round(values)).all())


def _are_distinct(values: np.ndarray) -> bool:
    return len(np.unique(values)) == len(values)
