"""Every format that can be a shard, as its own library writes it."""

import pickle
from contextlib import suppress

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest
import safetensors.numpy
import scipy.sparse
from numpy.testing import assert_array_equal

from gpu_kmeans import KMeans, open_shards
from gpu_kmeans.tables.reading import as_table, input_files, read_table
from tests.tables.helpers import matrix_of

X = np.random.default_rng(0).integers(0, 100, (60, 5)).astype(np.float32)


def write_vecs(path, rows, dtype):
    np.hstack([np.full((len(rows), 1), rows.shape[1], "<i4").view(dtype), rows.astype(dtype)]).tofile(path)


def write_bin(path, rows, dtype):
    path.write_bytes(np.array(rows.shape, "<u4").tobytes() + rows.astype(dtype).tobytes())


def write_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **options)


def vectors(rows):
    return pa.table({"v": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])})


def write_stream(path, rows):
    with pa.ipc.new_stream(path, vectors(rows).schema) as writer:
        writer.write_table(vectors(rows), max_chunksize=7)


WRITERS = {
    "plain.npz": np.savez,
    "by-column.npz": lambda path, rows: np.savez(path, np.asfortranarray(rows, ">i8"), version=3),
    "packed.npz": np.savez_compressed,
    "x.fvecs": lambda path, rows: write_vecs(path, rows, "f4"),
    "x.bvecs": lambda path, rows: write_vecs(path, rows, "u1"),
    "x.fbin": lambda path, rows: write_bin(path, rows, "f4"),
    "x.f16bin": lambda path, rows: write_bin(path, rows, "f2"),
    "x.U8BIN": lambda path, rows: write_bin(path, rows, "u1"),
    "x.i8bin": lambda path, rows: write_bin(path, rows, "i1"),
    "plain.h5": lambda path, rows: write_hdf5(path, {"group/x": rows}),
    "packed.hdf5": lambda path, rows: write_hdf5(path, {"x": rows.astype(">i2")}, chunks=(7, 2), compression="gzip"),
    "x.safetensors": lambda path, rows: safetensors.numpy.save_file({"x": rows}, path, {"format": "np"}),
    "x.feather": lambda path, rows: pyarrow.feather.write_feather(vectors(rows), path, chunksize=7),
    "stream.arrow": write_stream,
}
NAMED_WRITERS = {
    "x.npz": lambda path, arrays: np.savez(path, **arrays),
    "x.h5": write_hdf5,
    "x.safetensors": lambda path, arrays: safetensors.numpy.save_file(arrays, path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_is_a_table_and_a_folder_is_shards(tmp_path, name):
    for number, rows in enumerate([X[:25], X[25:]]):
        WRITERS[name](tmp_path / f"{number}-{name}", rows)
    assert_array_equal(matrix_of(tmp_path / f"0-{name}"), X[:25])
    assert_array_equal(matrix_of(tmp_path), X)
    shards = pickle.loads(pickle.dumps(open_shards(tmp_path)))
    for rows in (slice(3, 9), slice(9, 40), slice(0, 60), slice(14, 21)):
        assert_array_equal(shards[rows], X[rows])
    assert_array_equal(shards.take(np.array([59, 2, 30, 2])), X[[59, 2, 30, 2]])
    fit = KMeans(3, init=X[:3], device="cpu").fit
    assert_array_equal(fit(tmp_path).labels_, fit(X).labels_.copy())


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short_or_changes_is_named(tmp_path, name):
    WRITERS[name](path := tmp_path / name, X)
    shards = open_shards(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=f"{name}: it has changed"):
        shards[:5]
    for read in (read_table, open_shards):
        with pytest.raises(ValueError, match=f"{name}: it is (damaged|cut short)"):
            read(path)


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_header_is_a_value_error_or_harmless(tmp_path, name):
    WRITERS[name](path := tmp_path / name, X)
    content, refused = path.read_bytes(), 0
    for position in range(0, 120, 3):
        path.write_bytes(content[:position] + b"\x7f" + content[position + 1 :])
        refused += 1
        with suppress(ValueError):
            read_table(path)
            refused -= 1
    assert refused


@pytest.mark.parametrize("name", NAMED_WRITERS)
def test_a_name_picks_one_of_several_arrays(tmp_path, name):
    NAMED_WRITERS[name](path := tmp_path / name, {"train": X, "test": X[:9] + 1, "ids": np.array([2**53 + 1, 0])})
    assert_array_equal(matrix_of(f"{path}:train"), X)
    assert_array_equal(matrix_of(f"{tmp_path}/*{path.suffix}:test"), X[:9] + 1)
    assert_array_equal(open_shards([f"{path}:test", f"{path}:train"])[:], np.vstack([X[:9] + 1, X]))
    assert input_files([f"{path}:train"]) == [path]
    # A checkpoint tells the arrays of one file apart by this.
    assert open_shards(f"{path}:train").files() != open_shards(f"{path}:test").files()
    for read in (read_table, open_shards):
        with pytest.raises(ValueError, match=r"3 arrays, so pick one as FILE:NAME.*'train' \(60, 5\)"):
            read(path)
        with pytest.raises(ValueError, match="no array 'valid'"):
            read(f"{path}:valid")
    with pytest.raises(ValueError, match="cannot hold exactly"):
        KMeans(1).fit(f"{path}:ids")


def test_bfloat16_tensors_are_widened(tmp_path):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    safetensors.numpy.save_file({"x": (X / 7).astype(bfloat16)}, tmp_path / "x.safetensors")
    rows = open_shards(tmp_path)[:]
    assert_array_equal(rows, (X / 7).astype(bfloat16).astype(np.float32), strict=True)


def test_vecs_rows_of_another_width_are_refused(tmp_path):
    np.array([2, 0, 0, 5, 0, 0, 0, 0, 0], "<i4").tofile(tmp_path / "x.fvecs")
    with pytest.raises(ValueError, match="row 1 does not have 2 values"):
        read_table(tmp_path / "x.fvecs")


def test_hdf5_whose_rows_would_be_misread_is_refused(tmp_path):
    write_hdf5(tmp_path / "part.h5", {"x": X})
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource(tmp_path / "part.h5", "x", X.shape)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_virtual_dataset("virtual", layout)
        file["df/block0_values"] = X
        file["df"].attrs["pandas_type"] = "frame"
    with pytest.raises(ValueError, match="lie in other files"):
        read_table(tmp_path / "x.h5:/virtual")
    with pytest.raises(ValueError, match="read_hdf"):
        read_table(tmp_path / "x.h5:df/block0_values")


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csc_matrix, scipy.sparse.coo_array])
def test_a_sparse_archive_is_dense_as_a_table(tmp_path, kind):
    scipy.sparse.save_npz(tmp_path / "x.npz", kind(X * (X > 60)))
    assert_array_equal(matrix_of(tmp_path / "x.npz"), X * (X > 60))
    with pytest.raises(ValueError, match="sparse matrix"):
        open_shards(tmp_path)


