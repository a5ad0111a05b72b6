"""What makes two fits the same one: their parameters, rows and weights. A difference is named."""

import hashlib
import inspect
import sys
import time
from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np

from gpu_kmeans.backends.select import import_cupy
from gpu_kmeans.backends.sparse_block import Compressed
from gpu_kmeans.datasets.checksums import PIECE_BYTES, digest, piece_rows
from gpu_kmeans.datasets.loading import is_compressed
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.protocol import Dataset
from gpu_kmeans.datasets.source import RowSource
from gpu_kmeans.datasets.windows import StreamedRows
from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.files.remote import RemotePath
from gpu_kmeans.inputs.checks import check_weights, host_centers
from gpu_kmeans.inputs.checksums import row_checksums, value_checksums
from gpu_kmeans.inputs.exchange import Unwrapped, unwrap

# These say how a fit is run, and not what it works out. A lost machine may come back as another.
FREE_PARAMETERS = ("checkpoint", "copy_x", "device", "memory_limit", "verbose")
# Some file systems keep times to two seconds, so a file this fresh could change again and keep its stamp.
SETTLING_SECONDS = 2.0
# A checkpoint without this fact is from release 0.1.0, which sorted the names of shards as text.
ORDER_FACT = "the order of shards"
_TEXT_ORDER_HINT = (
    ". If it was made from a folder or glob of shards, those were then sorted as text, part-10 before part-2: to go "
    "on, list them in that order, as sorted(glob.glob(...)) does, with --keep-order on the command line"
)


class Fingerprint(ABC):
    stamp: str | None = None

    def __init__(self, estimator: Any, shape: tuple[int, ...], data_facts: dict[str, str]) -> None:
        parameters = {name: value for name, value in estimator.get_params(False).items() if name not in FREE_PARAMETERS}
        self.facts = {
            "the estimator": type(estimator).__name__,
            **{name: _describe(value) for name, value in parameters.items()},
            # Bytecode differs between versions of Python, so under another this fact is not compared.
            **{
                f"the code and values of {name} in {sys.implementation.cache_tag}": _short(_contents(value))
                for name, value in parameters.items()
                if callable(value)
            },
            "the shape of X": " x ".join(f"{size:,}" for size in shape),
            ORDER_FACT: "natural",
            **data_facts,
        }

    def record(self) -> dict[str, Any]:
        return {"facts": self.facts, "stamp": self.stamp, "checksums": self._checksums()}

    def compare(self, saved: dict[str, Any]) -> None:
        """Raise `MismatchError` unless `saved` is the record of this fit. Files with its stamp are not read."""
        # A parameter that a later release added is not held against an earlier checkpoint.
        changed = [name for name, fact in saved["facts"].items() if self.facts.get(name, fact) != fact]
        hint = "" if ORDER_FACT in saved["facts"] else _TEXT_ORDER_HINT
        if changed:
            changes = "; ".join(f"{name} was {saved['facts'][name]} and is now {self.facts[name]}" for name in changed)
            raise MismatchError(changes + (hint if changed == ["sample_weight"] else ""))
        if self.stamp is None or self.stamp != saved["stamp"]:
            found, before = self._checksums(), saved["checksums"]
            if not np.array_equal(found, before):
                raise MismatchError(f"X holds other values{self._place(found, before)}{hint}")

    @abstractmethod
    def _checksums(self) -> np.ndarray: ...

    @abstractmethod
    def _place(self, found: np.ndarray, before: np.ndarray) -> str:
        """What a message can add about where the checksums differ."""


