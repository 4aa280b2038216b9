"""The kernel for AutoRec's output layer, which fuses its forward and backward passes."""

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import Factors, FloatArray, dot_product_x4, get_row_offsets_x4
from mfbench.kernels.jit import kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.products import fill_zeros
from mfbench.kernels.simd import load_scalar, load_vector, prefetch, store_scalar, store_vector
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import AtomicCounter, atomic_fetch_add


@kernel
def compute_decoder_gradients(
    counter: AtomicCounter,
    task_bounds: NDArray[np.int64],
    by_unit: CSRMatrix,
    hidden: FloatArray,
    layer: Factors,
    layer_gradients: Factors,
    output_gradients: FloatArray,
    squared_errors: NDArray[np.float64],
) -> None:
    """Fill `layer_gradients`, `output_gradients` (per rating) and `squared_errors` (per unit).

    Ratings are processed four at a time, so that their rows of `hidden` are still in cache for the
    backward pass.
    """
    width = hidden.shape[1]
    zero = hidden.dtype.type(0)
    while True:
        task_index = atomic_fetch_add(counter)
        if task_index >= len(task_bounds) - 1:
            return
        for unit in range(task_bounds[task_index], task_bounds[task_index + 1]):
            unit_offset = unit * width
            last_entry = by_unit.indptr[unit + 1] - 1
            bias_gradient = 0.0
            squared_error = 0.0
            fill_zeros(layer_gradients.vectors, unit_offset, width)
            for start in range(by_unit.indptr[unit], last_entry + 1, 4):
                offsets = get_row_offsets_x4(by_unit.columns, start, last_entry, width)
                products = dot_product_x4(layer.vectors, unit_offset, hidden, offsets, width)
                for i in range(min(4, last_entry + 1 - start)):
                    output = products[i] + layer.biases[unit]
                    error = output - load_scalar(by_unit.values, start + i)
                    store_scalar(output_gradients, start + i, 2 * error)
                    bias_gradient += 2 * error
                    squared_error += error * error
                gradient_0 = load_scalar(output_gradients, start)
                gradient_1 = (
                    load_scalar(output_gradients, start + 1) if start + 1 <= last_entry else zero
                )
                gradient_2 = (
                    load_scalar(output_gradients, start + 2) if start + 2 <= last_entry else zero
                )
                gradient_3 = (
                    load_scalar(output_gradients, start + 3) if start + 3 <= last_entry else zero
                )
                next_offsets = get_row_offsets_x4(
                    by_unit.columns, start + 4, len(output_gradients) - 1, width
                )
                for block_index in range(width // LANES):
                    k = block_index * LANES
                    for next_offset in next_offsets:
                        prefetch(hidden, next_offset + k)
                    accumulator = load_vector(layer_gradients.vectors, unit_offset + k)
                    accumulator = accumulator + gradient_0 * load_vector(hidden, offsets[0] + k)
                    accumulator = accumulator + gradient_1 * load_vector(hidden, offsets[1] + k)
                    accumulator = accumulator + gradient_2 * load_vector(hidden, offsets[2] + k)
                    accumulator = accumulator + gradient_3 * load_vector(hidden, offsets[3] + k)
                    store_vector(layer_gradients.vectors, unit_offset + k, accumulator)
            layer_gradients.biases[unit] = bias_gradient
            squared_errors[unit] = squared_error
