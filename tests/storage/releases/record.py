"""Record the installed release's models, pickles and checkpoints in `VERSION.zip`, which is never rewritten.

Run it once for each release, as a script: python tests/storage/releases/record.py
"""

import json
import os
import pickle
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
from cases import CHECKPOINTED_FITS, MODEL_FITS, TABLE, outcome, rows_as

import gpu_kmeans
from gpu_kmeans.storage import checkpoint

SNAPSHOTS = 8  # of each fit, from its first save to the finished one


def record_models(archive, folder):
    expected = {}
    for name, fit in MODEL_FITS.items():
        model = fit()
        model.save(folder / "model")
        archive.write(folder / "model", f"{name}.kmeans")
        archive.writestr(f"{name}.pickle", pickle.dumps(model))
        expected[name] = outcome(model)
        if hasattr(model, "tree_"):
            expected[f"{name} cut"] = outcome(model.cut(2))
        if hasattr(model, "partial_fit"):
            expected[f"{name} step"] = outcome(model.partial_fit(TABLE[["age", "pay"]]))
    archive.writestr("models.json", json.dumps(expected))


def record_checkpoints(archive, folder):
    expected, saves, replace = {}, [], os.replace

    def keep(temporary, path):
        saves.append(Path(temporary).read_bytes())
        replace(temporary, path)

    for name, (model, form, weights) in CHECKPOINTED_FITS.items():
        saves.clear()
        with rows_as(form, folder) as rows, mock.patch("os.replace", keep):
            expected[name] = outcome(model.set_params(checkpoint=folder / name).fit(rows, sample_weight=weights))
        for number in np.unique(np.linspace(0, len(saves) - 1, SNAPSHOTS).astype(int)):
            archive.writestr(f"{name}/{number}.checkpoint", saves[number])
    archive.writestr("checkpoints.json", json.dumps(expected))


if __name__ == "__main__":
    checkpoint.LEAST_SECONDS = checkpoint.WORK_PER_SAVE = 0
    target = Path(__file__).with_name(f"{gpu_kmeans.__version__}.zip")
    with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED) as archive, tempfile.TemporaryDirectory() as folder:
        record_models(archive, Path(folder))
        record_checkpoints(archive, Path(folder))
