"""Results as Markdown."""

from collections.abc import Iterable, Sequence
from typing import Any

from benchmarks.results import SAME_SSE, Measurement, Row, Table

LEGEND = f"""\
- Times are warm medians. The libraries take turns, each on an idle process, and short calls are repeated.
- Peer: the fastest of those that ran. Speed-up: its time over ours. Multiple: our time over our own on the easier job
  that the section names. A pair such as 20 / 18 is ours, then the peer's.
- Target: "2x" is the least speed-up, "SSE" a ratio of at most {SAME_SSE}, and "memory" no more than the peer's. The
  others are upper limits.
- SSE ratio (ours over the peer's, mean of the seeds) and wrong labels are recomputed in float64.
- Extra MB: the peak beyond the data, where each library computes. On the host that is what `tracemalloc` sees, which
  leaves out the buffers of BLAS and Cython code.
- Of limit: the time that the matrix products of a plain assignment, or one read of the rows (and the write of a
  transform), would take at this machine's measured rates, whichever is longer, over our time. Pruning, which skips
  rows and centres, can take it over 100%. So can rows that stay in cache or are read from a narrower copy."""
_TEXT_COLUMNS = {"Case", "Peer", "Target", "Met", "Notes"}
_OWN_COLUMNS = {"sse", "wrong", "iterations"}
_VERDICTS = {True: "yes", False: "**no**", None: "not measured"}


def _line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _show(value: float | None, form: str, unit: float = 1) -> str:
    return "" if value is None else format(value / unit, form)


def _milliseconds(measured: Measurement | None) -> str:
    return _show(measured.seconds, ",.2f" if measured.seconds < 0.01 else ",.1f", 1e-3) if measured else ""


def _pair(cells: Iterable[str]) -> str:
    return " / ".join(filter(None, cells))


def _span(values: Sequence[Any]) -> str:
    if isinstance(values[0], float):
        return " to ".join(dict.fromkeys(f"{value:.2f}" for value in (min(values), max(values))))
    return " or ".join(dict.fromkeys(map(str, values)))


def _met(checks: dict[str, bool | None]) -> str:
    for outcome in (False, None):
        if names := [name for name, met in checks.items() if met is outcome]:
            return _VERDICTS[outcome] + (f": {', '.join(names)}" if len(checks) > 1 else "")
    return _VERDICTS[True] if checks else ""


def _cells(row: Row) -> dict[str, str]:
    both = [row.ours, *([row.peer] if row.peer else [])]
    notes = [
        f"{name} {_pair(_span(each.figures[name]) for each in both if name in each.figures)}"
        for name in row.ours.figures
        if name not in _OWN_COLUMNS
    ]
    return {
        "Case": row.case,
        "ms": _milliseconds(row.ours),
        "Peer": row.peer.name if row.peer else "",
        "Peer ms": _milliseconds(row.peer),
        "Speed-up": _show(row.speedup, ".2f"),
        "Multiple": _show(row.multiple, ".2f"),
        "Target": ", ".join(row.checks()),
        "Met": _met(row.checks()),
        "Iterations": _pair(_show(each.mean("iterations"), ",.0f") for each in both),
        "SSE ratio": _show(row.sse_ratio, ".4f"),
        "Wrong labels": _pair(f"{max(each.figures['wrong']):,}" for each in both if "wrong" in each.figures),
        "Extra MB": _pair(_show(each.peak_bytes, ",.1f", 1e6) for each in both),
        "Of limit": _show(row.share_of_limit, ".0%"),
        "Notes": "; ".join([*notes, *(f"{name} failed: {error}" for name, error in row.failures.items())]),
    }


def markdown(table: Table) -> str:
    """A heading and a table, without the columns that no row fills."""
    lines = list(map(_cells, table.rows))
    if mean := table.mean_speedup:
        lines.append({"Case": "Geometric mean", "Speed-up": f"{mean:.2f}"})
        if table.mean_target:
            lines[-1] |= {"Target": f"{table.mean_target:g}x", "Met": _VERDICTS[mean >= table.mean_target]}
    columns = [column for column in lines[0] if any(line.get(column) for line in lines)]
    rule = ["---" if column in _TEXT_COLUMNS else "---:" for column in columns]
    body = [[line.get(column, "") for column in columns] for line in lines]
    return "\n".join([f"## {table.name}\n\n{table.description}\n", *map(_line, [columns, rule, *body]), ""])
