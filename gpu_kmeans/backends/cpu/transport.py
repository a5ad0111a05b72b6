"""The transportation problem on the host: give each row one of its candidate clusters, within bounds on their sizes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpu_kmeans.backends.cpu import shortest_paths
from gpu_kmeans.backends.cpu.arguments import Packed
from gpu_kmeans.backends.cpu.launch import Launch
from gpu_kmeans.backends.cpu.lazy import LazyKernels
from gpu_kmeans.backends.cpu.library import KernelSet, Library
from gpu_kmeans.backends.cpu.shortest_paths import Choices, Graph, Heaps, Nodes, Search

# In plain Python a candidate takes about as long as this much `assignment_work` does in array code.
CANDIDATE_WORK = 1 << 10
PATHS_PER_CLUSTER = 2  # that a sample of the rows should need
MAX_CANDIDATES = 500_000_000  # each takes up to four heap entries, which are numbered in int32


class Candidates(NamedTuple):
    """The clusters that each row may go to, as compressed rows. A cluster may be named twice."""

    starts: np.ndarray  # (rows + 1,), int64
    clusters: np.ndarray  # (candidates,), int32
    costs: np.ndarray  # (candidates,)


class SizeBounds(NamedTuple):
    """The fewest and the most rows of each cluster, as (k,) int64."""

    size_min: np.ndarray
    size_max: np.ndarray


def solve_transport(
    candidates: Candidates, labels: np.ndarray, prices: np.ndarray, bounds: SizeBounds
) -> tuple[np.ndarray, np.ndarray]:
    """The labels of least total cost, and the (k,) prices that prove it. The candidates must allow some solution.

    Both in the arguments and in the result, each row's label is a candidate of least cost plus price. In the result,
    only a cluster at its `size_max` has a price above 0, and only one at its `size_min` has a price below.
    """
    if len(candidates.costs) > MAX_CANDIDATES:
        raise ValueError(f"These size bounds need over {MAX_CANDIDATES:,} candidates. Use fewer rows.")
    library = TRANSPORT_KERNELS.get(CANDIDATE_WORK * len(candidates.costs))
    return _solve(library, candidates, labels, prices, bounds)


def count_paths(sizes: np.ndarray, prices: np.ndarray, bounds: SizeBounds) -> int:
    """How many rows the clusters have in excess of the sizes that their prices and bounds call for."""
    return int(np.maximum(_nodes(sizes, prices, bounds).excess, 0).sum())


def by_label(rows: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """`rows` in a stable order of `labels[rows]`. NumPy sorts keys of up to 16 bits by radix."""
    return rows[np.argsort(labels[rows].astype(np.min_scalar_type(k)), kind="stable")]


def _solve(
    library: Library | None, candidates: Candidates, labels: np.ndarray, prices: np.ndarray, bounds: SizeBounds
) -> tuple[np.ndarray, np.ndarray]:
    """A path moves one row. So while many must move, one row in `step` stands for the others, and sets the prices."""
    labels, k = labels.astype(np.int32), len(prices)
    step = len(labels) + 2
    while step > 1:
        sizes = np.bincount(labels, minlength=k)
        n_paths = count_paths(sizes, prices, bounds)
        step = int(max(1, min(step // 2, n_paths // (PATHS_PER_CLUSTER * k))))
        rows = np.arange(0, len(labels), step, dtype=np.int32)
        own_sizes = np.bincount(labels[rows], minlength=k)
        # Each cluster of the sample is as far from its bounds as the whole one is, in units of `step` rows.
        own_min = own_sizes + (bounds.size_min - sizes) // step
        own_max = own_sizes - (sizes - bounds.size_max) // step
        nodes = _nodes(own_sizes, prices, SizeBounds(own_min, own_max))
        is_solved = _move_rows(library, candidates, labels, rows, nodes)
        prices = _relative_prices(nodes)
        if step > 1:
            _bound(library, "relabel", Choices(*candidates, labels, None, len(labels)), nodes)()
    if not is_solved:
        raise ValueError("No choice among the candidates meets the size bounds.")
    return labels, prices


def _nodes(sizes: np.ndarray, prices: np.ndarray, bounds: SizeBounds) -> Nodes:
    quotas = np.select([prices > 0, prices < 0], [bounds.size_max, bounds.size_min], np.clip(sizes, *bounds))
    excess = np.append(sizes - quotas, quotas.sum() - sizes.sum())
    return Nodes(len(prices), *bounds, quotas, excess, np.append(prices, 0.0))


def _move_rows(
    library: Library | None, candidates: Candidates, labels: np.ndarray, rows: np.ndarray, nodes: Nodes
) -> bool:
    """Change the `labels` of `rows`, and the `nodes`, until no excess is left. False if that cannot be done."""
    counts = candidates.starts[rows + 1] - candidates.starts[rows]
    # A row that moves takes new heap entries. There is room for a quarter of the rows to move, and for any one path.
    n_candidates = int(counts.sum())
    capacity = n_candidates + max(n_candidates // 4, min(n_candidates, nodes.k * int(counts.max())))
    status = shortest_paths.FULL
    while status == shortest_paths.FULL:
        choices = Choices(*candidates, labels, by_label(rows, labels, nodes.k), len(rows))
        heaps, graph, search = _workspace(capacity, nodes)
        advance = _bound(library, "advance", choices, nodes, heaps, graph, search)
        while graph.counts[shortest_paths.STATUS] in (shortest_paths.NEW, shortest_paths.RUNNING):
            advance()
        status = graph.counts[shortest_paths.STATUS]
        del heaps, graph, advance  # makes room for the next
    return status == shortest_paths.SOLVED


def _relative_prices(nodes: Nodes) -> np.ndarray:
    """Those of the clusters, with the slack's at 0. Rounding may have left one just on the wrong side of that."""
    prices = nodes.prices[:-1] - nodes.prices[-1]
    prices[(prices > 0) & (nodes.quotas < nodes.size_max)] = 0
    prices[(prices < 0) & (nodes.quotas > nodes.size_min)] = 0
    return prices


