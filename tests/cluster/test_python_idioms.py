"""Calls and operators, spelled as users of NumPy and torch spell them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dref
from support import raises

A = np.arange(6, dtype="f").reshape(2, 3)


def test_a_list_of_registers_is_flattened_into_the_inputs(session):
    x = session.put(A)
    for parts in ([x, x], (x, A), [A, A]):
        joined = session.call("concat", parts, axis=1)
        assert_array_equal(joined.get(), np.hstack([A, A]), strict=True)
    assert_array_equal(session.call("concat", x, [x, x]).get(), np.vstack([A] * 3))

    assert_array_equal(session.call("add", [x.last(), 1]).get(), A + 1)
    with raises("not_found"):
        x.get()


def test_other_lists_are_arrays(session):
    assert_array_equal(session.call("add", session.put(A), [1, 2, 3]).get(), np.add(A, [1, 2, 3]))
    assert_array_equal(session.call("concat", [1, 2], [3]).get(), [1, 2, 3])


def test_trailing_nones_are_left_out(session):
    x = session.put(A)
    assert_array_equal(session.call("linear", x, x, None).get(), A @ A.T)


@pytest.mark.parametrize("dtype", ["f2", "f4", "i1", "i8"])
def test_negation(session, dtype):
    a = A.astype(dtype)
    negated = (-session.put(a)).get()
    assert_array_equal(negated, -a, strict=True)
    assert_array_equal(np.signbit(negated), np.signbit(-a))


def test_numpy_leaves_operators_to_the_register_and_its_scalars_are_weak(session):
    x = session.put(A)
    assert_array_equal((A - x).get(), A - A, strict=True)
    assert_array_equal((A.T @ x).get(), A.T @ A, strict=True)
    assert_array_equal((np.float64(2) * x).get(), 2 * A, strict=True)
    assert_array_equal((x * np.int64(2)).get(), 2 * A, strict=True)
    assert (x * np.array(2.0)).dtype == "f64"


def test_a_function_is_true(session):
    assert session.task("task same(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] }")


def test_an_absent_value_names_its_worker_once(session):
    with raises("absent") as caught:
        session.put(A, on=[1]).get()
    assert (str(caught.value).count("worker 0"), caught.value.worker) == (1, 0)


EXPLAINED_TYPES = [
    ("np.asarray(x)", "use .get()"),
    ("np.array([x, x])", "use .get()"),
    ("np.allclose(x, A)", "use .get()"),
    ("bool(x)", "use .get()"),
    ("s.call('linear', x, x, bias=x)", "bias= is a tensor.*inputs go in order"),
    ("s.call('linear', x, x, bias=A)", "bias= is a tensor.*inputs go in order"),
    ("s.put(A, on=1)", "on= must be a list of ranks"),
    ("s.on(1).__enter__()", "ranks must be a list"),
    ("s.put(A, shard=0, sizes=2)", "sizes= must be a list"),
    ("s.put(A, shard=0, unit=2.0)", "unit must be an int, not float"),
    ("s.put_each(x)", "values must be a list"),
    ("s.zeros(2.0)", "a shape must be"),
    ("s.load('a.npy', 0)", "key must be"),
    ("s.task('', 0)", "name must be"),
    ("s.allreduce(x, groups=2)", "groups= must be a list"),
    ("s.allreduce(x, groups=[0, 1])", "each of groups= must be"),
    ("s.send(x, pairs=(0, 1))", "each of pairs= must be"),
    ("dref.connect(s)", "url must be"),
    ("dref.connect(s.url, like=x)", "like must be the name.*not Register"),
    ("dref.connect(s.url, workers=2)", "workers must be a list of names"),
    ("dref.connect(s.url, workers=[0])", "each of workers must be a name"),
    ("dref.local('cpu')", "workers must be an int, not str"),
    ("dref.local(device=0)", "device must be"),
    ("dref.local(memory_limit=1e9)", "memory_limit must be a number of bytes"),
]


@pytest.mark.parametrize(("expression", "pattern"), EXPLAINED_TYPES)
def test_a_type_error_says_what_to_pass(session, expression, pattern):
    scope = {"np": np, "dref": dref, "A": A, "s": session, "x": session.put(A)}
    with pytest.raises(TypeError, match=pattern):
        eval(expression, scope)
