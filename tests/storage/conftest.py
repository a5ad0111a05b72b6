import numpy as np
import pytest

from gpu_kmeans.inputs.exchange import to_numpy
from gpu_kmeans.storage import checkpoint
from gpu_kmeans.storage.checkpoint_folder import NAME
from tests.datasets.conftest import windows_of  # noqa: F401


def rows(n=600, d=3, dtype="f4", seed=0):
    """Overlapping clusters, which take many iterations."""
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(n, d)) + rng.integers(0, 3, (n, d))).astype(dtype)


def bits(model):
    """Everything that a fit gives, in a form that is equal only if every bit is."""
    arrays = [model.cluster_centers_, model.labels_, *getattr(model, "tree_", ())]
    found = [(array.dtype, array.shape, array.tobytes()) for array in map(to_numpy, arrays)]
    return found, model.inertia_, model.n_iter_, getattr(model, "history_", None)


@pytest.fixture
def always_saving(monkeypatch):
    monkeypatch.setattr(checkpoint, "LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "WORK_PER_SAVE", 0)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # thousands of saves need not wait for the disk


@pytest.fixture
def snapshots(always_saving, monkeypatch):
    """The bytes of every checkpoint that is written: each is what some kill would leave."""
    found, write = [], checkpoint.write_archive

    def keep(path, *arguments, **options):
        write(path, *arguments, **options)
        found.append(path.read_bytes())

    monkeypatch.setattr(checkpoint, "write_archive", keep)
    return found


@pytest.fixture
def resume(tmp_path, monkeypatch):
    """Fit from a snapshot, saving no more often than usual."""

    def resume(model, snapshot, X, **options):
        (tmp_path / NAME).write_bytes(snapshot)
        with monkeypatch.context() as patch:
            patch.setattr(checkpoint, "LEAST_SECONDS", np.inf)
            return model.set_params(checkpoint=tmp_path).fit(X, **options)

    return resume
