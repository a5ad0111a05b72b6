"""The header of a `.npy` file."""

import tokenize
from typing import BinaryIO

import numpy as np

_HEADER_FAULTS = (SyntaxError, TypeError, tokenize.TokenError)


def read_npy_header(stream: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the values lie column by column, and their type."""
    formats = np.lib.format
    parse = formats.read_array_header_1_0 if formats.read_magic(stream) == (1, 0) else formats.read_array_header_2_0
    try:
        return parse(stream)
    except _HEADER_FAULTS as error:
        raise ValueError(f"its header cannot be read: {error}") from error
