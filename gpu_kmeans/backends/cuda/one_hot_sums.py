"""The exact sums of few clusters as a matrix product on the tensor cores: one-hot labels times the rows' digits.

A digit is cut into four limbs of 10 bits, which float16 holds exactly. Their sums over PART_ROWS rows are whole numbers
under 2^22, which float32 holds exactly. A program then needs an atomic for each cluster and column, not each value.
"""

import triton
import triton.language as tl

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.cuda.launch import launch
from gpu_kmeans.backends.cuda.moved_rows import decode_moves
from gpu_kmeans.backends.cuda.rows import load_values, row_arguments, source_rows
from gpu_kmeans.backends.cuda.sum_kernels import Target, next_digit, replica_of, row_weights, scaled_values

MOST_CLUSTERS = 64
PART_ROWS, LEAST_PART_ROWS = 4096, 256
# Parts shrink until there are this many, to fill the card.
PARTS = 1024
LIMB_BITS = tl.constexpr(10)
LIMB_MASK = tl.constexpr((1 << LIMB_BITS.value) - 1)


def one_hot_lines(n_clusters: int) -> int:
    """The size class that a kernel is compiled for."""
    return 16 if n_clusters <= 16 else MOST_CLUSTERS


def add_by_product(block: Block, target: Target, labels: Array | None, moves: Array | None, parts: int = PARTS) -> None:
    """Add all rows to the clusters `labels`, or else make the deferred `moves`."""
    count = block.n_rows if moves is None else len(moves) - 1
    part = min(PART_ROWS, LEAST_PART_ROWS * triton.cdiv(count, parts * LEAST_PART_ROWS))
    lines = one_hot_lines(target.n_clusters)
    columns, warps = 4 if block.n_features <= 4 else 8 if block.n_features <= 8 else 16, lines // 16
    launch(
        multiply_one_hot,
        triton.cdiv(count, part) * triton.cdiv(block.n_features, columns) * target.n_digits,
        *(*row_arguments(block)[:3], block.weights, *target, labels, moves, count, part),
        D=block.n_features,
        LINES=lines,
        ROWS=min(64, 256 * warps // columns),
        COLUMNS=columns,
        num_warps=warps,
        num_stages=1,
    )


@triton.jit
def _as_half(limb: tl.tensor, LEAST: tl.constexpr) -> tl.tensor:
    """One of the 1,024 integers from LEAST on as float16, through the mantissa of 1024.0: a cast is far slower."""
    return (limb + (0x6400 - LEAST)).to(tl.int16).to(tl.float16, bitcast=True) - (1024 - LEAST)


@triton.jit
def _limbs(scaled: tl.tensor, base: tl.tensor, digit: tl.tensor) -> tl.tensor:
    """One digit of (rows, columns) values, as (rows, 4 * columns) limbs, lowest first. The highest has the sign."""
    for _ in range(digit):
        scaled = next_digit(scaled, base)[1]
    whole = scaled.to(tl.int64)
    low, high = whole.to(tl.int32), (whole >> 2 * LIMB_BITS).to(tl.int32)
    even = tl.join(_as_half(low & LIMB_MASK, 0), _as_half(high & LIMB_MASK, 0))
    odd = tl.join(_as_half(low >> LIMB_BITS & LIMB_MASK, 0), _as_half(high >> LIMB_BITS, -512))
    return tl.reshape(tl.join(even, odd), [scaled.shape[0], 4 * scaled.shape[1]])


@triton.jit
def _add_limb_sums(cells: tl.tensor, limb_sums: tl.tensor, inside: tl.tensor) -> None:
    by_limb = tl.reshape(limb_sums, [cells.shape[0], cells.shape[1], 4]).to(tl.int32).to(tl.int64)
    total = tl.sum(by_limb << (tl.arange(0, 4) * LIMB_BITS).to(tl.int64)[None, None, :], 2)
    tl.atomic_add(cells, total, inside & (total != 0), sem="relaxed")


@triton.jit(do_not_specialize=["n_replicas", "n_digits", "n_clusters", "count", "part"])
def multiply_one_hot(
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
    moves: tl.tensor,
    count: int,
    part: int,
    D: tl.constexpr,
    LINES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """One digit of COLUMNS columns of `part` rows or moves, ROWS at a time. A move has a 1 and a -1 in its column."""
    STRIPS: tl.constexpr = (D + COLUMNS - 1) // COLUMNS
    program = tl.program_id(0)
    digit, first = program % n_digits, program // n_digits % STRIPS * COLUMNS
    start = (program // n_digits // STRIPS).to(tl.int64) * part
    stop = tl.minimum(start + part, count)
    if moves is not None:
        stop = tl.minimum(stop, tl.load(moves + count))
    base, lines, columns = tl.load(fixed_point), tl.arange(0, LINES)[:, None], first + tl.arange(0, COLUMNS)
    value_sums = tl.zeros([LINES, 4 * COLUMNS], tl.float32)
    weight_sums = tl.zeros([LINES, 16], tl.float32)  # no product is narrower
    for at in range(start, stop, ROWS):
        entries = at + tl.arange(0, ROWS)
        positions = tl.minimum(entries, stop - 1)
        if moves is None:
            one_hot = (lines == tl.load(labels + positions)[None, :]).to(tl.float16)
        else:
            positions, new, old = decode_moves(tl.load(moves + positions))
            one_hot = (lines == new.to(tl.int32)[None, :]).to(tl.float16)
            one_hot -= (lines == old.to(tl.int32)[None, :]).to(tl.float16)
        sources = source_rows(index, positions)
        share = row_weights(weights, sources, entries < stop)[:, None] * tl.load(fixed_point + 2)
        rows = load_values(values, inverse_norms, sources[:, None], columns[None, :], D, tl.float64)
        scaled = scaled_values(rows, columns, fixed_point, D) * share
        value_sums = tl.dot(one_hot, _limbs(scaled, base, digit), value_sums)
        if D % COLUMNS == 0:
            weight_sums = tl.dot(one_hot, _limbs(tl.broadcast_to(base * share, [ROWS, 4]), base, digit), weight_sums)

    replica = replica_of(sums, fixed_point, n_replicas, n_digits, n_clusters, D)[0]
    by_cluster = replica + (digit * n_clusters + lines) * (D + 1)
    _add_limb_sums(by_cluster + columns[None, :], value_sums, (lines < n_clusters) & (columns[None, :] <= D))
    if D % COLUMNS == 0:
        spare = first + tl.arange(0, 4)[None, :]
        _add_limb_sums(by_cluster + D + spare, weight_sums, (lines < n_clusters) & (spare == 0))
