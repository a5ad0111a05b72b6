"""`gpu-kmeans fit`."""

from __future__ import annotations

from pathlib import Path

import click

from gpu_kmeans.cli import options
from gpu_kmeans.cli.options import Keywords


@options.reading_options
@options.run_options
@options.model_options
@options.missing_option
@options.column_options
@click.command()
@click.argument("file", type=Path)
@click.option("-k", "n_clusters", type=click.IntRange(1), required=True, metavar="K", help="The number of clusters.")
@click.option(
    "--out",
    type=Path,
    metavar="FILE",
    help="Write the rows with their cluster and distance: .csv, .tsv or .parquet, or .npy for labels alone.",
)
@options.json_option
def fit(
    file: Path,
    n_clusters: int,
    out: Path | None,
    as_json: bool,
    reading: Keywords,
    preparing: Keywords,
    parameters: Keywords,
) -> None:
    """Cluster the rows of a table.

    FILE is delimited text (which may be gzipped), Parquet or .npy.
    """
    import gpu_kmeans
    from gpu_kmeans.cli import report
    from gpu_kmeans.files.writing import check_table_output
    from gpu_kmeans.segmentation import segment

    if out is not None:
        check_table_output(out, [file])
    table = report.read(file, reading, parameters["verbose"])
    result = segment(table, gpu_kmeans.KMeans(n_clusters, **parameters), **preparing)
    if out is not None:
        with report.step(f"Writing {out}", parameters["verbose"]):
            result.write(out)
    if as_json:
        report.print_json(result.summary())
    else:
        report.print_columns(result.prepared)
        report.print_fit(result)
