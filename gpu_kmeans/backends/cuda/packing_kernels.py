"""The float16 copies of rows and centres, and how far each is from its original."""

import triton
import triton.language as tl

from gpu_kmeans.backends.cuda.rounding import LIMIT, UP, subnormal_error
from gpu_kmeans.backends.cuda.rows import load_values, locate, source_rows
from gpu_kmeans.backends.cuda.work_lists import CENTER_ERROR, LONGEST, LONGEST_DRIFT, N_COUNTERS, raise_float

NEVER = tl.constexpr(-1e30)  # the score of a centre too long for float16, and of a padding slot


@triton.jit
def split(with_shift_scale: tl.tensor) -> tl.tuple:
    """A float32 tile as its float16 rounding and the exact remainder. Clipping keeps NaN out of the products."""
    clipped = tl.minimum(tl.maximum(with_shift_scale, -LIMIT), LIMIT)
    high = clipped.to(tl.float16)
    return high, clipped - high.to(tl.float32)


@triton.jit
def load_shifted(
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
def measure_rows(
    values: tl.tensor,
    inverse_norms: tl.tensor,
    rows: tl.tuple,
    copies: tl.tensor,
    real: tl.tensor,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    TYPE: tl.constexpr,
    FINE: tl.constexpr,
) -> tl.tuple:
    """The lengths of `rows` = (sources, origin, scale) as float16, or unrounded if FINE, and of their rounding errors.

    With `copies`, the `real` rows are also stored there, WIDTH wide.
    """
    squares = tl.zeros([rows[0].shape[0], COLUMNS], tl.float32)
    lost = squares
    for first in range(0, WIDTH, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)[None, :]
        high, rest = split(load_shifted(values, inverse_norms, rows[0], rows[1], rows[2], columns, D, TYPE))
        if copies is not None:
            tl.store(copies[:, None] + columns, high, real[:, None] & (columns < WIDTH))
        kept = high.to(tl.float32) + rest if FINE else high.to(tl.float32)
        squares = tl.fma(kept, kept, squares)
        lost = tl.fma(rest, rest, lost)
    return tl.sqrt(tl.sum(squares, 1)), tl.sqrt(tl.sum(lost, 1))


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
    """ROWS shifted rows as float16, with each one's length and, rounded up to float16, its rounding error's."""
    start, stop, segment = locate(spans, tl.program_id(0), ROWS)
    if start < stop:
        positions = start + tl.arange(0, ROWS)
        real = positions < stop
        rows = (source_rows(index, tl.minimum(positions, stop - 1)), origin + segment * D, tl.load(scales + segment))
        copies = packed + positions * WIDTH
        norm, error = measure_rows(values, inverse_norms, rows, copies, real, D, WIDTH, COLUMNS, TYPE, False)
        tl.store(norms + positions, norm, real)
        tl.store(errors + positions, (error * 1.001 + 2.0**-24).to(tl.float16), real)


@triton.jit
def slots_of(slots: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """In a kernel on centres, this program's segment and ROWS of that segment's `slots`."""
    base = tl.program_id(0).to(tl.int64) * ROWS
    return base // slots, (base % slots).to(tl.int32) + tl.arange(0, ROWS)


@triton.jit(do_not_specialize=["k", "slots"])
def pack_centers(
    origin: tl.tensor,
    scales: tl.tensor,
    active: tl.tensor,
    prices: tl.tensor,
    highs: tl.tensor,
    lows: tl.tensor,
    biases: tl.tensor,
    fine_biases: tl.tensor,
    all_counters: tl.tensor,
    previous: tl.tensor,
    drifts: tl.tensor,
    k: int,
    slots: int,
    centers: tl.tensor,
    D: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """ROWS of a segment's `slots` as two float16 parts, with the bias -|c|^2 / 2 of the first part and of both.

    With `previous`, also how far each centre is from its entry there, which it then replaces. A price counts
    as the square of one more coordinate, which is 0 in every row and is not rounded.
    """
    segment, center = slots_of(slots, ROWS)
    if tl.load(active + segment) != 0:
        slot, real, sources = segment * slots + center, center < k, segment * k + tl.minimum(center, k - 1)
        scale = tl.load(scales + segment)
        squares = tl.zeros([ROWS, COLUMNS], tl.float64)
        fine_squares, moves = squares, squares
        lost = tl.zeros([ROWS, COLUMNS], tl.float32)
        for first in range(0, PADDED, COLUMNS):
            columns = first + tl.arange(0, COLUMNS)[None, :]
            high, rest = split(
                load_shifted(centers, None, sources, origin + segment * D, scale, columns, D, tl.float64)
            )
            low = rest.to(tl.float16)
            tl.store(highs + slot[:, None] * PADDED + columns, high)
            tl.store(lows + slot[:, None] * PADDED + columns, low)
            coarse = high.to(tl.float32).to(tl.float64)
            fine = coarse + low.to(tl.float32).to(tl.float64)
            squares += coarse * coarse
            fine_squares += fine * fine
            lost += rest * rest
            if previous is not None:
                cells, inside = sources[:, None] * D + columns, real[:, None] & (columns < D)
                now = tl.load(centers + cells, inside, 0)
                move = (now - tl.load(previous + cells, inside, 0)) * scale
                moves += move * move
                tl.debug_barrier()  # every thread has read what is overwritten
                tl.store(previous + cells, now, inside)
        price = 0.0 if prices is None else tl.load(prices + sources) * scale * scale
        square = (tl.sum(squares, 1) + price).to(tl.float32)
        fine_square = (tl.sum(fine_squares, 1) + price).to(tl.float32)
        norms, scored = tl.sqrt(square), square < LIMIT * LIMIT
        tl.store(biases + slot, tl.where(real & scored, -0.5 * square, NEVER))
        tl.store(fine_biases + slot, tl.where(real & scored, -0.5 * fine_square, NEVER))
        excess = tl.maximum(tl.sqrt(tl.sum(lost, 1)) - subnormal_error(D), 0.0)
        counters = all_counters + segment * N_COUNTERS
        raise_float(counters, LONGEST, norms)
        raise_float(counters, CENTER_ERROR, tl.where(scored & (norms > 0), excess / tl.maximum(norms, 2.0**-60), 0.0))
        if previous is not None:
            drift = tl.sqrt(tl.sum(moves, 1)).to(tl.float32) * UP
            tl.store(drifts + sources, drift, real)
            raise_float(counters, LONGEST_DRIFT, drift)


@triton.jit(do_not_specialize=["k"])
def hide_twins(
    active: tl.tensor,
    biases: tl.tensor,
    fine_biases: tl.tensor,
    previous: tl.tensor,
    k: int,
    slots: int,
    centers: tl.tensor,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Take the score from those of ROWS centres that equal an earlier one, and so would lose every tie.

    Each is compared with the last earlier centre of the same bias. Other programs change biases meanwhile, which
    only changes which one that is. No bound will cover a hidden centre, so its next drift is made infinite.
    """
    segment, center = slots_of(slots, ROWS)
    if tl.load(active + segment) != 0:
        first_slot, own = segment * slots, segment * k + tl.minimum(center, k - 1)
        bias = tl.load(fine_biases + first_slot + center)
        matches = tl.full([ROWS, 128], -1, tl.int32)
        for first in range(0, tl.max(center, 0), 128):
            others = first + tl.arange(0, 128)[None, :]
            theirs = tl.load(fine_biases + first_slot + others, others < k, 1)
            matches = tl.where((theirs == bias[:, None]) & (others < center[:, None]), others, matches)
        match = tl.max(matches, 1)
        differs = tl.zeros([ROWS, COLUMNS], tl.int32)
        for first in range(0, D, COLUMNS):
            columns = first + tl.arange(0, COLUMNS)[None, :]
            earlier = tl.load(centers + (segment * k + tl.maximum(match, 0))[:, None] * D + columns, columns < D, 0)
            differs |= (earlier != tl.load(centers + own[:, None] * D + columns, columns < D, 0)).to(tl.int32)
        twin = (center < k) & (match >= 0) & (tl.max(differs, 1) == 0)
        tl.debug_barrier()  # every thread has read its bias
        tl.store(biases + first_slot + center, NEVER, twin)
        tl.store(fine_biases + first_slot + center, NEVER, twin)
        if previous is not None:
            tl.store(previous + own * D, float("inf"), twin)
