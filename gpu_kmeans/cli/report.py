"""What the commands print: results on stdout, progress and notes on stderr."""

from __future__ import annotations

import json
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from gpu_kmeans.cli.options import Keywords
from gpu_kmeans.files.paths import FilePath, check_not_gathered
from gpu_kmeans.inputs.checks import parse_bytes
from gpu_kmeans.layout import aligned, shortened, wrapped
from gpu_kmeans.preparation import Prepared, kept_columns
from gpu_kmeans.profiles.grouping import embedding_columns
from gpu_kmeans.profiles.profile import largest
from gpu_kmeans.tables.array_names import split_name
from gpu_kmeans.tables.columns import RESULT_COLUMNS
from gpu_kmeans.tables.reading import gathered_formats, input_files, read_tables
from gpu_kmeans.tables.writing import check_table_fits
from gpu_kmeans.text import counted, printable

if TYPE_CHECKING:
    from gpu_kmeans.palette import Quantization
    from gpu_kmeans.segmentation import Segmentation
    from gpu_kmeans.tables.table import Table

# Beyond these a person reads nothing, and --json has it all.
_MOST_NAMES = 20
_MOST_REASONS = 6
_MOST_ROWS = 20
_LONGEST_ID = 40
_THE_REST = "--full prints the rest, and --json holds it."


def step(doing: str, show: bool) -> AbstractContextManager[Any]:
    """A spinner for work that has no measure of progress."""
    if not show:
        return nullcontext()
    from rich.console import Console
    from rich.text import Text

    return Console(stderr=True).status(Text(printable(doing)))


def inputs(names: Sequence[FilePath], parameters: Keywords) -> list[FilePath]:
    """The files that `read` will read."""
    return input_files(names, parse_bytes(parameters.get("memory_limit")))


def check_apart(names: Sequence[FilePath], *outputs: FilePath | None) -> None:
    """Refuse an output that the same command would read as a shard the next time."""
    files = [split_name(name)[0] for name in names]
    check_not_gathered([path for path in outputs if path is not None], files, gathered_formats(names))


def check_fits(out: FilePath | None, table: Table, preparing: Keywords) -> None:
    """Refuse before the work an output that could not hold the table."""
    if out is not None:
        check_table_fits(out, table, kept_columns(table, preparing.get("keep")))


def read(names: Sequence[FilePath], reading: Keywords, parameters: Keywords) -> Table:
    """Read a table or open its shards, and say what the reader passed over."""
    with step(f"Reading {names[0]}" + " and others" * (len(names) > 1), parameters["verbose"]):
        table = read_tables(names, parse_bytes(parameters.get("memory_limit")), **reading)
    for note in table.notes:
        click.echo(printable(note), err=True)
    return table


def write(out: FilePath | None, writer: Callable[[FilePath], object], show_progress: bool) -> None:
    """Write a file if it was asked for."""
    if out is not None:
        with step(f"Writing {out}", show_progress):
            writer(out)
        if show_progress:
            click.echo(f"Wrote {out}", err=True)


def print_json(result: dict[str, Any]) -> None:
    click.echo(json.dumps(result))


def print_columns(prepared: Prepared, *, with_reasons: bool = True) -> None:
    """The rows and columns that were used, and the reasons for the others."""
    features, n_rows = prepared.features, len(prepared.matrix)
    dropped = prepared.table.n_rows - n_rows
    gaps = [f"{dropped:,} dropped for missing values"] if dropped else []
    gaps += [f"{counted(prepared.n_filled, 'value')} filled with the column's mean"] if prepared.n_filled else []
    say(f"Rows: {n_rows:,}" + (f" ({'; '.join(gaps)})" if gaps else ""))
    if numeric := [name if width == 1 else f"{name} ({width} numbers)" for name, width in features.numeric.items()]:
        say(f"Columns{'' if features.scales is None else ' (scaled)'}: {_listing(numeric)}")
    if features.categories:
        say(f"Categorical: {_listing(list(features.categorical))}")
    if not with_reasons:
        return
    by_reason = defaultdict(list)
    for name, reason in prepared.left_out.items():
        by_reason[reason].append(name)
    for reason, names in list(by_reason.items())[:_MOST_REASONS]:
        say(f"Left out ({reason}): {_listing(names)}")
    if others := [name for names in list(by_reason.values())[_MOST_REASONS:] for name in names]:
        say(f"Left out (--json says why): {_listing(others)}")
    if not embedding_columns(prepared) and (possible := prepared.possible_categories()):
        which = possible[0] if len(possible) == 1 else f"{len(possible)} of these columns"
        say(f"To cluster on {which} too, give --categorical auto.")


