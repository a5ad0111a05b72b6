"""The tree of a bisecting fit, and the way down it."""

from typing import NamedTuple

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.protocol import Dataset


class Tree(NamedTuple):
    """A binary tree as NumPy arrays with one entry a node.

    Node 0 is the root, and the i-th split made nodes `2i - 1` and `2i`. So the first `2k - 1` nodes are the tree as
    it was with k leaves.
    """

    children: np.ndarray  # (nodes, 2); -1 for a leaf
    labels: np.ndarray  # a leaf's cluster, counted depth first; -1 for other nodes
    centers: np.ndarray  # (nodes, features)
    sse: np.ndarray  # of the node's rows about its centre
    sizes: np.ndarray  # rows
    weights: np.ndarray
    n_iter: np.ndarray  # Lloyd iterations of the split that made the node

    @property
    def n_leaves(self) -> int:
        return (len(self.children) + 1) // 2

    def leaves(self) -> np.ndarray:
        """Each cluster's node."""
        return np.argsort(self.labels)[-self.n_leaves :]

    def splits(self) -> np.ndarray:
        """The nodes that were split, in that order."""
        return np.argsort(self.children[:, 0])[self.n_leaves :]

    def cut(self, k: int) -> "Tree":
        """The tree as it was with `k` leaves."""
        top = Tree(*(field[: 2 * k - 1].copy() for field in self))
        top.children[top.children >= 2 * k - 1] = -1
        return top._replace(labels=leaf_labels(top.children))

    def merged_labels(self, k: int) -> np.ndarray:
        """For each cluster, the cluster of `cut(k)` that holds it."""
        top = self.children[: 2 * k - 1, 0]
        counts, firsts = _leaf_ranges(self.children)
        kept = np.flatnonzero((top < 0) | (top >= len(top)))
        return np.arange(k, dtype=np.int32).repeat(counts[kept[np.argsort(firsts[kept])]])

    def sse_by_k(self) -> np.ndarray:
        """The total SSE with 1, 2, ... leaves. It is added up from the last, so large terms cancel no small ones."""
        return self.sse[self.labels >= 0].sum() + np.append(self._gains()[::-1].cumsum()[::-1], 0.0)

    def linkage(self) -> np.ndarray:
        """The splits, undone from the last to the first, in the form of `scipy.cluster.hierarchy.linkage`."""
        merges = self.splits()[::-1]
        numbers = self.labels.astype(np.float64)
        numbers[merges] = self.n_leaves + np.arange(len(merges))
        heights = np.maximum(self._gains()[::-1], 0).cumsum()
        return np.column_stack([numbers[self.children[merges]], heights, _leaf_ranges(self.children)[0][merges]])

    def _gains(self) -> np.ndarray:
        return self.sse[self.splits()] - (self.sse[1::2] + self.sse[2::2])


def leaf_labels(children: np.ndarray) -> np.ndarray:
    return np.where(children[:, 0] < 0, _leaf_ranges(children)[1], -1).astype(np.int32)


def _leaf_ranges(children: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many leaves lie under each node, and how many come before them, depth first."""
    inner = [(node, left, right) for node, (left, right) in enumerate(children.tolist()) if left >= 0]
    counts, firsts = [1] * len(children), [0] * len(children)
    for node, left, right in reversed(inner):
        counts[node] = counts[left] + counts[right]
    for node, left, right in inner:
        firsts[left], firsts[right] = firsts[node], firsts[node] + counts[left]
    return np.array(counts), np.array(firsts)


def descend(data: Dataset, tree: Tree) -> Array:
    """Each row's cluster, by going from the root to the nearer child. The first child wins a tie.

    The nodes of one level that any row has reached are the segments of one assignment.
    """
    if tree.n_leaves == 1:  # there is no step down, but an assignment checks the rows
        return data.nearest(data.xp.asarray(tree.centers[None], np.float64))
    grouping = data.grouping()
    reached = np.array([[0, 0, data.sizes[0]]])  # node, start in the grouping, rows
    arrived = []
    while True:
        at_leaf = tree.labels[reached[:, 0]] >= 0
        arrived.append(reached[at_leaf])
        nodes, starts, sizes = reached[~at_leaf].T
        if not len(nodes):
            break
        children, groups = tree.children[nodes], grouping.take(starts, sizes)
        centers = data.xp.asarray(tree.centers[children], np.float64)
        rows = groups.data.centered_on(tree.centers[nodes], tree.sse[nodes] / tree.weights[nodes], reused=False)
        halves = grouping.split(groups, rows.nearest(centers))
        reached = np.column_stack([children.ravel(), halves.starts, halves.sizes])[halves.sizes > 0]
    nodes, starts, sizes = np.concatenate(arrived).T
    return grouping.labels(starts, sizes, tree.labels[nodes])
