"""Text laid out for a terminal, where a character may take two cells."""

import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, set_cell_size

from gpu_kmeans.text import printable

_GAP = "  "


def shortened(text: str, width: int) -> str:
    """Printable, and no wider on a terminal than this."""
    text = printable(text)
    return text if cell_len(text) <= width else set_cell_size(text, max(0, width - 3)).rstrip() + "..."


def wrapped(text: str, width: int, indent: str = "") -> list[str]:
    """Printable lines. A word is never broken, so that a name or an option can be copied."""

    return textwrap.wrap(
        printable(text), max(1, width), subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def table_width(columns: Iterable[Sequence[str]]) -> int:
    """That of the lines of `aligned`."""
    return sum(max(map(cell_len, column)) + len(_GAP) for column in columns) - len(_GAP)


def aligned(columns: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table whose cells are set to the right. No cell is ever cut short."""
    widths = [max(map(cell_len, column)) for column in columns]
    return [
        _GAP.join(" " * (width - cell_len(cell)) + cell for cell, width in zip(row, widths, strict=True))
        for row in zip(*columns, strict=True)
    ]
