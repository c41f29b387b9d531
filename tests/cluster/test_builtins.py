"""Every built-in against NumPy. A case is a choice of dtypes and attrs, run on several shapes."""

import itertools
import math
import operator

import numpy as np
import pytest

import support

pytestmark = [pytest.mark.always, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

FLOATS = ["f2", "f4", "f8"]
DTYPES = [*FLOATS, "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
TOLERANCES = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-12}
RANK_8 = (2, 1, 2, 1, 1, 3, 1, 2)
SHAPES = [(), (0,), (1,), (67,), (3, 0, 2), (5, 3, 19), RANK_8]


@pytest.fixture
def s(task_session):
    return task_session


@pytest.fixture
def cases(engine, rng):
    """cases(count, *choices): combinations to run. Each costs a compile, so there only a few."""

    def choose(count, *choices):
        every = list(itertools.product(*choices))
        if engine == "interpreted":
            return support.sample(every, 15 * count)
        chosen = rng.permutation(len(every))[: 6 * count if support.FULL else count]
        return [every[index] for index in chosen]

    return choose


@pytest.fixture
def draw(rng):
    """draw(shape, dtype): floats near 0, or integers of the dtype's whole range."""

    def array(shape, dtype="f4"):
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return rng.standard_normal(shape).astype(dtype)
        if dtype.kind == "b":
            return np.asarray(rng.random(shape) < 0.5)
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    return array


def call(s, name, *inputs, **attrs):
    sent = [s.put(value) if isinstance(value, np.ndarray) else value for value in inputs]
    return s.call(name, *sent, **attrs).get()


def assert_matches(got, expected, case, dtype=None):
    expected = np.asarray(expected).astype(dtype or np.asarray(expected).dtype)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), case
    if expected.dtype.kind == "f":
        tolerance = TOLERANCES[expected.dtype.name]
        np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=str(case))
    else:
        np.testing.assert_array_equal(got, expected, err_msg=str(case))


def wide(*arrays):
    return [array.astype("f8") for array in arrays]


# ---- Element by element ----

erf = np.vectorize(math.erf, otypes=["f8"])

FLOAT_FUNCTIONS = {
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "erf": erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}
EXACT_FUNCTIONS = {
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": lambda x: np.round(x).astype(x.dtype),
    "isnan": np.isnan,
    "relu": lambda x: np.maximum(x, x.dtype.type(0)),
}
SPECIAL_VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, 1.5, -2.5, 1e-7, 30, -30, 200, -200]


def test_functions(s, cases, draw):
    for name, dtype in cases(6, FLOAT_FUNCTIONS | EXACT_FUNCTIONS, FLOATS * 2 + DTYPES):
        inputs = [draw(shape, dtype) for shape in SHAPES]
        if dtype in FLOATS:
            inputs.append(np.array(SPECIAL_VALUES * 3, dtype))
        for x in inputs:
            if name in EXACT_FUNCTIONS:
                expected = EXACT_FUNCTIONS[name](x)
            else:
                expected = np.asarray(FLOAT_FUNCTIONS[name](*wide(x))).astype(np.exp(x).dtype)
            assert_matches(call(s, name, x), expected, (name, dtype, x.shape))


def test_astype(s, cases, draw):
    for source, target in cases(3, DTYPES, DTYPES):
        for shape in SHAPES:
            x = draw(shape, source)
            if source in FLOATS and target[0] == "u":
                x = np.asarray(abs(x))  # NumPy leaves a negative float's fate to the processor
            got = s.put(x).astype(np.dtype(target)).get()
            np.testing.assert_array_equal(got, x.astype(target), strict=True)


OPERATORS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
}
IN_PLACE = {
    "add_inplace": operator.iadd,
    "sub_inplace": operator.isub,
    "mul_inplace": operator.imul,
    "div_inplace": operator.itruediv,
}
BROADCASTS = [
    ((), ()),
    ((67,), (67,)),
    ((3, 35), (35,)),
    ((3, 35), (3, 1)),
    ((35,), ()),
    ((0, 3), (1, 3)),
    ((1,), (2, 0)),
    ((5, 1, 19), (3, 1)),
    ((2, 1, 3, 1), (1, 2, 1, 17)),
]


def outline(value):
    return (value.dtype, value.shape) if isinstance(value, np.ndarray) else value


