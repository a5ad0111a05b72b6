"""Scores `x.c - |c|^2 / 2` on the tensor cores, and the highest few of each row.

Tiles are (ROWS rows, SLOTS centres), multiplied COLUMNS columns at a time; rows of up to COLUMNS columns are loaded
only once. `rows` is (sources, origin, scale), and `packed_centers` a segment's (highs, lows, biases).
With no `lows` there is one float16 product, and with them three, which give about 22 bits.
"""

import triton
import triton.language as tl

from gpu_kmeans.backends.cuda.packing_kernels import load_shifted, split


@triton.jit
def operands(
    values: tl.tensor,
    inverse_norms: tl.tensor,
    rows: tl.tuple,
    first: tl.tensor,
    D: tl.constexpr,
    COLUMNS: tl.constexpr,
    TYPE: tl.constexpr,
) -> tl.tuple:
    """A tile of rows in two float16 parts. `values` is the packed copy if TYPE is float16, and has only the first."""
    columns = first + tl.arange(0, COLUMNS)[None, :]
    if TYPE.is_fp32() or TYPE.is_fp64():
        high, rest = split(load_shifted(values, inverse_norms, rows[0], rows[1], rows[2], columns, D, TYPE))
        low = rest.to(tl.float16)
    else:
        if D % COLUMNS == 0:
            high = tl.load(values + rows[0][:, None] * D + columns)
        else:
            high = tl.load(values + rows[0][:, None] * D + columns, columns < D, 0)
        low = high
    return high, low


@triton.jit
def centers_from(
    highs: tl.tensor, lows: tl.tensor, biases: tl.tensor, first: tl.tensor, D: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tuple:
    """The packed centres from slot `first` on."""
    PADDED: tl.constexpr = (D + COLUMNS - 1) // COLUMNS * COLUMNS
    return highs + first * PADDED, lows + first * PADDED, biases + first


@triton.jit
def tile_scores(
    values: tl.tensor,
    inverse_norms: tl.tensor,
    rows: tl.tuple,
    held: tl.tuple,
    packed_centers: tl.tuple,
    tile: tl.tensor,
    D: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TYPE: tl.constexpr,
    FINE: tl.constexpr,
) -> tl.tensor:
    """The scores of the slots from `tile` on.

    FINE sums each COLUMNS columns on their own, small products first, so the tensor cores' truncation does not grow
    with the width of the rows.
    """
    PADDED: tl.constexpr = (D + COLUMNS - 1) // COLUMNS * COLUMNS
    highs, lows, biases = centers_from(*packed_centers, tl.cast(tile, tl.int64), D, COLUMNS)
    lanes = tl.arange(0, SLOTS)
    scores = tl.zeros([rows[0].shape[0], SLOTS], tl.float32)
    for first in range(0, PADDED, COLUMNS):
        if PADDED == COLUMNS:
            high, low = held
        else:
            high, low = operands(values, inverse_norms, rows, first, D, COLUMNS, TYPE)
        cells = lanes[:, None] * PADDED + first + tl.arange(0, COLUMNS)[None, :]
        center = tl.trans(tl.load(highs + cells))
        if FINE:
            scores += tl.dot(high, center, tl.dot(low, center, tl.dot(high, tl.trans(tl.load(lows + cells)))))
        else:
            scores = tl.dot(high, center, scores)
    return scores + tl.load(biases + lanes)[None, :]


@triton.jit
def _next_key(keys: tl.tensor, key: tl.tensor) -> tl.tensor:
    """Each row's least key above `key`. The others wrap around."""
    skip = key ^ 0xFFFFFFFF
    return tl.min(keys + skip[:, None], 1) - skip


@triton.jit
def _score_of(key: tl.tensor, best: tl.tensor, SLOTS: tl.constexpr) -> tl.tensor:
    return best - (key - key % SLOTS).to(tl.float32, bitcast=True)


@triton.jit
def best_three(
    values: tl.tensor,
    inverse_norms: tl.tensor,
    rows: tl.tuple,
    packed_centers: tl.tuple,
    k: tl.tensor,
    D: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TYPE: tl.constexpr,
    FINE: tl.constexpr,
    ONE_TILE: tl.constexpr,
) -> tl.tuple:
    """For each row `slot` and `rival`, which name its best two tiles and best two lanes, and three scores.

    `best` is the score of `slot`, unless `second` equals it. No other slot scores above `second`, and none above
    `third` but the four where those tiles and lanes cross. Maxima by tile and by lane find all this with two
    operations a score and no index.
    """
    held = operands(values, inverse_norms, rows, 0, D, COLUMNS, TYPE)
    best = tl.full(rows[0].shape, -float("inf"), tl.float32)
    second, third = best, best
    best_tile = tl.zeros(rows[0].shape, tl.int32)
    second_tile = best_tile
    if ONE_TILE:
        by_lane = tile_scores(values, inverse_norms, rows, held, packed_centers, 0, D, SLOTS, COLUMNS, TYPE, FINE)
        best = tl.max(by_lane, 1)
    else:
        by_lane = tl.full([rows[0].shape[0], SLOTS], -float("inf"), tl.float32)
        for tile in range(0, k, SLOTS):
            scores = tile_scores(values, inverse_norms, rows, held, packed_centers, tile, D, SLOTS, COLUMNS, TYPE, FINE)
            by_lane = tl.maximum(by_lane, scores)
            top = tl.max(scores, 1)
            second_tile = tl.where(top > best, best_tile, tl.where(top > second, tile, second_tile))
            best_tile = tl.where(top > best, tile, best_tile)
            third = tl.maximum(third, tl.minimum(second, top))
            second = tl.maximum(second, tl.minimum(best, top))
            best = tl.maximum(best, top)

    # A key is a lane's shortfall with the lane in its last bits, which rounds the shortfall down: the safe way.
    shortfalls = (best[:, None] - by_lane).to(tl.uint32, bitcast=True)
    keys = shortfalls & (2**32 - SLOTS) | tl.arange(0, SLOTS).to(tl.uint32)[None, :]
    best_key = tl.min(keys, 1)
    second_key = _next_key(keys, best_key)
    second = tl.maximum(second, _score_of(second_key, best, SLOTS))
    # With one tile, tier 2 costs less on the few near ties than tier 1's search for a third would on all.
    third_key = second_key if ONE_TILE and not FINE else _next_key(keys, second_key)
    third = tl.maximum(third, _score_of(third_key, best, SLOTS))
    slot, rival = best_tile + (best_key % SLOTS).to(tl.int32), second_tile + (second_key % SLOTS).to(tl.int32)
    return slot, rival, best, second, third


@triton.jit
def merge_best_three(ours: tl.tuple, theirs: tl.tuple) -> tl.tuple:
    """`best_three` of two sets of slots, from that of each. The order of the two does not change what it promises."""
    swaps = theirs[2] > ours[2]
    slot, other_slot = tl.where(swaps, theirs[0], ours[0]), tl.where(swaps, ours[0], theirs[0])
    rival = tl.where(swaps, theirs[1], ours[1])
    best, other_best = tl.maximum(ours[2], theirs[2]), tl.minimum(ours[2], theirs[2])
    second, other_second = tl.where(swaps, theirs[3], ours[3]), tl.where(swaps, ours[3], theirs[3])
    third = tl.where(swaps, theirs[4], ours[4])
    # If the other set's best comes second, its slot is the rival, and the two sets' seconds cover all the rest.
    displaces = other_best > second
    third = tl.where(displaces, tl.maximum(second, other_second), tl.maximum(third, other_best))
    return slot, tl.where(displaces, other_slot, rival), best, tl.maximum(second, other_best), third
