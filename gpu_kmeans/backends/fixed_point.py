"""Sums that do not depend on order: each value is cut into integer digits on one fixed-point scale."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpu_kmeans.backends.block import Array, Block

MAX_DIGIT_BITS = 38
MAX_DEPTH_BITS = 900  # keeps the lowest digit's place value a normal float64
GUARD_BITS = 6


class Magnitudes(NamedTuple):
    """The least and greatest absolute value that is not zero; both are 0 when all values are."""

    smallest: float
    largest: float

    @classmethod
    def over(cls, parts: np.ndarray) -> "Magnitudes":
        """From the (smallest, largest) of each part, where a part of only zeros has an infinite smallest."""
        largest = float(parts[:, 1].max())
        return cls(min(float(parts[:, 0].min()), largest), largest)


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

    def digits(self, xp: Any, scaled: Array) -> Iterator[Array]:
        """The int64 digits of float64 values in units of the first digit, highest first. Overwrites `scaled`."""
        for _ in range(self.n_digits - 1):
            digit = xp.trunc(scaled)
            yield digit.astype(np.int64)
            scaled -= digit
            scaled *= 2.0**self.bits
        yield scaled.astype(np.int64)

    def means(self, block: Block, sums: Array) -> tuple[Array, Array]:
        """The (clusters, features) means, zeros for an empty cluster, and the (clusters,) weights."""
        weights = sums[0, :, -1] * 2.0**-self.bits
        for digit in range(1, self.n_digits):
            weights += sums[digit, :, -1] * 2.0 ** (-self.bits * (digit + 1))
        divisor = (weights + (weights == 0))[:, None]
        means = sums[0, :, :-1] / divisor
        for digit in range(1, self.n_digits):
            means += sums[digit, :, :-1] / (divisor * 2.0 ** (self.bits * digit))
        means /= self.value_scale
        return means, weights / self.weight_scale