def assert_as_numpy(s, name, a, b):
    """Either the result is NumPy's, or both refuse."""
    try:
        expected = OPERATORS[name](a, b) if name in OPERATORS else IN_PLACE[name](a.copy(), b)
    except (TypeError, ValueError, OverflowError):
        with support.raises("invalid_argument", name):
            call(s, name, a, b)
    else:
        assert_matches(call(s, name, a, b), expected, (name, outline(a), outline(b)))


def test_operators_promote_and_broadcast(s, cases, draw, engine):
    # The interpreter's many cases take the shapes in turn; a compiled kernel meets them all.
    shapes = itertools.cycle(BROADCASTS)
    for name, left, right in cases(6, OPERATORS | IN_PLACE, DTYPES, DTYPES):
        for a, b in itertools.islice(shapes, 2 if engine == "interpreted" else len(BROADCASTS)):
            assert_as_numpy(s, name, draw(a, left), draw(b, right))


def test_any_two_shapes_broadcast_as_in_numpy(s, draw, rng):
    for _ in range(600 if support.FULL else 100):
        sizes = rng.choice([0, 2, 3], 8, p=[0.03, 0.67, 0.3])
        a, b = (np.where(rng.random(8) < 0.4, 1, sizes)[rng.integers(9) :] for _ in "ab")
        assert_as_numpy(s, "sub", draw(a), draw(b))
    assert_as_numpy(s, "sub", draw((2, 3)), draw((2,)))
    assert_as_numpy(s, "sub_inplace", draw((2,) * 8), draw((2, 1) * 4))


def test_scalars_are_weak(s, cases, draw):
    for name, dtype, scalar in cases(3, OPERATORS | IN_PLACE, DTYPES, [3, -1, 1000, 0.1, True]):
        for shape in [(), (0,), (3, 23)]:
            assert_as_numpy(s, name, draw(shape, dtype), scalar)
            if name in OPERATORS:
                assert_as_numpy(s, name, scalar, draw(shape, dtype))


def test_pow(s, cases, draw):
    for dtype, other in cases(1, FLOATS, DTYPES):
        for left, right in BROADCASTS:
            x, y = draw(left, dtype), np.asarray(draw(right, other) % 4).astype(other)
            for a, b in [(x, y), (y, x)]:
                assert_matches(call(s, "pow", a, b), np.power(a, b), (outline(a), outline(b)))

    x = np.array(SPECIAL_VALUES * 3, "f4")
    for a, b in [(x, 2), (x, -3), (x, 0), (x, 1.5), (2, x)]:
        assert_matches(call(s, "pow", a, b), np.power(a, b), (outline(a), outline(b)))
    with support.raises("invalid_argument", "must be a float"):
        call(s, "pow", np.arange(3), np.arange(3))


def test_neg(s, cases, draw):
    for (dtype,) in cases(1, DTYPES[:-1]):
        for shape in SHAPES:
            x = draw(shape, dtype)
            assert_matches(call(s, "neg", x), -x, (dtype, shape))

    x = np.array(SPECIAL_VALUES[1:] * 3, "f4")
    assert call(s, "neg", x).tobytes() == (-x).tobytes()  # zeros change sign too


def test_maximum_and_minimum_keep_nan(s):
    a, b = np.array(list(itertools.product([np.nan, -np.inf, 1, 2], repeat=2)) * 3, "f4").T
    assert_as_numpy(s, "maximum", a, b)
    assert_as_numpy(s, "minimum", a, b)


def test_bf16_is_computed_in_f32_and_rounded(s):
    a = s.put(np.array([256, 256, 1], "f4"), dtype="bf16")
    b = s.put(np.array([1, 3, 0.5], "f4"), dtype="bf16")
    total = a + b
    assert total.dtype == "bf16"
    assert total.get().tolist() == [256, 260, 1.5]  # 8 bits of precision, ties to even
    assert (a + s.put(np.ones(3, "f2"))).get().tolist() == [257, 257, 2]


# ---- Along axes ----


def axes_of(shape):
    return range(-1, len(shape) - 1)


