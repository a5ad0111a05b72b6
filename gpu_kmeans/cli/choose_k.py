"""`gpu-kmeans choose-k`."""

from __future__ import annotations

import re

import click

from gpu_kmeans.cli import options
from gpu_kmeans.cli.options import Keywords
from gpu_kmeans.cli.shard_order import files_argument
from gpu_kmeans.cli.startup import import_lightly
from gpu_kmeans.files.paths import FilePath, as_path

# Each k is a whole fit, so a longer list is a slip of the finger.
_MOST_KS = 10_000


def _parse_ks(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    ks: list[int] = []
    for part in text.split(","):
        span = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?", part.strip())
        values = range(int(span[1]), int(span[2] or span[1]) + 1, int(span[3] or 1)) if span else range(0)
        if not values or values[0] < 1:
            raise click.BadParameter(f"{part!r} is not a number from 1 or a range of them, such as 2-20 or 10-100:10.")
        if len(ks) + len(values) > _MOST_KS:
            raise click.BadParameter(f"that is over {_MOST_KS:,} fits: give a step, as in 1000-20000:1000.")
        ks += values
    if len(set(ks)) == 1:
        raise click.BadParameter("a choice needs several numbers, such as 2-20 or 4,8,16.")
    return ks


@options.reading_options
@options.run_options
@options.search_options
@options.option_group(
    "parameters",
    click.Option(
        ["--algorithm"],
        type=click.Choice(["breathing", "lloyd"]),
        default="breathing",
        help="lloyd is quicker, but its poorer clusters blur the scores.",
    ),
    click.Option(
        ["--sample-size"],
        type=click.IntRange(2),
        metavar="N",
        help="Rows behind the silhouette.  [default: 3,000 to 20,000, by the largest k]",
    ),
)
@options.missing_option
@options.column_options
@click.command("choose-k")
@files_argument
@click.option(
    "-k",
    "ks",
    callback=_parse_ks,
    metavar="LIST",
    help="The numbers of clusters to try: 2-20, 4,8,16 or, in steps, 10-100:10.  [default: 1-12]",
)
@click.option("--plot", type=as_path, metavar="FILE", help="Draw the scores: .png, .svg or .pdf.")
@options.json_option
def choose_k(
    files: tuple[FilePath, ...],
    ks: list[int] | None,
    plot: FilePath | None,
    as_json: bool,
    reading: Keywords,
    preparing: Keywords,
    parameters: Keywords,
) -> None:
    """Score several numbers of clusters, and suggest one.

    FILE is read, and its columns are chosen, as by `fit`.
    """
    import_lightly()
    from gpu_kmeans.cli import report
    from gpu_kmeans.files.figures import check_figure_output
    from gpu_kmeans.segmentation import choose_k_table

    if plot is not None:
        check_figure_output(plot, report.inputs(files, parameters))
        report.check_apart(files, plot)
    table = report.read(files, reading, parameters)
    choice, prepared = choose_k_table(table, ks, **preparing, **parameters)
    if plot is not None:
        from gpu_kmeans.plot import choice_of_k, save

        report.write(plot, lambda path: save(choice_of_k(choice), path), parameters["verbose"])
    if as_json:
        report.print_json(prepared.summary() | choice.to_dict())
    else:
        report.print_columns(prepared)
        click.echo(f"\n{choice}")
