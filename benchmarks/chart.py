"""Draw each case's speed-up from a file that `python -m benchmarks --json` wrote. It needs Matplotlib."""

import argparse
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.results import Results, Table

# Mid-tones on a clear background, which show on white and on near-black pages alike.
INK, FASTER, SLOWER = "#747d88", "#2f81f7", "#e0600d"
LINE_INCHES = 0.19
MOST_LINES_IN_ONE_COLUMN = 56


def _height(tables: Sequence[Table]) -> int:
    return sum(2 + sum(1 for row in table.rows if row.peer) for table in tables)


def _columns(tables: list[Table]) -> list[list[Table]]:
    if len(tables) == 1 or _height(tables) <= MOST_LINES_IN_ONE_COLUMN:
        return [tables]
    cut = min(range(1, len(tables)), key=lambda cut: max(_height(tables[:cut]), _height(tables[cut:])))
    return [tables[:cut], tables[cut:]]


def _draw_column(axes: Any, tables: list[Table], lines: int, ticks: range) -> None:
    """Bars grow from the 1x line in doublings, so a loss of half is as long as a win of twice."""
    line = 0
    for table in tables:
        label = {"xycoords": ("axes fraction", "data"), "ha": "right", "va": "center"}
        axes.annotate(f"{table.name}: {table.mean_speedup:.2f}x in the mean", (0, line), weight="bold", **label)
        for row in table.rows:
            if row.speedup:
                line += 1
                colour = FASTER if row.speedup >= 1 else SLOWER
                bars = axes.barh(line, math.log2(row.speedup), height=0.7, color=colour)
                axes.bar_label(bars, [f"{row.speedup:.2f}x"], padding=3, color=colour, weight="bold")
                axes.annotate(row.case, (0, line), **label)
        line += 2
    axes.axvline(0, color=INK, linewidth=1.2)
    margin = 0.14 * len(ticks)  # for the figures at the bars' ends
    axes.set(xlim=(ticks[0] - margin, ticks[-1] + margin), ylim=(lines - 1, -1), yticks=[])
    axes.set_xticks(ticks, [f"{2**tick}x" if tick >= 0 else f"1/{2**-tick}" for tick in ticks])
    axes.tick_params(length=0, labeltop=True, labelcolor=INK)
    axes.grid(axis="x", color=INK, alpha=0.2)
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)


def draw(tables: list[Table], machine: str, path: Path) -> Figure:
    rows = [row for table in tables for row in table.rows]
    doublings = [0, *(math.log2(row.speedup) for row in rows if row.speedup)]
    ticks = range(min(-1, math.floor(min(doublings))), max(1, math.ceil(max(doublings))) + 1)
    peers = ", ".join(dict.fromkeys(row.peer.name for row in rows if row.peer))
    columns = _columns(tables)
    lines = max(map(_height, columns))
    with mpl.rc_context({"font.size": 9, "text.color": INK, "svg.hashsalt": "the same file each time"}):
        figure = Figure(figsize=(8.5 * len(columns), 1.2 + LINE_INCHES * lines), layout="constrained")
        for axes, column in zip(figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True):
            _draw_column(axes, column, lines, ticks)
        figure.suptitle("Speed-up over the fastest peer: right of 1x is faster, left is slower", weight="bold")
        caption = f"Peers: {peers}. Means are geometric. {machine.splitlines()[0]}"
        figure.supxlabel(textwrap.fill(caption, 120 * len(columns)), fontsize=8)
        figure.savefig(path, transparent=True, dpi=150, metadata={"Date": None})
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks chart", description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file")
    parser.add_argument("picture", type=Path, help="the .svg or .png file to write")
    parser.add_argument("sections", nargs="*", help="default: all that have a peer")
    options = parser.parse_args(arguments)
    if options.picture.suffix not in (".svg", ".png"):
        parser.error("the picture's name must end in .svg or .png")
    try:
        results = Results.load(options.results)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read results from {options.results}: {error}")
    tables = {table.name: table for table in results.tables if table.mean_speedup}
    if not tables or set(options.sections) - set(tables):
        parser.error(f"the sections with a peer in {options.results} are: {', '.join(tables) or 'none'}")
    draw([tables[name] for name in options.sections or tables], results.machine, options.picture)
