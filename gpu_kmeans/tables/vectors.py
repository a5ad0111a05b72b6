"""Columns with a vector in each cell: Arrow's lists and tensors, Spark's vectors, and lists written as text."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:nan|inf))"
_SEPARATOR = r"(?:\s*[,;|]\s*|\s+)"
# What Python, NumPy, PyTorch, JSON and PostgreSQL write around the numbers.
_WRAPPING = r",\s*(?:dtype|device|grad_fn)=.*|(?:np\.)?(?:array|tensor|DenseVector|float[0-9]+|int[0-9]+)\(|[][(){}]"
_LIST = re.compile(rf"{_NUMBER}(?:{_SEPARATOR}{_NUMBER})*,?")
_BRACKETED = re.compile(r"(?s)\s*(?:\[.*\]|\{.*\}|(?:array|tensor|DenseVector)\(\[.*\))\s*")
# As in [0,1; 0,2], whose commas may be decimal ones.
_TWO_SEPARATORS = re.compile(r"[0-9],[0-9]+(?:[;|]\s*|,?\s+)-?[0-9]+,[0-9]")
_SPARK_FIELDS = ["type", "size", "indices", "values"]
# Fewer whole numbers with no brackets are more likely a phone number or a list of codes.
_FEWEST_BARE_WHOLE_NUMBERS = 8


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType)


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def element_type(kind: pa.DataType) -> pa.DataType:
    """The type of the numbers in a vector of any nesting, or else the type itself."""
    if isinstance(kind, pa.BaseExtensionType) and is_list(kind.storage_type):
        return element_type(kind.storage_type)
    if _is_spark_vector(kind):
        return pa.float64()
    return element_type(kind.value_type) if is_list(kind) else kind


def is_vector(kind: pa.DataType) -> bool:
    element = element_type(kind)
    return element != kind and (is_numeric(element) or pa.types.is_boolean(element))


def float_type(kind: pa.DataType) -> np.dtype:
    """Narrow floats stay narrow, since embeddings are large."""
    kind = element_type(kind)
    return np.dtype(f"float{kind.bit_width}" if pa.types.is_floating(kind) else "float64")


def to_floats(cells: pa.Array) -> np.ndarray:
    if not pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64(), safe=False)
    return cells.to_numpy(zero_copy_only=False)


def vector_lengths(cells: pa.Array) -> np.ndarray:
    """How many numbers each cell of a vector column holds: 0 for a null."""
    if not _is_spark_vector(cells.type):
        return _flatten(cells)[0]
    _, sizes, _, values = cells.flatten()
    return np.maximum(sizes.fill_null(0).to_numpy(), _flatten(values)[0])  # A dense vector has no size.


def vector_matrix(cells: pa.Array, width: int) -> np.ndarray:
    """Vectors as rows of shape (n, width). One that is absent or has another length becomes a row of NaN."""
    whole = vector_lengths(cells) == width
    if not whole.all():
        rows = np.full((len(cells), width), np.nan, float_type(cells.type))
        rows[whole] = vector_matrix(cells.filter(whole), width)
        return rows
    if not _is_spark_vector(cells.type):
        return to_floats(_flatten(cells)[1]).reshape(-1, width)
    kinds, _, indices, values = cells.flatten()
    sparse, rows = kinds.to_numpy() == 0, np.zeros((len(cells), width))
    rows[~sparse] = vector_matrix(values.filter(~sparse), width)
    counts, columns = _flatten(indices.filter(sparse))
    rows[np.repeat(np.flatnonzero(sparse), counts), columns.to_numpy()] = to_floats(values.filter(sparse).flatten())
    return rows


def _is_spark_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == _SPARK_FIELDS


def _flatten(cells: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each cell's count of numbers at any depth, and all the numbers end to end."""
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    lengths, values = pc.list_value_length(cells).fill_null(0).to_numpy(), cells.flatten()
    if element_type(values.type) == values.type:
        return lengths, values
    inner, values = _flatten(values)
    ends = np.concatenate([[0], np.cumsum(inner)])[np.cumsum(lengths)]
    return np.diff(ends, prepend=0), values


def is_bracketed(cell: str) -> bool:
    return _BRACKETED.fullmatch(cell) is not None


def is_text_vector(cell: str) -> bool:
    """Whether a cell lists numbers, as `[0.1, 0.2]` and `0.1 0.2` do. An interval such as `(0, 5]` does not."""
    bare = re.sub(_WRAPPING, " ", cell).strip()
    if not _LIST.fullmatch(bare) or cell.count("[") != cell.count("]") or cell.count("(") != cell.count(")"):
        return False
    if "." not in cell and _TWO_SEPARATORS.search(cell):
        return False
    if is_bracketed(cell):
        return True
    count = len(re.findall(_NUMBER, bare))
    return "[" not in cell and (bare.count(".") > 1 or count >= _FEWEST_BARE_WHOLE_NUMBERS)


def parse_vectors(cells: pa.Array) -> pa.Array:
    """Text cells as lists of float64, with a null for each that is no list of numbers."""
    bare = pc.utf8_trim(pc.replace_substring_regex(cells, _WRAPPING, " "), ", \t\r\n")
    lists = pc.if_else(pc.match_substring_regex(bare, f"^{_LIST.pattern}$"), bare, None)
    for separator in ",;|":
        lists = pc.replace_substring(lists, separator, " ")
    return pc.ascii_split_whitespace(lists).cast(pa.list_(pa.float64()))
