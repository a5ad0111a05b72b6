"""Bisecting k-means: split a leaf in two by Lloyd's algorithm, until there are k.

The leaves that one pass splits are the segments of one `lloyd`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpu_kmeans.algorithms.lloyd import Clustering, Stopping, lloyd
from gpu_kmeans.algorithms.segment_restarts import best_runs
from gpu_kmeans.algorithms.split_queue import Node, SplitQueue
from gpu_kmeans.algorithms.tree import Tree, leaf_labels
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.grouping import Grouping, grouped, total_weights
from gpu_kmeans.datasets.lloyd_state import Step
from gpu_kmeans.datasets.resident import Dataset
from gpu_kmeans.datasets.split_seeds import sample_size, split_seeds

if TYPE_CHECKING:
    from gpu_kmeans.algorithms.seeding import Generators, Seeding


def plane_seeds(data: Dataset, k: int, generators: "Generators") -> Array:
    """The default seeding of a split: the two sides of a sample, with one row from each equal stretch of weight."""
    assert k == 2
    count = sample_size(data)
    offsets = np.array([generator.random_sample(count) for generator in generators])
    return split_seeds(data, (np.arange(count) + offsets) / count)


class Splitting(NamedTuple):
    """How leaves are chosen and split."""

    strategy: str = "biggest_inertia"
    seeding: "Seeding" = plane_seeds
    n_runs: int = 1
    max_iter: int = 300
    tol: float = 1e-4  # on an iteration's gain, as a share of the leaf's SSE


class Forest(NamedTuple):
    trees: list[Tree]  # one for each segment
    labels: Array  # counted within the segment


class SplitLevel(NamedTuple):
    """The nodes that one pass made: the roots, or both halves of each node that it split."""

    centers: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    weights: np.ndarray
    sse: np.ndarray
    n_iter: np.ndarray


class Grown(NamedTuple):
    broods: list[SplitLevel]
    order: Array | None  # of the grouping


def bisect(
    data: Dataset,
    k: int,
    generators: "Generators",
    how: Splitting,
    on_step: Callable[[Step], None] | None = None,
    order: Array | None = None,
) -> Forest:
    """Grow a tree of `k` leaves on each segment. Seedings see the rows in `order`, if one is given."""
    keys = [int(generator.randint(2**63, dtype=np.int64)) for generator in generators]
    stage = data.progress.stage("bisecting", Grown)
    broods, order = stage.saved or stage.start(Grown([_roots(data)], order))
    grouping, known = grouped(data, order), iter(broods)
    growths = [SplitQueue(root, k, how.strategy) for root in _nodes(data, [1] * data.n_segments, next(known))]
    while wanted := [(node, key) for growth, key in zip(growths, keys, strict=True) for node in growth.advance()]:
        nodes = [node for node, _ in wanted]
        if (level := next(known, None)) is None:
            level = _split(grouping, nodes, [key for _, key in wanted], how, on_step)
            broods = [*broods, level]
            stage.reach(Grown(broods, grouping.order()))
        elif order is None:  # a journal keeps no order of distributed rows
            groups = grouping.take(*np.array([(node.start, node.size) for node in nodes]).T)
            grouping.halve(groups, groups.data.nearest(level.centers.reshape(len(nodes), 2, -1).astype(np.float64)))
        _adopt(data, nodes, level)

    trees, starts = zip(*(_flatten(growth, data.block.precision) for growth in growths), strict=True)
    leaves = [
        np.array([at, tree.sizes, tree.labels])[:, tree.labels >= 0] for tree, at in zip(trees, starts, strict=True)
    ]
    return Forest(list(trees), grouping.labels(*np.concatenate(leaves, axis=1)))


def bisecting_seeds(data: Dataset, k: int, generators: "Generators", split_seeding: "Seeding" = plane_seeds) -> Array:
    """The leaves of a bisecting fit as starting centres. Its splits can be rough, as Lloyd goes on from them."""
    trees = bisect(data, k, generators, Splitting(seeding=split_seeding, max_iter=10, tol=1e-3)).trees
    return data.block.xp.asarray(np.stack([tree.centers[tree.leaves()] for tree in trees]), np.float64)


def _roots(data: Dataset) -> SplitLevel:
    starts = data.block.offsets[:-1]
    found = lloyd(data, data.centers_at(starts[:, None]), Stopping(max_iter=1))
    once = np.ones(data.n_segments, int)
    return SplitLevel(_points(data, found.centers), starts, data.sizes, total_weights(data), found.sse, once)


def _split(
    grouping: Grouping,
    nodes: Sequence[Node],
    keys: Sequence[int],
    how: Splitting,
    on_step: Callable[[Step], None] | None,
) -> SplitLevel:
    """Work out the split of each node."""
    starts, sizes = np.array([(node.start, node.size) for node in nodes]).T
    sse, weights = np.array([(node.sse, node.weight) for node in nodes]).T
    groups = grouping.take(starts, sizes).compacted().focused(np.array([node.center for node in nodes]), sse / weights)

    def solve(copies: Dataset, runs: range) -> Clustering:
        generators = [_generator(key, node.path, run) for run in runs for node, key in zip(nodes, keys, strict=True)]
        stop = Stopping(how.max_iter, cost_tol=np.tile(how.tol * sse, len(runs)))
        seeds = copies.progress.seeds("seeds of splits", lambda: how.seeding(copies, 2, generators))
        return lloyd(copies, seeds, stop, on_step)

    best = best_runs(groups.data, how.n_runs, solve)
    halves = grouping.halve(groups, best.labels)
    costs = groups.data.costs(best.centers, best.labels) if best.costs is None else best.costs
    sse_of_halves, weights_of_halves = grouping.measure(groups, halves, costs)
    figures = halves.starts, halves.sizes, weights_of_halves, sse_of_halves, best.n_iter.repeat(2)
    return SplitLevel(_points(groups.data, best.centers), *figures)


def _adopt(data: Dataset, nodes: Sequence[Node], level: SplitLevel) -> None:
    """Give each node its halves, or find that it has no split."""
    children = _nodes(data, [2 * node.path + side for node in nodes for side in (0, 1)], level)
    for node, left, right in zip(nodes, children[::2], children[1::2], strict=True):
        node.splittable = left.weight > 0 and right.weight > 0
        if node.splittable:
            node.halves = left, right
            left.expected_gain = right.expected_gain = node.gain / node.sse


def _generator(key: int, path: int, run: int) -> np.random.RandomState:
    # Several times quicker to start than the Mersenne Twister.
    return np.random.RandomState(np.random.PCG64(path << 96 | run << 64 | key))


def _points(data: Dataset, centers: Array) -> np.ndarray:
    return data.backend.to_host(centers).reshape(-1, data.n_features).astype(data.block.precision)


def _nodes(data: Dataset, paths: list[int], level: SplitLevel) -> list[Node]:
    points, starts, sizes, weights, sse, n_iter = level
    # Rows of one direction still differ from their centre by its rounding.
    noise = float(np.finfo(data.block.precision).eps) ** 2 if data.block.spherical else 0.0
    splittable = (sizes > 1) & (sse > noise * weights)
    fields = starts.tolist(), sizes.tolist(), weights.tolist(), sse.tolist(), points, n_iter.tolist()
    return [Node(*node) for node in zip(paths, *fields, splittable.tolist(), strict=True)]


def _flatten(growth: SplitQueue, precision: np.dtype) -> tuple[Tree, np.ndarray]:
    """The finished tree, and where each node's rows start in the grouping."""
    nodes = [growth.root, *(half for node in growth.splits for half in node.halves or ())]
    numbers = {node: number for number, node in enumerate(nodes)}
    children = np.full((2 * growth.k - 1, 2), -1, np.int32)
    children[[numbers[node] for node in growth.splits]] = np.arange(1, len(nodes)).reshape(-1, 2)

    # With too few distinct rows, the last leaf gets empty twins. They lose every tie, so no row ever reaches them.
    last = 0
    while children[last, 1] >= 0:
        last = children[last, 1]
    while len(nodes) < len(children):
        children[last] = len(nodes), len(nodes) + 1
        nodes += [nodes[last], replace(nodes[last], size=0, weight=0.0, sse=0.0)]
        last = len(nodes) - 1

    centers = np.array([node.center for node in nodes], precision)
    sse, weights = np.array([(node.sse, node.weight) for node in nodes]).T.copy()
    starts, sizes, n_iter = np.array([(node.start, node.size, node.n_iter) for node in nodes]).T.copy()
    return Tree(children, leaf_labels(children), centers, sse, sizes, weights, n_iter), starts
