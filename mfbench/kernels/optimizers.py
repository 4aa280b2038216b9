"""The Adam and RProp optimizers, which update a dict of named weight arrays in place."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mfbench.kernels.factors import FloatArray, Real, aligned_zeros
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.simd import load_scalar, store_scalar
from mfbench.kernels.threads import AtomicCounter, ThreadPool, atomic_fetch_add

WeightDict = dict[str, FloatArray]

_WEIGHTS_PER_TASK = 1 << 15

_BETA1 = 0.9
_BETA2 = 0.999
_EPSILON = 1e-8
_FLUSH_THRESHOLD = 1e-15  # smaller values would decay to denormals, which are slow on many CPUs

_STEP_INCREASE = 1.2
_STEP_DECREASE = 0.5
_MIN_STEP_SIZE = 1e-8


def zeros_like(weights: WeightDict) -> WeightDict:
    return {name: aligned_zeros(array.shape, array.dtype) for name, array in weights.items()}


class AdamStep(NamedTuple):
    """A pending Adam update of one flattened weight array.

    A kernel can apply it in chunks with `apply_adam_update`, so that a large gradient is never
    written to memory.
    """

    weights: FloatArray
    first_moments: FloatArray
    second_moments: FloatArray
    learning_rate: Real
    weight_decay: Real
    epsilon: Real

    def apply_gradient(self, thread_pool: ThreadPool, gradient: FloatArray) -> None:
        flat_gradient, _ = _flatten_arrays(gradient, self.weights.reshape(gradient.shape))
        thread_pool.run_kernel(_adam_kernel, self, flat_gradient)


class Adam:
    """Adam (Kingma and Ba 2015). The loss includes `penalties[name] * |weights[name]|^2`."""

    state_fields = ("_weights", "_first_moments", "_second_moments", "_step_count")

    def __init__(
        self, thread_pool: ThreadPool, weights: WeightDict, penalties: Mapping[str, float]
    ) -> None:
        self._thread_pool = thread_pool
        self._weights = weights
        self._penalties = penalties
        self._first_moments = zeros_like(weights)
        self._second_moments = zeros_like(weights)
        self._step_count = 0

    def step(
        self,
        gradients: WeightDict,
        learning_rate: float,
        rate_multipliers: Mapping[str, float] = {},
    ) -> None:
        for name, pending_step in self.prepare_steps(learning_rate, rate_multipliers).items():
            pending_step.apply_gradient(self._thread_pool, gradients[name])

    def prepare_steps(
        self, learning_rate: float, rate_multipliers: Mapping[str, float] = {}
    ) -> dict[str, AdamStep]:
        """Advance the step count and return the pending update of each weight array.

        `rate_multipliers[name]` multiplies the learning rate of `weights[name]`.
        """
        self._step_count += 1
        bias_correction = math.sqrt(1 - _BETA2**self._step_count)
        learning_rate *= bias_correction / (1 - _BETA1**self._step_count)
        pending_steps = {}
        for name, weights in self._weights.items():
            flat_weights, first_moments, second_moments = _flatten_arrays(
                weights, self._first_moments[name], self._second_moments[name]
            )
            float_type = flat_weights.dtype.type
            pending_steps[name] = AdamStep(
                flat_weights,
                first_moments,
                second_moments,
                learning_rate=float_type(learning_rate * rate_multipliers.get(name, 1)),
                weight_decay=float_type(2 * self._penalties.get(name, 0)),
                epsilon=float_type(_EPSILON * bias_correction),
            )
        return pending_steps


class RProp:
    """Resilient backpropagation, with `penalties` as in `Adam`.

    Each weight moves against the sign of its gradient by its own adaptive step size. It is not
    updated in a step in which that sign changes.
    """

    state_fields = ("_weights", "_step_sizes", "_previous_signs")

    def __init__(
        self,
        thread_pool: ThreadPool,
        weights: WeightDict,
        penalties: Mapping[str, float],
        initial_step_size: float,
    ) -> None:
        self._thread_pool = thread_pool
        self._weights = weights
        self._penalties = penalties
        self._step_sizes = {
            name: np.full_like(array, initial_step_size) for name, array in weights.items()
        }
        self._previous_signs = {
            name: np.zeros(array.shape, np.int8) for name, array in weights.items()
        }

    def step(self, gradients: WeightDict, max_step_size: float) -> None:
        for name, weights in self._weights.items():
            float_type = weights.dtype.type
            self._thread_pool.run_kernel(
                _rprop_kernel,
                *_flatten_arrays(weights, gradients[name], self._step_sizes[name]),
                self._previous_signs[name].ravel(),
                float_type(2 * self._penalties.get(name, 0)),
                float_type(max_step_size),
            )


def _flatten_arrays(*arrays: FloatArray) -> list[FloatArray]:
    """Return flat views of `arrays`, which must be C-contiguous and have the same shape."""
    if any(array.shape != arrays[0].shape or not array.flags.c_contiguous for array in arrays):
        raise ValueError(
            "weights and gradients must be C-contiguous and have the same shape; "
            f"got shapes {[array.shape for array in arrays]}"
        )
    return [array.ravel() for array in arrays]


@inline_kernel
def apply_adam_update(
    step: AdamStep, offset: int, gradients: FloatArray, gradient_offset: int, count: int
) -> None:
    """Update the `count` weights at `offset` from the `count` gradients at `gradient_offset`."""
    float_type = step.weights.dtype.type
    zero = float_type(0)
    flush_threshold = float_type(_FLUSH_THRESHOLD)
    for n in range(count):
        weight = load_scalar(step.weights, offset + n)
        first_moment = load_scalar(step.first_moments, offset + n)
        gradient = load_scalar(gradients, gradient_offset + n) + step.weight_decay * weight
        gradient = zero if abs(gradient) < flush_threshold else gradient
        first_moment += float_type(1 - _BETA1) * (gradient - first_moment)
        second_moment = load_scalar(step.second_moments, offset + n)
        squared_gradient = gradient * gradient + float_type(_FLUSH_THRESHOLD**2)
        second_moment += float_type(1 - _BETA2) * (squared_gradient - second_moment)
        flushed_moment = zero if abs(first_moment) < flush_threshold else first_moment
        store_scalar(step.first_moments, offset + n, flushed_moment)
        store_scalar(step.second_moments, offset + n, second_moment)
        update = step.learning_rate * first_moment / (np.sqrt(second_moment) + step.epsilon)
        store_scalar(step.weights, offset + n, weight - update)


@kernel
def _adam_kernel(counter: AtomicCounter, step: AdamStep, gradients: FloatArray) -> None:
    while True:
        start = atomic_fetch_add(counter) * _WEIGHTS_PER_TASK
        if start >= len(gradients):
            return
        count = min(_WEIGHTS_PER_TASK, len(gradients) - start)
        apply_adam_update(step, start, gradients, start, count)


@kernel
def _rprop_kernel(
    counter: AtomicCounter,
    weights: FloatArray,
    gradients: FloatArray,
    step_sizes: FloatArray,
    previous_signs: FloatArray,
    weight_decay: float,
    max_step_size: float,
) -> None:
    float_type = weights.dtype.type
    while True:
        start = atomic_fetch_add(counter) * _WEIGHTS_PER_TASK
        if start >= len(weights):
            return
        chunk = slice(start, start + _WEIGHTS_PER_TASK)
        chunk_weights = weights[chunk]
        chunk_gradients = gradients[chunk]
        chunk_step_sizes = step_sizes[chunk]
        chunk_signs = previous_signs[chunk]
        for n in range(len(chunk_weights)):
            gradient = chunk_gradients[n] + weight_decay * chunk_weights[n]
            sign = float_type(gradient > 0) - float_type(gradient < 0)
            sign_product = sign * float_type(chunk_signs[n])
            multiplier = float_type(_STEP_INCREASE) if sign_product > 0 else float_type(1)
            multiplier = float_type(_STEP_DECREASE) if sign_product < 0 else multiplier
            sign = float_type(0) if sign_product < 0 else sign
            step_size = min(chunk_step_sizes[n] * multiplier, max_step_size)
            chunk_step_sizes[n] = max(step_size, float_type(_MIN_STEP_SIZE))
            chunk_weights[n] -= sign * chunk_step_sizes[n]
            chunk_signs[n] = np.int8(sign)
