"""The order of the files on a command line. A shell sorts a glob's matches as text, so part-10 precedes part-2."""

import glob
import re
from collections.abc import Callable, Sequence
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

import click

from gpu_kmeans.files.paths import FilePath, as_path, natural_sorted


def files_argument(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the argument FILE..., and the option that keeps its order."""
    files = click.argument("files", nargs=-1, required=True, type=as_path, metavar="FILE...", callback=_ordered)
    keep_order = click.option(
        "--keep-order",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=lambda context, option, wanted: context.meta.update(keep_order=wanted),
        help="Read the files in the order given, even where that is how a shell sorts a glob: part-10 before part-2.",
    )
    return files(keep_order(command))


def _ordered(context: click.Context, argument: click.Parameter, names: Sequence[FilePath]) -> tuple[FilePath, ...]:
    paths = [name for name in names if isinstance(name, Path)]
    if context.meta["keep_order"] or len(paths) < len(names):  # a shell does not expand URLs
        return tuple(names)
    globs = [list(paths)]
    if not _is_expanded_glob(paths):  # it may still be several, as in train-*.npy test-*.npy
        globs = [list(run) for _, run in groupby(paths, lambda path: re.sub(r"\d+", "0", str(path)))]
    ordered = tuple(path for run in globs for path in (natural_sorted(run) if _is_expanded_glob(run) else run))
    if ordered != tuple(paths):
        click.echo("The files are read in the order of their numbers: --keep-order reads them as given.", err=True)
    return ordered


def _is_expanded_glob(paths: Sequence[Path]) -> bool:
    """Whether these are all the matches of one pattern, in an order that a shell gives."""
    if len(paths) < 2 or len({len(path.parts) for path in paths}) > 1:
        return False
    names = list(map(str, paths))
    collated = [re.sub(r"[\W_]", "", name).casefold() for name in names]  # most locales skip punctuation
    if names != sorted(names) and collated != sorted(collated):
        return False
    pattern = Path(*map(_common_pattern, zip(*(path.parts for path in paths), strict=True)))
    return set(map(Path, glob.glob(str(pattern)))) == set(paths)


def _common_pattern(names: Sequence[str]) -> str:
    """`part-*.npy` for `part-1.npy` and `part-2.npy`."""
    if len(set(names)) == 1:
        return glob.escape(names[0])
    prefix = _common_prefix(names)
    suffix = _common_prefix([name[len(prefix) :][::-1] for name in names])[::-1]
    return f"{glob.escape(prefix)}*{glob.escape(suffix)}"


def _common_prefix(names: Sequence[str]) -> str:
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return "".join(letters[0] for letters in shared)