class LocalFingerprint(Fingerprint):
    """Made before the rows are loaded, which a finished fit then need not do."""

    def __init__(self, estimator: Any, rows: Unwrapped, sample_weight: Any) -> None:
        self._rows, values = rows, rows.array
        kind = "sparse " * is_compressed(values) + ("bfloat16" if rows.bfloat16 else values.dtype.name)
        weights = _describe_weights(sample_weight, values.shape[0])
        super().__init__(estimator, values.shape, {"the type of X": kind, "sample_weight": weights})
        self.stamp = _settled_stamp(values)

    def _checksums(self) -> np.ndarray:
        return row_checksums(self._rows)

    def _place(self, found: np.ndarray, before: np.ndarray) -> str:
        values = self._rows.array
        if is_compressed(values) or found.shape != before.shape:
            return ""
        step, sums_a_piece = piece_rows(values), -(-values.shape[1] * values.dtype.itemsize // PIECE_BYTES)
        first = int((found != before).argmax()) // sums_a_piece * step
        last = min(first + step, values.shape[0]) - 1
        low, high = (values.whereabouts(row) if isinstance(values, RowSource) else "" for row in (first, last))
        return f", first between row {first:,}{low} and row {last:,}{high}"


class ClusterFingerprint(Fingerprint):
    """Each worker sums its own blocks. They must be cut alike, as their order fixes that of floating-point sums."""

    def __init__(self, estimator: Any, data: Dataset) -> None:
        kinds, weights, sums = zip(*data.each(_describe_block), strict=True)
        self._sums = np.array(sums, np.uint64)
        facts = {"the type of X": f"{' and '.join(sorted(set(kinds)))} in {len(sums):,} blocks"}
        facts["sample_weight"] = "None" if not data.weighted else f"an array ({_short(weights)})"
        super().__init__(estimator, (data.n_rows, data.n_features), facts)

    def _checksums(self) -> np.ndarray:
        return self._sums

    def _place(self, found: np.ndarray, before: np.ndarray) -> str:
        return f", or is cut in other places, first in block {(found != before).argmax()} of those that have rows"


class MismatchError(ValueError):
    pass


def _describe_block(data: LocalDataset) -> tuple[str, str | None, int]:
    """The type of a worker's block, a digest of its weights, and one checksum of its rows."""
    block, xp = data.block, data.xp
    values = block.values.source if isinstance(block.values, StreamedRows) else block.values
    kind = f"sparse {values.data.dtype}" if isinstance(values, Compressed) else str(values.dtype)
    weights = None if block.weights is None else digest(xp, block.weights)
    return kind, weights, int(_short((block.n_rows, value_checksums(xp, values).tolist())), 16)


def _settled_stamp(values: Any) -> str | None:
    """A name for the files behind the rows that any change to them would alter, or None if there is no such name."""
    files = values.files() if isinstance(values, RowSource) else None
    if files is None:
        return None
    stamps = [_file_stamp(path, columns) for path, columns in files]
    return None if None in stamps else _short(stamps)


def _file_stamp(path: FilePath, columns: object) -> tuple[object, ...] | None:
    if isinstance(path, RemotePath):
        entry = path.stat()
        return None if entry.version is None else (str(path), columns, entry.st_size, entry.version)
    status = path.stat()
    if time.time() - max(status.st_mtime, status.st_ctime) < SETTLING_SECONDS:
        return None
    return str(path.resolve()), columns, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _describe_weights(sample_weight: Any, n_rows: int) -> str:
    if sample_weight is None:
        return "None"
    given = unwrap(sample_weight)
    weights = check_weights(sample_weight, n_rows, on_host=False)
    if isinstance(weights, np.ndarray):
        return f"an array ({digest(np, weights)})"
    with given.kind.streams(), weights.device:  # type: ignore[union-attr]
        return f"an array ({digest(import_cupy(), weights)})"


def _describe(value: Any) -> str:
    """Equal values get equal words, whatever their type: 1 and 1.0, or a list and an array."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    if isinstance(value, np.random.RandomState):
        with np.printoptions(threshold=np.iinfo(np.int32).max):
            return f"a RandomState ({_short(value.get_state(legacy=False))})"
    if callable(value):
        name = getattr(value, "__qualname__", type(value).__name__)
        code = getattr(value, "__code__", None)
        if code is None:
            return f"the function {name}"
        # Every lambda has the same name.
        constants = [each for each in code.co_consts if isinstance(each, int | float)]
        return f"the function {name} ({_short((code.co_names, constants))})"
    points = host_centers(value, "init")
    return f"an array ({digest(np, points.astype(np.float64))})"


def _contents(value: Any, depth: int = 4) -> Any:
    """A function's bytecode, and the numbers, text, arrays and functions that it takes from elsewhere."""
    if value is None or isinstance(value, str | int | float | np.generic):
        return _describe(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.shape, digest(np, value)
    if not depth:
        return None
    if inspect.isfunction(value):
        taken = inspect.getclosurevars(value)
        named = {**taken.globals, **taken.nonlocals, **(value.__kwdefaults__ or {})}
        if "append" in value.__code__.co_names:  # its lists may be logs, which change as the fit runs
            named = {name: each for name, each in named.items() if not isinstance(each, list)}
        parts = [value.__code__, value.__defaults__, *(named[name] for name in sorted(named))]
    elif inspect.iscode(value):
        parts = [value.co_code.hex(), *value.co_names, *value.co_consts]
    elif inspect.ismethod(value):
        parts = [value.__func__, *getattr(value.__self__, "__dict__", {}).values()]
    elif isinstance(value, partial):
        parts = [value.func, *value.args, *sorted(value.keywords.items())]
    elif isinstance(value, tuple | list):
        parts = list(value)
    elif callable(value) and not inspect.isclass(value):
        parts = list(getattr(value, "__dict__", {}).values())
    else:
        return None
    return [_contents(part, depth - 1) for part in parts]


def _short(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
