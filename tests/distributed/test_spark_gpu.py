"""A task computes on the GPU that Spark gave it. Local Spark hands out none, so both are stand-ins."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gpu_kmeans import KMeans
from gpu_kmeans.backends import select
from gpu_kmeans.distributed.portable import PortableModel
from tests.conftest import running_on
from tests.fake_cupy import cupy
from tests.oracle import blobs

pyspark = pytest.importorskip("pyspark")

from gpu_kmeans.distributed import spark_cache, spark_cluster  # noqa: E402
from gpu_kmeans.distributed.spark_gpu import task_gpu  # noqa: E402
from gpu_kmeans.spark.labelling import label_vectors  # noqa: E402

X = blobs(40, 3, 3)


@pytest.fixture
def give(monkeypatch):
    """Makes this a task with these GPUs."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def give(*addresses):
        resources = {"gpu": pyspark.resource.ResourceInformation("gpu", list(addresses))} if addresses else {}
        monkeypatch.setattr(pyspark.TaskContext, "get", lambda: SimpleNamespace(resources=lambda: resources))

    return give


@pytest.mark.parametrize(
    ("address", "visible", "n_cards", "ordinal"),
    [("2", None, 3, 2), ("5", "4,5", 2, 1), ("1", "4,5", 2, 1), ("GPU-b", "GPU-a,GPU-b", 2, 1), ("3", None, 1, 0)],
)
def test_an_address_is_found_among_the_visible_cards(give, monkeypatch, address, visible, n_cards, ordinal):
    give(address)
    with running_on("fake-arrays", devices=n_cards):
        if visible:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        with task_gpu("auto") as found:
            assert found == cupy.cuda.runtime.getDevice() == ordinal
        assert cupy.cuda.runtime.getDevice() == 0


def test_an_unknown_card_is_named(give):
    give("7")
    with running_on("fake-arrays", devices=2), pytest.raises(RuntimeError, match="GPU '7'"), task_gpu("cuda"):
        pass


@pytest.mark.parametrize(("addresses", "device"), [([], "auto"), (["1"], "cpu"), (["1"], "cuda:0")])
def test_no_card_is_chosen_without_a_resource_or_against_the_users_choice(give, addresses, device):
    give(*addresses)
    with running_on("fake-arrays", devices=2), task_gpu(device) as found:
        assert found is None


def test_a_missing_cupy_is_left_to_the_backends_warning(give, monkeypatch):
    give("1")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with task_gpu("auto") as found:
        assert found is None


def test_steps_follow_the_tasks_card_and_share_no_cache_between_cards(give, monkeypatch, tmp_path):
    def step(number, block, cache):
        return cache.setdefault(1, KMeans(3, init=X[:3], device="cuda").fit(block[0]).device_)

    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
    monkeypatch.setattr(spark_cluster, "shorten_tasks", lambda: None)
    spark_cache.deposit("fit", 0, (X, None))
    with running_on("fake-arrays", devices=3):
        for address in "121":
            give(address)
            assert spark_cluster._run_on_deposit("fit", "cuda", step, 0, []) == [f"cuda:{address}"]
            assert spark_cluster._run_on_rows("cuda", step, 0, [(X, None)]) == [f"cuda:{address}"]
    spark_cache.discard("fit")


def test_labels_are_found_on_the_tasks_card(give):
    model = KMeans(3, init=X[:3], device="cpu").fit(X).set_params(device="cuda")
    give("1")
    with running_on("fake-arrays", devices=2):
        np.testing.assert_array_equal(list(label_vectors(PortableModel(model), X)), model.labels_)
        assert list(select._probes) == [1]
