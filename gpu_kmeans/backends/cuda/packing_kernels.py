"""The float16 copies of rows and centres, and the bound on the error of scores made from them.

docs/exactness.md derives the bound.
"""

import triton
import triton.language as tl

from gpu_kmeans.backends.cuda.rows import load_values, locate, source_rows

# A vector this long may not fit float16. Its row, or any row that could be near it, is settled directly.
LIMIT = tl.constexpr(2.0**15)
NEVER = tl.constexpr(-1e30)  # the score of such a centre, and of a padding slot

# Each segment's int32 slate, cleared before an assignment. The first three are maxima of float32 bit patterns.
LONGEST, SHORTEST, CENTER_ERROR = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
DOUBTFUL, UNSETTLED = tl.constexpr(3), tl.constexpr(4)
SLATE = tl.constexpr(8)
REVERSE = tl.constexpr(0x7FFFFFFF)  # flipping these bits turns a minimum into a maximum


@triton.jit
def split(framed: tl.tensor) -> tl.tuple:
    """A float32 tile as its float16 rounding and the exact remainder. Clipping keeps NaN out of the products."""
    clipped = tl.minimum(tl.maximum(framed, -LIMIT), LIMIT)
    high = clipped.to(tl.float16)
    return high, clipped - high.to(tl.float32)


@triton.jit
def load_framed(
    values: tl.tensor,
    inverse_norms: tl.tensor,
    sources: tl.tensor,
    origin: tl.tensor,
    scale: tl.tensor,
    columns: tl.tensor,
    D: tl.constexpr,
    TYPE: tl.constexpr,
) -> tl.tensor:
    rows = load_values(values, inverse_norms, sources[:, None], columns, D, TYPE)
    return ((rows - tl.load(origin + columns, columns < D, 0).to(TYPE)) * scale.to(TYPE)).to(tl.float32)


@triton.jit
def pack_rows(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    spans: tl.tensor,
    origin: tl.tensor,
    scales: tl.tensor,
    packed: tl.tensor,
    norms: tl.tensor,
    errors: tl.tensor,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TYPE: tl.constexpr,
) -> None:
    """ROWS rows in the frame as float16, WIDTH wide, with each one's length and the length of its rounding error."""
    start, stop, segment = locate(spans, tl.program_id(0), ROWS)
    if start < stop:
        positions = start + tl.arange(0, ROWS)
        sources = source_rows(index, tl.minimum(positions, stop - 1))
        scale = tl.load(scales + segment)
        squares = tl.zeros([ROWS], tl.float32)
        lost = tl.zeros([ROWS], tl.float32)
        for first in range(0, WIDTH, COLUMNS):
            columns = first + tl.arange(0, COLUMNS)[None, :]
            framed = load_framed(values, inverse_norms, sources, origin + segment * D, scale, columns, D, TYPE)
            high, low = split(framed)
            if packed is not None:
                tl.store(
                    packed + positions[:, None] * WIDTH + columns, high, (positions[:, None] < stop) & (columns < WIDTH)
                )
            squares += tl.sum(framed * framed, 1)
            lost += tl.sum(low * low, 1)
        tl.store(norms + positions, tl.sqrt(squares), positions < stop)
        tl.store(errors + positions, tl.sqrt(lost), positions < stop)


@triton.jit
def _subnormal_error(D: tl.constexpr) -> tl.tensor:
    """The most that rounding to float16's subnormal numbers moves a vector."""
    return tl.sqrt(tl.full([], D, tl.float32)) * 2.0**-25


@triton.jit(do_not_specialize=["k", "slots"])
def pack_centers(
    centers: tl.tensor,
    origin: tl.tensor,
    scales: tl.tensor,
    highs: tl.tensor,
    lows: tl.tensor,
    biases: tl.tensor,
    slates: tl.tensor,
    k: int,
    slots: int,
    D: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """ROWS of a segment's `slots` as two float16 parts and the bias -|c|^2 / 2; their extremes go on the slate."""
    base = tl.program_id(0).to(tl.int64) * ROWS
    segment = base // slots
    slot = base + tl.arange(0, ROWS)
    real = slot % slots < k
    sources = segment * k + tl.minimum(slot % slots, k - 1)
    scale = tl.load(scales + segment)
    squares = tl.zeros([ROWS], tl.float64)
    lost = tl.zeros([ROWS], tl.float32)
    for first in range(0, PADDED, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)[None, :]
        framed = load_framed(centers, None, sources, origin + segment * D, scale, columns, D, tl.float64)
        high, low = split(framed)
        tl.store(highs + slot[:, None] * PADDED + columns, high)
        tl.store(lows + slot[:, None] * PADDED + columns, low.to(tl.float16))
        squares += tl.sum(framed.to(tl.float64) * framed.to(tl.float64), 1)
        lost += tl.sum(low * low, 1)
    norms = tl.sqrt(squares.to(tl.float32))
    tame = norms < LIMIT
    tl.store(biases + slot, tl.where(real & tame, -0.5 * squares.to(tl.float32), NEVER))
    excess = tl.maximum(tl.sqrt(lost) - _subnormal_error(D), 0.0)
    relative = tl.where(tame & (excess > 0), excess / tl.maximum(norms, 2.0**-60), 0.0)
    slate = slates + segment * SLATE
    tl.atomic_max(slate + LONGEST, tl.max(norms, 0).to(tl.int32, bitcast=True), sem="relaxed")
    tl.atomic_max(slate + SHORTEST, tl.min(norms, 0).to(tl.int32, bitcast=True) ^ REVERSE, sem="relaxed")
    tl.atomic_max(slate + CENTER_ERROR, tl.max(relative, 0).to(tl.int32, bitcast=True), sem="relaxed")


@triton.jit
def score_slack(slate: tl.tensor, norms: tl.tensor, errors: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """How far below a row's best score its nearest centre's score can be. No `errors` means split operands."""
    floor = _subnormal_error(D)
    longest = tl.load(slate + LONGEST).to(tl.float32, bitcast=True)
    shortest = (tl.load(slate + SHORTEST) ^ REVERSE).to(tl.float32, bitcast=True)
    reach = tl.minimum(longest, 2 * norms + shortest) + 8 * floor
    error = (1.3 * D + 40) * 2.0**-23 * reach * (norms + 0.5 * reach) + floor * (norms + reach)
    if errors is not None:
        error += reach * (errors + (norms + errors) * tl.load(slate + CENTER_ERROR).to(tl.float32, bitcast=True))
    return tl.where(tl.maximum(norms, reach) < 0.99 * LIMIT, 2.02 * error, float("inf"))
