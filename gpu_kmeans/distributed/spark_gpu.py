"""The GPU that Spark has given to the running task."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import TaskContext

from gpu_kmeans.backends.select import import_cupy


@contextmanager
def task_gpu(device: str) -> Iterator[int | None]:
    """Make the task's GPU the current one, which "auto" and "cuda" choose. Gives its ordinal, or None without one."""
    task = TaskContext.get()
    resource = task.resources().get("gpu") if task and device in ("auto", "cuda") else None
    if resource is None or not resource.addresses or not (n_cards := _count_cards()):
        yield None
        return
    ordinal = _ordinal_of(resource.addresses[0].strip(), n_cards)
    with import_cupy().cuda.Device(ordinal):
        yield ordinal


def _count_cards() -> int:
    """None are counted on a broken installation, which the choice of a backend then reports with its cure."""
    try:
        return import_cupy().cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError):
        return 0


def _ordinal_of(address: str, n_cards: int) -> int:
    """An address is as `nvidia-smi` gives it, but CUDA numbers only the cards that the process can see."""
    visible = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    if address in visible:
        return visible.index(address)
    if n_cards == 1:  # the executor is confined to its card
        return 0
    if address.isdigit() and int(address) < n_cards:
        return int(address)
    raise RuntimeError(
        f"Spark gave this task the GPU {address!r}, which is none of the {n_cards} that it can see. Have Spark's "
        "discovery script list the cards by their index, or by their names in CUDA_VISIBLE_DEVICES."
    )
