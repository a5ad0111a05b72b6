"""The states of a fit, to and from JSON and arrays. A file names no class: the reader says what it expects."""

from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.distributed.rows import PerRow
from gpu_kmeans.inputs.exchange import to_numpy
from gpu_kmeans.storage.archive import Archive

# Smaller arrays are not worth narrowing, and are joined to their like: each member of an archive takes time.
SMALL_ARRAY = 1 << 12


class Packer:
    """Turns states into JSON. Their arrays are gathered in `arrays`, each once and in the narrowest exact type."""

    def __init__(self) -> None:
        self._arrays: dict[str, np.ndarray] = {}
        self._small: dict[str, list[np.ndarray]] = {}
        self._filled: dict[str, int] = {}
        self._seen: dict[int, tuple[Any, dict[str, Any]]] = {}  # holds each array, so that its id is not used again

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return self._arrays | {name: np.concatenate(parts) for name, parts in self._small.items()}

    def pack(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, PerRow):  # it stays on the workers, and is worked out again from the centres
            return None
        if hasattr(value, "_asdict"):
            value = value._asdict()
        if isinstance(value, dict):
            return {name: self.pack(part) for name, part in value.items()}
        if isinstance(value, list | tuple):
            return [self.pack(part) for part in value]
        if not hasattr(value, "__dlpack__"):
            return value
        if id(value) not in self._seen:
            self._seen[id(value)] = value, self._store(value if isinstance(value, np.ndarray) else to_numpy(value))
        return self._seen[id(value)][1]

    def _store(self, array: np.ndarray) -> dict[str, Any]:
        kind, start = array.dtype.name, 0
        if array.size < SMALL_ARRAY:
            name, start = kind, self._filled.get(kind, 0)
            self._small.setdefault(name, []).append(array.ravel())
            self._filled[name] = start + array.size
        else:
            name = str(len(self._arrays))
            self._arrays[name] = _narrowed(array.ravel())
        return {"array": [name, start, kind, *array.shape]}


def _narrowed(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "i":
        low, high = int(array.min()), int(array.max())
        return array.astype(np.min_scalar_type(high if low >= 0 else min(low, -high - 1)), copy=False)
    if array.dtype == np.float64:  # the centres of all but float64 data are float32 values
        with np.errstate(over="ignore"):
            narrow = array.astype(np.float32)
        return narrow if np.array_equal(narrow, array) else array
    return array


def unpack(document: Any, archive: Archive) -> Any:
    """What `Packer.pack` was given, with dictionaries for named tuples and every array on the host."""

    def restore(value: Any) -> Any:
        match value:
            case {"array": [str(name), int(start), str(kind), *shape]}:
                if np.dtype(kind).kind not in "biuf":
                    raise ValueError(f"it has an array of {kind}, not of numbers")
                return archive.array(name)[start : start + int(np.prod(shape))].astype(kind).reshape(shape)
            case dict():
                return {name: restore(part) for name, part in value.items()}
            case list():
                return [restore(part) for part in value]
        return value

    return restore(document)


def typed(value: Any, kind: Any, xp: Any) -> Any:
    """An unpacked value as `kind`. Fields that are annotated `Array` go to the backend, and `np.ndarray` ones stay."""
    if value is None:
        return None
    if type(None) in get_args(kind):
        return typed(value, get_args(kind)[0], xp)
    if kind in (Array, Any):
        return xp.asarray(value)
    if get_origin(kind) is list:
        return [typed(part, get_args(kind)[0], xp) for part in value]
    if hasattr(kind, "_fields"):
        fields = kind._field_defaults | value  # a field that is newer than the checkpoint has a default
        return kind(**{name: typed(fields[name], hint, xp) for name, hint in get_type_hints(kind).items()})
    return value
