"""The sections of the table. Each is a function that yields cases, or finished rows; its docstring is the caption."""

import inspect
from collections.abc import Callable, Iterator

from benchmarks.cases import Bench, Case
from benchmarks.results import Row
from benchmarks.sections import choosing, commands, data, estimators, lloyd, startup

SECTIONS: dict[str, Callable[[Bench], Iterator[Case | Row]]] = {
    section.__name__: section
    for section in (
        lloyd.lloyd,
        lloyd.lloyd100,
        lloyd.float16,
        lloyd.float64,
        lloyd.upload,
        estimators.seeded,
        estimators.bisecting,
        lloyd.predict,
        lloyd.queries,
        estimators.many,
        estimators.seeding,
        estimators.minibatch,
        choosing.choosing,
        data.inputs,
        data.sparse,
        data.awkward,
        data.real,
        commands.commands,
        startup.startup,
    )
}
GPU_ONLY = {"float16", "float64", "upload"}
CPU_MEAN_TARGETS = {"lloyd": 3, "predict": 2}


def describe(name: str) -> str:
    return inspect.getdoc(SECTIONS[name]) or ""
