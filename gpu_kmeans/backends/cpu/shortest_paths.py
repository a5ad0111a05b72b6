"""Minimum-cost flow by successive shortest paths, on a graph of the clusters and not of the rows.

The method is that of Ahuja, Magnanti and Orlin, Network Flows (1993), chapter 9. Each row is always in the candidate
cluster where its cost plus the cluster's price is least. An arc from a to b holds the rows of a that may go to b, by
what the move would cost, which does not depend on the prices. One more node, the slack, passes quota between clusters
within their bounds.

This is plain Python, which gives the same bits as it is and as `shortest_paths_kernel.py` compiles it. So it keeps the
rules of a kernel: it allocates nothing and raises nothing. Heap entries and arcs are numbered from 1, and 0 is none.
"""

from math import inf
from typing import NamedTuple

from gpu_kmeans.backends.cpu.arguments import Float64s, Int32s, Int64s

# Words of `Graph.counts`.
STATUS, N_ENTRIES, N_ARCS, N_SOURCES, NEXT_SOURCE, BATCH, N_REACHED = range(7)
# Values of STATUS. The caller starts again from the labels and prices so far if the graph is FULL.
NEW, RUNNING, FULL, SOLVED, STUCK = range(5)
# A call returns after this many nodes, so that Python sees Ctrl-C.
NODES_PER_CALL = 1 << 14
# A search starts from one source for so many nodes that the last one took to find a path. Long searches then share
# their work among many paths, and short ones stay short.
NODES_PER_SOURCE = 8


class Choices(NamedTuple):
    """Each row's candidate clusters, as compressed rows, and the one that it is in."""

    starts: Int64s  # (rows + 1,)
    clusters: Int32s  # (candidates,)
    costs: Float64s  # (candidates,)
    labels: Int32s  # (rows,)
    order: Int32s  # (n_rows,): the rows that may move, by their labels at the start
    n_rows: int


class Nodes(NamedTuple):
    """The clusters, and then the slack."""

    k: int
    size_min: Int64s  # (k,)
    size_max: Int64s  # (k,)
    quotas: Int64s  # (k,): the size aimed at. It is `size_max` at a price above the slack's, and `size_min` below.
    excess: Int64s  # (k + 1,): rows over the quota. For the slack, quota over the rows.
    prices: Float64s  # (k + 1,)


class Heaps(NamedTuple):
    """The entries of pairing heaps (Fredman, Sedgewick, Sleator and Tarjan, 1986). A heap is known by its root."""

    keys: Float64s
    items: Int32s
    children: Int32s  # each one's first
    siblings: Int32s  # each one's next


class Graph(NamedTuple):
    """A row that leaves a cluster stays in its arcs' heaps until it comes to the top."""

    counts: Int64s
    capacity: int  # of the arcs' heaps. The entries beyond are for a search's queue.
    first_arcs: Int32s  # (k,)
    next_arcs: Int32s  # (arcs,): from the same cluster
    targets: Int32s  # (arcs,)
    roots: Int32s  # (arcs,)
    costs: Float64s  # (arcs,): the key of the root, or infinity
    arcs_to: Int32s  # (k,): one cluster's arcs by their targets, while rows are added to it


class Search(NamedTuple):
    """Dijkstra's algorithm. Each array is (k + 1,)."""

    sources: Int32s  # the nodes with an excess
    reached: Int32s  # the nodes with a finite distance
    distances: Float64s
    parents: Int32s  # -1 for a source
    arcs: Int32s  # from the parent; 0 to and from the slack
    costs: Float64s  # of that arc, when it was taken


def meld(heaps: Heaps, first: int, second: int) -> int:
    """One heap of two."""
    if first == 0:
        return second
    if second == 0:
        return first
    if heaps.keys[second] < heaps.keys[first]:
        first, second = second, first
    heaps.siblings[second] = heaps.children[first]
    heaps.children[first] = second
    return first


def push(heaps: Heaps, root: int, entry: int, key: float, item: int) -> int:
    """The heap with the unused `entry` added."""
    heaps.keys[entry] = key
    heaps.items[entry] = item
    heaps.children[entry] = 0
    heaps.siblings[entry] = 0
    return meld(heaps, root, entry)


def pop(heaps: Heaps, root: int) -> int:
    """The heap without its root: the children are melded in pairs, and then from the last pair to the first."""
    pairs, child = 0, heaps.children[root]
    while child:
        partner = heaps.siblings[child]
        following = heaps.siblings[partner]
        pair = meld(heaps, child, partner)
        heaps.siblings[pair] = pairs
        pairs, child = pair, following
    rest = 0
    while pairs:
        following = heaps.siblings[pairs]
        rest = meld(heaps, rest, pairs)
        pairs = following
    return rest


def index_arcs(graph: Graph, cluster: int, keep: bool) -> None:
    """Enter the cluster's arcs in `arcs_to`, or take them out again."""
    arc = graph.first_arcs[cluster]
    while arc:
        graph.arcs_to[graph.targets[arc]] = arc if keep else 0
        arc = graph.next_arcs[arc]


