"""Stopping a fit that has a checkpoint."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click


@contextmanager
def stoppable(checkpoint: Path | None) -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, on which a fit saves as it unwinds, and end with the signal's usual status."""
    if checkpoint is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    status = 128 + signal.SIGINT

    def terminate(number: int, frame: object) -> None:
        nonlocal status
        status = 128 + number
        signal.signal(number, signal.SIG_IGN)  # supervisors repeat it, which must not cut the save short
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    except KeyboardInterrupt:
        click.echo(f"Stopped. The same command goes on from whatever is saved in {checkpoint}", err=True)
        raise click.exceptions.Exit(status) from None
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if before is None else before)
