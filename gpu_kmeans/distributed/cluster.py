"""All that Dask or Spark has to supply, and how a block's refusal reaches the user."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from gpu_kmeans.datasets.errors import renumbered

WorkerCache: TypeAlias = dict[int, Any]
"""Stays beside its block from one step to the next, but may be empty at any step."""

BlockStep: TypeAlias = Callable[[int, Any, WorkerCache], Any]
"""Takes a block's number, the block as (values, weights or None), and its cache."""


@runtime_checkable
class Cluster(Protocol):
    """Blocks of rows on workers."""

    def sweep(self, step: BlockStep) -> list[Any]:
        """Run `step` where each block is, again if a worker is lost, and return the results in block order."""

    def iter_results(self, step: BlockStep) -> Iterator[Any]:
        """As `sweep`, but only a few results are brought here at a time."""

    def close(self) -> None:
        """Free what the cluster holds for our sake."""


def checked(results: list[Any]) -> list[Any]:
    """Raise the first block's refusal. Steps return those, since a cluster would retry an error and bury it."""
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def placed(refusal: ValueError, number: int, first_row: float) -> ValueError:
    """A block's refusal with its row counted in the whole, or in the block if `first_row` is NaN for not known."""
    if np.isnan(first_row):
        return ValueError(f"In block {number}: {refusal}")
    return ValueError(f"{renumbered(refusal, int(first_row))} That is in block {number}.")


class ShuffledRowsError(ValueError, AttributeError):
    """Takes the name of the input, and of what would be matched to its rows by position."""

    def __str__(self) -> str:
        return (
            "{} comes from a shuffle, sort or merge, so its rows can come in another order each time it is computed, "
            "and {} could be matched to other rows. Call persist() on the table first."
        ).format(*self.args)
