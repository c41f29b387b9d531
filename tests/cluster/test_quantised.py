"""q8 and q4 against the gguf package: making them, and computing on them."""

import ctypes

import gguf
import numpy as np
import pytest

import devices
import dref
import support

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

KINDS = {"q8": gguf.GGMLQuantizationType.Q8_0, "q4": gguf.GGMLQuantizationType.Q4_0}


@pytest.fixture(params=KINDS)
def dtype(request):
    return request.param


def rounded(array, dtype):
    """What is left of `array` once gguf has quantised it."""
    return gguf.dequantize(gguf.quantize(array.astype("f4"), KINDS[dtype]), KINDS[dtype])


def assert_same_bits(got, expected):
    assert got.dtype == expected.dtype
    assert np.array_equal(got.view("u4"), expected.view("u4"))


def awkward_blocks(rng):
    """Scales from subnormal up, and values at and beside the halves between levels."""
    sizes = 2.0 ** np.r_[np.linspace(-149, -110, 40), np.linspace(-27, 18, 160)][:, None]
    halves = rng.integers(-254, 255, (40, 32)) / 2
    halves[:, 5] = 127
    sixteenths = rng.integers(-16, 17, (40, 32)) / 16
    ties = np.concatenate([halves, sixteenths, sixteenths * 0.3]).astype("f4")
    beside = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    flat = np.repeat([[0.0], [-0.0], [1.0], [-8.0], [127.0], [2.0**-11]], 32, axis=1)
    return np.concatenate([rng.uniform(-1, 1, (200, 32)) * sizes, ties, *beside, flat]).astype("f4")


def test_the_bytes_are_those_of_gguf(rng, dtype):
    """Python reads tensors as f32, so this asks the C library for the blocks themselves."""
    library = ctypes.CDLL(str(devices.BUILD / "lib" / "libdref.so"))
    source, target = ctypes.c_int(), ctypes.c_int()
    assert library.dref_dtype_parse(b"f32", ctypes.byref(source), None) == 0
    assert library.dref_dtype_parse(dtype.encode(), ctypes.byref(target), None) == 0

    values = awkward_blocks(rng)
    expected = gguf.quantize(values, KINDS[dtype])
    blocks = np.empty_like(expected)
    count = ctypes.c_size_t(values.size)
    assert library.dref_convert(source, values.ctypes, target, blocks.ctypes, count, None) == 0
    assert np.array_equal(blocks, expected)


@pytest.mark.always
def test_astype_rounds_as_gguf_does(task_session, rng, dtype):
    values = awkward_blocks(rng).reshape(2, -1)
    made = task_session.put(values).astype(dtype)

    assert (made.dtype, made.shape()) == (dtype, values.shape)
    assert_same_bits(made.get(), rounded(values, dtype))
    assert_same_bits(made.astype("f32").get(), rounded(values, dtype))
    assert_same_bits(made.astype(dtype).get(), rounded(values, dtype))


def test_put_and_load_round_as_gguf_does(session, rng, dtype, tmp_path):
    values = np.tile(awkward_blocks(rng), (4, 1)).reshape(-1, 64)
    np.save(tmp_path / "w.npy", values)

    assert_same_bits(session.put(values, dtype=dtype).get(), rounded(values, dtype))
    assert_same_bits(session.load(tmp_path / "w.npy", dtype=dtype).get(), rounded(values, dtype))


def test_any_dtype_is_quantised_by_way_of_f32(task_session, rng):
    values = rng.standard_normal((3, 64)) * 50
    for source in support.sample(["f16", "bf16", "f64", "i32", "u8", "bool", "q8"], 2):
        x = task_session.put(values, dtype=source)
        assert_same_bits(x.astype("q4").get(), rounded(x.get(), "q4"))


def test_a_value_beyond_the_format_spoils_only_its_block(task_session, dtype):
    values = np.ones((5, 32), "f4")
    values[:4, 7] = [np.nan, np.inf, -np.inf, 1e8]

    on_host = task_session.put(values, dtype=dtype).get()
    assert not np.isfinite(on_host[:4]).any()
    assert np.array_equal(on_host[4], rounded(values[4], dtype))
    np.testing.assert_array_equal(task_session.put(values).astype(dtype).get(), on_host)


@pytest.mark.parametrize(
    ("split", "sizes"),
    [
        ({"shard": 0}, [3, 2]),
        ({"shard": 1}, [160, 128]),
        ({"shard": -1, "unit": 96}, [192, 96]),
        ({"shard": 1, "sizes": [32, 256]}, [32, 256]),
    ],
)
def test_shards_are_whole_blocks(session, rng, dtype, tmp_path, split, sizes):
    values = rng.standard_normal((5, 288)).astype("f2")
    np.save(tmp_path / "w.npy", values)
    axis = split["shard"]

    for made in (
        session.put(values, dtype=dtype, **split),
        session.load(tmp_path / "w.npy", dtype=dtype, **split),
    ):
        assert [made.shape(rank)[axis] for rank in range(2)] == sizes
        assert_same_bits(made.get(concat=axis), rounded(values, dtype))


