"""Spare a Python worker the chores that Spark gives it around every task, which take longer than a short step."""

import gc
import sys
from zipimport import zipimporter

_n_frozen_modules = 0


def shorten_tasks() -> None:
    """Call this at the start of a task, when Spark has just collected the garbage."""
    global _n_frozen_modules
    # Spark collects garbage after each task, and would walk through the objects of every imported library. Freezing
    # only after new imports keeps the collector's eye on nearly all that a fit makes.
    if len(sys.modules) != _n_frozen_modules:
        _n_frozen_modules = len(sys.modules)
        gc.freeze()
    # Spark makes each cached zip importer reread its archive before each task. Imports recreate them if needed.
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            sys.path_importer_cache.pop(path, None)


def restore_worker() -> None:
    """Give the frozen objects back to the collector, at the end of a fit."""
    global _n_frozen_modules
    if _n_frozen_modules:
        _n_frozen_modules = 0
        gc.unfreeze()
