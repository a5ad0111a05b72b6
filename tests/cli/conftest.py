from types import SimpleNamespace

import pytest

from gpu_kmeans.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(line):
        status = main(line.split())
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def mistake(run):
    """Run a command line that must fail with one line on stderr, and give that line."""

    def mistake(line):
        result = run(line)
        assert result.status != 0
        assert result.out == ""
        (message,) = result.err.splitlines()
        return message

    return mistake
