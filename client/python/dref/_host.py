"""Conversions between NumPy's arrays and dtypes and dref's. The extension calls these."""

import re
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._error import Error

_TO_NUMPY: dict[str, np.dtype[Any]] = {
    f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}")
    for kind, widths in (("f", (16, 32, 64)), ("i", (8, 16, 32, 64)), ("u", (8, 16, 32, 64)))
    for bits in widths
} | {"bool": np.dtype(bool)}
_FROM_NUMPY = {dtype: name for name, dtype in _TO_NUMPY.items()}
_NAMES = (*_TO_NUMPY, "bf16", "q8", "q4")


def dtype_name(dtype: DTypeLike) -> str:
    """dref's name for a dtype."""
    if isinstance(dtype, str) and dtype in _NAMES:
        return dtype
    if dtype is None:
        raise TypeError("a dtype is needed, not None")
    # If "i4" had 4 bytes, "i8" would seem to have 8.
    if isinstance(dtype, str) and re.fullmatch(r"[fiu]\d+", dtype):
        message = f"{dtype!r} is not a dtype; dref's names count bits: {', '.join(_NAMES)}"
        raise Error("invalid_argument", message)

    try:
        native = np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError, SyntaxError):
        message = f"{dtype!r} is not a dtype; the dtypes are {', '.join(_NAMES)}"
        raise Error("invalid_argument", message) from None
    if native in _FROM_NUMPY:
        return _FROM_NUMPY[native]
    if native.name == "bfloat16":  # added to NumPy by the ml_dtypes package
        return "bf16"
    raise Error("unsupported", f"a tensor cannot hold {native}; the dtypes are {', '.join(_NAMES)}")


def to_dense(value: object) -> tuple[NDArray[Any], str]:
    """A row-major, aligned array in native byte order, copied only if need be, and its dtype."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise Error("invalid_argument", f"the value is not an array: {error}") from None
    name = dtype_name(array.dtype)
    if not (array.dtype.isnative and array.flags.c_contiguous and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return (array.view(np.uint16) if name == "bf16" else array), name


def to_array(buffer: Any, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """An array over `buffer`, which it keeps alive."""
    return np.ndarray(shape, _TO_NUMPY[dtype], buffer)


def to_operand(value: object) -> object:
    """A Python number for a NumPy scalar, an array for a list or an array, otherwise None."""
    if isinstance(value, np.bool_ | np.integer):
        return value.item()
    if isinstance(value, np.floating):
        return float(value)
    return value if isinstance(value, np.ndarray | list | tuple) else None


def flatten_inputs(builtin: str, inputs: tuple[object, ...]) -> tuple[object, ...]:
    """Replaces each list that holds a register with its items. Other lists stand for arrays."""
    from ._dref import Register  # the extension imports this module

    # As np.concatenate's, this list is of the parts, whatever they are.
    is_of_parts = builtin == "concat" and len(inputs) == 1
    flat: list[object] = []
    for value in inputs:
        if isinstance(value, list | tuple) and (is_of_parts or Register in map(type, value)):
            flat += value
        else:
            flat.append(value)
    return tuple(flat)


def to_attr(name: str, value: object) -> object:
    """A Python scalar: a dtype becomes its name, and a list of axes the text "1,0,2"."""
    if isinstance(value, np.dtype | type):
        return dtype_name(value)
    if isinstance(value, np.bool_ | np.integer | np.floating):
        return to_operand(value)
    if isinstance(value, list | tuple) and all(isinstance(n, int | np.integer) for n in value):
        return ",".join(map(str, value))
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        raise TypeError(
            f"{name}= is a tensor, but keywords here set attrs; "
            'inputs go in order, as in call("linear", x, w, b)'
        )
    raise TypeError(f"the attr {name} must be a number, a bool or a str, not {value!r}")
