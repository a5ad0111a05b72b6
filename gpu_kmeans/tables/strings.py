"""Quick tests and edits of Arrow's strings, which work on the bytes of all cells at once."""

import numpy as np
import pyarrow as pa


def bytes_of(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The cells' text end to end, without a copy, and the edges of the cells in it."""
    _, offsets, text = cells.buffers()
    if not text or not len(cells):
        return np.empty(0, np.uint8), np.zeros(len(cells) + 1, np.int32)
    width = np.int64 if pa.types.is_large_string(cells.type) else np.int32
    edges: np.ndarray = np.frombuffer(offsets, width, cells.offset + len(cells) + 1)[cells.offset :]
    return np.frombuffer(text, np.uint8)[edges[0] : edges[-1]], edges - edges[0] if edges[0] else edges


def holds_any(cells: pa.Array, characters: bytes) -> bool:
    """Whether the text may hold one of these ASCII characters: one scan of its bytes, not one a cell."""
    content = bytes_of(cells)[0].tobytes()
    return any(character in content for character in characters)


def commas_to_points(cells: pa.Array) -> pa.Array:
    # Every cell keeps its length, so the offsets can be reused.
    validity, offsets, text = cells.buffers()
    codes = np.frombuffer(text, np.uint8)
    replaced = pa.py_buffer(codes + (codes == ord(",")).view(np.uint8) * (ord(".") - ord(",")))
    return pa.Array.from_buffers(cells.type, len(cells), [validity, offsets, replaced], offset=cells.offset)


def without_words(cells: pa.Array) -> pa.Array:
    """Nulls for the cells that are empty or begin as no number does, such as NA: one byte of each cell tells."""
    text, edges = bytes_of(cells)
    if not len(text):
        return pa.nulls(len(cells), cells.type)
    first = text.take(edges[:-1], mode="clip")
    unfit = (edges[1:] == edges[:-1]) | ((first > ord("9")) & (first <= ord("z")))
    if not unfit.any():
        return cells
    known = ~unfit & cells.is_valid().to_numpy(zero_copy_only=False) if cells.null_count else ~unfit
    buffers = np.packbits(known, bitorder="little"), edges, text
    return pa.Array.from_buffers(cells.type, len(cells), list(map(pa.py_buffer, buffers)))


def has_one_point_each(cells: pa.Array) -> bool:
    text, edges = bytes_of(cells)
    return np.count_nonzero(text == ord(".")) == np.count_nonzero(edges[1:] > edges[:-1])
