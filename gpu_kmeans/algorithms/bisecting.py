"""Bisecting k-means: split a leaf in two by Lloyd's algorithm, until there are k.

The leaves that one pass splits are the segments of one `lloyd`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, cast

import numpy as np

from gpu_kmeans.algorithms.lloyd import Stopping, lloyd
from gpu_kmeans.algorithms.restarts import Restarts, Seeding, best_runs
from gpu_kmeans.algorithms.split_queue import Node, SplitQueue
from gpu_kmeans.algorithms.split_seeds import split_seeds
from gpu_kmeans.algorithms.tree import Tree, leaf_labels
from gpu_kmeans.backends.block import Array
from gpu_kmeans.datasets.grouping import LocalGrouping
from gpu_kmeans.datasets.protocol import Dataset, Generators, Grouping, Step
from gpu_kmeans.datasets.splitting import may_split_at_once, split_at_once


class Splitting(NamedTuple):
    """How leaves are chosen and split."""

    strategy: str = "biggest_inertia"
    seeding: Seeding = split_seeds
    n_runs: int = 1
    max_iter: int = 300
    tol: float = 1e-4  # on an iteration's gain, as a share of the leaf's SSE


class Forest(NamedTuple):
    trees: list[Tree]  # one for each segment
    labels: Array  # counted within the segment


class SplitLevel(NamedTuple):
    """The nodes that one pass made: the roots, or both halves of each node that it split."""

    centers: np.ndarray  # (nodes, features); the others are (nodes,)
    starts: np.ndarray
    sizes: np.ndarray
    weights: np.ndarray
    sse: np.ndarray
    n_iter: np.ndarray


class Grown(NamedTuple):
    broods: list[SplitLevel]  # the name under which checkpoints store the levels
    order: Array | None  # of the grouping


def bisect(
    data: Dataset,
    k: int,
    generators: Generators,
    how: Splitting,
    on_step: Callable[[Step], None] | None = None,
    order: Array | None = None,
) -> Forest:
    """Grow a tree of `k` leaves on each segment. Seedings see the rows in `order`, if one is given."""
    keys = [int(generator.randint(2**63, dtype=np.int64)) for generator in generators]
    stage = data.progress.stage("bisecting", Grown)
    if stage.saved is None:
        levels = [_roots(data)]
        stage.reach(Grown(levels, order))
    else:
        levels, order = stage.saved
    grouping = data.grouping(order)
    saved_levels = iter(levels)
    roots = _nodes(data, [1] * data.n_segments, next(saved_levels))
    queues = [SplitQueue(root, k, how.strategy) for root in roots]
    while wanted := [(node, key) for queue, key in zip(queues, keys, strict=True) for node in queue.advance()]:
        nodes = [node for node, _ in wanted]
        level = next(saved_levels, None)
        if level is None:
            level = _split(grouping, nodes, [key for _, key in wanted], how, on_step)
            levels = [*levels, level]
            if data.progress.kept:
                stage.reach(Grown(levels, grouping.order()))
        elif order is None:  # a checkpoint keeps no order of distributed rows, so its splits are made again
            groups = grouping.take(*_runs_of(nodes))
            centers = level.centers.reshape(len(nodes), 2, -1).astype(np.float64)
            grouping.split(groups, groups.data.nearest(centers))
        _adopt(data, nodes, level)

    trees, leaves = [], []
    for queue in queues:
        tree, starts = _flatten(queue, data.precision)
        trees.append(tree)
        leaves.append(np.array([starts, tree.sizes, tree.labels])[:, tree.labels >= 0])
    return Forest(trees, grouping.labels(*np.concatenate(leaves, axis=1)))


def bisecting_seeds(data: Dataset, k: int, generators: Generators, split_seeding: Seeding = split_seeds) -> Array:
    """The leaves of a bisecting fit as starting centres. Its splits can be rough, as Lloyd goes on from them."""
    trees = bisect(data, k, generators, Splitting(seeding=split_seeding, max_iter=10, tol=1e-3)).trees
    return data.xp.asarray(np.stack([tree.centers[tree.leaves()] for tree in trees]), np.float64)


def _roots(data: Dataset) -> SplitLevel:
    starts, once = data.offsets[:-1], np.ones(data.n_segments, int)
    seeds = data.centers_at(starts[:, None])
    if may_split_at_once(data) and (whole := split_at_once(data, seeds, 1, np.zeros(data.n_segments))):
        centers, sse = whole.centers, data.weighted_sums(whole.costs)
    else:
        found = lloyd(data, seeds, Stopping(max_iter=1))
        centers, sse = found.centers, found.sse
    return SplitLevel(_points(data, centers), starts, data.sizes, data.total_weights(), sse, once)


def _split(
    grouping: Grouping,
    nodes: Sequence[Node],
    keys: Sequence[int],
    how: Splitting,
    on_step: Callable[[Step], None] | None,
) -> SplitLevel:
    """Work out the split of each node."""
    sse, weights = np.array([(node.sse, node.weight) for node in nodes]).T
    groups, seeding, cost_tol = grouping.take(*_runs_of(nodes)), how.seeding, how.tol * sse

    def generators_of(run: int) -> Generators:
        return [_generator(key, node.path, run) for node, key in zip(nodes, keys, strict=True)]

    @cache
    def centered() -> Dataset:
        return groups.data.centered_on(np.array([node.center for node in nodes]), sse / weights, reused=True)

    if how.n_runs == 1 and on_step is None and may_split_at_once(groups.data):
        seeds = seeding(groups.data if seeding is split_seeds else centered(), 2, generators_of(0))
        if found := split_at_once(groups.data, seeds, how.max_iter, cost_tol):
            starts = cast(LocalGrouping, grouping).rearrange(groups, found.order, found.sizes)
            figures = starts, found.sizes, found.weights, found.sse, found.n_iter
            return SplitLevel(_points(groups.data, found.centers), *figures)
        seeding = _given(seeds)

    groups = groups._replace(data=centered())
    stop = Stopping(how.max_iter, cost_tol=cost_tol)
    best = best_runs(groups.data, Restarts(2, seeding, how.n_runs, stop, on_step), generators_of)
    halves = grouping.split(groups, best.labels)
    costs = groups.data.costs(best.centers, best.labels) if best.costs is None else best.costs
    sse_of_halves, weights_of_halves = grouping.measure(groups, halves, costs)
    figures = halves.starts, halves.sizes, weights_of_halves, sse_of_halves, best.n_iter.repeat(2)
    return SplitLevel(_points(groups.data, best.centers), *figures)


def _given(seeds: Array) -> Seeding:
    return lambda data, k, generators: seeds


def _runs_of(nodes: Sequence[Node]) -> np.ndarray:
    """The starts and the sizes of the nodes' rows in the grouping, as (2, nodes)."""
    return np.array([(node.start, node.size) for node in nodes]).T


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
    return data.to_host(centers).reshape(-1, data.n_features).astype(data.precision, copy=False)


def _nodes(data: Dataset, paths: list[int], level: SplitLevel) -> list[Node]:
    points, starts, sizes, weights, sse, n_iter = level
    # Rows of one direction still differ from their centre by its rounding.
    noise = data.metric.rounding(data.precision) ** 2
    splittable = (sizes > 1) & (sse > noise * weights)
    fields = starts.tolist(), sizes.tolist(), weights.tolist(), sse.tolist(), points, n_iter.tolist()
    return [Node(*node) for node in zip(paths, *fields, splittable.tolist(), strict=True)]


def _flatten(queue: SplitQueue, precision: np.dtype) -> tuple[Tree, np.ndarray]:
    """The finished tree, and where each node's rows start in the grouping."""
    nodes = [queue.root, *(half for node in queue.splits for half in node.halves or ())]
    numbers = {node: number for number, node in enumerate(nodes)}
    children = np.full((2 * queue.k - 1, 2), -1, np.int32)
    children[[numbers[node] for node in queue.splits]] = np.arange(1, len(nodes)).reshape(-1, 2)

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
