"""Categorical columns: which columns can serve, and their cells as codes, by Arrow's dictionary encoding."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpu_kmeans.reporting import warn_user
from gpu_kmeans.tables.column_types import BOOLEANS
from gpu_kmeans.tables.table import Table, quoted

BLANK = ""
# "auto" takes a column of up to `FEW_VALUES`. Each value is a feature, so a column that is named has a limit too.
FEW_VALUES, MOST_VALUES = 20, 1000
MOST_CODES = np.iinfo(np.int16).max - 1

_WHOLE_WITH_DECIMALS = re.compile(r"(-?[0-9]+)[.,]00?")  # Three zeros may be thousands.


class Encoded(NamedTuple):
    """A column as its distinct `values`, and each row's position among them: `codes`, (n_rows,) int16, -1 for none."""

    values: tuple[str, ...]
    codes: np.ndarray

    def counts(self, weights: np.ndarray | None = None) -> np.ndarray:
        """The rows, or their weight, that have each value."""
        return np.bincount(self.codes + 1, weights, len(self.values) + 1)[1:]

    def recoded(self, values: Sequence[str]) -> Encoded:
        """The same rows under another list of values, in which some of theirs may be absent."""
        positions = {_key(value): position for position, value in enumerate(values)}
        new_codes = np.array([*(positions.get(_key(value), -1) for value in self.values), -1], np.int16)
        return Encoded(tuple(values), new_codes[self.codes])

    def other_than(self, known: Sequence[str]) -> Counter[str]:
        """The rows that have each value that is not one of these."""
        keys = set(map(_key, known))
        counts = zip(self.values, self.counts().tolist(), strict=True)
        return Counter({value: count for value, count in counts if _key(value) not in keys})

    def filtered(self, kept: np.ndarray) -> Encoded:
        """The rows of a mask, without the values that only other rows have."""
        if kept.all():
            return self
        some = Encoded(self.values, self.codes[kept])
        return some.recoded([value for value, count in zip(self.values, some.counts(), strict=True) if count])


def encode_columns(table: Table, names: Sequence[str], most: int = MOST_VALUES) -> dict[str, Encoded]:
    """These columns in one pass over the table, with their values sorted. One with over `most` values is left out."""
    seen: dict[str, dict[str, int]] = {name: {} for name in names}
    codes: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for part in table.parts(slice(0, table.n_rows), names) if names else ():
        cells = part.to_arrow()
        for name in list(seen):
            encoded = _dictionary_encoded(name, cells.column(name))
            # Spellings such as " a" and "a" are one value, so a few more than the limit are looked at.
            values = _texts(encoded.dictionary[: 8 * most + 1])
            positions = [seen[name].setdefault(value, len(seen[name])) for value in values]
            if len(seen[name]) > most or len(values) < len(encoded.dictionary):
                del seen[name]
            else:
                codes[name].append(np.array(positions, np.int16)[encoded.indices.to_numpy()])
        if not seen:
            break
    found = {name: Encoded(tuple(values), np.concatenate(codes[name])) for name, values in seen.items()}
    return {name: _merged(name, column) for name, column in found.items()}


def require_encoded(table: Table, names: Sequence[str], most: int = MOST_VALUES) -> dict[str, Encoded]:
    """As `encode_columns`, with a ValueError for a column of too many values."""
    encoded = encode_columns(table, names, most)
    for name in names:
        if name not in encoded:
            raise ValueError(f"column {name!r} has over {most:,} different values, which is too many for categories")
    return encoded


def holds_words(table: Table, name: str) -> bool:
    """Whether a column is text, Booleans, or classes such as 18-25."""
    remark = table.column(name).remark or ""
    return remark == BOOLEANS.remark or remark.startswith(("text", "ranges"))


def sampled_value_counts(table: Table, names: Iterable[str]) -> dict[str, int]:
    """Of these columns, those of words with few, repeating values, and how many there are in a sample of rows."""
    words = [name for name in names if holds_words(table, name)]
    if not words:
        return {}
    part = next(table.parts(slice(0, table.n_rows), words))
    cells = part.to_arrow().select(words)
    sample = pa.concat_tables(cells[run] for run in part.sample_runs)
    counts = {name: len(set(_texts(sample.column(name).unique()))) for name in words}
    return {name: count for name, count in counts.items() if count <= min(FEW_VALUES, table.n_rows // 2)}


def _merged(name: str, column: Encoded) -> Encoded:
    """With its values sorted, and those that differ only in case or a full stop under their commonest spelling."""
    spellings: dict[str, list[str]] = {}
    for _, value in sorted(zip(-column.counts(), column.values, strict=True)):
        spellings.setdefault(_key(value), []).append(value)
    if varied := next((values for values in spellings.values() if len(values) > 1), None):
        example = f"{quoted(varied[0])} and {quoted(varied[1])}"
        warn_user(f"column {name!r} has spellings such as {example}, which count as one value", UserWarning)
    return column.recoded(sorted(values[0] for values in spellings.values()))


def _key(value: str) -> str:
    return value.casefold().removesuffix(".") or value


def _dictionary_encoded(name: str, cells: pa.ChunkedArray) -> pa.DictionaryArray:
    try:
        return cells.dictionary_encode(null_encoding="encode").combine_chunks()
    except pa.ArrowNotImplementedError:
        raise ValueError(f"column {name!r} holds {cells.type} values, which cannot be categories") from None


def _texts(values: pa.Array) -> list[str]:
    """One spelling for each value, whether it came from a CSV, a spreadsheet, Parquet or a DataFrame."""
    texts = values.cast(pa.string()).to_pylist()
    blanks = values.is_null(nan_is_null=True).to_pylist()
    return [BLANK if blank else _spelling(text) for text, blank in zip(texts, blanks, strict=True)]


def _spelling(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    if text.lower() in ("true", "false"):
        return text.lower()
    # pandas writes the whole numbers of a column with a blank as 1.0 and 2.0.
    whole = _WHOLE_WITH_DECIMALS.fullmatch(text)
    return whole[1] if whole else text