def add_row(choices: Choices, heaps: Heaps, graph: Graph, row: int) -> None:
    """Add a row to the arcs of its cluster, which must be in `arcs_to`."""
    cluster, own_cost = choices.labels[row], 0.0
    for at in range(choices.starts[row], choices.starts[row + 1]):
        if choices.clusters[at] == cluster:
            own_cost = choices.costs[at]
    for at in range(choices.starts[row], choices.starts[row + 1]):
        target = choices.clusters[at]
        if target == cluster:
            continue
        arc = graph.arcs_to[target]
        if arc == 0:
            graph.counts[N_ARCS] += 1
            arc = graph.counts[N_ARCS]
            graph.targets[arc] = target
            graph.roots[arc] = 0
            graph.next_arcs[arc] = graph.first_arcs[cluster]
            graph.first_arcs[cluster] = arc
            graph.arcs_to[target] = arc
        graph.counts[N_ENTRIES] += 1
        root = push(heaps, graph.roots[arc], graph.counts[N_ENTRIES], choices.costs[at] - own_cost, row)
        graph.roots[arc] = root
        graph.costs[arc] = heaps.keys[root]


def add_all_rows(choices: Choices, heaps: Heaps, graph: Graph) -> None:
    """Cluster by cluster, so that each one's arcs lie together in memory."""
    cluster = 0
    for at in range(choices.n_rows):
        row = choices.order[at]
        if choices.labels[row] != cluster:
            index_arcs(graph, cluster, False)
            cluster = choices.labels[row]
        add_row(choices, heaps, graph, row)
    index_arcs(graph, cluster, False)


def move_row(choices: Choices, heaps: Heaps, graph: Graph, row: int, target: int) -> None:
    """Afterwards the top of each heap is again a row that is in the arc's cluster."""
    cluster = choices.labels[row]
    choices.labels[row] = target
    index_arcs(graph, cluster, True)
    for at in range(choices.starts[row], choices.starts[row + 1]):
        arc = graph.arcs_to[choices.clusters[at]]
        if arc:
            root = graph.roots[arc]
            while root and choices.labels[heaps.items[root]] != cluster:
                root = pop(heaps, root)
            graph.roots[arc] = root
            graph.costs[arc] = heaps.keys[root] if root else inf
    index_arcs(graph, cluster, False)
    index_arcs(graph, target, True)
    add_row(choices, heaps, graph, row)
    index_arcs(graph, target, False)


def can_pass_quota(nodes: Nodes, start: int, end: int) -> bool:
    """Whether there is an arc between a cluster and the slack. It costs nothing."""
    if end == nodes.k:
        return nodes.quotas[start] < nodes.size_max[start]
    return nodes.quotas[end] > nodes.size_min[end]


def distance_through(nodes: Nodes, search: Search, start: int, end: int, cost: float) -> float:
    """Only rounding can make a cost less than the fall in price."""
    return search.distances[start] + max(cost + (nodes.prices[end] - nodes.prices[start]), 0.0)


def reach(graph: Graph, search: Search, node: int, distance: float, parent: int, arc: int, cost: float) -> None:
    if search.distances[node] == inf:
        search.reached[graph.counts[N_REACHED]] = node
        graph.counts[N_REACHED] += 1
    search.distances[node] = distance
    search.parents[node] = parent
    search.arcs[node] = arc
    search.costs[node] = cost


def path_entries(choices: Choices, nodes: Nodes, heaps: Heaps, graph: Graph, search: Search, node: int) -> int:
    """The heap entries needed to move rows along the path to `node`, or -1 if earlier moves have used the path up."""
    count = 0
    while search.parents[node] >= 0:
        parent, arc = search.parents[node], search.arcs[node]
        if arc:
            if graph.costs[arc] > search.costs[node]:
                return -1
            row = heaps.items[graph.roots[arc]]
            count += choices.starts[row + 1] - choices.starts[row]
        elif not can_pass_quota(nodes, parent, node):
            return -1
        node = parent
    return count if nodes.excess[node] > 0 else -1


def augment(choices: Choices, nodes: Nodes, heaps: Heaps, graph: Graph, search: Search, node: int) -> None:
    """Move one row over each arc of the path to `node`, starting from that end."""
    nodes.excess[node] += 1
    while search.parents[node] >= 0:
        parent, arc = search.parents[node], search.arcs[node]
        if arc:
            move_row(choices, heaps, graph, heaps.items[graph.roots[arc]], node)
        elif node == nodes.k:
            nodes.quotas[parent] += 1
        else:
            nodes.quotas[node] -= 1
        node = parent
    nodes.excess[node] -= 1


def fill(choices: Choices, nodes: Nodes, heaps: Heaps, graph: Graph, search: Search, node: int) -> int:
    """Bring rows to `node` while it lacks any and its path costs the same, as it does for duplicates. Count them."""
    count = 0
    while nodes.excess[node] < 0:
        n_entries = path_entries(choices, nodes, heaps, graph, search, node)
        if n_entries < 0:
            break
        if graph.counts[N_ENTRIES] + n_entries > graph.capacity:
            graph.counts[STATUS] = FULL
            break
        augment(choices, nodes, heaps, graph, search, node)
        count += 1
    return count


