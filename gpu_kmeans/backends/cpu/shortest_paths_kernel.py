"""`shortest_paths.py` as a kernel. Only the compiler imports this."""

import inspect

from numba.extending import register_jitable

from gpu_kmeans.backends.cpu import shortest_paths
from gpu_kmeans.backends.cpu.shortest_paths import Choices, Graph, Heaps, Nodes, Search
from gpu_kmeans.backends.cpu.simd import compiled

for _, function in inspect.getmembers(shortest_paths, inspect.isfunction):
    if function.__module__ == shortest_paths.__name__:
        register_jitable(error_model="numpy", _nrt=False)(function)


@compiled
def advance(task: int, choices: Choices, nodes: Nodes, heaps: Heaps, graph: Graph, search: Search) -> None:
    """There is only one task."""
    shortest_paths.advance(choices, nodes, heaps, graph, search)


@compiled
def relabel(task: int, choices: Choices, nodes: Nodes) -> None:
    shortest_paths.relabel(choices, nodes)