@pytest.mark.parametrize(
    ("shape", "split", "words"),
    [
        ((2, 48), {}, "the last axis of q8[2, 48] must be a multiple of 32"),
        ((2, 48), {"shard": 0}, "the last axis of q8[2, 48] must be a multiple of 32"),
        ((), {}, "the last axis of q8[] must be a multiple of 32"),
        ((2, 96), {"shard": 1, "unit": 48}, "unit=48 would cut its blocks of 32"),
        ((2, 96), {"shard": 1, "sizes": [80, 16]}, "80 is not a possible size"),
        ((2, 96), {"shard": 1, "sections": 2}, "each section's size, 48"),
    ],
)
def test_what_would_cut_a_block_is_refused(session, tmp_path, shape, split, words):
    values = np.zeros(shape, "f4")
    np.save(tmp_path / "w.npy", values)

    with support.raises("invalid_argument", words):
        session.put(values, dtype="q8", **split)
    loaded = session.load(tmp_path / "w.npy", dtype="q8", **split)
    for rank in range(2):
        with support.raises("invalid_argument", words):
            loaded.get(rank)
    if not split:
        with support.raises("invalid_argument", words):
            session.put(values).astype("q8").get()


# A built-in, its attrs, and its inputs' shapes. Those in lists are quantised.
CALLS = [
    ("linear", {}, (1, 96), [37, 96]),
    ("linear", {}, (2, 9, 64), [32, 64], [32]),
    ("linear", {}, [5, 32], (3, 32)),
    ("matmul", {}, (1, 7), [7, 96]),
    ("matmul", {}, (2, 19, 7), [2, 7, 64]),
    ("matmul", {}, [9, 64], [64]),
    ("attention", {"causal": True}, [4, 5, 32], [2, 5, 32], [2, 5, 64]),
    ("conv2d", {"groups": 2}, [1, 2, 3, 32], (32, 1, 2, 2), [32]),
    ("rope", {}, [2, 3, 32]),
    ("rope", {"interleaved": True}, [2, 3, 32]),
    ("layer_norm", {}, [3, 64], [64], [64]),
    ("rms_norm", {}, [3, 64], [64]),
    ("softmax", {"axis": 0}, [3, 32]),
    ("add", {}, [3, 1, 32], (2, 1)),
    ("mul_inplace", {}, (3, 32), [32]),
    ("gelu", {}, [3, 32]),
    ("isnan", {}, [32]),
    ("sum", {"axis": 0}, [3, 64]),
    ("max", {"axis": ()}, [3, 64]),
    ("argmax", {"axis": 1}, [3, 64]),
    ("transpose", {}, [3, 64]),
    ("concat", {"axis": 1}, [3, 32], (3, 5)),
]


def test_built_ins_read_them_as_f32(task_session, engine, rng, dtype):
    s = task_session
    for name, attrs, *shapes in CALLS if engine == "interpreted" else support.sample(CALLS, 2):
        arrays = [rng.standard_normal(shape).astype("f4") for shape in shapes]
        kinds = [dtype if isinstance(shape, list) else "f32" for shape in shapes]
        inputs = [s.put(array, dtype=kind) for array, kind in zip(arrays, kinds, strict=True)]

        expected = s.call(name, *(s.put(x.get()) for x in inputs), **attrs)
        got = s.call(name, *inputs, **attrs)
        assert got.dtype == expected.dtype, name
        np.testing.assert_allclose(got.get(), expected.get(), 1e-4, 1e-4, err_msg=name)


def test_products_and_lookups_match_numpy(session, rng, dtype):
    weights = rng.standard_normal((70, 160)).astype("f4")
    x = rng.standard_normal((3, 160)).astype("f4")
    ids = np.array([69, 0, 7])
    exact = rounded(weights, dtype)

    w = session.put(weights, dtype=dtype, shard=1)
    y = session.allreduce(session.call("linear", session.put(x, shard=1, unit=32), w))
    np.testing.assert_allclose(y.get(), x.astype("f8") @ exact.T, 1e-4, 1e-4)
    assert_same_bits(session.call("embedding", w, ids).get(concat=1), exact[ids])


def test_a_task_reads_them_wherever_it_reads_floats(task_session, rng, dtype):
    values = rng.standard_normal((4, 64)).astype("f4")
    f = task_session.task(f"""
        task f(a: float[M, N], b: {dtype}[M, N], c: like(a)[M, N]) -> (y: like(a)[N - 3]) {{
            y[j] = max(i < M: a[i, j + 3] - b[M - 1 - i, N - 1 - j]) + c[0, 0]
        }}""")
    x = task_session.put(values, dtype=dtype)

    exact = rounded(values, dtype)
    expected = (exact[:, 3:] - exact[::-1, :2:-1]).max(axis=0) + exact[0, 0]
    assert_same_bits(f(x, x, x).get(), expected)


def test_nothing_but_astype_writes_them(session):
    x = session.zeros((2, 32), "q8")
    with support.raises("unsupported", "only astype can give q4"):
        session.call("embedding", x, np.array([0]), dtype="q4").get()
    with support.raises("unsupported", "output 'y' is q8", "astype"):
        session.task("task f(x: q8[M, N]) -> (y: q8[M, N]) { y[i, j] = x[i, j] }")(x).get()
    with pytest.raises(dref.Error, match="q8 cannot be changed in place"):
        session.call("add_inplace", x, 1).get()
