"""Models and results, written to URLs, file objects and mounted buckets."""

import io
import os

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from PIL import Image

import gpu_kmeans
from benchmarks.s3_server import pointed_at
from gpu_kmeans import KMeans, read_table
from gpu_kmeans.cli import main
from gpu_kmeans.files.paths import atomic_output, check_output
from tests.storage.conftest import bits
from tests.stores.test_reading import TABLES, X, content, put_shards

RENAME = os.replace


@pytest.fixture(scope="module")
def model():
    return KMeans(3, n_init=1, random_state=0).fit(X)


def test_a_model_has_the_same_bytes_wherever_it_goes(model, bucket, mount, tmp_path):
    stream = io.BytesIO()
    for target in (tmp_path / "model", f"{bucket.url}/a/model", mount / "model", mount / "model", stream):
        model.save(target)
    assert (tmp_path / "model").read_bytes() == bucket.get("a/model") == (mount / "model").read_bytes()
    assert stream.getvalue() == bucket.get("a/model")
    assert bits(gpu_kmeans.load(f"{bucket.url}/a/model")) == bits(model)
    assert bucket.names() == ["a/model"]
    assert os.listdir(mount) == ["model"]


def test_file_objects_that_cannot_seek(model):
    class Pipe(io.RawIOBase):
        held = b""

        def write(self, content):
            self.held += content[:100]
            return len(content[:100])

        def readinto(self, buffer):
            count = min(100, len(self.held))
            buffer[:count], self.held = self.held[:count], self.held[count:]
            return count

    model.save(pipe := Pipe())
    assert bits(gpu_kmeans.load(pipe)) == bits(model)
    assert not pipe.closed


def test_a_wrong_file_object_is_explained(model):
    for use in (model.save, gpu_kmeans.load):
        with pytest.raises(TypeError, match="binary mode"):
            use(io.StringIO())
    with pytest.raises(ValueError, match="the file object is not a saved model: it is empty"):
        gpu_kmeans.load(io.BytesIO())


def test_a_failed_write_leaves_what_was_there(bucket, mount):
    (mount / "out").write_bytes(b"old")
    for target in (bucket.put("out", b"old"), mount / "out"):
        with pytest.raises(KeyError), atomic_output(target) as temporary:  # noqa: PT012
            temporary.write_bytes(b"new")
            raise KeyError
    assert bucket.get("out") == (mount / "out").read_bytes() == b"old"


def test_a_mount_that_renames_keeps_the_old_file_until_the_copy_is_whole(model, mount, monkeypatch):
    def cut_short(source, target, _):
        target.write(source.read(10))
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", RENAME)
    model.save(mount / "model")
    monkeypatch.setattr("shutil.copyfileobj", cut_short)
    with pytest.raises(KeyboardInterrupt):
        model.save(mount / "model")
    assert bits(gpu_kmeans.load(mount / "model")) == bits(model)
    assert os.listdir(mount) == ["model"]


@pytest.mark.parametrize("out", ["out.csv.gz", "out.parquet", "out.xlsx"])
def test_the_commands_read_and_write_urls(out, bucket, mount, tmp_path):
    (tmp_path / "rows.csv").write_bytes(text := b"\n".join(TABLES["rows.csv"].splitlines()[:200]))
    url = bucket.put("rows.csv", text)
    for source, folder in ((tmp_path / "rows.csv", mount), (url, bucket.url)):
        results = ["--out", f"{folder}/{out}", "--model", f"{folder}/model"]
        assert main(["fit", str(source), "-k", "3", "--n-init", "1", *results]) == 0
    assert main(["predict", f"{bucket.url}/model", url, "--out", f"{bucket.url}/again/{out}"]) == 0
    for written in (out, f"again/{out}"):
        assert read_table(f"{bucket.url}/{written}").to_arrow().equals(read_table(mount / out).to_arrow())
    assert set(bucket.names()) == {"rows.csv", "model", out, f"again/{out}"}


def test_each_shard_gets_its_own_object(bucket):
    url = put_shards(bucket, "parquet")
    results = ["--out", f"{bucket.url}/labels/{{}}.parquet", "--model", f"{bucket.url}/model"]
    assert main(["fit", url, "-k", "3", "--n-init", "1", *results]) == 0
    written = read_table(f"{bucket.url}/labels").to_arrow()
    np.testing.assert_array_equal(written["cluster"], gpu_kmeans.load(f"{bucket.url}/model").predict(X))
    np.testing.assert_array_equal(written["a"], X[:, 0])


def test_pictures_and_plots(memory):
    pytest.importorskip("matplotlib")
    table, plot, small = (f"{memory.url}/{name}" for name in ("example.csv", "plot.png", "small.png"))
    assert main(["example", table]) == 0
    assert main(["fit", table, "-k", "4", "--n-init", "1", "--plot", plot]) == 0
    picture = memory.put("in.png", content(Image.linear_gradient("L").resize((16, 16)).save, "PNG"))
    assert main(["quantize", picture, small, "-k", "4"]) == 0
    assert len(Image.open(io.BytesIO(memory.get("small.png"))).getcolors()) == 4
    assert memory.get("plot.png").startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("out", "words"),
    [("data/part-1.npy", "would change the input"), ("data/part-3.npy", "would become a shard"), ("a.doc", "end in")],
)
def test_an_output_that_would_do_harm_is_refused(out, words, bucket, capsys):
    assert main(["fit", put_shards(bucket, "npy"), "-k", "3", "--out", f"{bucket.url}/{out}"]) == 1
    assert words in capsys.readouterr().err
    assert len(bucket.names()) == 3


@pytest.mark.parametrize("option", ["--out", "--model", "--checkpoint"])
def test_an_output_that_cannot_be_written_is_found_before_the_fit(option, memory, monkeypatch, capsys):
    def refuse(*_):
        raise PermissionError("Access Denied")

    url = put_shards(memory, "npy")
    monkeypatch.setattr(MemoryFileSystem, "put_file", refuse)
    monkeypatch.setattr(KMeans, "_fit", lambda *_: pytest.fail("the fit began"))
    assert main(["fit", url, "-k", "3", option, f"{memory.url}/out.csv"]) == 1
    assert f"cannot write {memory.url}/out.csv" in capsys.readouterr().err


def test_other_places_that_cannot_be_written(s3, s3_endpoint):
    s3.put("folder/a", b"")
    for url, words in ((f"{s3.url}/folder", "it is a folder"), (f"{s3_endpoint}/a", "HTTP is only read")):
        with pytest.raises(ValueError, match=words):
            check_output(url)
    with pointed_at(s3_endpoint, "another-secret"), pytest.raises(ValueError, match="Permission denied"):
        check_output(f"{s3.url}/out")
