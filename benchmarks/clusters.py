"""Local Dask and Spark clusters that listen on loopback alone, for the benchmark and the tests."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

LOOPBACK = "127.0.0.1"


@contextmanager
def local_dask(n_workers: int = 2) -> Iterator[Any]:
    """A client of single-threaded worker processes."""
    from distributed import Client, LocalCluster

    # The scheduler serves HTTP even with its dashboard off, by default on a fixed port.
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": f"{LOOPBACK}:0"}}
    workers = {"n_workers": n_workers, "threads_per_worker": 1, "worker_dashboard_address": None}
    with (
        LocalCluster(host=LOOPBACK, silence_logs=logging.CRITICAL, **workers, **quiet) as cluster,
        Client(cluster) as client,
    ):
        yield client


@contextmanager
def local_spark(n_cores: int = 2, memory: str = "1g", java_options: str = "") -> Iterator[Any]:
    """A session whose executors use this Python. A task gets a second try, as it would on a cluster."""
    from pyspark.sql import SparkSession

    environment = {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": LOOPBACK}
    with mock.patch.dict(os.environ, environment), tempfile.TemporaryDirectory() as folder:
        settings = {
            "spark.driver.host": LOOPBACK,
            "spark.driver.bindAddress": LOOPBACK,
            "spark.driver.memory": memory,
            "spark.driver.extraJavaOptions": java_options,
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.warehouse.dir": folder,
            "spark.log.level": "ERROR",
        }
        with SparkSession.builder.master(f"local[{n_cores},2]").config(map=settings).getOrCreate() as session:
            yield session
