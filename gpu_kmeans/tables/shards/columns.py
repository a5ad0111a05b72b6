"""The columns that an estimator takes from Parquet or Arrow when it is given none. None is left out in silence."""

import warnings
from collections.abc import Sequence

import pyarrow as pa

from gpu_kmeans.files.errors import naming
from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.tables.arrow_table import ArrowTable
from gpu_kmeans.tables.identifiers import check_possible_labels, why_label
from gpu_kmeans.tables.shards.columnar import HEAD_ROWS, as_table, batches, read_footer
from gpu_kmeans.tables.table import some_names

_CURE = "list the columns to cluster with gpu_kmeans.open_shards(names, columns=[...])"


def estimator_columns(paths: Sequence[FilePath]) -> list[str] | None:
    """All columns of the same DataFrame, or its column of embeddings. None if no file has any rows."""
    for path in paths:
        with naming(path):
            for first_rows in batches(path, HEAD_ROWS):
                return _columns(as_table(first_rows), read_footer(path).schema)
    return None


def _columns(head: ArrowTable, schema: pa.Schema) -> list[str]:
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    fields = {name: field for name, field in zip(head.names, schema, strict=True) if field.name not in index}
    embeddings = [name for name in fields if head.column(name).width > 1]
    if embeddings:
        others = [name for name in fields if name != embeddings[0]]
        # Text and whole numbers beside embeddings name or describe them. Anything else may be data too.
        if len(embeddings) > 1 or any(pa.types.is_floating(fields[name].type) for name in others):
            raise ValueError(f"it has {some_names(others)} beside the vectors in {embeddings[0]!r}: {_CURE}")
        if others:
            message = (
                f"Only the vectors in {embeddings[0]!r} are used, without {some_names(others)}. To choose, {_CURE}."
            )
            warnings.warn(message, stacklevel=1)
        return embeddings
    for name, field in fields.items():
        column = head.column(name)
        if pa.types.is_boolean(field.type):
            continue
        if reason := column.remark or why_label(head, name):
            raise ValueError(f"column {name!r} may not hold measurements ({reason}): {_CURE}")
    try:
        check_possible_labels(head, list(fields))
    except ValueError as doubt:
        raise ValueError(f"{doubt}. For an estimator, {_CURE}") from None
    return list(fields)