def _workspace(capacity: int, nodes: Nodes) -> tuple[Heaps, Graph, Search]:
    """`capacity` counts the entries of the arcs' heaps. A search takes at most one more for each arc."""
    k = nodes.k
    n_arcs = min(capacity, k * k) + 1
    n_entries = capacity + n_arcs + 3 * (k + 1)
    heaps = Heaps(np.empty(n_entries), *np.zeros((3, n_entries), np.int32))

    sources = np.flatnonzero(nodes.excess > 0).astype(np.int32)
    counts = np.zeros(shortest_paths.N_REACHED + 1, np.int64)
    counts[shortest_paths.N_SOURCES] = len(sources)
    counts[shortest_paths.BATCH] = 1
    first_arcs, arcs_to, reached, parents, arcs = np.zeros((5, k + 1), np.int32)
    next_arcs, targets, roots = np.empty((3, n_arcs), np.int32)
    graph = Graph(counts, capacity, first_arcs, next_arcs, targets, roots, np.empty(n_arcs), arcs_to)
    return heaps, graph, Search(sources, reached, np.full(k + 1, np.inf), parents, arcs, np.empty(k + 1))


def _bound(library: Library | None, name: str, *arguments: Any) -> Callable[[], None]:
    """A function of `shortest_paths` on these arguments, compiled if there is a library."""
    if library is None:
        return partial(getattr(shortest_paths, name), *map(_as_views, arguments))
    launch = Launch(library, name, n_tasks=1, cycles=0, max_threads=1)
    return partial(launch.run, [Packed(group) for group in arguments])


def _as_views(group: Any) -> Any:
    """A memoryview's items are Python's own numbers, which are much quicker than NumPy's."""
    return group._make(field.data if isinstance(field, np.ndarray) else field for field in group)


def _check_kernel(library: Library) -> None:
    """Raise unless it gives plain Python's bits."""
    n_rows, k = 200, 7
    costs = np.random.default_rng(0).random((n_rows, k)) + np.linspace(0, 1, k)
    candidates = Candidates(np.arange(n_rows + 1) * k, np.tile(np.arange(k, dtype=np.int32), n_rows), costs.ravel())
    problem = candidates, costs.argmin(axis=1), np.zeros(k), SizeBounds(np.full(k, 20), np.full(k, 35))
    if not all(map(np.array_equal, _solve(library, *problem), _solve(None, *problem))):
        raise RuntimeError(f"the shortest paths for {library.target.cpu} disagree with plain Python")


_KERNELS = ("backends.cpu.shortest_paths_kernel.advance", "backends.cpu.shortest_paths_kernel.relabel")
TRANSPORT_KERNELS = LazyKernels(KernelSet(_KERNELS, _check_kernel))
