"""Tensor files, against NumPy and the safetensors package in both directions."""

import ctypes
import io
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import support
from cli import Cli
from support import raises

DTYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
SHAPES = [(), (0,), (5,), (3, 0, 2), (7, 3), (2, 3, 5), (1, 2, 1, 2, 1, 2, 1, 3)]


def random_array(rng, dtype, shape):
    if np.dtype(dtype).kind in "fb":
        return np.array(rng.standard_normal(shape).clip(0), dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype)


def assert_same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


def bytes_read(process):
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{process.pid}/io").read_text())[1])


@pytest.fixture
def cli(shared_cluster, tmp_path):
    """For tests that give the name "x"."""
    cli = Cli(tmp_path, DREF_CONTROLLER=shared_cluster.url)
    yield cli
    cli.run("free", "x")


def test_every_kind_of_npy_that_numpy_writes(session, rng, tmp_path):
    cases = [
        (dtype, shape, byte_order, order, version)
        for dtype in DTYPES
        for shape in SHAPES
        for byte_order in "<>"
        for order in "CF"
        for version in (1, 2, 3)
    ]
    for dtype, shape, byte_order, order, version in support.sample(cases, 150):
        array = random_array(rng, dtype, shape)
        stored = array.astype(array.dtype.newbyteorder(byte_order), order=order)
        with open(tmp_path / "x.npy", "wb") as file:
            np.lib.format.write_array(file, stored, (version, 0))

        assert_same(session.load(tmp_path / "x.npy").get(1), array)
        for axis in range(array.ndim):
            part = session.load(tmp_path / "x.npy", shard=axis).get(1)
            assert_same(part, np.array_split(array, 2, axis)[1])


def test_every_dtype_that_safetensors_writes(session, rng, tmp_path):
    path = tmp_path / "x.safetensors"
    arrays = {f'{d} "é" {s}': random_array(rng, d, s) for d in DTYPES for s in SHAPES}
    save_file(arrays | {"complex": np.ones(2, "c8")}, path, metadata={"format": "np"})

    assert session.keys(path) == sorted([*arrays, "complex"])
    for key, array in arrays.items():
        assert_same(session.load(path, key).get(), array)
    with raises("unsupported", "'complex'", "C64"):
        session.load(path, "complex").get()


def test_written_files_are_what_numpy_and_safetensors_read(cli, rng):
    for dtype, shape in support.sample([(d, s) for d in DTYPES for s in SHAPES], 6):
        array = random_array(rng, dtype, shape)
        cli.put("x", array)
        assert_same(cli.get("x"), array)
        cli("get", "x", "-o", "x.safetensors")
        assert_same(load_file(cli.folder / "x.safetensors")["x"], array)

    cli("get", "x", "-o", "model.safetensors.index.json", "--key", "layer.0")
    assert json.loads((cli.folder / "model.safetensors.index.json").read_text()) == {
        "metadata": {"total_size": array.nbytes},
        "weight_map": {"layer.0": "model-00001-of-00001.safetensors"},
    }
    assert_same(load_file(cli.folder / "model-00001-of-00001.safetensors")["layer.0"], array)


class Value(ctypes.Structure):
    """dref.h's dref_value, for a tensor."""

    _fields_ = (
        ("kind", ctypes.c_int64),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 8),
        ("data", ctypes.c_void_p),
        ("rest", ctypes.c_uint64 * 6),
    )


def test_a_file_of_mixed_dtypes_from_c_is_valid_and_aligned(rng, tmp_path):
    library = ctypes.CDLL(str(support.BUILD / "lib/libdref.so"))
    arrays = {dtype: random_array(rng, dtype, (3, 1)) for dtype in DTYPES}
    keys = (ctypes.c_char_p * len(arrays))(*map(str.encode, arrays))
    values = (Value * len(arrays))()
    for value, array in zip(values, arrays.values(), strict=True):
        name = "bool" if array.dtype == bool else f"{array.dtype.kind}{8 * array.itemsize}"
        dtype = ctypes.c_int32()
        assert library.dref_dtype_parse(name.encode(), ctypes.byref(dtype), None) == 0
        value.kind, value.dtype, value.data = 1, dtype, array.ctypes.data
        value.rank, value.shape[:2] = 2, array.shape

    path = tmp_path / "x.safetensors"
    assert library.dref_file_write(bytes(path), keys, values, ctypes.c_size_t(len(keys)), None) == 0

    start = 8 + int.from_bytes(path.read_bytes()[:8], "little")
    header = json.loads(path.read_bytes()[8:start])
    for key, array in arrays.items():
        assert_same(load_file(path)[key], array)
        assert (start + header[key]["data_offsets"][0]) % array.itemsize == 0


def test_bf16_stays_so_wherever_the_format_allows(cli):
    values = np.array([1.5, -2, 2**100], "f")
    support.write_safetensors(cli.folder / "in.safetensors", {"a": values, "b": -values}, bf16=True)
    assert "such as 'a'" in cli.fails("invalid_argument", "put", "x", "in.safetensors")

    cli("put", "x", "in.safetensors", "--key", "b")
    assert_same(cli.get("x"), -values)
    cli("get", "x", "-o", "out.safetensors")
    ((_, saved),) = safetensors.deserialize((cli.folder / "out.safetensors").read_bytes())
    assert (saved["dtype"], bytes(saved["data"])) == ("BF16", (-values).view("u2")[1::2].tobytes())


