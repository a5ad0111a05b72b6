"""Time gpu_kmeans beside its peers, and print the tables as Markdown."""

import argparse
import importlib
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.cases import Bench, Case, measure
from benchmarks.machine import chosen_backend, describe_machine, positive
from benchmarks.memory import release_cached_memory
from benchmarks.report import LEGEND, markdown
from benchmarks.results import Results, Table
from benchmarks.roofline import Roofline, measure_roofline
from benchmarks.sections import CPU_MEAN_TARGETS, GPU_ONLY, SECTIONS, describe
from benchmarks.timing import processor_time
from gpu_kmeans.backends.select import import_cupy

# Commands with options of their own. Each is imported only if it is asked for, as some need other packages.
COMMANDS = {
    "card": ("card.command", "ten minutes on a GPU: the tests, workloads A to I, and a sweep of the tiles"),
    "quality": ("quality", "SSE beside the best known, and true clusters found"),
    "streaming": ("streaming", "streamed iterations, and a fit under a memory cap"),
    "checkpoints": ("checkpoints", "the cost of checksums and saves"),
    "reading": ("reading", "a large CSV beside pyarrow.csv"),
    "formats": ("formats", "each file format beside its own library"),
    "stores": ("stores", "passes over shards in an S3 server, beside a plain download"),
    "scale_out": ("scale_out", "iterations beside dask-ml and MLlib"),
    "embed": ("embed", "make sentence embeddings for --embeddings"),
    "chart": ("chart", "draw the results that --json saved"),
}


def _existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text)


def _parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:12}{describe(name).splitlines()[0]}" for name in SECTIONS)
    commands = "\n".join(f"  {name:12}{summary}" for name, (_, summary) in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"sections:\n{listing}\n\ncommands, each with its own --help:\n{commands}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="default: all that suit the device")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the cases that have this in their name")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--rounds", type=positive, help="timed turns of each library, each with a seed (default: 3)")
    parser.add_argument("--quick", action="store_true", help="tiny data and one round, to check that all of it runs")
    parser.add_argument("--cpu-time", action="store_true", help="count processor time: one thread, on a busy machine")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results, for python -m benchmarks chart")
    parser.add_argument("--embeddings", type=_existing, metavar="FILE", help="from python -m benchmarks embed")
    parser.add_argument("--data", type=_existing, metavar="FOLDER", help="for choosing: holds sipu/NAME.data.gz")
    return parser


def _run_section(name: str, bench: Bench, only: str, rounds: int, roofline: Roofline) -> Table:
    rows = []
    for case in SECTIONS[name](bench):
        title = case.name if isinstance(case, Case) else case.case
        if only in title:
            print(f"{name}: {title}", file=sys.stderr, flush=True)
            rows.append(measure(case, bench, rounds, roofline) if isinstance(case, Case) else case)
        release_cached_memory(bench.xp)
    return Table(name, describe(name), rows, None if bench.on_gpu or only else CPU_MEAN_TARGETS.get(name))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    info, on_gpu = chosen_backend(parser, options.device)
    available = [name for name in SECTIONS if on_gpu or name not in GPU_ONLY]
    for name in options.sections:
        if name not in available:
            parser.error(f"{name} needs a GPU" if name in SECTIONS else f"no section {name}: {', '.join(available)}")
    if options.cpu_time and on_gpu:
        parser.error("--cpu-time needs --device cpu")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"{options.json.parent} is not a folder")

    xp = import_cupy() if on_gpu else np
    clock = processor_time if options.cpu_time else time.perf_counter
    roofline = measure_roofline(xp, clock, options.quick)
    machine = (
        f"{describe_machine(info)}\nMeasured limits: {roofline.operations_per_second / 1e9:,.0f} GFLOP/s in "
        f"{'float16' if on_gpu else 'float32'} matrix products, {roofline.bytes_per_second / 1e9:,.1f} GB/s of memory "
        f"traffic.\n"
    )
    if options.quick or options.cpu_time:
        machine += "A quick run: its figures mean nothing.\n" if options.quick else "Times are processor time.\n"
    print(machine, flush=True)
    results = Results(machine, [])
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(xp, options.quick, Path(folder), options.embeddings, options.data, clock)
        for name in options.sections or available:
            table = _run_section(name, bench, options.only, options.rounds or bench.at_most(3, 1), roofline)
            if table.rows:
                results.tables.append(table)
                print(markdown(table), flush=True)
                if options.json:  # After each section, so that an interrupted run keeps what it has.
                    results.save(options.json)
    if not results.tables:
        parser.error(f"no case has {options.only!r} in its name")
    print(LEGEND)


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1] in COMMANDS:
        sys.exit(importlib.import_module(f"benchmarks.{COMMANDS[sys.argv[1]][0]}").main(sys.argv[2:]))
    main()
