"""The clusters' exact sums, by integer atomics.

Sums are (replicas, digits, clusters, D + 1) in the digits of a `FixedPointScale`. `fixed_point` holds its 2^bits, value
scale and weight scale. Integer addition does not depend on order. Replicas spread the atomics of small models.
No multiply may be fused with an add here: a row must give the same digits in every kernel.
"""

from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.cuda.moved_rows import by_thread, decode_moves, encode_moves, list_movers
from gpu_kmeans.backends.cuda.rows import load_values, locate, source_rows
from gpu_kmeans.backends.fixed_point import FixedPointScale

WARP = tl.constexpr(32)


class Target(NamedTuple):
    """The arguments by which a kernel finds the sums."""

    sums: Array
    fixed_point: Array
    n_replicas: int
    n_digits: int
    n_clusters: int


def target_of(xp: Any, sums: Array, fixed_point: FixedPointScale) -> Target:
    constants = np.array([2.0**fixed_point.bits, fixed_point.value_scale, fixed_point.weight_scale])
    return Target(sums, xp.asarray(constants), *sums.shape[:3])


def allocate_sums(xp: Any, fixed_point: FixedPointScale, n_replicas: int, n_clusters: int, n_features: int) -> Target:
    sums = xp.zeros((n_replicas, fixed_point.n_digits, n_clusters, n_features + 1), np.int64)
    return target_of(xp, sums, fixed_point)


@triton.jit
def row_weights(weights: tl.tensor, sources: tl.tensor, real: tl.tensor) -> tl.tensor:
    """0 for the rows that are not `real`."""
    weight = real.to(tl.float64)
    if weights is not None:
        weight *= tl.load(weights + sources)
    return weight