def print_fit(result: Segmentation) -> None:
    model = result.model
    if result.choice is not None:
        say(f"{result.choice.verdict} Going on with k = {result.choice.best}.")
    work = counted(model.n_iter_, "iteration")
    if hasattr(model, "tree_"):
        work = counted(len(result.sizes) - 1, "split")
    elif hasattr(model, "n_steps_"):
        work = counted(model.n_steps_, "mini-batch step")
    say(f"{_sse(result)}, after {work} on {model.device_}")


def print_profile(result: Segmentation, full: bool) -> None:
    click.echo()
    click.echo(result.profile().to_text(full=full, rest=_THE_REST))


def print_prediction(result: Segmentation, full: bool) -> None:
    """How the rows fall into the model's clusters, beside the fit's rows if the model knows them."""
    click.echo(f"{_sse(result)}\n")
    sizes, drift = result.sizes, result.drift
    shown = largest(sizes, len(sizes) if full else _MOST_ROWS)
    columns = {"cluster": list(map(str, shown)), "size": [f"{size:,}" for size in sizes[shown]]}
    columns["share"] = _percentages(sizes, shown)
    if drift is not None:
        columns["fit's share"] = _percentages(np.array(drift.fit.sizes), shown)
        for heading, rows in (("mean distance", drift.now), ("fit's distance", drift.fit)):
            columns[heading] = [f"{rows.distances[at]:#.4g}".rstrip(".") if rows.sizes[at] else "-" for at in shown]
    print_table([[heading, *cells] for heading, cells in columns.items()])
    if len(shown) < len(sizes):
        click.echo()
        say(f"This is a part: the largest {len(shown)} of {len(sizes):,} clusters. {_THE_REST}")


def print_first_rows(result: Segmentation) -> None:
    """The first rows' clusters, beside the table's first column where that is likely to identify them."""
    table, kept = result.prepared.table, result.prepared.kept[:_MOST_ROWS]
    rows, first = range(len(kept)), table.names[0]
    columns = [["row", *(str(row + 1) for row in rows)]]
    if first in result.prepared.left_out:
        columns.append(
            [shortened(str(cell), _LONGEST_ID) for cell in (first, *(table.cell(row, first) for row in rows))]
        )
    results = (list(map(str, result.labels[:_MOST_ROWS])), _formatted(np.nan_to_num(result.distances[:_MOST_ROWS])))
    for name, cells in zip(RESULT_COLUMNS, results, strict=True):
        columns.append([name, *np.where(kept, cells, "-").tolist()])
    click.echo()
    print_table(columns)
    if len(kept) < table.n_rows:
        click.echo(f"\nThese are the first {len(kept)} of {table.n_rows:,} rows: --out FILE writes them all.")


def print_palette(result: Quantization) -> None:
    from rich.console import Console
    from rich.text import Text

    channels = 4 if "transparency" in result.image.info else 3
    columns = [
        ["index", *map(str, range(len(result.palette)))],
        ["colour", *(f"#{color[:channels].tobytes().hex()}" for color in result.palette)],
        ["pixels", *(f"{count:,}" for count in result.counts)],
        ["share", *(f"{share:.1%}" for share in result.counts / result.counts.sum())],
    ]
    heading, *lines = aligned(columns)
    click.echo(heading)
    console = Console()
    for line, color in zip(lines, result.palette, strict=True):
        swatch = Text("  ████" if console.color_system else "", f"#{color[:3].tobytes().hex()}")
        console.print(Text(line) + swatch, soft_wrap=True)


def print_table(columns: Sequence[Sequence[str]]) -> None:
    """Print columns whose first cell is their heading."""
    click.echo("\n".join(aligned(columns)))


def say(text: str) -> None:
    """Print a line, wrapped to the terminal's width."""
    click.echo("\n".join(wrapped(text, shutil.get_terminal_size().columns, indent="  ")))


def _sse(result: Segmentation) -> str:
    return f"SSE: {result.sse:.6g}{'' if result.prepared.features.scales is None else ' in scaled units'}"


def _percentages(sizes: np.ndarray, shown: Sequence[int]) -> list[str]:
    return [f"{share:.1%}" for share in sizes[shown] / sizes.sum()]


def _formatted(values: np.ndarray) -> list[str]:
    """One number of decimals for a whole column: six digits, and enough to tell values with an offset apart."""
    largest = np.abs(values).max()
    if largest and not 1e-4 <= largest < 1e15:
        return [f"{value:.5e}" for value in values]
    decimals = 5 - int(np.floor(np.log10(largest or 1)))
    if np.ptp(values) > 1e-12 * largest:
        decimals = max(decimals, 2 - int(np.floor(np.log10(np.ptp(values)))))
    return [f"{value:z.{max(decimals, 0)}f}" for value in values]


def _listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
