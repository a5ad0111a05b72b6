"""Sums that do not depend on order: each value is cut into integer digits on one fixed-point scale."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpu_kmeans.backends.block import Array, Block

MAX_DIGIT_BITS = 38
EXACT_ROWS = 1 << (53 - MAX_DIGIT_BITS)  # this many digits add up exactly in float64
MAX_DEPTH_BITS = 900  # keeps the lowest digit's place value a normal float64
GUARD_BITS = 6
# Only small values reach the lowest digits. Up to this share of them, they are quicker to add singly (Zen 5).
FEW_VALUES = 1 / 16


class Magnitudes(NamedTuple):
    """The least and greatest absolute value that is not zero; both are 0 when all values are."""

    smallest: float
    largest: float

    @classmethod
    def over(cls, parts: np.ndarray) -> "Magnitudes":
        """From the (smallest, largest) of each part, where a part of only zeros has an infinite smallest."""
        largest = float(parts[:, 1].max())
        return cls(min(float(parts[:, 0].min()), largest), largest)


class Tail(NamedTuple):
    """The digits from `place` on, as columns, of the values at the flat `cells` of some rows."""

    place: int
    cells: Array
    digits: Iterator[Array]


class FixedPointScale(NamedTuple):
    """The digits of `weight * row`, followed by those of the weight itself.

    Sums have shape (digits, clusters, features + 1) and type int64. Adding a row and taking it out again leaves no
    trace, so sums can follow the rows that move, even a row that is 1e30 times larger than the others.
    """

    n_digits: int
    bits: int
    value_scale: float  # brings every value under 2**bits
    weight_scale: float  # brings every weight under 1

    @classmethod
    def covering(cls, block: Block, values: Magnitudes, weights: Magnitudes | None) -> "FixedPointScale":
        # Float64 sums stay under 2**53 so that the mean of equal rows is that row to the last bit.
        capacity = 53 if block.precision == np.float64 else 62
        bits = min(MAX_DIGIT_BITS, capacity - int(block.sizes.max()).bit_length())
        top = max(math.frexp(values.largest)[1], -MAX_DEPTH_BITS)  # or the scale would overflow
        depth = top - math.frexp(values.smallest)[1] + np.finfo(block.precision).nmant + 1
        weight_top = 0
        if weights is not None:
            weight_top = math.frexp(weights.largest)[1]
            depth += weight_top - math.frexp(weights.smallest)[1]
        if weights is not None or block.spherical:
            depth += GUARD_BITS
        return cls(-(-min(depth, MAX_DEPTH_BITS) // bits), bits, 2.0 ** (bits - top), 2.0**-weight_top)

    def scaled(self, rows: Array, weights: Array | None) -> Array:
        """The weighted `rows` in units of the first digit."""
        # Cutting a float32 into digits is exact in float32, if scaling it loses nothing.
        if weights is None and 1 <= self.value_scale < 2.0**100:
            return rows * self.value_scale
        scaled = rows * np.float64(self.value_scale)
        if weights is not None:
            scaled *= (weights * self.weight_scale)[:, None]
        return scaled

    def weight_digits(self, block: Block, weights: Array | None, count: int) -> Iterable[Array]:
        """The digits of the last column. Those left out are zero."""
        if weights is None:
            return [block.xp.full((count, 1), 2**self.bits, np.int64)]
        return self.digits(block, (weights * self.weight_scale * 2.0**self.bits)[:, None])

    def digits(self, block: Block, scaled: Array, tails: list[Tail] | None = None) -> Iterator[Array]:
        """Whole numbers as floats, highest digit first. Uses `scaled` up.

        Given `tails`, it stops once few values have more digits, and leaves those there.
        """
        xp = block.xp
        for place in range(1, self.n_digits):
            digit = xp.trunc(scaled)
            yield digit
            if tails is not None and int(xp.count_nonzero(more := digit != scaled)) <= FEW_VALUES * digit.size:
                if len(cells := more.reshape(-1).nonzero()[0]):
                    rest = (scaled.take(cells) - digit.take(cells))[:, None] * 2.0**self.bits
                    tails.append(Tail(place, cells, self._replace(n_digits=self.n_digits - place).digits(block, rest)))
                return
            scaled -= digit
            scaled *= 2.0**self.bits
        yield xp.trunc(scaled, out=scaled)

    def means(self, block: Block, sums: Array) -> tuple[Array, Array]:
        """Each cluster's mean (zeros if it is empty) and weight."""
        weights = sums[0, :, -1] * 2.0**-self.bits
        for digit in range(1, self.n_digits):
            weights += sums[digit, :, -1] * 2.0 ** (-self.bits * (digit + 1))
        divisor = (weights + (weights == 0))[:, None]
        means = sums[0, :, :-1] / divisor
        for digit in range(1, self.n_digits):
            means += sums[digit, :, :-1] / (divisor * 2.0 ** (self.bits * digit))
        means /= self.value_scale
        return means, weights / self.weight_scale