def test_a_sparse_archive_with_an_index_out_of_range_is_refused(tmp_path):
    np.savez(tmp_path / "x.npz", format="csr", shape=(1, 2), data=[1.0], indices=[10**6], indptr=[0, 1])
    with pytest.raises(ValueError, match="damaged"):
        read_table(tmp_path / "x.npz")


@pytest.mark.parametrize(("name", "cure"), [("x.pt", "torch.load"), ("x.pkl", "numpy.save"), ("x.npz", "(?i)object")])
@pytest.mark.parametrize("read", [as_table, open_shards, KMeans(2).fit])
def test_pickles_are_never_loaded(tmp_path, name, cure, read):
    with (tmp_path / name).open("wb") as file:
        np.savez(file, np.array([{}, {}]))
    with pytest.raises(ValueError, match=cure):
        read(tmp_path / name)


def test_other_formats_in_a_folder_give_way_to_npy_and_text(tmp_path):
    np.savez(tmp_path / "model.npz", X + 1)
    np.savetxt(tmp_path / "rows.csv", X[:9], delimiter=",", header="a,b,c,d,e", comments="")
    assert as_table(tmp_path).paths == [tmp_path / "rows.csv"]
    np.save(tmp_path / "rows.npy", X)
    assert as_table(tmp_path).paths == [tmp_path / "rows.npy"]
