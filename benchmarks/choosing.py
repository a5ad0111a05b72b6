"""What `choose_k` suggests on data whose number of clusters is known, and on data that has none.

    python -m benchmarks.choosing [--data FOLDER] [--seeds 3] [--only NAME ...]

FOLDER holds Fränti and Sieranoja's sets as `sipu/NAME.data.gz`. Without it, only generated data is used.
Elbow and border are those at the true k or, for noise, at the k that came closest to being suggested.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.datasets import make_blobs

from gpu_kmeans import choose_k
from gpu_kmeans.algorithms.choosing import MAX_BORDER, MIN_ELBOW

LABELLED = {"s1": 15, "s2": 15, "s4": 15, "a1": 20, "unbalance": 8}


class Case(NamedTuple):
    make: Callable[[np.random.Generator], np.ndarray]
    k: int | None = None


def separated(n_rows: int, n_features: int, k: int, distance: float) -> Case:
    """Unit Gaussians whose centres are all `distance` apart."""
    centers = np.eye(k, n_features) * distance / 2**0.5
    return Case(lambda rng: make_blobs(n_rows, centers=centers, random_state=rng.integers(1 << 31))[0], k)


GENERATED = {
    "uniform-1d": Case(lambda rng: rng.random((2000, 1))),
    "uniform-2d": Case(lambda rng: rng.random((3000, 2))),
    "uniform-2d-small": Case(lambda rng: rng.random((100, 2))),
    "uniform-3d": Case(lambda rng: rng.random((2000, 3))),
    "uniform-50d-small": Case(lambda rng: rng.random((100, 50))),
    "gaussian-2d": Case(lambda rng: rng.normal(size=(2000, 2))),
    "gaussian-long": Case(lambda rng: rng.normal(size=(1000, 10)) * [8, *[1] * 9]),
    "lognormal": Case(lambda rng: rng.lognormal(size=(1000, 3))),
    "two-close": separated(1000, 2, 2, 4),
    "three-small": separated(60, 3, 3, 8),
    "six-wide": separated(1500, 100, 6, 6),
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=[*GENERATED, *LABELLED])
    parser.add_argument("--device", default="auto")
    options = parser.parse_args(argv)
    cases = dict(GENERATED)
    for name, k in LABELLED.items() if options.data else ():
        cases[name] = Case(lambda _, name=name: np.loadtxt(options.data / "sipu" / f"{name}.data.gz"), k)

    print("| Data | True k | Suggested | Elbow | Border | Seconds a call |")
    print("|---" * 6 + "|")
    for name, case in cases.items():
        if options.only and name not in options.only:
            continue
        suggested, figures, seconds = [], [], 0.0
        for seed in range(options.seeds):
            X, start = case.make(np.random.default_rng(seed)), time.perf_counter()
            choice = choose_k(X, range(2, max(12, (case.k or 0) + 5) + 1), device=options.device, random_state=seed)
            seconds += (time.perf_counter() - start) / options.seeds
            closeness = np.minimum(choice.elbow / MIN_ELBOW, MAX_BORDER / np.maximum(choice.border, 1e-9))
            at = np.nanargmax(closeness) if case.k is None else np.searchsorted(choice.ks, case.k)
            suggested.append(str(choice.suggested or "none"))
            figures.append((choice.elbow[at], choice.border[at]))
        elbow, border = (f"{min(values):.2f} to {max(values):.2f}" for values in zip(*figures, strict=True))
        print(f"| {name} | {case.k or 'none'} | {', '.join(suggested)} | {elbow} | {border} | {seconds:.1f} |")


if __name__ == "__main__":
    main()
