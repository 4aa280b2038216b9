"""A dense reference implementation of CF-NADE."""

from typing import ClassVar

import numpy as np

from mfbench.algorithms.neural.cf_nade import CFNADE, AdamSteps, DecoderInputs, NadeNetwork
from mfbench.algorithms.peers._blas import multiply_with_blas
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.optimizers import AdamStep
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable


@serializable("DenseNetwork")
class DenseNetwork(NadeNetwork):
    """The CF-NADE network, computed with dense matrix products."""

    def _build_dense_input(self, batch: CSRMatrix) -> FloatArray:
        """Return the encoded ratings of `batch`, of shape (units * levels, samples)."""
        weights = self.weights["input"]
        unit_indices = np.repeat(np.arange(len(weights)), np.diff(batch.indptr))
        levels = np.arange(weights.shape[1]) + 1
        inputs = np.zeros((*weights.shape[:2], batch.n_columns), weights.dtype)
        rating_levels = batch.values[:, None]
        if self.share_weights:
            inputs[unit_indices, :, batch.columns] = rating_levels >= levels
        else:
            inputs[unit_indices, :, batch.columns] = rating_levels == levels
        return inputs.reshape(-1, batch.n_columns)

    def encode_batch(self, thread_pool: ThreadPool, batch: CSRMatrix) -> FloatArray:
        inputs = self._build_dense_input(batch)
        return multiply_with_blas(thread_pool, inputs.T, _flatten_levels(self.weights["input"]))

    def update_encoder(
        self, thread_pool: ThreadPool, batch: CSRMatrix, gradients: FloatArray, step: AdamStep
    ) -> None:
        weight_gradients = multiply_with_blas(
            thread_pool, self._build_dense_input(batch), gradients
        )
        step.apply_gradient(thread_pool, weight_gradients)

    def decode_batch(
        self, thread_pool: ThreadPool, batch: CSRMatrix, inputs: DecoderInputs, steps: AdamSteps
    ) -> tuple[float, float, FloatArray]:
        """Update the output layer. Return the loss, the squared error and the hidden gradients."""
        weights = _flatten_levels(self.weights["output"])
        biases = self.weights["output_bias"]
        is_target = batch.values < 0
        unit_indices = np.repeat(np.arange(len(biases)), np.diff(batch.indptr))[is_target]
        sample_indices = batch.columns[is_target]
        target_levels = -batch.values[is_target, None] - 1
        sample_weights = inputs.sample_weights[sample_indices]

        dense_scores = multiply_with_blas(thread_pool, weights, inputs.hidden.T)
        dense_scores = dense_scores.reshape(*biases.shape, -1)
        scores = dense_scores[unit_indices, :, sample_indices] + biases[unit_indices]
        scores = scores.astype(np.float64)
        if self.share_weights:
            scores = scores.cumsum(1)
        losses, gradients, expected_levels = _compute_loss_and_gradients(
            scores, target_levels, inputs.ordinal_weight
        )
        if self.share_weights:
            gradients = _compute_reverse_cumsum(gradients)

        dense_gradients = np.zeros_like(dense_scores)
        dense_gradients[unit_indices, :, sample_indices] = gradients * sample_weights[:, None]
        flat_gradients = _flatten_levels(dense_gradients)
        hidden_gradients = multiply_with_blas(thread_pool, flat_gradients.T, weights)
        steps["output_bias"].apply_gradient(thread_pool, dense_gradients.sum(axis=2))
        weight_gradients = multiply_with_blas(thread_pool, flat_gradients, inputs.hidden)
        steps["output"].apply_gradient(thread_pool, weight_gradients)
        loss = (losses * sample_weights).sum()
        squared_error = np.square(expected_levels - target_levels[:, 0]).sum()
        return loss, squared_error, hidden_gradients


class DenseCFNADE(CFNADE):
    """Reference implementation of `cf-nade` with dense float32 BLAS, as in a neural framework."""

    network_class: ClassVar[type[NadeNetwork]] = DenseNetwork


def _flatten_levels(array: FloatArray) -> FloatArray:
    """Reshape (units, levels, n) to (units * levels, n)."""
    return array.reshape(-1, array.shape[2])


def _compute_reverse_cumsum(array: FloatArray) -> FloatArray:
    return array[:, ::-1].cumsum(axis=1)[:, ::-1]


def _compute_loss_and_gradients(
    scores: FloatArray, target_levels: FloatArray, ordinal_weight: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each target's loss, its gradient in `scores`, and its expected level.

    `scores` has shape (targets, levels). The loss is `ordinal_weight` times the ordinal loss plus
    `1 - ordinal_weight` times the cross-entropy.
    """
    levels = np.arange(scores.shape[1])
    exp_scores = np.exp(scores - scores.max(axis=1, keepdims=True)) + 1e-300
    prefix_sums = exp_scores.cumsum(axis=1)
    suffix_sums = _compute_reverse_cumsum(exp_scores)
    probabilities = exp_scores / exp_scores.sum(axis=1, keepdims=True)
    lower_mask = levels <= target_levels
    upper_mask = levels >= target_levels
    target_mask = levels == target_levels

    ordinal_losses = lower_mask * np.log(prefix_sums / exp_scores)
    ordinal_losses += upper_mask * np.log(suffix_sums / exp_scores)
    losses = ordinal_weight * ordinal_losses
    losses -= (1 - ordinal_weight) * target_mask * np.log(probabilities)

    reciprocal_sums = _compute_reverse_cumsum(lower_mask / prefix_sums)
    reciprocal_sums = reciprocal_sums + (upper_mask / suffix_sums).cumsum(axis=1)
    ordinal_gradients = exp_scores * reciprocal_sums - lower_mask - upper_mask
    gradients = ordinal_weight * ordinal_gradients
    gradients += (1 - ordinal_weight) * (probabilities - target_mask)
    return losses.sum(axis=1), gradients, probabilities @ levels
