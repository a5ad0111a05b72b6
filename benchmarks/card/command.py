"""Run the GPU tests, workloads A to I and a sweep of tiles and thresholds, within a time budget."""

import argparse
import contextlib
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.card import gpu_tests, lloyd, sweep
from benchmarks.card.record import LOG, RESULTS, Record
from benchmarks.card.worker import Failure, Setup, Step, run_steps
from benchmarks.machine import positive

# Each part's steps, and its share of the time. What one part leaves is shared among those after it.
PARTS = {"tests": (gpu_tests.steps, 7), "lloyd": (lloyd.steps, 8), "sweep": (sweep.steps, 5)}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks card", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--out", type=Path, default=Path("card-results"), metavar="FOLDER", help="default: %(default)s")
    parser.add_argument("--seconds", type=positive, default=560, help="the budget (default: %(default)s)")
    parser.add_argument("--quick", action="store_true", help="tiny data and a few tests, to check that all of it runs")
    return parser


def main(arguments: Sequence[str], setup: Setup = contextlib.nullcontext) -> int:
    """Returns the exit status. `setup` gives the context that each worker process runs in."""
    parser = _parser()
    options = parser.parse_args(arguments)
    deadline = time.monotonic() + options.seconds
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {unknown.pop()}: {', '.join(PARTS)}")
    if (options.out / RESULTS).exists():
        parser.error(f"{options.out} has the results of another run: move them, or name another folder with --out")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"{options.out} cannot be made a folder: {error.strerror}")
    log, record = options.out / LOG, Record(options.out, options.quick)

    (machine,) = run_steps([Step("finding the card", lloyd.describe_card, patience=60)], deadline, log, setup)
    if not isinstance(machine, lloyd.Machine):
        parser.error(f"no card to run on: {machine.reason if isinstance(machine, Failure) else 'the time ran out'}")
    record.add(machine)

    parts = [name for name in PARTS if name in (options.parts or PARTS)]
    for place, name in enumerate(parts):
        steps, share = PARTS[name]
        seconds = (deadline - time.monotonic()) * share / sum(PARTS[later][1] for later in parts[place:])
        print(f"{name}: for up to {max(seconds, 0):.0f} s", file=sys.stderr, flush=True)
        with contextlib.closing(run_steps(steps(options.quick), time.monotonic() + seconds, log, setup)) as results:
            for result in results:
                record.add(result)
    print(record.report())
    return 1 if record.faults() else 0
