"""The sections of the table. Each is a function that yields cases, or finished rows; its docstring is the caption."""

import inspect
from collections.abc import Callable, Iterator

from benchmarks.cases import Bench, Case
from benchmarks.results import Row
from benchmarks.sections import (
    balanced,
    choosing,
    commands,
    data,
    estimators,
    indexing,
    lloyd,
    overheads,
    quantizers,
    startup,
)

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
        lloyd.score,
        lloyd.queries,
        estimators.many,
        estimators.seeding,
        estimators.minibatch,
        estimators.partial_fit,
        indexing.nearest,
        indexing.shortlist,
        balanced.balanced,
        balanced.balanced_many,
        balanced.balanced_peer,
        quantizers.product_quantizer,
        quantizers.residual_quantizer,
        choosing.choosing,
        data.inputs,
        data.sparse,
        data.sparse_others,
        data.awkward,
        data.real,
        commands.commands,
        overheads.small,
        overheads.few_rows,
        overheads.threads,
        startup.startup,
    )
}
GPU_ONLY = {"float16", "float64", "upload"}
CPU_MEAN_TARGETS = {
    "lloyd": 3,
    "lloyd100": 5,
    "predict": 2,
    "score": 2,
    "seeded": 6,
    "bisecting": 3,
    "many": 4,
    "minibatch": 3,
    "partial_fit": 1.5,
    "sparse_others": 2,
    "choosing": 2,
    "commands": 1.5,
}


def describe(name: str) -> str:
    return inspect.getdoc(SECTIONS[name]) or ""
