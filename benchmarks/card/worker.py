"""Run steps in another process, so that a crash, a hang or a ruined CUDA context costs only one of them."""

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

Emit = Callable[[Any], None]
Setup = Callable[[], AbstractContextManager[Any]]


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[Emit], None]  # passes each result to its argument; all of them must pickle
    patience: float  # the seconds without a result after which it counts as hung


@dataclass(frozen=True)
class Failure:
    step: str
    reason: str


@dataclass(frozen=True)
class OutOfTime:
    step: str


def run_steps(steps: Sequence[Step], deadline: float, log: Path, setup: Setup) -> Iterator[Any]:
    """Yield the steps' results as they come, and a `Failure` or `OutOfTime` for each step that does not finish.

    `deadline` is on the clock of `time.monotonic`. Steps share a process, which runs under `setup`, until one fails.
    """
    worker = None
    try:
        for step in steps:
            if time.monotonic() >= deadline:
                yield OutOfTime(step.name)
                continue
            worker = worker or _Worker(log, setup)
            for result in worker.run(step, deadline):
                if isinstance(result, Failure | OutOfTime):
                    worker.stop()
                    worker = None
                yield result
    finally:
        if worker:
            worker.stop()


class _Worker:
    def __init__(self, log: Path, setup: Setup) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, log, setup))
        self._process.start()
        far_end.close()

    def run(self, step: Step, deadline: float) -> Iterator[Any]:
        """A `Failure` or `OutOfTime` is the last result."""
        try:
            self._pipe.send(step)
            while (left := deadline - time.monotonic()) > 0 and self._pipe.poll(min(left, step.patience)):
                result = self._pipe.recv()
                if result is None:
                    return
                yield result
                if isinstance(result, Failure):
                    return
        except (EOFError, ConnectionError):
            self._process.join(1)
            yield Failure(step.name, f"its process died with status {self._process.exitcode}")
        else:
            hung = left > step.patience
            yield Failure(step.name, f"no result for {step.patience:g} s") if hung else OutOfTime(step.name)

    def stop(self) -> None:
        # The group has its children too, such as pytest's workers. It does not exist until the process has started.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join(10)  # a process that is stuck in the driver may never go
        self._pipe.close()


def _serve(pipe: Connection, log: Path, setup: Setup) -> None:
    os.setsid()
    os.set_inheritable(pipe.fileno(), False)  # or a child would keep it open after a crash
    with log.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
            stream.reconfigure(line_buffering=True)
    faulthandler.enable()
    with setup():
        while True:
            step = pipe.recv()
            print(f"--- {step.name}")
            try:
                step.run(pipe.send)
            except Exception as error:
                traceback.print_exc()
                pipe.send(Failure(step.name, f"{type(error).__name__}: {error}"))
            else:
                pipe.send(None)
