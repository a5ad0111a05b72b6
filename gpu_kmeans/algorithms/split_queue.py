"""Which leaf a bisecting fit splits next, and which others are worth splitting in the same pass.

A node's split depends on its rows and its place in the tree alone. So splits can be worked out ahead of their turn,
many at once, and then taken up one at a time, in greedy order.
"""

from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Self

import numpy as np

STRATEGIES = ("biggest_inertia", "largest_cluster", "best_gain")
# A guess at a child's priority, over its parent's. A poor guess costs passes or unused splits, and changes no tree.
CHILD_SHARE = 0.45


@dataclass(slots=True, eq=False)
class Node:
    path: int  # a 1, then a bit for each step down from the root
    start: int  # of its rows in the grouping
    size: int
    weight: float
    sse: float
    center: np.ndarray
    n_iter: int
    splittable: bool
    halves: tuple[Self, Self] | None = None  # its split, once that is worked out
    expected_gain: float = 1.0  # as a share of its SSE

    @property
    def gain(self) -> float:
        """The fall in SSE that its split brings. Until that is known, the most that it could be."""
        return self.sse if self.halves is None else self.sse - (self.halves[0].sse + self.halves[1].sse)


class SplitQueue:
    """One tree on its way to `k` leaves. The node that is nearer the root, and then the first, wins a tie."""

    def __init__(self, root: Node, k: int, strategy: str) -> None:
        self.root, self.k, self._strategy = root, k, strategy
        self.splits: list[Node] = []
        self._queue: list[tuple[float, int, Node | None]] = []
        self._offer(self._queue, root)

    def advance(self) -> list[Node]:
        """Take up the splits whose turn has come. Return the nodes to work out next: none if the tree is finished."""
        queue = self._queue
        while queue and len(self.splits) < self.k - 1:
            node = queue[0][2]
            assert node is not None
            if node.splittable and node.halves is None:
                return self._foresee()
            if self._step(queue):
                self.splits.append(node)
        return []

    def _foresee(self) -> list[Node]:
        """Play the rest of the fit through, with guesses in place of the splits that are not worked out."""
        queue, wanted = self._queue.copy(), []
        to_go = self.k - 1 - len(self.splits)
        while queue and to_go:
            rank, path, node = queue[0]
            if node is None:
                heappop(queue)
                for side in (0, 1):
                    heappush(queue, (rank * CHILD_SHARE, 2 * path + side, None))
                to_go -= 1
            elif node.splittable and node.halves is None:
                heappop(queue)
                heappush(queue, (rank * node.expected_gain if self._strategy == "best_gain" else rank, path, None))
                wanted.append(node)
            else:
                to_go -= self._step(queue)
        return wanted

    def _step(self, queue: list[tuple[float, int, Node | None]]) -> bool:
        """Deal with the first in the queue, whose split has been tried. Return whether it is split."""
        rank, _, node = heappop(queue)
        assert node is not None
        if node.halves is None:
            return False
        if rank < self._rank(node):  # it was queued on a bound
            self._offer(queue, node)
            return False
        for half in node.halves:
            self._offer(queue, half)
        return True

    def _offer(self, queue: list[tuple[float, int, Node | None]], node: Node) -> None:
        if node.splittable:
            heappush(queue, (self._rank(node), node.path, node))

    def _rank(self, node: Node) -> float:
        if self._strategy == "best_gain":
            return -node.gain
        return -node.sse if self._strategy == "biggest_inertia" else -node.weight
