"""Kernel caches end up somewhere writable, and nowhere that another user could have prepared."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from gpu_kmeans.backends.caches import ensure_writable_caches

pytestmark = pytest.mark.skipif(os.name != "posix", reason="relies on POSIX users and permissions")

VARIABLES = ("CUPY_CACHE_DIR", "TRITON_CACHE_DIR")


@pytest.fixture(autouse=True)
def homeless(tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # Not even root can make a directory under a file.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with mock.patch.dict(os.environ, {"HOME": str(tmp_path / "file" / "home")}, clear=True):
        yield


def chosen_parent():
    ensure_writable_caches()
    (parent,) = {Path(os.environ.pop(variable)).parent for variable in VARIABLES}
    assert (parent.lstat().st_mode & 0o777, parent.is_symlink()) == (0o700, False)
    return parent


def test_a_writable_home_is_left_alone(tmp_path):
    os.environ["HOME"] = str(tmp_path)
    ensure_writable_caches()
    assert not os.environ.keys() & VARIABLES


def test_the_users_own_choice_is_kept():
    os.environ["TRITON_CACHE_DIR"] = "chosen"
    ensure_writable_caches()
    assert os.environ["TRITON_CACHE_DIR"] == "chosen"
    assert "CUPY_CACHE_DIR" in os.environ


def test_an_unwritable_home_gives_the_same_private_directory_each_time(tmp_path):
    assert chosen_parent() == chosen_parent() == tmp_path / f"gpu-kmeans-{os.geteuid()}"


def test_a_user_with_no_passwd_entry(tmp_path):
    del os.environ["HOME"]
    with mock.patch("pwd.getpwuid", side_effect=KeyError):
        assert chosen_parent().parent == tmp_path


@pytest.mark.parametrize("trap", ["open to all", "link", "another owner"])
def test_a_prepared_directory_is_not_trusted(tmp_path, monkeypatch, trap):
    if trap == "another owner":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    prepared = tmp_path / f"gpu-kmeans-{os.geteuid()}"
    if trap == "link":
        prepared.symlink_to(tempfile.mkdtemp())
    else:
        prepared.mkdir()
        prepared.chmod(0o777 if trap == "open to all" else 0o700)
    assert chosen_parent() != prepared
