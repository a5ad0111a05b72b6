"""Stopping a command on SIGTERM. Process 1, as in a container, ignores a signal that it has no handler for."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import click

from gpu_kmeans.files.paths import as_path


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Unwind on SIGTERM, so that a fit saves its checkpoint and no temporary file is left, with the usual status."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def terminate(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # supervisors repeat it, which must not cut a save short
        raise SystemExit(128 + number)

    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if before is None else before)


@contextmanager
def stoppable(checkpoint: str | None) -> Iterator[None]:
    """Tell whoever stops a fit that has a checkpoint how to go on."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as stop:
        if checkpoint is not None:
            click.echo(f"Stopped. The same command goes on from whatever is saved in {as_path(checkpoint)}", err=True)
        raise click.exceptions.Exit(128 + (signal.SIGTERM if isinstance(stop, SystemExit) else signal.SIGINT)) from None