def test_reductions(s, cases, draw):
    for name, dtype in cases(3, ["sum", "max", "min", "argmax", "argmin"], ["f4", *DTYPES]):
        for shape in SHAPES:
            x = draw(shape, dtype)
            for axis in [None, *axes_of(shape)]:
                attrs = {"keepdims": len(shape) % 2 == 0} | ({} if axis is None else {"axis": axis})
                try:
                    dtype_out = getattr(np, name)(x, **attrs).dtype
                except ValueError:
                    with support.raises("invalid_argument", "no elements"):
                        call(s, name, x, **attrs)
                    continue
                expected = getattr(np, name)(x.astype("f8") if dtype in FLOATS else x, **attrs)
                assert_matches(call(s, name, x, **attrs), expected, (name, dtype, attrs), dtype_out)


def test_reductions_over_several_axes(s, cases, draw, rng):
    shape = (2, 3, 2, 1, 2, 3, 2, 19)
    subsets = [axes for count in range(9) for axes in itertools.combinations(range(8), count)]
    usual = [("sum", "f4", (0, 2, 4, 6)), ("max", "f4", (0, 1, 7)), ("sum", "i1", ())]
    for name, dtype, axes in [*usual, *cases(1, ["sum", "max", "min"], ["f4", "i2"], subsets)]:
        x = draw(shape, dtype)
        axis = tuple(int(n) - 8 * int(rng.integers(2)) for n in rng.permutation(axes))
        for keepdims in [False, True]:
            attrs = {"axis": axis, "keepdims": keepdims}
            dtype_out = getattr(np, name)(x, **attrs).dtype
            expected = getattr(np, name)(x.astype("f8") if dtype in FLOATS else x, **attrs)
            assert_matches(call(s, name, x, **attrs), expected, (name, dtype, attrs), dtype_out)


@pytest.mark.parametrize("name", ["max", "argmax"])
def test_nan_and_ties_in_reductions(s, name):
    x = np.zeros((4, 70), "f4")
    x[0, [37, 5, 69]] = 1
    x[1, [50, 21]] = np.nan
    x[1, 3] = np.inf
    x[2] = -np.inf
    assert_matches(call(s, name, x, axis=1), getattr(np, name)(x, axis=1), name)


def test_transpose(s, cases, draw, rng):
    for shape, dtype in cases(2, SHAPES, DTYPES):
        x = draw(shape, dtype)
        order = rng.permutation(len(shape))
        assert_matches(call(s, "transpose", x), x.T, shape)
        axes = ",".join(map(str, order))
        assert_matches(call(s, "transpose", x, axes=axes), x.transpose(order), (shape, axes))
        if shape:
            assert_matches(call(s, "transpose", x, axis0=0, axis1=-1), x.swapaxes(0, -1), shape)


def test_concat(s, cases, draw):
    for dtypes in cases(2, DTYPES, ["i1", "u1", "u8", "f4"], ["?", "f2"]):
        for shape in SHAPES[1:]:
            for axis in axes_of(shape):
                parts = [
                    draw(shape, dtype).repeat(times, axis)
                    for dtype, times in zip(dtypes, [1, 0, 2], strict=True)
                ]
                got = call(s, "concat", *parts, axis=axis)
                assert_matches(got, np.concatenate(parts, axis), (dtypes, shape, axis))


PRODUCTS = [
    ((7,), (7,)),
    ((7,), (7, 19)),
    ((2, 5, 7), (7,)),
    ((13, 37), (37, 67)),
    ((2, 3, 5), (5, 4)),
    ((0, 3), (3, 2)),
    ((2, 0), (0, 3)),
    ((5,), (2, 5, 3)),
    ((2, 1, 3, 5), (4, 5, 17)),
    ((2, 1, 2, 1, 1, 2, 3), (3, 1, 1, 2, 3, 2)),
]


def test_matmul(s, cases, draw):
    for left, right in [("f4", "f4"), *cases(1, DTYPES, DTYPES)]:
        for shapes in PRODUCTS:
            a, b = draw(shapes[0], left), draw(shapes[1], right)
            dtype = np.result_type(a, b)
            if dtype.kind == "f":
                # Huge integers would cancel, and leave rounding errors larger than the sum.
                a, b = (x if x.dtype.kind in "fb" else x % 3 for x in (a, b))
            expected = np.matmul(*wide(a, b)) if dtype.kind == "f" else a @ b
            assert_matches(call(s, "matmul", a, b), expected, (left, right, shapes), dtype)


