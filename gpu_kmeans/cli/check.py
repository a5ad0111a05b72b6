"""`gpu-kmeans check`."""

from __future__ import annotations

import json
import platform
from dataclasses import asdict

import click

from gpu_kmeans.cli import options
from gpu_kmeans.cli.info import print_backend


@click.command()
@click.option("--device", default="auto", metavar="DEVICE", help="The device to check: auto, cpu, cuda or cuda:N.")
@options.json_option
def check(device: str, as_json: bool) -> int:
    """Check and time this machine, for a bug report."""
    from joblib import cpu_count

    from gpu_kmeans.backends.select import describe_backend
    from gpu_kmeans.diagnostics import run_checks

    backend, system = describe_backend(device), f"{platform.platform()}, {cpu_count()} cores"
    if not as_json:
        click.echo(f"{'System:':17}{system}")
        print_backend(backend)
        click.echo()
    findings = []
    for finding in run_checks(device):
        findings.append(finding)
        if not as_json:  # at once, so that a crash leaves the lines before it
            click.echo(f"{'ok' if finding.passed else 'FAILED':8}{finding.name:44}{finding.detail}".rstrip())
    failed = sum(not finding.passed for finding in findings)
    if as_json:
        click.echo(json.dumps({"system": system, **asdict(backend), "checks": list(map(asdict, findings))}))
    elif failed:
        click.echo(f"\n{failed} of {len(findings)} checks failed. Please put all of this output in a bug report.")
    else:
        click.echo(f"\nAll {len(findings)} checks passed.")
    return int(failed > 0)