def take_sources(nodes: Nodes, graph: Graph, search: Search) -> int:
    """Reach the next batch of the nodes with an excess, which take turns. Return their excess."""
    counts, supply = graph.counts, 0
    while counts[N_REACHED] < min(counts[BATCH], counts[N_SOURCES]):
        at = counts[NEXT_SOURCE] % counts[N_SOURCES]
        node = search.sources[at]
        if nodes.excess[node] == 0:
            counts[N_SOURCES] -= 1
            search.sources[at] = search.sources[counts[N_SOURCES]]
            continue
        counts[NEXT_SOURCE] = at + 1
        if search.distances[node] == inf:
            reach(graph, search, node, 0.0, -1, 0, 0.0)
            supply += nodes.excess[node]
    return supply


def relax(
    nodes: Nodes, heaps: Heaps, graph: Graph, search: Search, node: int, queue: int, entry: int
) -> tuple[int, int]:
    """Follow the arcs out of `node`. `entry` is the last that the `queue` has used. Return both."""
    slack = nodes.k
    arc = 0 if node == slack else graph.first_arcs[node]
    while arc:
        target = graph.targets[arc]
        distance = distance_through(nodes, search, node, target, graph.costs[arc])
        if distance < search.distances[target]:
            reach(graph, search, target, distance, node, arc, graph.costs[arc])
            entry += 1
            queue = push(heaps, queue, entry, distance, target)
        arc = graph.next_arcs[arc]
    first, stop = (0, slack) if node == slack else (slack, slack + 1)
    for target in range(first, stop):
        distance = distance_through(nodes, search, node, target, 0.0)
        if distance < search.distances[target] and can_pass_quota(nodes, node, target):
            reach(graph, search, target, distance, node, 0, 0.0)
            entry += 1
            queue = push(heaps, queue, entry, distance, target)
    return queue, entry


def search_paths(choices: Choices, nodes: Nodes, heaps: Heaps, graph: Graph, search: Search) -> int:
    """One run of Dijkstra's algorithm, which fills the nodes that lack rows as it meets them. Count its nodes.

    It goes on while a further path takes no more nodes on average than the first did.
    """
    counts = graph.counts
    supply = take_sources(nodes, graph, search)
    if supply == 0:
        counts[STATUS] = SOLVED
        return 0
    queue, entry = 0, graph.capacity
    for at in range(counts[N_REACHED]):
        entry += 1
        queue = push(heaps, queue, entry, 0.0, search.reached[at])

    n_nodes, n_paths, nodes_to_first, radius = 0, 0, 0, 0.0
    while queue and (n_paths == 0 or n_nodes < nodes_to_first * (n_paths + 1)):
        node, distance = heaps.items[queue], heaps.keys[queue]
        queue = pop(heaps, queue)
        if distance > search.distances[node]:
            continue
        n_nodes += 1
        n_moved = fill(choices, nodes, heaps, graph, search, node)
        if n_moved:
            if n_paths == 0:
                nodes_to_first = n_nodes
            n_paths += 1
            supply -= n_moved
            radius = distance
        if supply == 0 or counts[STATUS] == FULL:
            break
        queue, entry = relax(nodes, heaps, graph, search, node, queue, entry)

    # At these prices each row that moved is tied between its old and new clusters, and none prefers another.
    for at in range(counts[N_REACHED]):
        node = search.reached[at]
        nodes.prices[node] += max(radius - search.distances[node], 0.0)
        search.distances[node] = inf
    counts[N_REACHED] = 0
    counts[BATCH] = 1 + nodes_to_first // NODES_PER_SOURCE
    if n_paths == 0 and counts[STATUS] == RUNNING:
        counts[STATUS] = STUCK
    return n_nodes


def advance(choices: Choices, nodes: Nodes, heaps: Heaps, graph: Graph, search: Search) -> None:
    """Do some milliseconds of the work. Call it again while the status is RUNNING."""
    if graph.counts[STATUS] == NEW:
        add_all_rows(choices, heaps, graph)
        graph.counts[STATUS] = RUNNING
    n_nodes = 0
    while graph.counts[STATUS] == RUNNING and n_nodes < NODES_PER_CALL:
        n_nodes += search_paths(choices, nodes, heaps, graph, search)


def relabel(choices: Choices, nodes: Nodes) -> None:
    """Put each of the first `n_rows` rows where its cost plus the price is least. On a tie it stays."""
    for row in range(choices.n_rows):
        own, best, least = choices.labels[row], 0, inf
        for at in range(choices.starts[row], choices.starts[row + 1]):
            cluster = choices.clusters[at]
            total = choices.costs[at] + nodes.prices[cluster]
            if total < least or (total == least and cluster == own):
                best, least = cluster, total
        choices.labels[row] = best
