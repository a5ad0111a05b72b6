"""The files of a run: every result in results.jsonl, and report.md, which is rewritten after each."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.card.gpu_tests import Outcome
from benchmarks.card.lloyd import Machine
from benchmarks.card.sweep import Trial
from benchmarks.card.worker import Failure, OutOfTime
from benchmarks.report import markdown
from benchmarks.results import Row, Table
from benchmarks.sections import describe

RESULTS, REPORT, LOG = "results.jsonl", "report.md", "log.txt"
MOST_LISTED = 20  # results.jsonl has the others


class Record:
    def __init__(self, folder: Path, quick: bool) -> None:
        self._folder, self._quick = folder, quick
        self._results: list[Any] = []

    def add(self, result: Any) -> None:
        self._results.append(result)
        with (self._folder / RESULTS).open("a", encoding="utf-8") as file:
            print(json.dumps({"kind": type(result).__name__, **asdict(result)}), file=file)
        draft = self._folder / f"{REPORT}.new"  # so that a kill never leaves half a report
        draft.write_text(self.report(), encoding="utf-8")
        draft.replace(self._folder / REPORT)

    def of(self, kind: type) -> list[Any]:
        return [result for result in self._results if isinstance(result, kind)]

    def faults(self) -> list[str]:
        """Whatever failed or gave a wrong result. A missed target is no fault."""
        return [
            *(f"{failure.step}: {_gist(failure.reason)}" for failure in self.of(Failure)),
            *(f"{row.case}: wrong labels" for row in self._rows() if row.ours.mean("wrong")),
            *(f"{each.setting} = {each.value} changes the result" for each in self.of(Trial) if not each.same_result),
            *(f"{each.test}: {_gist(each.detail)}" for each in self._outcomes() if each.status == "failed"),
        ]

    def report(self) -> str:
        parts = [machine.description for machine in self.of(Machine)]
        if self._quick:
            parts.append("A quick run: its figures mean nothing.\n")
        if outcomes := self._outcomes():
            counts = Counter(outcome.status for outcome in outcomes)
            parts.append(f"## tests\n\n{', '.join(f'{count} {status}' for status, count in counts.items())}\n")
        if rows := self._rows():
            parts.append(markdown(Table("lloyd", describe("lloyd"), rows)))
        if trials := self.of(Trial):
            parts.append(_sweep_table(trials))
        unfinished = [outcome.test for outcome in outcomes if outcome.status == "unfinished"]
        parts += _listing("Faults", self.faults())
        parts += _listing("Not finished", [*unfinished, *(each.step for each in self.of(OutOfTime))])
        return "\n".join(parts)

    def _outcomes(self) -> list[Outcome]:
        """The latest for each test."""
        return list({outcome.test: outcome for outcome in self.of(Outcome)}.values())

    def _rows(self) -> list[Row]:
        """The latest for each workload, from A to I."""
        latest = {row.case: row for row in self.of(Row)}
        return [latest[case] for case in sorted(latest)]


def _sweep_table(trials: list[Trial]) -> str:
    lines = [
        "## sweep\n",
        "| Setting | Case | Present | Tried | Present ms | Tried ms | Speed-up | Same result |",
        "| --- | --- | --- | --- | ---: | ---: | ---: | --- |",
    ]
    for trial in trials:
        times = f"{1e3 * trial.present_seconds:,.2f} | {1e3 * trial.seconds:,.2f}"
        verdict = f"{trial.present_seconds / trial.seconds:.2f} | {'yes' if trial.same_result else '**no**'}"
        lines.append(f"| {trial.setting} | {trial.case} | {trial.present} | {trial.value} | {times} | {verdict} |")
    return "\n".join([*lines, ""])


def _listing(title: str, items: list[str]) -> list[str]:
    if not items:
        return []
    lines = [f"- {item}" for item in items[:MOST_LISTED]]
    if len(items) > MOST_LISTED:
        lines.append(f"- and {len(items) - MOST_LISTED} more, in {RESULTS}")
    return ["\n".join([f"## {title}\n", *lines, ""])]


def _gist(text: str) -> str:
    """One line from what may be a traceback. pytest marks the lines of the error with an E."""
    errors = [line[1:] for line in text.splitlines() if line.startswith("E ")]
    return " ".join((errors[0] if errors else text).split())[:300]