# ---- Layers ----

ROWS = [(67,), (1, 1), (0, 5), (13, 37), (2, 3, 19), RANK_8]
MIXES = [("f4", "f4"), ("f4", "f2"), ("f2", "f2"), ("f8", "f8")]


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis, keepdims=True)


def test_softmax(s, cases, draw):
    for (dtype,) in cases(1, FLOATS):
        for shape in SHAPES[1:]:
            x = draw(shape, dtype) + 100
            for axis in axes_of(shape):
                got = call(s, "softmax", x, axis=axis)
                assert_matches(got, softmax(*wide(x), axis), (shape, axis), dtype)
        assert call(s, "softmax", draw((), dtype)) == 1


def test_linear(s, cases, draw):
    for (dtype, stored), biased in cases(1, MIXES, [False, True]):
        for shape, outputs in itertools.product([*ROWS, (3, 0)], [0, 1, 35]):
            inputs = [draw(shape, dtype), draw((outputs, shape[-1]), stored), draw(outputs, stored)]
            x, w, b = wide(*inputs)
            got = call(s, "linear", *inputs[: 2 + biased])
            assert_matches(got, x @ w.T + biased * b, (shape, outputs), dtype)


def test_linear_reads_bf16_weights(s, draw, rng):
    w = rng.integers(-100, 100, (35, 67)).astype("f4") / 64  # exact in bf16
    for rows in (1, 9):
        x = draw((rows, 67))
        got = call(s, "linear", x, s.put(w, dtype="bf16"))
        assert_matches(got, np.matmul(*wide(x, w.T)), rows, "f4")


def test_norms(s, cases, draw):
    forms = [
        ("layer_norm", 1),
        ("layer_norm", 2),
        ("layer_norm", 3),
        ("rms_norm", 1),
        ("rms_norm", 2),
    ]
    for (name, count), (dtype, stored), attrs in cases(2, forms, MIXES, [{}, {"eps": 0.25}]):
        for shape in ROWS:
            inputs = [draw(shape, dtype), draw(shape[-1], stored), draw(shape[-1], stored)]
            x, weight, bias = wide(*inputs)
            if name == "layer_norm":
                x -= x.mean(-1, keepdims=True)
            y = x / np.sqrt((x * x).mean(-1, keepdims=True) + attrs.get("eps", 1e-5))
            y = y * (weight if count > 1 else 1) + (bias if count > 2 else 0)
            assert_matches(call(s, name, *inputs[:count], **attrs), y, (name, count, shape), dtype)


def test_embedding(s, cases, draw, rng):
    for dtype, id_dtype in cases(1, DTYPES, ["i4", "i8", "u1", "u8"]):
        table = draw((11, 19), dtype)
        for shape in SHAPES[:-1]:
            ids = rng.integers(0, 11, shape, id_dtype)
            assert_matches(call(s, "embedding", table, ids), table[ids], (dtype, shape))
        assert_matches(call(s, "embedding", table, ids, dtype="f32"), table[ids], dtype, "f4")
        with support.raises("out_of_range", "11"):
            call(s, "embedding", table, np.array([0, 11], id_dtype))


