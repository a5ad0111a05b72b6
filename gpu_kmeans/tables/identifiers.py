"""Columns of whole numbers that name or date rows and do not measure them.

What is surely a label is left out. What only may be one is for a person to judge, if it would decide the clusters.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence

import numpy as np

from gpu_kmeans.tables.table import INDEX, Table


def _words(text: str) -> set[str]:
    return set(text.split())


_ID_WORDS = _words("id uuid guid zip zipcode postcode plz fips phone telephone isbn ean upc sku ssn mrn iban")
_PHONE_WORDS = _words("phone telephone telefon telefono tel mobile cell fax contact msisdn")
_KEY_WORDS = _words("no nr num number key code index idx row ref # customer account")
_INDEX_NAME = re.compile(r"index|idx|level\d+|row(no|num|number|index|names?)?|#")
_PANDAS_INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__")
_PLACEHOLDER_NAME = re.compile(r"(?i)([a-z]|col|column|dim|feat|feature|var|attr)?[ _.]?\d*")
_THINGS = (
    "account|article|batch|booking|card|case|client|cust|customer|device|emp|employee|invoice|item|lot|member|order|"
    "part|participant|patient|person|policy|post|postal|product|record|sample|serial|session|shop|station|store|"
    "student|subject|supplier|ticket|tracking|transaction|user|vendor|zip"
)
_ID_NAME = re.compile(rf"({_THINGS})(no|nr|num|number|key|code|ref|idx|index|#)|id({_THINGS})|.{{3,}}(nummer|nr)")
# Any other word that ends in "id" is taken for one such as patientid.
_ENDS_IN_ID = re.compile(
    r".*(paid|acid|lipid|valid|fluid|liquid|solid|humid|hybrid|covid|thyroid|steroid|opioid|centroid|noid|android)"
    r"|(max|min|high|low|last|avg|best)?(bid|mid|aid|kid|grid|lid)|void|avoid|rapid|arid|laid|said|did|squid|pyramid"
    r"|medicaid|madrid|david|ovid|raid|rigid|vivid|turbid|morbid|comorbid|diploid|sigmoid|amyloid|alkaloid|colloid"
)
_DATE_WORDS = _words("date datetime timestamp datum fecha")
_TIME_WORDS = _words("time ts at on epoch created updated modified joined day month period dt dob")
# Amounts can be long and all different, as ids are. Only a name tells them apart.
_MEASURES = re.compile(
    r"(.*(amount|balance|budget|cost|count|income|price|profit|revenue|salary|salaries|sale|score|spend|total|value)"
    r"|age|altitude|amt|area|asset|avg|byte|calorie|cap|capacity|charge|click|credit|debt|deposit|depth|distance"
    r"|download|duration|earning|easting|elevation|energy|eur|expense|fare|fee|follower|gbp|gdp|gross|height|kcal|kg"
    r"|km|kwh|length|like|limit|loan|mass|max|mean|median|mile|mileage|min|mm|ms|n|northing|odometer|paid|pay|payment"
    r"|point|pop|population|power|premium|qty|quantity|rent|saving|second|size|sold|speed|spending|spent|sqft|step|sum"
    r"|tax|turnover|unit|usd|view|visit|visitor|volume|vote|wage|weight|width|worth|[xyz]"
    r"|cholesterol|displacement|frequency|glucose|horsepower|hour|intensity|latency|minute|pressure|rate|rpm|yield"
    r"|.*(betrag|einkommen|einwohner|gehalt|preis|umsatz)|ingreso|precio|prix|renda|revenu|salaire|salario|venta)s?\d*"
)
_SPREADSHEET_DAYS = (36_526, 51_135)  # The years 2000 to 2039.
_UNIX_SECONDS = (946_684_800, 2_208_988_800)  # The same years.
# In a shorter table, measurements can be consecutive or all different by chance.
_FEWEST_ROWS_TO_TELL = 10
_LONG = 10_000
_DECISIVE_SHARE = 0.5


def why_label(table: Table, name: str) -> str | None:
    """Why a numeric column surely identifies or dates rows, if it does."""
    if _PANDAS_INDEX.fullmatch(name):
        return INDEX
    sample, words = _sample(table, name), _split_name(name)
    if not _are_whole(sample):
        return None
    unnamed = table.header is not None and table.positions[name] == 0 and not table.header[0] and any(table.header)
    if unnamed or _INDEX_NAME.fullmatch("".join(words)):
        return INDEX
    if _is_id_name(words) or (words[-1] in _KEY_WORDS and _are_distinct(sample) and not _is_amount(table, name)):
        return "an id, by its name"
    if not len(sample) or table.column(name).formatted:
        return None
    if _PHONE_WORDS & set(words) and not _is_amount(table, name) and sample.min() >= 10**6:
        return "phone numbers"
    # days_to_date counts days, and sales_to_date sales.
    if words[-1] in _DATE_WORDS and not {"to", "since", "from", "until", "days"} & set(words):
        return "dates, by its name"
    dated = not _is_amount(table, name) and bool((_DATE_WORDS | _TIME_WORDS) & set(words))
    if (_are_calendar_dates(sample) and (dated or len(sample) > 2)) or (dated and _are_counted_dates(sample)):
        return "dates"
    return "consecutive numbers" if _are_distinct(sample) and _are_consecutive(table, name) else None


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
    points = [name for name in doubts if _PLACEHOLDER_NAME.fullmatch(name) and _is_coordinate(name, samples)]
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
    if _is_amount(table, name):
        return None
    sample, words = _sample(table, name), _split_name(name)
    if len(sample) < 3 or not _are_whole(sample) or sample.min() < 0:
        return None
    if words[-1] in _KEY_WORDS and sample.max() >= 100:
        return "an id"
    if 10 * np.count_nonzero(sample % 10 == 0) > 9 * len(sample):
        return None  # Amounts are rounded, and labels are not.
    if table.header is not None and _are_counted_dates(sample):
        return "dates as a spreadsheet or Unix counts them"
    first = table.positions[name] == 0
    lengths = np.unique(np.floor(np.log10(np.maximum(sample, 1))), return_counts=True)[1]
    if np.median(sample) >= _LONG and (first or 10 * lengths.max() >= 9 * len(sample)):
        return "an id"
    if len(sample) < _FEWEST_ROWS_TO_TELL:
        return None
    in_order = (np.diff(sample) > 0).all()
    return "an id" if in_order or (first and _are_distinct(sample) and np.median(sample) >= 100) else None


def _is_coordinate(name: str, samples: dict[str, np.ndarray]) -> bool:
    """Whether a column is one of several of like size, as in a list of points, with at most a class beside."""
    sizes = {other: np.abs(sample).max(initial=0) for other, sample in samples.items()}
    alike = sum(size * 30 > sizes[name] for size in sizes.values())
    if alike == len(samples):
        return True
    seldom_repeats = 5 * len(np.unique(samples[name])) > 4 * len(samples[name])
    return alike > 1 and seldom_repeats and (alike == len(samples) - 1 or 2 * alike > len(samples))


def _split_name(name: str) -> list[str]:
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]


def _is_id_name(words: list[str]) -> bool:
    last = words[-1].rstrip("0123456789") or words[0]
    if last in _ID_WORDS or words[0] == "id" or (last in _KEY_WORDS and words[0] in _ID_WORDS):
        return True
    if last.endswith("id"):
        return not _ENDS_IN_ID.fullmatch(last)
    return any(_ID_NAME.fullmatch("".join(words[-count:])) for count in (1, 2))


def _is_amount(table: Table, name: str) -> bool:
    words = _split_name(name)
    return table.column(name).formatted or any(
        _MEASURES.fullmatch(word) or _ENDS_IN_ID.fullmatch(word) for word in words
    )


def _sample(table: Table, name: str) -> np.ndarray:
    sample = table.sample(name).astype(np.float64)
    return sample[np.isfinite(sample)]


def _are_consecutive(table: Table, name: str) -> bool:
    if table.n_rows < _FEWEST_ROWS_TO_TELL or np.ptp(_sample(table, name)) >= table.n_rows:
        return False
    values = table.matrix([name])[:, 0].astype(np.float64)
    values = values[np.isfinite(values)]
    enough = len(values) >= _FEWEST_ROWS_TO_TELL
    return enough and np.ptp(values) == len(values) - 1 and _are_whole(values) and _are_distinct(values)


def _are_calendar_dates(values: np.ndarray) -> bool:
    """Whether all have the form 20240131."""
    parts = ((values // 10_000, 1900, 2100), (values // 100 % 100, 1, 12), (values % 100, 1, 31))
    return all(_are_within(*part) for part in parts)


def _are_counted_dates(values: np.ndarray) -> bool:
    unix = any(_are_within(values / 1000**power, *_UNIX_SECONDS) for power in range(4))
    return unix or _are_within(values, *_SPREADSHEET_DAYS)


def _are_within(values: np.ndarray, low: int, high: int) -> bool:
    return bool(low <= values.min() and values.max() <= high)


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.round(values)).all())


def _are_distinct(values: np.ndarray) -> bool:
    return len(np.unique(values)) == len(values)
