"""What was measured, whether it meets its targets, and the JSON file that keeps it."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

OURS = "gpu_kmeans"
SAME_SSE = 1.01


@dataclass(frozen=True)
class Measurement:
    name: str
    seconds: float
    peak_bytes: int | None = None
    # A value for each round. "sse", "wrong" and "iterations" have columns of their own; the rest are notes.
    figures: dict[str, list[Any]] = field(default_factory=dict)

    def mean(self, figure: str) -> float | None:
        return statistics.fmean(self.figures[figure]) if figure in self.figures else None


@dataclass(frozen=True)
class Targets:
    speedup: float | None = None  # at least
    multiple: float | None = None  # at most, of the baseline's time
    seconds: float | None = None  # at most
    compilations: int | None = None  # at most
    sse_ratio: float | None = None  # at most, of the fastest peer's
    most: dict[str, float] = field(default_factory=dict)  # limits on the means of our figures
    same_sse: bool = False
    no_more_memory: bool = False


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


@dataclass(frozen=True)
class Row:
    case: str
    ours: Measurement
    peers: list[Measurement] = field(default_factory=list)
    targets: Targets = field(default_factory=Targets)
    baseline: Measurement | None = None
    share_of_limit: float | None = None
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def peer(self) -> Measurement | None:
        return min(self.peers, key=lambda peer: peer.seconds, default=None)

    @property
    def speedup(self) -> float | None:
        return self.peer.seconds / self.ours.seconds if self.peer else None

    @property
    def multiple(self) -> float | None:
        return self.ours.seconds / self.baseline.seconds if self.baseline else None

    @property
    def sse_ratio(self) -> float | None:
        return _ratio(self.ours.mean("sse"), self.peer.mean("sse")) if self.peer else None

    def checks(self) -> dict[str, bool | None]:
        """Each target in words, and whether it is met. None if what it needs was not measured."""
        targets = self.targets
        memory = _ratio(self.ours.peak_bytes, self.peer.peak_bytes) if self.peer else None
        shortfall = _ratio(targets.speedup, self.speedup)
        if ModuleNotFoundError.__name__ in self.failures.values() and shortfall and shortfall <= 1:
            shortfall = None  # The peer that is absent may be the fastest.
        limits = [
            ("{:g}x", targets.speedup, shortfall, 1),
            ("multiple {:g}", targets.multiple, self.multiple, targets.multiple),
            ("{:g} s", targets.seconds, self.ours.seconds, targets.seconds),
            ("{} compilations", targets.compilations, self.ours.mean("compilations"), targets.compilations),
            ("SSE", targets.same_sse or None, self.sse_ratio, SAME_SSE),
            ("SSE ratio {:g}", targets.sse_ratio, self.sse_ratio, targets.sse_ratio),
            *(("{:g} " + figure, most, self.ours.mean(figure), most) for figure, most in targets.most.items()),
            ("memory", targets.no_more_memory or None, memory, 1),
        ]
        return {
            words.format(target): None if value is None else value <= most
            for words, target, value, most in limits
            if target is not None and most is not None
        }


@dataclass(frozen=True)
class Table:
    name: str
    description: str
    rows: list[Row]
    mean_target: float | None = None

    @property
    def mean_speedup(self) -> float | None:
        speedups = [row.speedup for row in self.rows if row.speedup]
        return statistics.geometric_mean(speedups) if speedups else None


@dataclass(frozen=True)
class Results:
    machine: str
    tables: list[Table]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Results":
        saved = json.loads(path.read_text())
        tables = [Table(**table | {"rows": list(map(_load_row, table["rows"]))}) for table in saved["tables"]]
        return cls(saved["machine"], tables)


def _load_row(saved: dict[str, Any]) -> Row:
    parts: dict[str, Any] = {name: Measurement(**saved[name]) for name in ("ours", "baseline") if saved[name]}
    parts |= {"peers": [Measurement(**peer) for peer in saved["peers"]], "targets": Targets(**saved["targets"])}
    return Row(**saved | parts)
