"""`gpu-kmeans example`."""

from __future__ import annotations

import shlex

import click

from gpu_kmeans.cli.startup import import_lightly
from gpu_kmeans.files.paths import FilePath, as_path


@click.command()
@click.argument("file", type=as_path, default="example.csv")
def example(file: FilePath) -> None:
    """Write a small table to try things on.

    FILE, example.csv by default, gets 400 points that form four clusters.
    """
    import_lightly()
    from gpu_kmeans.example import write_example

    write_example(file)
    click.echo(f"Wrote {file}. Next: gpu-kmeans fit {shlex.quote(str(file))} -k 4", err=True)
