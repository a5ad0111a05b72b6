"""The refusal of one row."""


class RowError(ValueError):
    """Keeps the row's number apart from the words, for a caller that numbers the rows otherwise."""

    def __init__(self, before: str, row: int, after: str) -> None:
        super().__init__(before, int(row), after)
        self.before, self.row, self.after = before, int(row), after

    def __str__(self) -> str:
        return f"{self.before} {self.row}{self.after}"


def renumbered(refusal: ValueError, first_row: int) -> ValueError:
    """The refusal of some rows, which are counted from `first_row` and not from 0."""
    if not isinstance(refusal, RowError):
        return ValueError(str(refusal))  # a plain one, which any process can unpickle
    return RowError(refusal.before, refusal.row + first_row, refusal.after)
