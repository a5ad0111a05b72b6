"""The progress bar of `verbose=1`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpu_kmeans.datasets.lloyd_state import Step


@contextmanager
def iteration_bar(verbose: int, title: str) -> Iterator[Callable[[Step], None] | None]:
    """A callback that counts iterations on stderr or in a notebook. No total: most runs end long before theirs."""
    if not verbose:
        yield None
        return
    from tqdm.auto import tqdm  # slow to import in a notebook

    with tqdm(desc=title, unit=" iterations") as bar:

        def advance(step: Step) -> None:
            bar.set_postfix(moved=int(step.moved.sum()), shift=float(step.shift.max()), refresh=False)
            bar.update()

        yield advance
