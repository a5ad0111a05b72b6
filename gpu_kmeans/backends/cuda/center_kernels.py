"""From the exact sums of sum_kernels.py to the new centres, and the figures that the stop test needs."""

import triton
import triton.language as tl

from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cuda.rows import tile_shape
from gpu_kmeans.backends.protocol import Figures

FIGURES = tl.constexpr(len(Figures._fields))
MAX_REPLICAS = 256


def center_shape(block: Block) -> dict[str, int]:
    """The constants of a kernel on one cluster, which reads REPLICAS replicas of COLUMNS columns at a time."""
    shape = tile_shape(block, 2048)
    replicas = min(shape["ROWS"], MAX_REPLICAS) if shape["COLUMNS"] < 128 else 4
    return {"D": block.n_features, "REPLICAS": replicas, "COLUMNS": shape["COLUMNS"]}


@triton.jit
def sums_of(
    sums: tl.tensor,
    fixed_point: tl.tensor,
    n_replicas: tl.tensor,
    n_digits: tl.tensor,
    n_clusters: tl.tensor,
    cluster: tl.tensor,
    D: tl.constexpr,
) -> tl.tuple:
    """One cluster's sums, as the `source` of the functions below."""
    return sums + cluster * (D + 1), fixed_point, n_replicas, n_digits, tl.cast(n_clusters, tl.int64) * (D + 1)


@triton.jit
def _quotient(
    source: tl.tuple, columns: tl.tensor, end: tl.tensor, divisor: tl.tensor, REPLICAS: tl.constexpr
) -> tl.tensor:
    """One cluster's sums in the `columns` before `end`, over `divisor`, as in `FixedPointScale.means`."""
    sums, fixed_point, n_replicas, n_digits, digit_stride = source
    quotient = tl.zeros(columns.shape, tl.float64)
    place = tl.full([], 1, tl.float64)
    for digit in range(n_digits):
        total = tl.zeros([REPLICAS, columns.shape[0]], tl.int64)
        for first in range(0, n_replicas, REPLICAS):
            replicas = first + tl.arange(0, REPLICAS)[:, None]
            cells = sums + (replicas * n_digits + digit) * digit_stride + columns[None, :]
            total += tl.load(cells, (replicas < n_replicas) & (columns[None, :] < end), 0)
        quotient += tl.sum(total, 0).to(tl.float64) / divisor * place
        place /= tl.load(fixed_point)
    return quotient


@triton.jit
def cluster_weight(source: tl.tuple, D: tl.constexpr, REPLICAS: tl.constexpr) -> tl.tensor:
    """Times the weight scale."""
    return tl.sum(_quotient(source, D + tl.arange(0, 1), D + 1, tl.load(source[1]), REPLICAS), 0)


@triton.jit
def mean_at(
    source: tl.tuple, columns: tl.tensor, weight: tl.tensor, D: tl.constexpr, REPLICAS: tl.constexpr
) -> tl.tensor:
    """Zeros for an empty cluster, and past the last column."""
    return _quotient(source, columns, D, tl.where(weight > 0, weight, 1), REPLICAS) / tl.load(source[1] + 1)


