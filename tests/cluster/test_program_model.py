"""Random programs, against NumPy. Aliases, writes in place and failures stress their plans."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support import FULL, raises

WORKERS = 2
SHAPE = (4, 6)
CAPTURES = 3
BUMP = """
task bump(x: i32[M, N], pos: i64, bad: i64) -> (y: i32[M, N] shares x) {
    assert pos != bad, "a bad position"
    for i < M, j < N: y[i, j] = x[i, j] + i32(pos)
}
"""
CLAIMED = None


def spoiled(*values):
    return any(value is CLAIMED for value in values)


# Each kind of step: on registers, and on one value for each rank. Both get the step's operands.
def on_each(function):
    return lambda a, b, pos, bad: [
        CLAIMED if spoiled(x, y) else function(x, y) for x, y in zip(a, b, strict=True)
    ]


def unary(function):
    return lambda a, b, pos, bad: on_each(lambda x, _: function(x))(a, a, pos, bad)


def together(function):
    return lambda a, b, pos, bad: [CLAIMED if spoiled(*a) else function(a)] * WORKERS


def bumped(a, b, pos, bad):
    return [CLAIMED if spoiled(x) or pos == bad else x + np.int32(pos) for x in a]


MODELS = {
    "add": on_each(np.add),
    "add_inplace": on_each(np.add),
    "copy": unary(np.copy),
    "reshape": unary(np.copy),
    "rotate": unary(lambda x: np.roll(x, -2, axis=1)),
    "transpose": unary(lambda x: x.T.reshape(SHAPE)),
    "zeros": lambda a, b, pos, bad: [np.zeros(SHAPE, "i4")] * WORKERS,
    "bump": bumped,
    "allreduce": together(lambda parts: parts[0] + parts[1]),
    "broadcast": together(lambda parts: parts[1]),
}


def issue(s, bump, kind, a, b, pos, bad, **options):
    match kind:
        case "add" | "add_inplace":
            return s.call(kind, a, b, **options)
        case "copy":
            return a.copy(**options)
        case "reshape":
            return a.reshape(-1).reshape(SHAPE, **options)
        case "rotate":
            return s.call("concat", a.slice(1, 2), a.slice(1, 0, 2), axis=1, **options)
        case "transpose":
            return s.call("transpose", a).reshape(SHAPE, **options)
        case "zeros":
            return s.zeros(SHAPE, "i32", **options)
        case "bump":
            return bump(a, pos, bad, **options)
        case "allreduce":
            return s.allreduce(a, **options)
        case "broadcast":
            return s.broadcast(a, root=1, **options)


def draw_steps(rng):
    """Each is (kind, a, b, out, ranks, bad), with registers by index; a new index is fresh."""
    steps, count = [], CAPTURES
    for _ in range(rng.integers(1, 25)):
        kind = rng.choice([*MODELS, "copy", "emit"])
        a, b, out = (int(index) for index in rng.integers(count, size=3))
        if kind in ("bump", "add_inplace") and rng.random() < 0.7:
            out = a
        elif kind != "emit" and rng.random() < 0.6:
            out = count
        is_local = kind not in ("allreduce", "broadcast") and out < count
        ranks = [int(rng.integers(WORKERS))] if is_local and rng.random() < 0.2 else [0, 1]
        steps.append((kind, a, b, out, ranks, int(rng.integers(40))))
        count += out == count
    return steps


def record(s, steps, captures):
    bump, registers = s.task(BUMP), list(captures)
    with s.record("pos") as p:
        for kind, a, b, out, ranks, bad in steps:
            if kind == "emit":
                p.emit(registers[a])
                continue

            first = registers[a]
            if out == len(registers) and kind in ("bump", "add_inplace"):
                first = first.copy().last()
            target = registers[out] if out < len(registers) else None
            made = issue(s, bump, kind, first, registers[b], p.pos, bad, out=target, on=ranks)
            registers[out : out + 1] = [made]
        p.emit(p.pos)
    return p


def iterate(steps, values, pos):
    """Changes the captures' values, and gives what is emitted."""
    emitted = []
    for kind, a, b, out, ranks, bad in steps:
        if kind == "emit":
            emitted.append(values[a][0])
            continue

        made = MODELS[kind](values[a], values[b], pos, bad)
        if out == len(values):
            values.append(made)
        else:
            values[out] = [made[r] if r in ranks else values[out][r] for r in range(WORKERS)]
    del values[CAPTURES:]
    return emitted


def check_captures(registers, values):
    for register, expected in zip(registers, values, strict=True):
        for rank in range(WORKERS):
            if expected[rank] is CLAIMED:
                assert register.error(rank).code == "assertion"
            else:
                assert_array_equal(register.get(rank), expected[rank])


@pytest.mark.parametrize("case", range(400 if FULL else 25))
def test_a_run_does_what_its_steps_would(session, rng, case):
    steps = draw_steps(rng)
    registers = [session.zeros(SHAPE, "i32") for _ in range(CAPTURES)]
    program = record(session, steps, registers)

    for start in (0, 12, 24):
        values = [list(rng.integers(100, size=(WORKERS, *SHAPE), dtype="i4")) for _ in registers]
        for register, value in zip(registers, values, strict=True):
            session.put_each(value, out=register)
        copies, originals = [register.copy() for register in registers], list(values)

        run = program.run(pos=start, repeat=12, step={"pos": 1})
        for pos in range(start, start + 12):
            expected = iterate(steps, values, pos)
            if spoiled(*expected):
                with raises("assertion"):
                    next(run)
            else:
                got = next(run)
                np.testing.assert_equal(got, (*expected, pos) if expected else pos)

        check_captures(registers, values)
        check_captures(copies, originals)
