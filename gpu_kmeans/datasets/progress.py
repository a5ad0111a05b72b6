"""How far a fit has come, so that running it again can skip what is done.

Each loop opens a *stage*, and reports every state that it reaches. That drops the stages opened after it, which were
the way there. What remains is the path through the nested loops. A second run opens the same stages in the same
order, because every algorithm is deterministic, and finds each in its last state.

A state is a named tuple that is never changed afterwards, so the record is sound wherever an interrupt falls.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

State = TypeVar("State")


class Stage(Generic[State]):
    def __init__(self, saved: State | None = None) -> None:
        self.saved = saved

    def start(self, fresh: State) -> State:
        """The state that an earlier run reached, or else `fresh`."""
        if self.saved is not None:
            return self.saved
        self.reach(fresh)
        return fresh

    def reach(self, state: State) -> None:
        """Report progress that makes all later stages needless."""


class Progress:
    """The progress of a fit without a checkpoint, which keeps nothing."""

    kept = False

    def stage(self, name: str, kind: type[State]) -> Stage[State]:
        return Stage()

    def maybe_save(self) -> None:
        """Say that a long pass has come further. This is a moment to save, if it is time."""

    def milestone(self, name: str) -> None:
        """Save now, unless this milestone has been passed before."""

    def once(self, name: str, kind: type[State], work: Callable[[], State]) -> State:
        """The result of `work`, which is not done again."""
        stage = self.stage(name, kind)
        if stage.saved is not None:
            return stage.saved
        result = work()
        stage.reach(result)
        return result


class Tolerance(NamedTuple):
    scale: np.ndarray