@pytest.mark.parametrize("order", "CF")
def test_large_parts_are_split_and_converted(connect, rng, tmp_path, order):
    session = connect(3)
    path = tmp_path / "x.npy"
    array = np.asarray(rng.standard_normal((1100, 3 * 5 * 64), "f"), order=order)
    np.save(path, array)

    heads = array.reshape(1100, 3, 5, 64).astype("f2")
    by_heads = session.load(path, shard=1, unit=64, sections=3, dtype="f16")
    by_sizes = session.load(path, shard=0, sizes=[1000, 0, 100], dtype="f64")
    for rank, (start, stop) in enumerate([(0, 2), (2, 4), (4, 5)]):
        assert_same(by_heads.get(rank), heads[:, :, start:stop].reshape(1100, -1))
        assert_same(by_sizes.get(rank), np.split(array, [1000, 1000])[rank].astype("f8"))


def test_each_worker_reads_only_its_part(daemons, tmp_path):
    array = np.arange(2**20, dtype="f").reshape(1024, 1024)
    save_file({"before": array, "x": array, "z": array}, tmp_path / "x.safetensors")
    np.save(tmp_path / "x.npy", array.T)

    with daemons.start(2).connect() as session:
        for name, key in [("x.safetensors", "x"), ("x.npy", None)]:
            for axis in (0, 1):
                before = [bytes_read(daemons.processes[name]) for name in ("w0", "w1")]
                session.load(tmp_path / name, key, shard=axis)
                session.sync()
                after = [bytes_read(daemons.processes[name]) for name in ("w0", "w1")]
                assert np.subtract(after, before) == pytest.approx(array.nbytes / 2, rel=0.05)


def test_a_hugging_face_snapshot(session, rng, tmp_path, monkeypatch):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    arrays = {key: rng.standard_normal((3, 4)) for key in ("a", "b")}
    for key, array in arrays.items():
        save_file({key: array}, blobs / key)
        (snapshot / f"{key}.safetensors").symlink_to(f"../../blobs/{key}")
    index = {"weight_map": {key: f"{key}.safetensors" for key in arrays}}
    (blobs / "c").write_text(json.dumps(index))
    (snapshot / "model.safetensors.index.json").symlink_to("../../blobs/c")

    monkeypatch.chdir(snapshot)
    assert session.keys("model.safetensors.index.json") == ["a", "b"]
    for key, array in arrays.items():
        loaded = session.load("model.safetensors.index.json", key, shard=1)
        assert_same(loaded.get(concat=1), array)


def test_a_worker_reads_only_its_allowed_folders(daemons, tmp_path):
    # The daemons' own folder is this test's, and is not below pytest's.
    np.save(daemons.folder / "x.npy", np.ones(1))
    (tmp_path / "link.npy").symlink_to(daemons.folder / "x.npy")
    daemons.start(1).start_worker("w1", "--allow", daemons.folder)

    with daemons.connect() as session:
        for path in (daemons.folder / "x.npy", tmp_path / "link.npy"):
            x = session.load(path)
            assert_same(x.get(1), np.ones(1))
            with raises("permission_denied", str(path), "--allow"):
                x.get(0)
            with raises("permission_denied"):
                session.keys(path)


def saved(save, value):
    buffer = io.BytesIO()
    save(buffer, value)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("contents", "code", "words"),
    [
        (b"", "io", "it has 0 bytes"),
        (saved(np.save, np.ones(100))[:-1], "io", "927 bytes, but f64[100] takes 800"),
        (safetensors.numpy.save({"w": np.ones(100)})[:-1], "io", "w, f64[100] takes 800"),
        (saved(np.save, np.array(["text"])), "unsupported", "'<U4'"),
        (saved(np.save, np.array([{}])), "unsupported", "'|O'"),
        (saved(np.savez, np.ones(1)), "unsupported", ".npz"),
        (saved(np.savetxt, np.ones(1)), "invalid_argument", "is not a .npy"),
        (b"version https://git-lfs.github.com/spec/v1\n", "unsupported", "Git LFS"),
    ],
    ids=["empty", "cut npy", "cut safetensors", "text", "objects", "npz", "csv", "lfs"],
)
def test_a_bad_file_claims_only_its_own_register(session, tmp_path, contents, code, words):
    (tmp_path / "bad").write_bytes(contents)
    np.save(tmp_path / "good.npy", np.arange(3))
    bad, good = session.load(tmp_path / "bad"), session.load(tmp_path / "good.npy")

    with raises(code, str(tmp_path / "bad"), words):
        bad.get()
    assert_same(good.get(), np.arange(3))


def test_a_pipe_blocks_nobody(session, cli):
    os.mkfifo(cli.folder / "pipe.npy")
    with raises("invalid_argument", "a pipe"):
        session.load(cli.folder / "pipe.npy").get()
    cli.fails("invalid_argument", "put", "x", "pipe.npy")
    cli("alloc", "x", "f32[1]")
    cli.fails("invalid_argument", "get", "x", "-o", "pipe.npy")


def test_a_missing_key_is_answered_with_the_nearest(session, tmp_path):
    path = tmp_path / "model.safetensors"
    keys = [f"h.{n}.{part}" for n in range(12) for part in ("attn.bias", "ln_1.weight")]
    support.write_safetensors(path, dict.fromkeys([*keys, "model.wte.weight"], np.ones(1)))

    for wrong, nearest in {
        "h.12.ln_1.weight": "h.1.ln_1.weight",
        "h.7.ln1.weight": "h.7.ln_1.weight",
        "transformer.h.3.attn.bias": "h.3.attn.bias",
        "WTE.weight": "model.wte.weight",
    }.items():
        with raises("not_found", f"no tensor '{wrong}'; the nearest key is '{nearest}'"):
            session.load(path, wrong).get()
