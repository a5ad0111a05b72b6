"""What the commands print: results on stdout, progress and notes on stderr."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np
import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from gpu_kmeans.cli.options import Keywords
from gpu_kmeans.files.paths import check_not_gathered
from gpu_kmeans.inputs.checks import parse_bytes
from gpu_kmeans.tables.columns import RESULT_COLUMNS
from gpu_kmeans.tables.reading import gathered_formats, input_files, read_tables
from gpu_kmeans.text import printable

if TYPE_CHECKING:
    from gpu_kmeans.palette import Quantization
    from gpu_kmeans.preparation import Prepared
    from gpu_kmeans.segmentation import Segmentation
    from gpu_kmeans.tables.table import Table

# Beyond these a person reads nothing, and --json has it all.
_MOST_NAMES = 30
_MOST_CLUSTERS = 1000
_FEATURES_OF_A_WIDE_TABLE = 6
_MOST_ROWS = 20
_LONGEST_ID = 40
_GAP = 2


def step(doing: str, show: bool) -> AbstractContextManager[Any]:
    """A spinner for work that has no measure of progress."""
    return Console(stderr=True).status(Text(printable(doing))) if show else nullcontext()


def inputs(names: Sequence[Path], parameters: Keywords) -> list[Path]:
    """The files that `read` will read."""
    return input_files(names, parse_bytes(parameters.get("memory_limit")))


def check_apart(names: Sequence[Path], *outputs: Path | None) -> None:
    """Refuse an output that the same command would read as a shard the next time."""
    check_not_gathered([path for path in outputs if path is not None], names, gathered_formats(names))


def read(names: Sequence[Path], reading: Keywords, parameters: Keywords) -> Table:
    """Read a table or open its shards, and say what the reader passed over."""
    with step(f"Reading {names[0]}" + " and others" * (len(names) > 1), parameters["verbose"]):
        table = read_tables(names, parse_bytes(parameters.get("memory_limit")), **reading)
    for note in table.notes:
        click.echo(printable(note), err=True)
    return table


def write(out: Path | None, writer: Callable[[Path], object], show_progress: bool) -> None:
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
    gaps += [f"{_counted(prepared.n_filled, 'value')} filled with the column's mean"] if prepared.n_filled else []
    click.echo(f"Rows: {n_rows:,}" + (f" ({'; '.join(gaps)})" if gaps else ""))
    used = [
        name if width == 1 else f"{name} ({width} numbers)"
        for name, width in zip(features.columns, features.widths, strict=True)
    ]
    click.echo(f"Columns{'' if features.scales is None else ' (scaled)'}: {_listing(used)}")
    by_reason = defaultdict(list)
    for name, reason in prepared.left_out.items() if with_reasons else ():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        click.echo(f"Left out ({printable(reason)}): {_listing(names)}")


def print_fit(result: Segmentation) -> None:
    model = result.model
    work = _counted(model.n_iter_, "iteration")
    if hasattr(model, "tree_"):
        work = _counted(len(result.sizes) - 1, "split")
    elif hasattr(model, "n_steps_"):
        work = _counted(model.n_steps_, "mini-batch step")
    click.echo(f"{_sse(result)}, after {work} on {model.device_}")
    print_clusters(result)


def print_prediction(result: Segmentation) -> None:
    """How the rows fall into the model's clusters."""
    click.echo(f"{_sse(result)}\n")
    sizes = result.sizes[:_MOST_CLUSTERS]
    shares = ["share", *(f"{share:.1%}" for share in sizes / result.sizes.sum())]
    print_table([*_size_columns(sizes), shares])
    if len(sizes) < len(result.sizes):
        click.echo(f"\nThis is a part: --json gives all {len(result.sizes):,} clusters.")


def print_first_rows(result: Segmentation) -> None:
    """The first rows' clusters, beside the table's first column where that is likely to identify them."""
    table, kept = result.prepared.table, result.prepared.kept[:_MOST_ROWS]
    rows, first = range(len(kept)), table.names[0]
    columns = [["row", *(str(row + 1) for row in rows)]]
    if first in result.prepared.left_out:
        columns.append([printable(first), *(printable(str(table.cell(row, first)))[:_LONGEST_ID] for row in rows)])
    results = (list(map(str, result.labels[:_MOST_ROWS])), _formatted(np.nan_to_num(result.distances[:_MOST_ROWS])))
    for name, cells in zip(RESULT_COLUMNS, results, strict=True):
        columns.append([name, *np.where(kept, cells, "-").tolist()])
    click.echo()
    print_table(columns)
    if len(kept) < table.n_rows:
        click.echo(f"\nThese are the first {len(kept)} of {table.n_rows:,} rows: --out FILE writes them all.")


def print_clusters(result: Segmentation) -> None:
    """Each cluster's size and centre, in as many tables as the terminal's width asks for."""
    names, sizes = result.prepared.features.names, result.sizes[:_MOST_CLUSTERS]
    shown = names if len(names) <= _MOST_NAMES else names[:_FEATURES_OF_A_WIDE_TABLE]
    centers = result.centers[: len(sizes)]
    lead = _size_columns(sizes)
    room = Console().width - _width(lead)
    pages: list[list[list[str]]] = [[]]
    for index, name in enumerate(shown):
        column = [printable(name), *_formatted(centers[:, index])]
        if pages[-1] and _width([*pages[-1], column]) > room:
            pages.append([])
        pages[-1].append(column)
    for page in pages:
        click.echo()
        print_table([*lead, *page])
    if len(shown) < len(names) or len(sizes) < len(result.centers):
        whole = f"{_counted(len(result.centers), 'centre')} of {_counted(len(names), 'feature')}"
        click.echo(f"\nThis is a part: --json gives all {whole}.")


def print_palette(result: Quantization) -> None:
    channels = 4 if "transparency" in result.image.info else 3
    columns: list[Sequence[str | Text]] = [
        ["index", *map(str, range(len(result.palette)))],
        ["colour", *(f"#{color[:channels].tobytes().hex()}" for color in result.palette)],
        ["pixels", *(f"{count:,}" for count in result.counts)],
        ["share", *(f"{share:.1%}" for share in result.counts / result.counts.sum())],
    ]
    if Console().color_system:
        columns.append(["", *(Text("████", f"#{color[:3].tobytes().hex()}") for color in result.palette)])
    print_table(columns)


def print_table(columns: Sequence[Sequence[str | Text]]) -> None:
    """Print columns whose first cell is their heading. No cell is ever cut short."""
    table = rich.table.Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column[0], justify="right")
    for row in list(zip(*columns, strict=True))[1:]:
        table.add_row(*row)
    Console(width=_width(columns), markup=False, emoji=False, highlight=False).print(table)


def _sse(result: Segmentation) -> str:
    return f"SSE: {result.sse:.6g}{'' if result.prepared.features.scales is None else ' in scaled units'}"


def _size_columns(sizes: np.ndarray) -> list[list[str]]:
    return [["cluster", *map(str, range(len(sizes)))], ["size", *(f"{size:,}" for size in sizes)]]


def _width(columns: Iterable[Sequence[str | Text]]) -> int:
    return sum(max(cell_len(str(cell)) for cell in column) + _GAP for column in columns)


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
    return ", ".join(map(printable, names[:_MOST_NAMES])) + more


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
