"""`gpu-kmeans predict`."""

from __future__ import annotations

import click

from gpu_kmeans.cli import options
from gpu_kmeans.cli.cluster import connected
from gpu_kmeans.cli.options import Keywords
from gpu_kmeans.cli.shard_order import files_argument
from gpu_kmeans.cli.startup import import_lightly
from gpu_kmeans.files.paths import FilePath, as_path

_columns_option = options.option_group(
    "preparing",
    click.Option(
        ["--columns"],
        multiple=True,
        metavar="LIST",
        help="The columns that stand for the fit's, in its order.  [default: those of the same names]",
    ),
)


@options.reading_options
@options.query_options
@options.reporting_options
@options.describe_option
@options.missing_option
@_columns_option
@click.command()
@click.argument("model", type=as_path)
@files_argument
@options.out_option
@click.option(
    "--nearest",
    type=click.IntRange(1),
    metavar="M",
    help="Give --out each row's M nearest centres: its own, then cluster_2 and distance_2, and so on.",
)
@options.scheduler_option
@options.full_option
@options.json_option
def predict(
    model: FilePath,
    files: tuple[FilePath, ...],
    out: FilePath | None,
    nearest: int | None,
    scheduler: str | None,
    full: bool,
    as_json: bool,
    reading: Keywords,
    preparing: Keywords,
    parameters: Keywords,
) -> None:
    """Assign new rows to a saved model's clusters.

    MODEL comes from `fit --model`, or from `save` in Python. FILE's columns are matched by name, and encoded and
    scaled as they were in the fit. It warns if the rows lie far from what was fitted.
    """
    import_lightly()
    import gpu_kmeans
    from gpu_kmeans.cli import report
    from gpu_kmeans.segmentation import predict_table
    from gpu_kmeans.segmentation.result import check_holds_runners_up
    from gpu_kmeans.tables.writing import check_results_output

    options.check_needs_out(out, keep=preparing.get("keep"), nearest=nearest)
    if out is not None:
        if (nearest or 1) > 1:
            check_holds_runners_up(out)
        report.check_apart(files, *check_results_output(out, report.inputs(files, parameters), [model]))
    # A limit that suited the machine of the fit says nothing about this one.
    fitted = gpu_kmeans.load(model, memory_limit=parameters.get("memory_limit"), device=parameters["device"])
    with connected(scheduler) as client:
        table = report.read(files, reading, parameters)
        report.check_fits(out, table, preparing)
        result = predict_table(fitted, table, nearest=nearest or 1, client=client, **preparing)
    report.write(out, result.write, parameters["verbose"])
    if as_json:
        report.print_json(result.summary())
        return
    report.print_columns(result.prepared, with_reasons=False)
    report.print_prediction(result, full)
    if preparing["describe"] or preparing.get("examples"):
        report.print_profile(result, full)
    elif out is None:
        report.print_first_rows(result)
