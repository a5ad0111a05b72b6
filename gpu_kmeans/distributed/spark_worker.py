"""Spare a Python worker the waits and chores that Spark has around every task, which take longer than a short step."""

import ctypes
import gc
import os
import socket
import sys
from contextlib import suppress
from zipimport import zipimporter

_n_frozen_modules = 0


def shorten_tasks() -> None:
    """Call this at the start of a task, before reading its input."""
    _acknowledge_now()
    _freeze_libraries()
    _forget_zip_importers()


def restore_worker() -> None:
    """Give the frozen objects back to the collector, at the end of a fit."""
    global _n_frozen_modules
    _n_frozen_modules = 0
    gc.unfreeze()


def _acknowledge_now() -> None:
    """The JVM holds back a task's short input until the task itself is acknowledged, which Linux delays by 40 ms.

    Spark does not expose its socket, so every open file is tried. The option lasts for one acknowledgement.
    """
    if sys.platform != "linux":
        return
    set_option, on = ctypes.CDLL(None).setsockopt, ctypes.c_int(1)
    with suppress(FileNotFoundError):
        for name in os.listdir("/proc/self/fd"):
            set_option(int(name), socket.IPPROTO_TCP, socket.TCP_QUICKACK, ctypes.byref(on), ctypes.sizeof(on))


def _freeze_libraries() -> None:
    """Spark collects garbage after each task, and would walk through the objects of every imported library.

    Freezing only after new imports leaves nearly all that a fit makes to the collector.
    """
    global _n_frozen_modules
    if len(sys.modules) != _n_frozen_modules:
        _n_frozen_modules = len(sys.modules)
        gc.freeze()


def _forget_zip_importers() -> None:
    """Spark makes each cached zip importer reread its archive before every task. Imports recreate them if needed."""
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            sys.path_importer_cache.pop(path, None)
