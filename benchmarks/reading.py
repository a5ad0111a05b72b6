"""Time reading a large CSV file beside `pyarrow.csv`.

    python -m benchmarks reading [--megabytes 1000] [--columns 20] [--style plain] [--folder DIR]

`pyarrow.csv` stops at typed columns, and `read_table` at cells of text. So the fair line is the last, which
goes on to convert every cell and to lay the numbers out as the row-major matrix that a fit takes.
"""

from __future__ import annotations

import argparse
import functools
import io
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.timing import timed
from gpu_kmeans.tables.reading import read_table

# Each style's separator and decimal mark. "blanks" leaves one cell in a hundred empty.
STYLES = {"plain": (",", "."), "blanks": (",", "."), "spaced": (", ", "."), "decimal-commas": (";", ",")}


def write_file(path: Path, megabytes: int, columns: int, style: str) -> None:
    separator, mark = STYLES[style]
    random, text = np.random.default_rng(0), io.StringIO()
    values = random.normal(size=(20_000, columns))
    if style == "blanks":
        values[random.random(values.shape) < 0.01] = np.nan
    np.savetxt(text, values, fmt="%.6f", delimiter=separator)
    block = text.getvalue().replace("nan", "").replace(".", mark).encode()
    with path.open("wb") as stream:
        stream.write(separator.join(f"x{index}" for index in range(columns)).encode() + b"\n")
        while stream.tell() < megabytes * 10**6:
            stream.write(block)


def read_matrix(path: Path) -> np.ndarray:
    table = read_table(path)
    return table.matrix(table.names)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks reading", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--columns", type=int, default=20)
    parser.add_argument("--style", choices=STYLES, default="plain")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="where to put the temporary file")
    options = parser.parse_args(arguments)

    separator, mark = STYLES[options.style]
    readers: dict[str, Callable[[Path], object]] = {
        "pyarrow.csv.read_csv": functools.partial(
            pyarrow.csv.read_csv,
            parse_options=pyarrow.csv.ParseOptions(delimiter=separator[0]),
            convert_options=pyarrow.csv.ConvertOptions(decimal_point=mark),
        ),
        "read_table": read_table,
        "read_table and matrix": read_matrix,
    }
    best = dict.fromkeys(readers, np.inf)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = Path(folder) / "rows.csv"
        write_file(path, options.megabytes, options.columns, options.style)
        print(f"{path.stat().st_size / 1e6:.0f} MB, {options.columns} columns, {pa.cpu_count()} threads")
        # Taking turns spreads any other load on the machine over all the readers.
        for _ in range(options.repeats):
            for name, reader in readers.items():
                best[name] = min(best[name], timed(functools.partial(reader, path))[0])
    for name, seconds in best.items():
        print(f"{name:24}{seconds:6.2f} s{seconds / best['pyarrow.csv.read_csv']:6.2f}x")
