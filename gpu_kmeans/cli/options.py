"""Options that several commands share. Each group reaches its command as one dictionary of library keywords."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import click

from gpu_kmeans.files.paths import as_path

Keywords: TypeAlias = dict[str, Any]


def option_group(group: str, *options: click.Option) -> Callable[[click.Command], click.Command]:
    """A decorator for a command, whose function then gets the values of these options in the argument `group`.

    Options that are None are left out, so that the library's defaults hold.
    """
    names = [str(option.name) for option in options]

    def decorate(command: click.Command) -> click.Command:
        function = command.callback
        assert function is not None

        @functools.wraps(function)
        def gather(**arguments: Any) -> Any:
            values = {name: value for name in names if (value := arguments.pop(name)) is not None}
            return function(**arguments | {group: arguments.get(group, {}) | values})

        command.params.extend(options)
        command.callback = gather
        return command

    return decorate


def _progress(context: click.Context, option: click.Parameter, wanted: bool | None) -> int:
    return int(sys.stderr.isatty() if wanted is None else wanted)


reading_options = option_group(
    "reading",
    click.Option(["--sheet"], metavar="NAME", help="A workbook's sheet, by name or position.  [default: its only one]"),
    click.Option(["--delimiter"], metavar="CHAR", help="What separates cells: one character, tab, space or none."),
    click.Option(["--decimal"], type=click.Choice([".", ","]), help="The decimal mark."),
    click.Option(["--header/--no-header"], default=None, help="Whether the table's first line names its columns."),
    click.Option(["--header-rows"], type=click.IntRange(1), metavar="N", help="How many lines the header has."),
    click.Option(["--skip-rows"], type=click.IntRange(0), metavar="N", help="Lines to pass over above the table."),
    click.Option(["--encoding"], metavar="NAME", help="The text's encoding, such as cp1251 or shift-jis."),
    click.Option(["--quotes/--no-quotes"], default=None, help="Whether double quotes enclose cells or are plain text."),
    click.Option(["--totals/--no-totals"], default=None, help="Whether to leave out rows of totals, or keep them."),
)
"""Keywords of `read_table`."""

_describe = click.Option(
    ["--describe"],
    multiple=True,
    metavar="LIST",
    help="Columns to report for each cluster and not to cluster, such as churn.",
)
describe_option = option_group("preparing", _describe)

column_options = option_group(
    "preparing",
    click.Option(
        ["--columns"],
        multiple=True,
        metavar="LIST",
        help="Columns to cluster, by name or position: age,income or 2-5.  [default: numeric ones, without ids]",
    ),
    click.Option(["--exclude"], multiple=True, metavar="LIST", help="Columns to leave out."),
    click.Option(
        ["--categorical"],
        multiple=True,
        metavar="LIST",
        help="Columns of categories to cluster too, or auto for text and Boolean ones with up to 20 values. "
        "Each counts as much as one number, and --scale is implied.",
    ),
    _describe,
    click.Option(["--weights"], metavar="COLUMN", help="The column that holds each row's weight."),
    click.Option(["--scale"], is_flag=True, help="Bring every column to mean 0 and variance 1 before clustering."),
)
"""Keywords of `prepare` and `segment`, together with `missing_option`."""

reporting_options = option_group(
    "preparing",
    click.Option(
        ["--examples"],
        type=click.IntRange(0),
        metavar="N",
        help="Show the N rows nearest to each centre, by their id and text.  [default: 3 for embeddings, else 0]",
    ),
    click.Option(
        ["--keep"],
        multiple=True,
        callback=lambda context, option, names: names or None,
        metavar="LIST",
        help="The columns that --out gets beside cluster and distance.  [default: all]",
    ),
)
"""Keywords of `segment` and `predict_table`."""

missing_option = option_group(
    "preparing",
    click.Option(
        ["--missing"],
        type=click.Choice(["stop", "drop", "mean"]),
        default="stop",
        help="For a blank or dirty cell in a numeric column: stop, drop its row, or use the column's mean.",
    ),
)

_device = click.Option(["--device"], default="auto", metavar="DEVICE", help="auto, cpu, cuda or cuda:N.")
_verbose = click.Option(
    ["--progress/--no-progress", "verbose"],
    default=None,
    callback=_progress,
    help="Show progress on stderr.  [default: on a terminal]",
)
_memory_limit = click.Option(
    ["--memory-limit"], metavar="SIZE", help="Memory to stay within, such as 4GB. Rows that do not fit are streamed."
)

run_options = option_group(
    "parameters",
    click.Option(
        ["--seed", "random_state"], type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="The random seed."
    ),
    _device,
    _verbose,
)
"""Estimator parameters that every command with a fit takes."""

query_options = option_group("parameters", _memory_limit, _device, _verbose)
"""Estimator parameters that matter to a fitted model."""

search_options = option_group(
    "parameters",
    click.Option(["--metric"], type=click.Choice(["euclidean", "cosine"]), default="euclidean", help="The distance."),
    click.Option(["--n-init"], type=click.IntRange(1), metavar="N", help="Starts to try, of which the best is kept."),
    click.Option(
        ["--max-iter"], type=click.IntRange(1), metavar="N", help="Most iterations.  [default: 300; minibatch: 100]"
    ),
    click.Option(
        ["--tol"],
        type=click.FloatRange(0),
        metavar="X",
        help="Stop at a relative change smaller than this.  [default: 0.0001; minibatch: 0]",
    ),
    _memory_limit,
)
"""Parameters of every estimator and of `choose_k`."""


def check_needs_out(out: object, **given: object) -> None:
    """Refuse an option that only shapes the file of --out, if there is none."""
    for name, value in given.items():
        if out is None and value is not None:
            raise click.UsageError(f"--{name} needs --out")


out_option = click.option(
    "--out",
    type=as_path,
    metavar="FILE",
    help="Write the rows with their cluster and distance: .csv, .tsv, .xlsx or .parquet, or .npy for labels alone. "
    "With {} in the name, each shard gets its own file.",
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on the Dask cluster whose scheduler is here, such as tcp://node:8786."
)
full_option = click.option("--full", is_flag=True, help="Print the whole report, even if it is longer than a screen.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
