"""A task as an object, in Python and on the command line. None of this needs a cluster."""

import math

import numpy as np
import pytest

import dref
import support
from cli import Cli

TASKS = """
task append(cache: f32[H, T, D], rows: float[H, S,  # the new ones
                                             D], pos: i64)
    -> (out: f32[H, T, D] shares cache, norm: like(rows)[]) {
    attr gain = 1.5; attr kind = "f32"; attr most = 8
    assert pos + S <= T, "the cache is full"
    assert most > 0
    let scaled[h < H, s < S, d < D] = rows[h, s, d] * gain
    for h < H, s < S, d < D: out[h, pos + s, d] = scaled[h, s, d]
    norm[] = sum(d < D: rows[0, 0, d])
}
task other(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] }
"""

DESCRIPTION = {
    "name": "append",
    "inputs": [
        {"name": "cache", "dtype": "f32", "shape": ["H", "T", "D"]},
        {"name": "rows", "dtype": "float", "shape": ["H", "S", "D"]},
        {"name": "pos", "dtype": "i64", "shape": None},
    ],
    "outputs": [
        {"name": "out", "dtype": "f32", "shape": ["H", "T", "D"]},
        {"name": "norm", "dtype": "like(rows)", "shape": []},
    ],
    "attrs": {"gain": 2.0, "kind": "f32", "most": 8},
    "symbols": ["H", "T", "D", "S"],
    "assertions": [
        {"condition": "pos + S <= T", "message": "the cache is full"},
        {"condition": "most > 0", "message": None},
    ],
    "lets": ["scaled"],
    "share_map": {"out": "cache"},
    "inverse_maps": [
        {"input": name, "output": "out", "indices": ["i0", "i1", "i2"], "lands_at": lands_at}
        for name, lands_at in [("cache", ["i0", "i1", "i2"]), ("rows", ["i0", "pos + i1", "i2"])]
    ],
    "arguments": ["cache", "rows", "pos", "out", "norm"],
}

SHOWN = """\
name          append
inputs        cache: f32[H, T, D]
              rows: float[H, S, D]
              pos: i64
outputs       out: f32[H, T, D]
              norm: like(rows)[]
attrs         gain = 1.5
              kind = "f32"
              most = 8
symbols       H, T, D, S
assertions    pos + S <= T, "the cache is full"
              most > 0
lets          scaled
share map     out -> cache
inverse maps  cache[i0, i1, i2] -> out[i0, i1, i2]
              rows[i0, i1, i2] -> out[i0, pos + i1, i2]
arguments     cache, rows, pos, out, norm
"""


def test_the_command_line_shows_a_task(tmp_path):
    (tmp_path / "ops.task").write_text(TASKS)
    cli = Cli(tmp_path)
    assert cli("task", "show", "ops.task:append") == SHOWN
    assert cli.json("task", "show", "ops.task:append", "--attr", "gain=2") == DESCRIPTION

    assert "append, other" in cli.fails("invalid_argument", "task", "show", "ops.task")
    assert "most = 0" in cli.fails("assertion", "task", "show", "ops.task:append", "--attr=most=0")
    assert "names no file" in cli.misused("task", "show", "matmul")


def test_python_has_the_same():
    task = dref.Task(TASKS, "append", gain=2)
    assert task.to_json() == DESCRIPTION
    assert repr(task) == "<dref.Task append(cache, rows, pos) -> (out, norm)>"
    assert task.inputs[2] == ("pos", "i64", None)
    assert task.outputs[0].shape == ("H", "T", "D")
    assert task.assertions[0].message == "the cache is full"
    assert (task.attrs["gain"], task.share_map, task.lets) == (2, {"out": "cache"}, ("scaled",))
    assert dref.Task(TASKS, "append", gain=-math.inf).attrs["gain"] == "-inf"

    assert task.arguments(["c", "r", 3], ("o", "n")) == ["c", "r", 3, "o", "n"]
    with support.raises("invalid_argument", "append has 2 outputs, not 1"):
        task.arguments(["c", "r", 3], ["o"])
    with support.raises("assertion", "line 7, column 12", "most > 0 is false"):
        dref.Task(TASKS, "append", most=0)


SIZES = {"A": 2, "B": 3, "C": 4, "D": 5}


def evaluate(texts, **names):
    return tuple(eval(text, SIZES | names) for text in texts)


