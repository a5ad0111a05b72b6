"""A quicker start for a process that runs one command. Most commands spend longer on imports than on their work."""

from __future__ import annotations

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

import click


def import_lightly() -> None:
    """Import scikit-learn and Arrow without pandas and `scipy.stats`, which would take as long again.

    Both can still be imported later. It does nothing where a program has called `main`, and the process is not ours.
    """
    if not click.get_current_context().obj:
        return
    atexit.register(gc.freeze)  # The process need not search its modules for garbage as it ends.
    gc.disable()  # Imports make many objects, and no garbage.
    try:
        with _hidden("pandas"), _deferred("scipy.stats"):
            import_module("sklearn.base")
            import_module("pyarrow").array([0])  # Arrow looks for pandas once, as it makes its first array.
        gc.freeze()
    finally:
        gc.enable()


@contextmanager
def _hidden(hidden: str) -> Iterator[None]:
    """Let an optional library seem not to be installed."""

    class Finder:
        def find_spec(self, name: str, path: object, target: object = None) -> None:
            if name == hidden:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    finder = Finder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


@contextmanager
def _deferred(name: str) -> Iterator[None]:
    """Let `import name` pass without loading the module. It is loaded if one of its names is used."""
    placeholder = ModuleType(name)

    def withdraw() -> None:
        if sys.modules.get(name) is placeholder:
            del sys.modules[name]

    def load(attribute: str) -> Any:
        if attribute.startswith("__"):  # the import system's own questions
            raise AttributeError(attribute)
        withdraw()
        return getattr(import_module(name), attribute)

    vars(placeholder)["__getattr__"] = load
    sys.modules.setdefault(name, placeholder)
    try:
        yield
    finally:
        withdraw()