@triton.jit(do_not_specialize=["n_replicas", "n_digits", "n_clusters"])
def cluster_means(
    sums: tl.tensor,
    fixed_point: tl.tensor,
    n_replicas: int,
    n_digits: int,
    n_clusters: int,
    means: tl.tensor,
    weights: tl.tensor,
    D: tl.constexpr,
    REPLICAS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """`FixedPointScale.means` for one cluster."""
    cluster = tl.program_id(0).to(tl.int64)
    source = sums_of(sums, fixed_point, n_replicas, n_digits, n_clusters, cluster, D)
    weight = cluster_weight(source, D, REPLICAS)
    tl.store(weights + cluster, weight / tl.load(fixed_point + 2))
    for first in range(0, D, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        tl.store(means + cluster * D + columns, mean_at(source, columns, weight, D, REPLICAS), columns < D)


@triton.jit(do_not_specialize=["n_replicas", "n_digits", "n_clusters", "k"])
def move_centers(
    sums: tl.tensor,
    fixed_point: tl.tensor,
    n_replicas: int,
    n_digits: int,
    n_clusters: int,
    k: int,
    by_part: tl.tensor,
    first_parts: tl.tensor,
    by_cluster: tl.tensor,
    tickets: tl.tensor,
    by_segment: tl.tensor,
    active: tl.tensor,
    centers: tl.tensor,
    moved_centers: tl.tensor,
    D: tl.constexpr,
    REPLICAS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
    SPHERICAL: tl.constexpr,
) -> None:
    """`ClusterSums.update` for one cluster: its new centre, and its share of the segment's `Figures`.

    That share includes a k-th of what `move_rows` noted. Whichever of a segment's programs ends last adds the shares
    up, always in the same order.
    """
    cluster = tl.program_id(0).to(tl.int64)
    segment, number, out = cluster // k, cluster % k, by_cluster + FIGURES * cluster
    first_part = tl.load(first_parts + segment)
    n_parts = tl.load(first_parts + segment + 1) - first_part
    _sum_lines(by_part, first_part + n_parts * number // k, first_part + n_parts * (number + 1) // k, out, 2, 2)
    source = sums_of(sums, fixed_point, n_replicas, n_digits, n_clusters, cluster, D)
    running = tl.load(active + segment) != 0
    weight = cluster_weight(source, D, REPLICAS)
    usable = running & (weight > 0)
    length = tl.full([], 1, tl.float64)
    if SPHERICAL:
        square = tl.zeros([], tl.float64)
        for first in range(0, D, COLUMNS):
            mean = mean_at(source, first + tl.arange(0, COLUMNS), weight, D, REPLICAS)
            square += tl.sum(mean * mean, 0)
        usable &= square > 0
        length = tl.sqrt(tl.where(square > 0, square, 1))
    shifts = tl.zeros([COLUMNS], tl.float64)
    gains = tl.zeros([COLUMNS], tl.float64)
    for first in range(0, D, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        mean = mean_at(source, columns, weight, D, REPLICAS)
        old = tl.load(centers + cluster * D + columns, columns < D, 0)
        new = tl.where(usable, (mean / length).to(PRECISION).to(tl.float64), old)
        tl.store(moved_centers + cluster * D + columns, new, columns < D)
        shifts += (new - old) * (new - old)
        gains += (new - old) * ((mean - old) + (mean - new))
    tl.store(out + 2, tl.sum(shifts, 0))
    tl.store(out + 3, tl.sum(gains, 0) * (weight / tl.load(fixed_point + 2)))
    tl.store(out + 4, tl.where(running & (weight == 0), 1.0, 0.0))
    tl.debug_barrier()  # so that the one thread which takes the ticket releases every thread's stores
    if tl.atomic_add(tickets + segment, 1, sem="acq_rel") == k - 1:
        tl.store(tickets + segment, 0)
        _sum_lines(by_cluster, segment * k, (segment + 1) * k, by_segment + FIGURES * segment, FIGURES, 8)


@triton.jit
def _sum_lines(
    table: tl.tensor, start: tl.tensor, stop: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    """The loads pass by the multiprocessor's own cache, since other programs may just have written the lines."""
    LINES: tl.constexpr = 1024 // COLUMNS
    columns = tl.arange(0, COLUMNS)
    total = tl.zeros([LINES, COLUMNS], tl.float64)
    for at in range(start, stop, LINES):
        lines = at + tl.arange(0, LINES)[:, None]
        inside = (lines < stop) & (columns[None, :] < WIDTH)
        total += tl.load(table + lines * WIDTH + columns[None, :], inside, 0, cache_modifier=".cg")
    tl.store(out + columns, tl.sum(total, 0), columns < WIDTH)
