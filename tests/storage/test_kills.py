"""Real processes, really killed. Each is a child that the test itself started."""

import json
import multiprocessing
import os
import random
import signal
import sys
import time

import numpy as np
import pytest
from sklearn.base import clone

from gpu_kmeans import BisectingKMeans, KMeans
from gpu_kmeans.cli import main
from gpu_kmeans.datasets import placement
from gpu_kmeans.datasets.lloyd_state import BaseLloydState
from gpu_kmeans.storage import checkpoint
from gpu_kmeans.storage.checkpoint_folder import NAME
from tests.datasets.conftest import write_shards
from tests.storage.conftest import bits, rows

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
PATIENCE = 120


@pytest.fixture
def start():
    """Start a child, from a server that has done the slow imports."""
    context, children, pipes = multiprocessing.get_context("forkserver"), [], []
    context.set_forkserver_preload([__name__])

    def start(target, *arguments):
        ours, theirs = context.Pipe()
        children.append(context.Process(target=target, args=(theirs, *arguments)))
        children[-1].start()
        theirs.close()
        pipes.append(ours)  # a child that reports again to a closed pipe would die before it is killed
        assert ours.poll(PATIENCE)
        ours.recv()
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.join()


def fit_saving_often(pipe, model, paths, n_saves):
    """Report after `n_saves`. Saving takes most of the time, so many kills fall within a save.

    A few saves later it waits, since however late the kill comes, it must not find the first fit finished.
    """
    checkpoint.LEAST_SECONDS = checkpoint.WORK_PER_SAVE = 0
    placement.HOST_WINDOW_BYTES = placement.LEAST_WINDOW_BYTES = 16_000
    signal.signal(signal.SIGINT, lambda number, frame: sys.exit(128 + number))
    write, saves = checkpoint.write_archive, []

    def count(*arguments, **options):
        write(*arguments, **options)
        saves.append(None)
        if len(saves) == n_saves:
            pipe.send("saved")
        if len(saves) == n_saves + 10:
            time.sleep(PATIENCE)

    checkpoint.write_archive = count
    model.fit(paths)
    pipe.send("finished")
    time.sleep(PATIENCE)


@pytest.mark.parametrize(
    "model",
    [
        KMeans(8, n_init=2, max_iter=4, memory_limit=250_000),
        KMeans(4, n_init=1, algorithm="breathing", metric="cosine", tol=0.01, max_iter=3),
        BisectingKMeans(4, n_init=2, max_iter=3, memory_limit=250_000),
    ],
    ids=["streamed", "breathing", "bisecting"],
)
def test_kills_at_random_moments(model, start, tmp_path, monkeypatch):
    for name in ("HOST_WINDOW_BYTES", "LEAST_WINDOW_BYTES"):
        monkeypatch.setattr(placement, name, 16_000)
    paths = write_shards(tmp_path, rows(1500, 12), [400, 1100])
    unbroken = bits(clone(model).set_params(random_state=0).fit(paths))
    model, chance, n_killed = clone(model).set_params(random_state=0, checkpoint=tmp_path / "run"), random.Random(), 0
    for number in [signal.SIGKILL, signal.SIGKILL, signal.SIGINT] * 30:
        child = start(fit_saving_often, model, paths, chance.randint(5, 25))
        time.sleep(chance.uniform(0, 0.01))
        os.kill(child.pid, number)
        child.join(2)  # Python drops an exception that falls within a finalizer
        child.kill()
        child.join()
        if checkpoint._read(model.checkpoint / NAME)["result"] is not None:
            break
        n_killed += 1
    assert n_killed > 0
    assert bits(model.fit(paths)) == unbroken
    assert {path.name for path in model.checkpoint.iterdir()} == {NAME, f"{NAME}.lock"}


def run_until_stuck(pipe, line):
    """The command line, with a third iteration that never ends, and no save unless it is stopped."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    checkpoint.LEAST_SECONDS, update, calls = np.inf, BaseLloydState.update, []

    def stuck(*arguments):
        calls.append(None)
        if len(calls) == 3:
            pipe.send("stuck")
            while True:
                time.sleep(0.01)
        return update(*arguments)

    BaseLloydState.update = stuck
    raise SystemExit(main(line))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_the_command_line_saves_on_a_signal(number, status, start, tmp_path, capsys):
    np.save(tmp_path / "rows.npy", rows())
    plain = ["fit", str(tmp_path / "rows.npy"), "-k", "6", "--n-init", "1", "--json"]
    line = [*plain, "--checkpoint", str(tmp_path / "run")]
    child = start(run_until_stuck, line)
    assert main(line) == 1
    assert "another fit is using" in capsys.readouterr().err
    os.kill(child.pid, number)
    child.join(PATIENCE)
    assert child.exitcode == status
    assert len(checkpoint._read(tmp_path / "run" / NAME)["stages"][-1]["state"]["steps"]) == 2

    handler, summaries = signal.getsignal(signal.SIGTERM), []
    for arguments in (line, plain):
        assert main(arguments) == 0
        summaries.append(json.loads(capsys.readouterr().out))
    assert summaries[0] == summaries[1]
    assert signal.getsignal(signal.SIGTERM) == handler
    assert main([*line, "--seed", "1"]) == 1
    assert "random_state was 0 and is now 1" in capsys.readouterr().err


def test_minibatch_takes_no_checkpoint(tmp_path, capsys):
    assert main(["fit", "rows.npy", "-k", "2", "--algorithm", "minibatch", "--checkpoint", str(tmp_path)]) == 2
    assert "--checkpoint does not go with --algorithm minibatch" in capsys.readouterr().err
