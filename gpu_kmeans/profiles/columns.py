"""What one column says of each cluster. Arrays have a row for each cluster, and a last one for the whole table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpu_kmeans.layout import shortened
from gpu_kmeans.tables.categories import BLANK
from gpu_kmeans.tables.column_types import FALSE_WORDS, TRUE_WORDS

WHOLE = -1
"""The row of the whole table."""
NO_ROWS = "-"
_LONGEST_VALUE = 28


class Trait(NamedTuple):
    """How a cluster differs from the whole table in one column."""

    key: object  # equal for columns that say the same thing
    words: str


@dataclass(frozen=True)
class NumericColumn:
    """`means` is (n_clusters + 1,), with NaN for no rows. `spread` is the whole table's standard deviation."""

    name: str
    means: np.ndarray
    spread: float
    described: bool = False

    @property
    def heading(self) -> str:
        return self.name

    @property
    def effects(self) -> np.ndarray:
        """How many standard deviations each mean lies above the table's."""
        return np.nan_to_num((self.means - self.means[WHOLE]) / (self.spread or math.inf))

    def cell(self, row: int) -> str:
        """With three digits of the spread, or six of a constant."""
        mean = self.means[row]
        if np.isnan(mean):
            return NO_ROWS
        size = self.spread or abs(mean) / 1000 or 100
        if not 1e-6 <= size < 1e13:
            return f"{mean:.5e}"
        return f"{mean:z,.{max(0, 2 - math.floor(math.log10(size)))}f}"

    def trait(self, cluster: int, effect: float) -> Trait:
        words = f"{self.name} is {'high' if effect > 0 else 'low'} at {self.cell(cluster)} ({self.cell(WHOLE)})"
        return Trait(self.name, words)

    def plain(self, row: int) -> Any:
        return _or_none(self.means[row])

    def fields(self) -> dict[str, Any]:
        return {self.name: self.means}


@dataclass(frozen=True)
class CategoricalColumn:
    """`shares` is (n_clusters + 1, n_values), with NaN for no rows.

    It shows each cluster's commonest value, or if it has a `rate_of`, the share of the value at that position.
    """

    name: str
    values: tuple[str, ...]
    shares: np.ndarray
    described: bool = False
    rate_of: int | None = None

    @property
    def heading(self) -> str:
        return self.name if self.rate_of is None else f"{self.name}: {self.label(self.rate_of)}"

    @property
    def effects(self) -> np.ndarray:
        """How far each cluster's shares lie from the table's, scaled as the one-hot features are."""
        whole = self.shares[WHOLE]
        variance = (whole * (1 - whole)).sum()
        return np.nan_to_num(np.sqrt(np.square(self.shares - whole).sum(axis=1) / (variance or math.inf)))

    def label(self, position: int) -> str:
        value = self.values[position]
        return "(blank)" if value == BLANK else shortened(value, _LONGEST_VALUE)

    def cell(self, row: int) -> str:
        if (shown := self._shown(row)) is None:
            return NO_ROWS
        share = self.shares[row, shown]
        return f"{self.label(shown)} {percent(share):>4}" if self.rate_of is None else f"{share:.1%}"

    def trait(self, cluster: int, effect: float) -> Trait:
        """By the value whose share has gained most."""
        gained = int((self.shares[cluster] - self.shares[WHOLE]).argmax())
        position = gained if self.rate_of is None else self.rate_of
        own, whole = self.shares[[cluster, WHOLE], position]
        words = f"{self.name} is {self.label(position)} for {percent(own)} ({percent(whole)})"
        return Trait(self.shares[:, position].tobytes(), words)

    def plain(self, row: int) -> Any:
        if (shown := self._shown(row)) is None:
            return None
        shares = self.shares[row].tolist()
        by_value = dict(zip(self.values, shares, strict=True))
        return {"value": self.values[shown], "share": shares[shown], "shares": by_value}

    def fields(self) -> dict[str, Any]:
        if self.rate_of is not None:
            return {f"{self.name}: {self.values[self.rate_of]}": self.shares[:, self.rate_of]}
        shown = map(self._shown, range(len(self.shares)))
        values = [None if position is None else self.values[position] for position in shown]
        return {self.name: values, f"{self.name} share": self.shares.max(axis=1)}

    def _shown(self, row: int) -> int | None:
        if not self.shares[row].sum() > 0:
            return None
        return int(self.shares[row].argmax()) if self.rate_of is None else self.rate_of


def affirmative(values: Sequence[str]) -> list[int]:
    """The positions of values such as Yes and true."""
    words = [value.lower() for value in values]
    # A lone Y or T among other letters is a code.
    has_opposite = any(word in FALSE_WORDS for word in words)
    return [position for position, word in enumerate(words) if word in TRUE_WORDS and has_opposite]


def percent(share: float) -> str:
    """In whole percent. 0% and 100% mean none and all."""
    text = f"{share:.0%}"
    return {"0%": "<1%", "100%": ">99%"}.get(text, text) if 0 < share < 1 else text


def _or_none(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
