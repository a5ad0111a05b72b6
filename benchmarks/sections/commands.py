"""The command line, beside the scripts that it saves people from writing."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import sklearn.cluster
from PIL import Image
from sklearn.datasets import load_sample_image

from benchmarks.cases import Bench, Case, Entry
from benchmarks.results import OURS
from benchmarks.workloads import Workload, write_shards
from gpu_kmeans import KMeans, segment

TABLE = Workload("", "mix", 100_000, 12, 8, "float64")
CHOICE_ROWS = 5_000
CUSTOMER_ROWS = 1_000_000
# The kernel's own count of a child's peak starts from its parent's, so the child has to report it.
_REPORT_MEMORY = """\
import atexit, os, sys
if os.path.exists("/proc/self/status"):
    atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
"""
_COMMAND = """\
import sys
from gpu_kmeans.cli import main
sys.argv[1:] = {words!r}
raise SystemExit(main())
"""
_FIT = """\
import pandas as pd
from sklearn.cluster import KMeans
table = pd.read_{format}("rows.{format}")
table["cluster"] = KMeans({k}, random_state=0).fit_predict(table)
table.to_{format}("out.{format}", index=False)
"""
_FIT_CATEGORIES = """\
import numpy as np, pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler
table = pd.read_csv("categories.csv")
numbers = table.select_dtypes("number")
one_hot = pd.get_dummies(table.drop(columns=numbers.columns))
rows = np.hstack([StandardScaler().fit_transform(numbers), one_hot.to_numpy()])
print(numbers.groupby(KMeans({k}, random_state=0).fit_predict(rows)).mean())
"""
_FIT_SHARDS = """\
import numpy as np
from sklearn.cluster import KMeans
print(KMeans({k}, random_state=0).fit(np.concatenate([np.load(name) for name in {names}])).cluster_centers_)
"""
_PREDICT = """\
import joblib, pandas as pd
table = pd.read_csv("rows.csv")
table["cluster"] = joblib.load("model.joblib").predict(table)
table.to_csv("out.csv", index=False)
"""
_CHOOSE = """\
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
table = pd.read_csv("few.csv")
for k in range(2, {most} + 1):
    model = KMeans(k, random_state=0).fit(table)
    print(k, model.inertia_, silhouette_score(table, model.labels_, sample_size=3000, random_state=0))
"""
_QUANTIZE = """\
import numpy as np
from PIL import Image
from sklearn.cluster import KMeans
pixels = np.asarray(Image.open("photo.png"))
model = KMeans({k}, random_state=0).fit(pixels.reshape(-1, 3).astype(np.float32))
picture = Image.fromarray(model.labels_.astype(np.uint8).reshape(pixels.shape[:2]))
picture.putpalette(model.cluster_centers_.round().astype(np.uint8).tobytes())
picture.save("out.png")
"""


def run_python(program: str, folder: Path, **variables: str) -> tuple[str, int | None]:
    """What a new process prints, and its peak resident bytes where Linux tells them. It imports this clone."""
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
    environment = os.environ | variables | {"PYTHONPATH": paths}
    command = [sys.executable, "-c", _REPORT_MEMORY + program]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"This failed:\n{program}\n{done.stderr.partition('Name:')[0]}")
    peak = re.search(r"VmHWM:\s*(\d+)", done.stderr)
    return done.stdout, 1024 * int(peak[1]) if peak else None


def _write_inputs(bench: Bench, workload: Workload) -> list[str]:
    """Returns the names of the shards."""
    folder, X = bench.folder, workload.generate().round(6)
    table = pd.DataFrame(X).add_prefix("x")
    table.to_csv(folder / "rows.csv", index=False)
    table.to_parquet(folder / "rows.parquet", index=False)
    few = table[:CHOICE_ROWS]
    few.to_csv(folder / "few.csv", index=False)
    segment(few, KMeans(workload.clusters, random_state=0)).save_model(folder / "model.kmeans")
    joblib.dump(sklearn.cluster.KMeans(workload.clusters, random_state=0).fit(few), folder / "model.joblib")
    step = 30 if bench.quick else 1
    Image.fromarray(np.ascontiguousarray(load_sample_image("china.jpg")[::step, ::step])).save(folder / "photo.png")
    return [path.name for path in write_shards(folder, X)]


def _write_customers(path: Path, n_rows: int, k: int) -> None:
    """Three numeric columns, and ten categorical ones of 2 to 11 values. Each of k groups has shares of its own."""
    random = np.random.default_rng(0)
    groups = random.integers(k, size=n_rows)
    numbers = 50 + 10 * random.normal(size=(k, 3))[groups] + 8 * random.normal(size=(n_rows, 3))
    columns = {f"amount_{at}": column.round(2) for at, column in enumerate(numbers.T)}
    for n_values in range(2, 12):
        bounds = random.dirichlet(np.full(n_values, 0.5), size=k).cumsum(axis=1)[:, :-1]
        codes = (random.random((n_rows, 1)) > bounds[groups]).sum(axis=1)
        columns[f"kind_{n_values}"] = pa.array([f"type {letter}" for letter in "ABCDEFGHIJK"]).take(codes)
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def commands(bench: Bench) -> Iterator[Case]:
    """Each command in a new process, imports and files included, beside a short pandas and scikit-learn script.

    Memory is the whole process's peak on the host.
    """
    # Both sides run from cached bytecode, as installed packages do. The untimed first run writes it.
    bytecode = {} if bench.quick else {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(bench.folder / "pyc")}

    def process(name: str, program: str) -> Entry:
        peaks: list[int | None] = []  # Every run reports one, so memory needs no run of its own.
        return Entry(
            name, lambda _: peaks.append(run_python(program, bench.folder, **bytecode)[1]), peak=lambda _: peaks[-1]
        )

    def case(name: str, arguments: str, script: str) -> Case:
        words = [*arguments.split(), "--device", bench.device]
        ours = process(OURS, _COMMAND.format(words=words))
        return Case(name, ours, [process("scikit-learn script", script)])

    workload = bench.scaled(TABLE)
    names, k, shape = _write_inputs(bench, workload), workload.clusters, workload.shape
    for kind in ("csv", "parquet"):
        script = _FIT.format(format=kind, k=k)
        yield case(f"fit, {kind} in and out, {shape}", f"fit rows.{kind} -k {k} --out out.{kind}", script)
    yield case(f"fit, .npy shards, {shape}", f"fit {' '.join(names)} -k {k}", _FIT_SHARDS.format(k=k, names=names))
    n_customers = bench.at_most(CUSTOMER_ROWS, 200)
    _write_customers(bench.folder / "categories.csv", n_customers, k)
    arguments = f"fit categories.csv -k {k} --categorical auto"
    yield case(f"fit, {n_customers:,} rows, 10 categorical columns, k={k}", arguments, _FIT_CATEGORIES.format(k=k))
    yield case(f"predict, csv in and out, {shape}", "predict model.kmeans rows.csv --out out.csv", _PREDICT)
    most, rows = bench.at_most(12, 3), min(CHOICE_ROWS, workload.rows)
    yield case(f"choose-k, {rows:,} rows, k=2 to {most}", f"choose-k few.csv -k 2-{most}", _CHOOSE.format(most=most))
    colours = bench.at_most(64, 3)
    yield case(f"quantize, photo, k={colours}", f"quantize photo.png out.png -k {colours}", _QUANTIZE.format(k=colours))
