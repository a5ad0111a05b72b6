"""A tensor in a safetensors file as a shard.

The file is a JSON header and then raw values. The safetensors library takes only a local name, maps the file, and
gives NumPy no bfloat16, so the values are read as those of a `.npy` file are.
"""

from __future__ import annotations

import json
import math
import operator
from io import BufferedReader

import numpy as np

from gpu_kmeans.tables.array_names import choose_array
from gpu_kmeans.tables.shards.raw import Layout, RawShard

_LENGTH_BYTES = 8
_MOST_HEADER_BYTES = 100_000_000  # as in the format's specification
_TYPES = {
    "BOOL": "?",
    "BF16": "<u2",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
}


class SafetensorsShard(RawShard):
    def _read_header(self) -> tuple[tuple[int, int], np.dtype]:
        shape, dtype = super()._read_header()
        return shape, np.dtype(np.float32) if self._is_bfloat16 else dtype

    def _read_layout(self, file: BufferedReader, size: int) -> Layout:
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        if length > min(size, _MOST_HEADER_BYTES):
            raise ValueError("it is damaged, or not a safetensors file")
        try:
            tensors = {name: about for name, about in json.loads(file.read(length)).items() if name != "__metadata__"}
            shapes = {name: tuple(map(operator.index, about["shape"])) for name, about in tensors.items()}
            spans = {name: range(*about["data_offsets"]) for name, about in tensors.items()}
            kinds = {name: str(about["dtype"]) for name, about in tensors.items()}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"it is damaged, or not a safetensors file ({error})") from None
        name = choose_array(shapes, self.name)
        if kinds[name] not in _TYPES:
            raise ValueError(f"it holds {kinds[name]} values, which are not read: save them as float16 or float32")
        dtype, self._is_bfloat16 = np.dtype(_TYPES[kinds[name]]), kinds[name] == "BF16"
        if spans[name].start < 0 or len(spans[name]) != math.prod(shapes[name]) * dtype.itemsize:
            raise ValueError(f"it is damaged: the shape of {name!r} does not go with its bytes")
        return Layout(shapes[name], dtype, _LENGTH_BYTES + length + spans[name].start, size)

    def _decode(self, stored: np.ndarray) -> np.ndarray:
        # A bfloat16 is the upper half of a float32.
        return np.left_shift(stored, 16, dtype=np.uint32).view(np.float32) if self._is_bfloat16 else stored
