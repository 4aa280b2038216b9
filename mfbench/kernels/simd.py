"""SIMD intrinsics on vectors of 16 floats, which LLVM maps to the CPU's vector registers.

Vectors support +, -, * and /, also with a scalar as the left operand. An offset is a flat index
into a C-contiguous array. No intrinsic checks bounds.
"""

from typing import Any

from mfbench.kernels.jit import intrinsic


@intrinsic
def load_scalar(array: Any, offset: int) -> Any:
    """Return the element at `offset`, without numba's wraparound branch for negative indices."""


@intrinsic
def store_scalar(array: Any, offset: int, value: Any) -> Any:
    """Store `value` at `offset`, without numba's wraparound branch for negative indices."""


@intrinsic
def load_vector(array: Any, offset: int) -> Any:
    """Return the `LANES` elements that start at `offset`."""


@intrinsic
def store_vector(array: Any, offset: int, vector: Any) -> Any:
    """Store `vector` in the `LANES` elements that start at `offset`."""


@intrinsic
def gather_transposed(array: Any, shift: int, offsets: Any, start: int) -> Any:
    """Return four vectors. Lane n of vector k is `array[offsets[start + n] + shift + k]`."""


@intrinsic
def prefetch(array: Any, offset: int) -> Any:
    """Prefetch the cache line at `offset`. An out-of-bounds offset is safe."""


@intrinsic
def make_zero_vector(array: Any) -> Any:
    """Return a zero vector with the dtype of `array`."""


@intrinsic
def reduce_add(vector: Any) -> Any:
    """Return the sum of the lanes."""


@intrinsic
def any_greater(vector: Any, threshold: Any) -> Any:
    """Return whether any lane of `vector` is NaN or exceeds the same lane of `threshold`."""


@intrinsic
def masked_rsqrt(vector: Any, threshold: Any) -> Any:
    """Return `1 / sqrt(vector)`, with zero in the lanes where `vector <= threshold`."""
