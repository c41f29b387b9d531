"""What NumPy says each collective gives, and random cases to ask it."""

import functools

import numpy as np

import devices

FLOATS = ["float16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [*FLOATS, *INTEGERS, "bool"]
FOLDS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum, "avg": np.add}

REDUCING = ["allreduce", "reduce", "reduce_scatter"]
JOINING = ["allgather", "gather", "all_to_all"]
FROM_ROOT = ["scatter", "broadcast"]
KINDS = REDUCING + JOINING + FROM_ROOT
ROOTED = ["reduce", "gather", *FROM_ROOT]
WITH_AXIS = ["reduce_scatter", "scatter", *JOINING]


def reduced(arrays, op):
    """Folds from first to last, f16 in f32."""
    dtype = arrays[0].dtype
    wide = np.dtype("float32") if dtype == np.float16 else dtype
    with np.errstate(all="ignore"):
        total = functools.reduce(FOLDS[op], [array.astype(wide) for array in arrays])
        return np.asarray(total / wide.type(len(arrays)) if op == "avg" else total).astype(dtype)


def expected(kind, inputs, op="sum", root=0, axis=0):
    """Each member's result, or None where it is absent."""
    count = len(inputs)
    if kind == "scatter":
        return np.array_split(inputs[root], count, axis)
    if kind == "broadcast":
        return [inputs[root]] * count
    if kind == "reduce_scatter":
        return np.array_split(reduced(inputs, op), count, axis)
    if kind == "all_to_all":
        parts = [np.array_split(array, count, axis) for array in inputs]
        return [np.concatenate(column, axis) for column in zip(*parts, strict=True)]

    whole = reduced(inputs, op) if kind in REDUCING else np.concatenate(inputs, axis)
    return [None if kind in ROOTED and member != root else whole for member in range(count)]


def draw(rng, shape, dtype):
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    if devices.ON_CUDA and devices.cards() > 1:
        # NCCL combines members in an order of its own. These are exact in any, even in f16.
        return np.asarray(rng.integers(-6, 7, shape) / 4, dtype)
    return np.asarray(rng.standard_normal(shape) * 10 ** rng.uniform(-2, 2, shape), dtype)


def ops_of(dtype):
    return [op for op in FOLDS if op != "avg" or dtype in FLOATS]


def draw_options(rng, kind, shape, dtype, members):
    options = {}
    if kind in REDUCING:
        options["op"] = str(rng.choice(ops_of(dtype)))
    if kind in ROOTED:
        options["root"] = int(rng.integers(members))
    if kind in WITH_AXIS:
        options["axis"] = int(rng.integers(-len(shape), len(shape)))
    return options


def draw_inputs(rng, kind, shape, dtype, members, options):
    """Uneven where the kind joins, and absent or unrelated where it has no use for an input."""
    if kind in FROM_ROOT:
        spare = [None, np.zeros(2, "int8")]
        return [
            draw(rng, shape, dtype) if member == options["root"] else spare[member % 2]
            for member in range(members)
        ]

    shapes = [list(shape) for _ in range(members)]
    if kind in JOINING:
        for own in shapes[1:]:
            own[options["axis"]] = int(rng.integers(shape[options["axis"]] + 3))
    return [draw(rng, own, dtype) for own in shapes]
