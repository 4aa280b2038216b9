"""Conversions to and from Arrow arrays that do not import pandas.

`pyarrow.array`, `pyarrow.scalar` and `Array.to_numpy` import it, and so does a compute function
that receives a NumPy array or a Python scalar. That takes longer than a small `predict`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def to_arrow(values: NDArray[Any]) -> pa.Array:
    """Convert a one-dimensional array of numbers or booleans."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffer = pa.py_buffer(np.ascontiguousarray(data))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def to_arrow_strings(strings: Sequence[str]) -> pa.Array:
    text = "".join(strings)
    lengths = map(len, strings if text.isascii() else map(str.encode, strings))
    offsets = np.append(0, np.fromiter(lengths, np.int64, len(strings)).cumsum())
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text.encode())]
    return pa.Array.from_buffers(pa.large_string(), len(strings), buffers).cast(pa.string())


def to_arrow_scalar(text: str) -> pa.Scalar:
    return to_arrow_strings([text])[0]


def to_numpy(array: pa.Array, fill_value: float | None = None) -> NDArray[Any]:
    """Convert an array of numbers or booleans, with `fill_value` for its nulls.

    The result may be a read-only view.
    """
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8()), fill_value).view(np.bool_)
    dtype = np.dtype(array.type.to_pandas_dtype())  # a NumPy type, despite the method's name
    if not len(array):
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    if not array.null_count:
        return values
    if fill_value is None:
        raise pa.ArrowInvalid(f"`array` has {array.null_count} nulls, which need a `fill_value`")
    return np.where(to_numpy(array.is_valid()), values, fill_value)
