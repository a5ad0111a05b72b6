"""Codebooks beside FAISS's, which run on the CPU."""

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

import gpu_kmeans
from benchmarks.cases import Bench, Case, Entry
from benchmarks.results import OURS, Targets
from benchmarks.workloads import Workload
from gpu_kmeans.inputs.exchange import to_numpy

# Rows, and the number of codebooks. FAISS would train on a sample of any more than 65,536 rows.
PRODUCTS = [
    (Workload("", "mix", 65_536, 64, 256), 8),
    (Workload("", "noise", 50_000, 48, 256), 12),
    (Workload("", "blobs", 30_000, 256, 256), 8),
]
RESIDUALS = [(Workload("", "mix", 30_000, 64, 256), 3)]
EMBEDDING_PARTS, EMBEDDING_LEVELS, EMBEDDING_ROWS = 24, 2, 20_000


def product_quantizer(bench: Bench) -> Iterator[Case]:
    """`ProductQuantizer` with each library's defaults, on the same rows. The SSE is that of the decoded rows."""
    for name, rows, count in _sets(bench, PRODUCTS, EMBEDDING_PARTS):
        yield from _cases(bench, "ProductQuantizer", f"{name}, {count} parts", rows, count)


def residual_quantizer(bench: Bench) -> Iterator[Case]:
    """`ResidualQuantizer`, likewise. FAISS has a beam of 1, which is greedy encoding, and otherwise its defaults."""
    for name, rows, count in _sets(bench, RESIDUALS, EMBEDDING_LEVELS):
        yield from _cases(bench, "ResidualQuantizer", f"{name}, {count} levels", rows, count)


def _sets(bench: Bench, workloads: list[tuple[Workload, int]], count: int) -> Iterator[tuple[str, np.ndarray, int]]:
    for workload, n_codebooks in workloads:
        sized = bench.sized(workload)
        yield str(sized), sized.generate(), bench.at_most(n_codebooks, 3)
    if bench.embeddings and not bench.quick:
        rows = np.load(bench.embeddings)[:EMBEDDING_ROWS]
        rows = np.ascontiguousarray(rows[:, : rows.shape[1] // count * count], np.float32)
        yield f"embeddings, {len(rows):,} x {rows.shape[1]}, k=256", rows, count


def _cases(bench: Bench, kind: str, name: str, rows: np.ndarray, count: int) -> Iterator[Case]:
    X, bits = bench.xp.asarray(rows), bench.at_most(8, 1)

    def ours(seed: int) -> Any:
        return getattr(gpu_kmeans, kind)(count, 2**bits, device=bench.device, random_state=seed).fit(X)

    def theirs(seed: int) -> Any:
        model = getattr(import_module("faiss"), kind)(rows.shape[1], count, bits)
        model.cp.seed = seed
        if kind == "ResidualQuantizer":
            model.max_beam_size = 1
        model.train(rows)
        return model

    def error(decoded: Any) -> dict[str, Any]:
        return {"sse": float(np.square(to_numpy(decoded) - rows).sum(dtype=np.float64))}

    training = Entry(OURS, ours, lambda model: error(model.decode(model.encode(X))), bench.peak)
    peer = Entry("FAISS", theirs, lambda model: error(model.decode(model.compute_codes(rows))), None)
    yield Case(f"train, {name}", training, [peer], Targets(2, sse_ratio=1))

    our_model, their_model = ours(0), cache(theirs)  # which is trained in the run that warms up
    encoding = Entry(OURS, lambda _: our_model.encode(X), peak=bench.peak)
    peer = Entry("FAISS", lambda _: their_model(0).compute_codes(rows), peak=None)
    yield Case(f"encode, {name}", encoding, [peer], Targets(2))
