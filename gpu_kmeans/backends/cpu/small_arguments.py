"""What the kernels of `small_kernels.py` are given. A task is one run, from start to end."""

from typing import NamedTuple

from gpu_kmeans.backends.cpu.arguments import Float64s, Int64s

TILE_ROWS = 16


class Tiles(NamedTuple):
    """Problems of one shape. Rows of weight 0 fill the last tile."""

    values: Float64s  # (problems, tiles, features, TILE_ROWS)
    weights: Float64s  # (problems, padded rows)
    n_rows: int
    n_padded: int
    n_features: int
    runs_per_problem: int


class Draws(NamedTuple):
    fractions: Float64s  # (runs, 1 + (k - 1) * trials)
    k: int
    n_trials: int
    chosen: Int64s  # (runs, k)


class DrawScratch(NamedTuple):
    """One thread's."""

    closest: Float64s  # (padded rows,)
    running: Float64s  # (padded rows,)
    trials: Float64s  # (trials, padded rows)


class Runs(NamedTuple):
    centers: Float64s  # (runs, k, features), improved in place
    k: int
    max_passes: int
    least_gain: float
    least_rest: float
    errors: Float64s  # (runs, k)
    utilities: Float64s  # (runs, k)


class RunScratch(NamedTuple):
    """One thread's."""

    labels: Int64s  # (padded rows,)
    others: Int64s  # (padded rows,): the nearest centre but the row's own
    own_squares: Float64s  # (padded rows,)
    other_squares: Float64s  # (padded rows,)
    sizes: Float64s  # (k,): each cluster's weight
    sizes_before: Float64s  # (k,): the same when the pass began
