"""`gpu-kmeans predict`."""

from __future__ import annotations

from pathlib import Path

import click

from gpu_kmeans.cli import options
from gpu_kmeans.cli.cluster import connected
from gpu_kmeans.cli.options import Keywords
from gpu_kmeans.cli.shard_order import files_argument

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
@options.missing_option
@_columns_option
@click.command()
@click.argument("model", type=Path)
@files_argument
@options.out_option
@options.scheduler_option
@options.json_option
def predict(
    model: Path,
    files: tuple[Path, ...],
    out: Path | None,
    scheduler: str | None,
    as_json: bool,
    reading: Keywords,
    preparing: Keywords,
    parameters: Keywords,
) -> None:
    """Assign new rows to a saved model's clusters.

    MODEL comes from `fit --model`, or from `save` in Python. FILE's columns are matched by name, and scaled as
    they were in the fit.
    """
    import gpu_kmeans
    from gpu_kmeans.cli import report
    from gpu_kmeans.segmentation import predict_table
    from gpu_kmeans.tables.writing import check_results_output

    if out is not None:
        report.check_apart(files, *check_results_output(out, report.inputs(files, parameters), [model]))
    # A limit that suited the machine of the fit says nothing about this one.
    fitted = gpu_kmeans.load(model, **{"memory_limit": None} | parameters)
    with connected(scheduler) as client:
        result = predict_table(fitted, report.read(files, reading, parameters), client=client, **preparing)
    report.write(out, result.write, parameters["verbose"])
    if as_json:
        report.print_json(result.summary())
        return
    report.print_columns(result.prepared, with_reasons=False)
    report.print_prediction(result)
    if out is None:
        report.print_first_rows(result)
