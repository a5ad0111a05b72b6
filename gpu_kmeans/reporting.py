"""What a running fit tells its user: warnings, and the progress bar of `verbose=1`."""

import contextlib
import inspect
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpu_kmeans.datasets.lloyd_state import Step


def warn_user(message: str, category: type[Warning]) -> None:
    """Warn at the first caller outside this package."""
    internal = (os.path.dirname(__file__) + os.sep, contextlib.__file__)
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(internal):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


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
