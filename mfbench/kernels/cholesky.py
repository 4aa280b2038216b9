"""A batched Cholesky solver for 16 small symmetric systems, one per SIMD lane."""

from mfbench.kernels.factors import FloatArray
from mfbench.kernels.jit import inline_kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.simd import load_vector, masked_rsqrt, store_vector


@inline_kernel
def solve_cholesky_lanes(
    systems: FloatArray, noise: FloatArray, size: int, tolerance: float
) -> None:
    """Solve one system of `size` unknowns per lane, in place.

    `systems` has shape (size + 1, size + 1, LANES). Its last row holds the right-hand sides on
    entry and the solutions on return. Only the lower triangle is read, and it is overwritten by
    the Cholesky factor with an inverted diagonal.

    An unknown whose pivot is at most `tolerance` times its diagonal entry is set to zero, so
    singular systems have finite solutions. Standard normal `noise`, of shape (size, LANES), turns
    each solution into a Gaussian sample whose precision matrix is the system matrix.
    """
    row_stride = (size + 1) * LANES
    for j in range(size):
        pivot_offset = j * row_stride + j * LANES
        for i in range(j, size + 1):
            entry_offset = i * row_stride + j * LANES
            entry = load_vector(systems, entry_offset)
            remainder = entry
            for k in range(j):
                l_ik = load_vector(systems, i * row_stride + k * LANES)
                l_jk = load_vector(systems, j * row_stride + k * LANES)
                remainder -= l_ik * l_jk
            if i == j:
                store_vector(systems, pivot_offset, masked_rsqrt(remainder, tolerance * entry))
            else:
                store_vector(systems, entry_offset, remainder * load_vector(systems, pivot_offset))
    solution_offset = size * row_stride
    for i in range(size - 1, -1, -1):
        remainder = load_vector(systems, solution_offset + i * LANES)
        remainder += load_vector(noise, i * LANES)
        for k in range(size - 1, i, -1):
            l_ki = load_vector(systems, k * row_stride + i * LANES)
            remainder -= l_ki * load_vector(systems, solution_offset + k * LANES)
        inverse_pivot = load_vector(systems, i * row_stride + i * LANES)
        store_vector(systems, solution_offset + i * LANES, remainder * inverse_pivot)
