"""`gpu-kmeans info`."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from gpu_kmeans.cli import options

if TYPE_CHECKING:
    from gpu_kmeans.backends.select import BackendInfo


@click.command()
@click.option("--device", default="auto", metavar="DEVICE", help="The device to report on: auto, cpu, cuda or cuda:N.")
@options.json_option
def info(device: str, as_json: bool) -> None:
    """Show the backend and kernels in use, and why."""
    from gpu_kmeans.backends.select import describe_backend

    found = describe_backend(device)
    if as_json:
        click.echo(json.dumps(asdict(found)))
    else:
        print_backend(found)


def print_backend(found: BackendInfo) -> None:
    lines = {
        "Backend": found.backend,
        "Device": f"{found.device} ({found.card})" if found.card else found.device,
        "Kernels": found.kernels,
        "Versions": ", ".join(f"{name} {version}" for name, version in found.versions.items()),
        "Not the fastest": found.reason,
        "To mend": found.cure,
    }
    for label, text in lines.items():
        if text:
            click.echo(f"{label + ':':17}{text}")
