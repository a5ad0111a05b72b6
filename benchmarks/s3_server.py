"""A real S3 server on loopback, for the tests and the benchmark: `rclone serve s3`, with its objects in memory."""

from __future__ import annotations

import importlib.util
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

KEY, SECRET = "dummy-key", "dummy-secret"
_START_SECONDS = 60


def why_unavailable() -> str | None:
    if importlib.util.find_spec("s3fs") is None:
        return "needs the s3 extra"
    if shutil.which("rclone") is None:
        return "needs rclone 1.65 or later"
    offered = subprocess.run(["rclone", "serve", "--help"], capture_output=True, text=True).stdout
    return None if "\n  s3 " in offered else "needs rclone 1.65 or later"


@contextmanager
def s3_server() -> Iterator[str]:
    """Start a server, and give its endpoint."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["rclone", "serve", "s3", ":memory:", "--addr", f"127.0.0.1:{port}", "--auth-key", f"{KEY},{SECRET}"]
    command += ["--config", os.devnull]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _listens(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("rclone did not start")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def _listens(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@contextmanager
def pointed_at(endpoint: str, secret: str = SECRET) -> Iterator[Any]:
    """Make s3:// mean this server, here and in child processes, and give its file system.

    The user's own settings and credentials are hidden, and the look-up of instance metadata is off.
    """
    import fsspec.config
    from s3fs import S3FileSystem

    with tempfile.TemporaryDirectory() as empty:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))}
        environment |= {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            # rclone would send the checksum of a whole upload with each range of it.
            "AWS_REQUEST_CHECKSUM_CALCULATION": "when_required",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "FSSPEC_CONFIG_DIR": empty,
            "FSSPEC_S3_ENDPOINT_URL": endpoint,
            "no_proxy": "127.0.0.1",
        }
        settings = {"s3": {"endpoint_url": endpoint}}  # fsspec read its variables when it was imported
        with (
            mock.patch.dict(os.environ, environment, clear=True),
            mock.patch.dict(fsspec.config.conf, settings, clear=True),
        ):
            S3FileSystem.clear_instance_cache()
            try:
                yield S3FileSystem(use_listings_cache=False)
            finally:
                S3FileSystem.clear_instance_cache()