@triton.jit
def scaled_values(rows: tl.tensor, columns: tl.tensor, fixed_point: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """In units of the first digit. The weight takes a spare column if there is one, and so shares their requests."""
    return tl.where(columns[None, :] == D, tl.load(fixed_point), rows * tl.load(fixed_point + 1))


@triton.jit
def next_digit(scaled: tl.tensor, base: tl.tensor) -> tl.tuple:
    """The highest digit, and the rest in units of the next."""
    whole = scaled.to(tl.int64)
    return whole, (scaled - whole.to(tl.float64)) * base


@triton.jit
def _add_digits(
    cells: tl.tensor,
    whole: tl.tensor,
    clusters: tl.tensor,
    n_clusters: tl.tensor,
    D: tl.constexpr,
    SORTED: tl.constexpr,
) -> None:
    """Add a tile's digits to the `clusters`, of which the first has the `cells`. Zeros cost no atomic.

    A SORTED tile holds few clusters, mostly one, so each one's rows are summed before a single row of atomics.
    """
    if SORTED:
        cluster = tl.min(clusters, 0)
        while cluster < n_clusters:
            total = tl.sum(tl.where(clusters[:, None] == cluster, whole, 0), 0)
            tl.atomic_add(cells + cluster * (D + 1), total, total != 0, sem="relaxed")
            cluster = tl.min(tl.where(clusters > cluster, clusters, n_clusters), 0)
    else:
        tl.atomic_add(cells[None, :] + clusters[:, None] * (D + 1), whole, whole != 0, sem="relaxed")


@triton.jit
def _deposit(
    target: tl.tuple,
    scaled: tl.tensor,
    new: tl.tensor,
    old: tl.tensor,
    columns: tl.tensor,
    D: tl.constexpr,
    SORTED: tl.constexpr,
) -> None:
    """Add a tile's digits to the clusters `new`, and take them from `old`."""
    sums, fixed_point, n_digits, n_clusters = target
    base = tl.load(fixed_point)
    for _digit in range(n_digits):
        whole, scaled = next_digit(scaled, base)
        _add_digits(sums + columns, whole, new, n_clusters, D, SORTED)
        if old is not None:
            _add_digits(sums + columns, -whole, old, n_clusters, D, SORTED)
        sums += n_clusters * (D + 1)


@triton.jit
def _transfer(
    values: tl.tensor,
    inverse_norms: tl.tensor,
    weights: tl.tensor,
    sources: tl.tensor,
    real: tl.tensor,
    target: tl.tuple,
    centers: tl.tensor,
    new: tl.tensor,
    old: tl.tensor,
    D: tl.constexpr,
    COLUMNS: tl.constexpr,
    SORTED: tl.constexpr = False,
) -> tl.tensor:
    """Deposit the `real` rows. With `centers`, return each one's fall in weighted squared error."""
    fixed_point = target[1]
    weight = row_weights(weights, sources, real)
    share = weight[:, None] * tl.load(fixed_point + 2)
    gains = tl.zeros(weight.shape, tl.float64)
    for first in range(0, D, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        rows = load_values(values, inverse_norms, sources[:, None], columns[None, :], D, tl.float64)
        if centers is not None:
            before = load_values(centers, None, old[:, None], columns[None, :], D, tl.float64)
            after = load_values(centers, None, new[:, None], columns[None, :], D, tl.float64)
            gains += tl.sum((after - before) * ((rows - before) + (rows - after)), 1)
        _deposit(target, scaled_values(rows, columns, fixed_point, D) * share, new, old, columns, D, SORTED)
    if D % COLUMNS == 0:
        _deposit(target, tl.load(fixed_point) * share, new, old, D + tl.arange(0, 1), D, SORTED)
    return weight * gains


@triton.jit
def replica_of(
    sums: tl.tensor,
    fixed_point: tl.tensor,
    n_replicas: tl.tensor,
    n_digits: tl.tensor,
    n_clusters: tl.tensor,
    D: tl.constexpr,
) -> tl.tuple:
    clusters = n_clusters.to(tl.int64)
    return sums + tl.program_id(0) % n_replicas * n_digits * clusters * (D + 1), fixed_point, n_digits, clusters


@triton.jit(do_not_specialize=["n_replicas", "n_digits", "n_clusters", "start", "stop"])
def add_rows(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    weights: tl.tensor,
    sums: tl.tensor,
    fixed_point: tl.tensor,
    n_replicas: int,
    n_digits: int,
    n_clusters: int,
    labels: tl.tensor,
    order: tl.tensor,
    start: int,
    stop: int,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Add ROWS of the rows `start:stop` to their clusters. `order`, if given, sorts them by label."""
    entries = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    positions = start + source_rows(order, tl.minimum(entries, stop - start - 1))
    sources = source_rows(index, positions)
    target = replica_of(sums, fixed_point, n_replicas, n_digits, n_clusters, D)
    new = tl.load(labels + positions).to(tl.int64)
    real = entries < stop - start
    _transfer(values, inverse_norms, weights, sources, real, target, None, new, None, D, COLUMNS, order is not None)


@triton.jit(do_not_specialize=["n_replicas", "n_digits", "n_clusters", "count"])
def add_sorted_moves(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    weights: tl.tensor,
    sums: tl.tensor,
    fixed_point: tl.tensor,
    n_replicas: int,
    n_digits: int,
    n_clusters: int,
    moves: tl.tensor,
    count: int,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Make ROWS of `count` deferred moves, which are sorted."""
    entries = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    positions, new, old = decode_moves(tl.load(moves + entries, entries < count, 0))
    if tl.max(new ^ old, 0) > 0:
        target = replica_of(sums, fixed_point, n_replicas, n_digits, n_clusters, D)
        sources = source_rows(index, positions)
        _transfer(values, inverse_norms, weights, sources, new != old, target, None, new, old, D, COLUMNS, True)


@triton.jit(do_not_specialize=["n_replicas", "n_digits", "n_clusters", "listed", "capacity"])
def move_rows(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    spans: tl.tensor,
    weights: tl.tensor,
    sums: tl.tensor,
    fixed_point: tl.tensor,
    n_replicas: int,
    n_digits: int,
    n_clusters: int,
    movers: tl.tensor,
    mover_counts: tl.tensor,
    out: tl.tensor,
    active: tl.tensor,
    centers: tl.tensor,
    labels: tl.tensor,
    recorded: tl.tensor,
    listed: int,
    moves: tl.tensor,
    capacity: int,
    D: tl.constexpr,
    PART: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Move those of PART rows whose label changed, ROWS at a time, and note their number and the fall in SSE.

    The program lists its movers, unless the assignment has `listed` them. If they all fit in what is left of the
    `capacity` of `moves`, it defers them and leaves the sums alone. Which programs do so cannot change a result.
    """
    program = tl.program_id(0)
    start, stop, segment = locate(spans, program, PART)
    if (start < stop) & (tl.load(active + segment) != 0):
        if listed != 0:
            count = tl.load(mover_counts + program)
        else:
            offsets = by_thread(PART, WARP)
            inside = offsets < (stop - start).to(tl.int32)
            changed = tl.load(labels + start + offsets, inside, 0) != tl.load(recorded + start + offsets, inside, 0)
            count = list_movers(movers + start, offsets, changed)
            tl.debug_barrier()  # other threads read the list
        first_move = tl.zeros([], tl.int64)
        if (capacity > 0) & (count > 0):
            first_move = tl.atomic_add(moves + capacity, count.to(tl.int64), sem="relaxed")
        n_deferred = tl.where(first_move + count <= capacity, count, 0)
        replica, _, _, clusters = replica_of(sums, fixed_point, n_replicas, n_digits, n_clusters, D)
        target = (replica, fixed_point, tl.where(n_deferred > 0, 0, n_digits), clusters)
        gains = tl.zeros([ROWS], tl.float64)
        for at in range(0, count, ROWS):
            entries = at + tl.arange(0, ROWS)
            real = entries < count
            positions = start + tl.load(movers + start + tl.minimum(entries, count - 1))
            sources = source_rows(index, positions)
            new, old = tl.load(labels + positions).to(tl.int64), tl.load(recorded + positions).to(tl.int64)
            gains += _transfer(values, inverse_norms, weights, sources, real, target, centers, new, old, D, COLUMNS)
            tl.store(moves + first_move + entries, encode_moves(positions, new, old), entries < n_deferred)
            tl.debug_barrier()  # other threads read the old labels
            tl.store(recorded + positions, new.to(tl.int32), real)
        tl.store(out + 2 * program, count.to(tl.float64))
        tl.store(out + 2 * program + 1, tl.sum(gains, 0))
