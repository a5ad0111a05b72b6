"""The currency signs and units that people write beside a number."""

from __future__ import annotations

import re
from typing import NamedTuple

_SIGNS = "$¢£¤¥฿\u20a0-\u20c0"  # The range is Unicode's block of currency symbols.
# Codes of ISO 4217, without the rare ones and those that are also words or brands, such as PEN and AMD.
_CODES = (
    "AED AFN AOA ARS AUD AZN BDT BGN BHD BRL BWP BYN CAD CHF CLP CNY COP CZK DKK DZD EGP ETB EUR FJD GBP GHS GTQ HKD "
    "HNL HRK HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KRW KWD KZT LAK LBP LKR LYD MAD MGA MKD MMK MNT MUR "
    "MWK MXN MYR MZN NGN NIO NOK NPR NZD OMR PHP PKR PLN PYG QAR RON RSD RUB RWF SAR SEK SGD SYP THB TND TRY TTD TWD "
    "TZS UAH UGX USD UYU UZS VES VND XAF XOF XPF YER ZAR ZMW"
).replace(" ", "|")
_ABBREVIATIONS = r"RMB|F?CFA|Ft|Kč|RM|TL|zł|lei|(?:Rs|Rp|[Kk]r|S?Fr|Bs|Gs|Tk|Dhs?|[KTU][Ss]hs?|S/|د\.إ|ر\.س)\.?"
_CURRENCY = rf"[A-Z]{{0,3}}[{_SIGNS}](?:US|CA|AU)?|{_CODES}|{_ABBREVIATIONS}"
_LETTERS = r"[^\W\d_]"
_UNIT = rf"(?:{_LETTERS}|[%‰°]|/(?![0-9]))(?:{_LETTERS}|[°/.·]|\^?[23](?!\w)){{0,14}}(?: {_LETTERS}{{1,8}}\.?)?"
_QUANTITY = re.compile(
    rf"[-+(]? *(?:(?P<before>{_CURRENCY}|R(?= ))|(?P<percent>%))? *[-+(]?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,'\u2019 ]*[0-9])?[.,]?(?:[eEdD][+-][0-9]+|[eE][0-9]+)?|-(?:\?\?)?)-{0,2}\)?"
    rf"(?P<gap> *)(?:(?P<unit>{_UNIT})??) *(?P<after>{_CURRENCY})?[)-]?"
)
_LONGEST_QUANTITY = 64  # It bounds the backtracking.
# After a number these make a date, a time, a rank or an address.
_NOT_UNITS = re.compile(
    r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?"
    r"|dec(ember)?|[ap]\.?m\.?|st|nd|rd|th|(st|nd|rd|th) .*|.* (st|street|rd|road|ave|avenue|lane|ln|dr|drive|way)\.?"
    r"|(janv|févr|mars|avr|juin|juil|août|déc|mrz|mär|mai|okt|dez|ene|abr|ago|dic)\.?|[qh][1-4]|uhr",
    re.IGNORECASE,
)


class Unit(NamedTuple):
    """`$1.2M` has the currency `$` and the name `M`. A plain number has neither."""

    currency: str = ""
    name: str = ""

    def __str__(self) -> str:
        return f"{self.currency} {self.name}".strip()

    @property
    def patterns(self) -> list[tuple[str, str]]:
        """Regular expressions for Arrow, with their replacements, that take the unit off a cell."""
        currency = [(rf" *\Q{self.currency}\E *", "")] if self.currency else []
        if self.name == "%":
            return [*currency, (" *% *", "")]
        plural = "s?" if len(self.name) > 2 else ""
        return currency + ([(rf" *\Q{self.name}\E{plural}([)-]?)$", r"\1")] if self.name else [])


PLAIN = Unit()


class Quantity(NamedTuple):
    """`attached` says that no space parts the digits from the unit's name, as in `12kg` and the seat `12A`."""

    digits: str
    unit: Unit
    attached: bool


def split_quantity(cell: str) -> Quantity | None:
    """The parts of a trimmed cell that has the form of a number, with or without a unit."""
    match = _QUANTITY.fullmatch(cell) if len(cell) <= _LONGEST_QUANTITY else None
    if not match:
        return None
    name = match["unit"] or match["percent"] or ""
    if _NOT_UNITS.fullmatch(name) or (f"-{name}" in cell[1:] and name):  # As in the code 123-K.
        return None
    unit = Unit(match["before"] or match["after"] or "", name.removesuffix("s") if len(name) > 3 else name)
    return Quantity(match["digits"], unit, not match["gap"])
