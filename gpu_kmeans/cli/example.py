"""`gpu-kmeans example`."""

from __future__ import annotations

import shlex
from pathlib import Path

import click


@click.command()
@click.argument("file", type=Path, default="example.csv")
def example(file: Path) -> None:
    """Write a small table to try things on.

    FILE, example.csv by default, gets 400 points that form four clusters.
    """
    from gpu_kmeans.example import write_example

    write_example(file)
    click.echo(f"Wrote {file}. Next: gpu-kmeans fit {shlex.quote(str(file))} -k 4", err=True)
