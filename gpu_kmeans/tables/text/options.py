"""The options of the text reader."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TextOptions:
    """What the reader is told about a text file. It works out whatever is None."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    encoding: str | None = None
    quotes: bool | None = None
    totals: bool | None = None
    header_rows: int | None = None
