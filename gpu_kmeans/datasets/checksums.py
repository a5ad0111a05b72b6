"""Checksums of arrays, worked out where the arrays are. They tell mistakes apart, and are no defence against malice."""

import hashlib
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from gpu_kmeans.backends.block import Array

PIECE_BYTES = 1 << 20


def piece_rows(rows: Any) -> int:
    """How many rows of an array or a row source share a checksum. It depends on their shape and type alone."""
    return max(1, PIECE_BYTES // (int(np.prod(rows.shape[1:])) * rows.dtype.itemsize))


def checksums(xp: Any, pieces: Iterable[Array]) -> np.ndarray:
    """For each piece, the sum of its 32-bit words times odd 64-bit keys, modulo 2**64.

    A change to one word always shows. Any other, such as two rows swapped, is missed once in 2**32 at worst.
    """
    keys, sums = xp.asarray(_keys()), []
    for piece in pieces:
        raw = xp.ascontiguousarray(piece).reshape(-1).view(np.uint8)
        if len(raw) % 4:
            raw = xp.concatenate([raw, xp.zeros(-len(raw) % 4, np.uint8)])
        words = raw.view(np.uint32)
        for start in range(0, len(words), len(keys)):  # more than once only for a very long row
            part = words[start : start + len(keys)]
            sums.append(np.einsum("i,i", part, keys[: len(part)]) if xp is np else (part * keys[: len(part)]).sum())
    return np.array(sums, np.uint64) if xp is np or not sums else xp.stack(sums).get()


def array_checksums(xp: Any, array: Array) -> np.ndarray:
    step = piece_rows(array)
    return checksums(xp, (array[start : start + step] for start in range(0, len(array), step)))


def digest(xp: Any, *arrays: Array) -> str:
    """A short name for the contents of the arrays."""
    whole = hashlib.sha256()
    for array in arrays:
        whole.update(array_checksums(xp, array.reshape(-1)).astype("<u8").tobytes())
    return whole.hexdigest()[:16]


@cache
def _keys() -> np.ndarray:
    # From a standard hash, because NumPy's random streams may change and checkpoints outlive releases.
    return np.frombuffer(hashlib.shake_128(b"gpu-kmeans").digest(2 * PIECE_BYTES), "<u8") | np.uint64(1)
