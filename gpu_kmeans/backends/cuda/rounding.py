"""What a score from the tensor cores proves about the true distances. See docs/contributing/exactness.md.

`rounding` is a tuple: the lengths of the rows as they were multiplied, how far rounding moved them, how far it moved
a centre for each unit of its length, the relative error of a sum, and how far subnormal numbers move a vector.
"""

import triton
import triton.language as tl

from gpu_kmeans.backends.cuda.work_lists import CENTER_ERROR, LONGEST, read_float

# A vector this long may not fit float16. Its row, or any row that could be near it, is settled directly.
LIMIT = tl.constexpr(2.0**15)
# These outweigh the few float32 roundings in a bound itself.
UP, DOWN = tl.constexpr(1 + 2.0**-20), tl.constexpr(1 - 2.0**-20)


@triton.jit
def subnormal_error(D: tl.constexpr) -> tl.tensor:
    return tl.sqrt(tl.full([], D, tl.float32)) * 2.0**-25


@triton.jit
def rounding_of(
    counters: tl.tensor, norms: tl.tensor, errors: tl.tensor, D: tl.constexpr, COLUMNS: tl.constexpr, FINE: tl.constexpr
) -> tl.tuple:
    floor = subnormal_error(D)
    if FINE:
        rounding = norms, 2.0**-21 * norms + floor, 2.0**-21, (1.3 * COLUMNS + D / COLUMNS + 40) * 2.0**-23, floor
    else:
        relative = 1.01 * read_float(counters, CENTER_ERROR) + 2.0**-23
        rounding = norms, 1.01 * errors + 2.0**-23 * norms, relative, (1.3 * D + 40) * 2.0**-23, floor
    return rounding


@triton.jit
def _wobble(rounding: tl.tuple) -> tl.tensor:
    norms, errors, relative, _, floor = rounding
    return errors + relative * norms + 4 * floor


@triton.jit
def farthest(scores: tl.tensor, rounding: tl.tuple) -> tl.tensor:
    """A centre with this score is at most so far from the row."""
    norms, _, relative, summing, _ = rounding
    squares = tl.maximum(norms * norms * (1 + 5 * summing) - 2 * scores, 0.0) * (1 + 6 * summing)
    return (tl.sqrt(squares) * (1 + relative) + _wobble(rounding)) * UP


@triton.jit
def closest(scores: tl.tensor, rounding: tl.tuple) -> tl.tensor:
    """A centre with no higher score, or one too long to have a score, is at least so far from the row."""
    norms, _, relative, summing, _ = rounding
    squares = tl.maximum(norms * norms * (1 - 5 * summing) - 2 * scores, 0.0) * (1 - 5 * summing)
    return tl.minimum(tl.sqrt(squares) * (1 - relative) * DOWN - _wobble(rounding), 0.99 * LIMIT - norms)


@triton.jit
def score_slack(counters: tl.tensor, upper: tl.tensor, rounding: tl.tuple) -> tl.tensor:
    """How far the nearest centre's score can be below that of a centre within `upper` of the row."""
    norms, errors, relative, summing, floor = rounding
    gap = 1.01 * (upper + _wobble(rounding))
    reach = tl.minimum(read_float(counters, LONGEST) + floor, norms + gap)
    error = errors * tl.minimum(gap, reach) + (relative * reach + 2 * floor) * gap
    error += summing * reach * (norms + 0.5 * reach) + 2.0**-10 * floor * (norms + reach)
    return tl.where(tl.maximum(norms, reach) < 0.99 * LIMIT, 2.02 * error, float("inf"))
