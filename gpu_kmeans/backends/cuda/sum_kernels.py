"""The update step: exact sums by integer atomics, then the means and the figures that the stop test needs.

Sums are (replicas, digits, clusters, D + 1) in the digits of a `FixedPointScale`. `fixed_point` holds its 2^bits, value
scale and weight scale. Integer addition does not depend on order. Replicas spread the atomics of small models.
No multiply may be fused with an add here: a row must give the same digits in every kernel.
"""

import triton
import triton.language as tl

from gpu_kmeans.backends.cuda.rows import load_values, locate, source_rows
from gpu_kmeans.backends.protocol import Figures

WARP = tl.constexpr(32)
FIGURES = tl.constexpr(len(Figures._fields))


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
    """Add a tile's digits to the clusters `new`, and take them from `old`. Zero digits cost no atomic.

    A SORTED tile holds few clusters, mostly one, so each one's rows are summed before a single row of atomics.
    """
    sums, fixed_point, n_digits, n_clusters = target
    base = tl.load(fixed_point)
    for _digit in range(n_digits):
        whole = scaled.to(tl.int64)
        scaled = (scaled - whole.to(tl.float64)) * base
        if SORTED:
            cluster = tl.min(new, 0)
            while cluster < n_clusters:
                total = tl.sum(tl.where(new[:, None] == cluster, whole, 0), 0)
                tl.atomic_add(sums + cluster * (D + 1) + columns, total, total != 0, sem="relaxed")
                cluster = tl.min(tl.where(new > cluster, new, n_clusters), 0)
        else:
            tl.atomic_add(sums + new[:, None] * (D + 1) + columns[None, :], whole, whole != 0, sem="relaxed")
        if old is not None:
            tl.atomic_add(sums + old[:, None] * (D + 1) + columns[None, :], -whole, whole != 0, sem="relaxed")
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
    """Deposit the `real` rows. With `old`, return each one's fall in weighted squared error."""
    fixed_point = target[1]
    weight = real.to(tl.float64)
    if weights is not None:
        weight *= tl.load(weights + sources)
    share = weight[:, None] * tl.load(fixed_point + 2)
    gains = tl.zeros(weight.shape, tl.float64)
    for first in range(0, D, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        rows = load_values(values, inverse_norms, sources[:, None], columns[None, :], D, tl.float64)
        if old is not None:
            before = load_values(centers, None, old[:, None], columns[None, :], D, tl.float64)
            after = load_values(centers, None, new[:, None], columns[None, :], D, tl.float64)
            gains += tl.sum((after - before) * ((rows - before) + (rows - after)), 1)
        # The weight takes a spare column if there is one, and so shares its memory request with the values.
        scaled = tl.where(columns[None, :] == D, tl.load(fixed_point), rows * tl.load(fixed_point + 1))
        _deposit(target, scaled * share, new, old, columns, D, SORTED)
    if D % COLUMNS == 0:
        _deposit(target, tl.load(fixed_point) * share, new, old, D + tl.arange(0, 1), D, SORTED)
    return weight * gains


@triton.jit
def _replica(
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
    target = _replica(sums, fixed_point, n_replicas, n_digits, n_clusters, D)
    new = tl.load(labels + positions).to(tl.int64)
    real = entries < stop - start
    _transfer(values, inverse_norms, weights, sources, real, target, None, new, None, D, COLUMNS, order is not None)


@triton.jit(do_not_specialize=["n_replicas", "n_digits", "n_clusters"])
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
    out: tl.tensor,
    active: tl.tensor,
    centers: tl.tensor,
    labels: tl.tensor,
    recorded: tl.tensor,
    D: tl.constexpr,
    PART: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Move those of PART rows whose label changed, ROWS at a time, and note their number and the fall in SSE.

    Each program lists its own movers in a fixed order, so its float sum of gains repeats to the bit. The order is
    thread by thread, which takes one running sum across a warp.
    """
    start, stop, segment = locate(spans, tl.program_id(0), PART)
    if (start < stop) & (tl.load(active + segment) != 0):
        lanes = tl.arange(0, PART // WARP)[:, None] * WARP + tl.arange(0, WARP)[None, :]
        inside = lanes < (stop - start).to(tl.int32)
        changed = tl.load(labels + start + lanes, inside, 0) != tl.load(recorded + start + lanes, inside, 0)
        counts = tl.sum(changed.to(tl.int32), 0)
        slots = (tl.cumsum(counts, 0) - counts)[None, :] + tl.cumsum(changed.to(tl.int32), 0) - 1
        tl.store(movers + start + slots, lanes.to(tl.int16), changed)
        tl.debug_barrier()  # other threads read the list
        count = tl.sum(counts, 0)
        target = _replica(sums, fixed_point, n_replicas, n_digits, n_clusters, D)
        gains = tl.zeros([ROWS], tl.float64)
        for at in range(0, count, ROWS):
            entries = at + tl.arange(0, ROWS)
            real = entries < count
            positions = start + tl.load(movers + start + tl.minimum(entries, count - 1))
            sources = source_rows(index, positions)
            new, old = tl.load(labels + positions).to(tl.int64), tl.load(recorded + positions).to(tl.int64)
            gains += _transfer(values, inverse_norms, weights, sources, real, target, centers, new, old, D, COLUMNS)
            tl.debug_barrier()  # other threads read the old labels
            tl.store(recorded + positions, new.to(tl.int32), real)
        tl.store(out + 2 * tl.program_id(0), count.to(tl.float64))
        tl.store(out + 2 * tl.program_id(0) + 1, tl.sum(gains, 0))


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
    source = (sums + cluster * (D + 1), fixed_point, n_replicas, n_digits, tl.cast(n_clusters, tl.int64) * (D + 1))
    running = tl.load(active + segment) != 0
    weight = tl.sum(_quotient(source, D + tl.arange(0, 1), D + 1, tl.load(fixed_point), REPLICAS), 0)
    usable = running & (weight > 0)
    divisor = tl.where(weight > 0, weight, 1)
    length = tl.full([], 1, tl.float64)
    if SPHERICAL:
        square = tl.zeros([], tl.float64)
        for first in range(0, D, COLUMNS):
            mean = _quotient(source, first + tl.arange(0, COLUMNS), D, divisor, REPLICAS) / tl.load(fixed_point + 1)
            square += tl.sum(mean * mean, 0)
        usable &= square > 0
        length = tl.sqrt(tl.where(square > 0, square, 1))
    shifts = tl.zeros([COLUMNS], tl.float64)
    gains = tl.zeros([COLUMNS], tl.float64)
    for first in range(0, D, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        mean = _quotient(source, columns, D, divisor, REPLICAS) / tl.load(fixed_point + 1)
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