def assert_inverse_map(body, output, arrange):
    """Each element of `x` must lie in NumPy's arrangement of it where the map says."""
    task = dref.Task(f"task t(x: i64[A, B, C * D], z: f32[D]) -> (y: i64[{output}]) {{ {body} }}")
    shape = evaluate(task.inputs[0].shape)
    x = np.arange(math.prod(shape)).reshape(shape)
    y = arrange(x)
    assert y.shape == evaluate(task.outputs[0].shape)

    (found,) = task.inverse_maps
    indices = dict(zip(found.indices, np.indices(shape), strict=True))
    np.testing.assert_array_equal(y[evaluate(found.lands_at, **indices)], x)


@pytest.mark.parametrize(
    ("body", "output", "arrange"),
    [
        ("y[n, a, b] = x[a, b, n] + 1", "C * D, A, B", lambda x: x.transpose(2, 0, 1)),
        ("y[a, b, c, d] = x[a, b, D * c + d]", "A, B, C, D", lambda x: x.reshape(2, 3, 4, 5)),
        ("y[m, n] = x[m // B, m % B, n]", "A * B, C * D", lambda x: x.reshape(6, 20)),
        ("y[u, a, b, n] = x[a, b, n]", "1, A, B, C * D", lambda x: x[None]),
        ("y[n] = x[n // (B * C * D), n // C // D % B, n % (C * D)]", "A * B * C * D", np.ravel),
        ("y[n] = x[n // (B * C * D), n % (B * C * D) // (C * D), n % (C * D)]", "120", np.ravel),
        (
            "for a < A, b < B, n < C * D: y[n * B + b, a] = x[a, b, n]",
            "B * C * D, A",
            lambda x: x.T.reshape(60, 2),
        ),
        (
            "y[a, p, q] = x[a, (p * B * C + q) // (C * D), (p * B * C + q) % (C * D)]",
            "A, D, B * C",
            lambda x: x.reshape(2, 5, 12),
        ),
    ],
)
def test_inverse_maps_of_permutations_splits_and_merges(body, output, arrange):
    assert_inverse_map(body, output, arrange)


@pytest.mark.parametrize("case", range(20))
def test_inverse_maps_compose_through_lets(rng, case):
    """Splits into [A, B, C, D], permutes at random, and merges some neighbours."""
    order = rng.permutation(4)
    names = ["ABCD"[axis] for axis in order]
    cuts = np.flatnonzero(rng.random(3) < 0.5) + 1
    groups = [list(group) for group in np.split(names, cuts)]
    digits = [
        f"m{number} // ({' * '.join(['1', *group[place + 1 :]])})" + f" % {name}" * (place > 0)
        for number, group in enumerate(groups)
        for place, name in enumerate(group)
    ]
    body = f"""
        let split[a < A, b < B, c < C, d < D] = x[a, b, c * D + d]
        let turned[{", ".join(f"{name.lower()} < {name}" for name in names)}] = split[a, b, c, d]
        y[{", ".join(f"m{number}" for number in range(len(groups)))}] = turned[{", ".join(digits)}]
    """
    output = [" * ".join(group) for group in groups]
    assert_inverse_map(
        body,
        ", ".join(output),
        lambda x: x.reshape(2, 3, 4, 5).transpose(order).reshape(evaluate(output)),
    )


@pytest.mark.parametrize(
    "value",
    [
        "x[i, 0]",
        "x[i, i]",
        "x[i, j] + x[j, i]",
        "x[i // 2, j]",
        "x[i % 2, j]",
        "x[i + j, 0]",
        "x[ids[i], j]",
        "x[i, j] - sum(k < N: x[i, k])",
    ],
)
def test_an_element_that_lands_in_several_places_has_no_map(value):
    text = f"task t(x: f32[N, N], ids: i32[N]) -> (y: f32[N, N]) {{ y[i, j] = {value} }}"
    assert dref.Task(text).inverse_maps == ()


def test_the_indices_of_a_map_are_not_named_as_a_scalar_is():
    text = "task t(x: f32[N], i0: i64) -> (y: f32[9]) { for n < N: y[maximum(-i0, 0) + n] = x[n] }"
    assert dref.Task(text).inverse_maps == (("x", "y", ("ii0",), ("maximum(-(i0), 0) + ii0",)),)