def rope(x, pos, theta, axis, interleaved):
    """Each pair is a complex number, turned by its position times its frequency."""
    x = np.moveaxis(x, axis, -2)
    steps, size = x.shape[-2:]
    halves = np.s_[..., : size // 2], np.s_[..., size // 2 :]
    real, imaginary = (np.s_[..., 0::2], np.s_[..., 1::2]) if interleaved else halves
    angles = np.outer(pos + np.arange(steps), theta ** -(np.arange(0, size, 2) / size))
    turned = (x[real] + 1j * x[imaginary]) * np.exp(1j * angles)
    y = np.empty_like(x)
    y[real], y[imaginary] = turned.real, turned.imag
    return np.moveaxis(y, -2, axis)


def test_rope(s, cases, draw):
    for dtype, interleaved in cases(1, ["f4", "f2"], [False, True]):
        for shape, axis in [((3, 2), -2), ((2, 5, 38), -2), ((5, 3, 64), 0), ((2, 0, 4), -2)]:
            x = draw(shape, dtype)
            attrs = {"axis": axis, "interleaved": interleaved}
            assert_matches(
                call(s, "rope", x, **attrs), rope(*wide(x), 0, 1e4, **attrs), shape, dtype
            )
            got = call(s, "rope", x, 100_000, theta=500, **attrs)
            assert_matches(got, rope(*wide(x), 100_000, 500.0, **attrs), shape, dtype)


def attention(q, k, v, pos, causal, scale):
    if q.ndim > 2:
        k, v = (x.repeat(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    if pos is not None:
        k, v = (x[..., : pos + q.shape[-2], :] for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], pos or 0, bool), scores, -np.inf)
    return softmax(scores, -1) @ v


def test_attention(s, cases, draw):
    shapes = [
        ((5, 7), (9, 7), 3),
        ((6, 1, 64), (2, 40, 64), 64),
        ((2, 3, 19, 17), (2, 3, 23, 17), 33),
        ((4, 0, 8), (1, 4, 8), 8),
    ]
    usual = (MIXES[0], 4, True, None)
    for (dtype, stored), pos, causal, scale in [
        usual,
        *cases(1, MIXES, [None, 0, 4], [False, True], [None, 0.3]),
    ]:
        for q_shape, k_shape, width in shapes:
            q, k, v = (
                draw(q_shape, dtype),
                draw(k_shape, stored),
                draw((*k_shape[:-1], width), stored),
            )
            if pos is not None:
                k[..., pos + q_shape[-2] :, :] = v[..., pos + q_shape[-2] :, :] = np.nan
            attrs = {"causal": causal} | ({"scale": scale} if scale else {})
            got = call(s, "attention", q, k, v, *([] if pos is None else [pos]), **attrs)
            expected = attention(*wide(q, k, v), pos, causal, scale)
            assert_matches(got, expected, (q_shape, pos, attrs), dtype)


def conv2d(x, w, stride, padding, dilation, groups):
    stride, padding, dilation = (np.broadcast_to(n, 2) for n in (stride, padding, dilation))
    x = np.pad(x, [(0, 0), (0, 0), *((n, n) for n in padding)])
    reach = dilation * (np.array(w.shape[2:]) - 1) + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, (2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    pairs = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("ncpqrs,ocrs->nopq", *pair) for pair in pairs], 1)


def test_conv2d(s, cases, draw):
    steps, paddings = [1, 2, (1, 2), (2, 1)], [0, 2, (0, 1), (2, 0)]
    for (dtype, stored), biased, *window in cases(2, MIXES, [False, True], steps, paddings, steps):
        attrs = dict(zip(["stride", "padding", "dilation"], window, strict=True))
        for image, kernel in [
            ((2, 3, 7, 21), (5, 3, 3, 2)),
            ((1, 4, 5, 5), (6, 2, 3, 3)),
            ((0, 1, 1, 1), (2, 1, 1, 1)),
        ]:
            attrs["groups"] = image[1] // kernel[1]
            inputs = [draw(image, dtype), draw(kernel, stored), draw(kernel[0], stored)]
            x, w, b = wide(*inputs)
            expected = conv2d(x, w, **attrs) + biased * b[:, None, None]
            got = call(s, "conv2d", *inputs[: 2 + biased], **attrs)
            assert_matches(got, expected, (image, attrs), dtype)


def test_an_empty_tensor_costs_nothing_however_vast_its_other_axes(s):
    x = s.zeros((10**15, 0), "f32")
    assert (x + x).shape() == (10**15, 0)
    assert s.call("concat", x, x, axis=1).shape() == (10**15, 0)
    assert s.call("sum", x.reshape(10**15, 1, 0), axis=(0, 2)).get().tolist() == [0]
    assert s.call("transpose", x).shape() == (0, 10**15)
    assert (x @ s.zeros((0, 0), "f32")).shape() == (10**15, 0)


@pytest.mark.parametrize("shape", [(2**40, 0), (0, 2**40), (0, 2**40, 2), (2**40, 0, 2)])
def test_layers_need_no_scratch_for_an_empty_result(s, shape):
    x = s.zeros(shape, "f32")
    for name in ["softmax", "layer_norm", "rms_norm", "rope"]:
        assert s.call(name, x).shape() == shape, name
    assert s.call("softmax", x, axis=0).shape() == shape
    assert s.call("attention", x, x, x).shape() == shape
