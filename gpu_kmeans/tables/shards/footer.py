"""What is known of a Parquet or Arrow file before its rows are read."""

from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class Footer:
    """`group_rows` counts the rows of each row group or record batch. `row_bytes` is a mean row's size in memory."""

    schema: pa.Schema
    group_rows: list[int]
    row_bytes: int
