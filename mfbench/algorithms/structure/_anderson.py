"""Anderson acceleration of a fixed-point iteration."""

import numpy as np

from mfbench.kernels.low_rank import Matrix, compute_norm

_HISTORY_SIZE = 6


class AndersonAccelerator:
    """Extrapolates the affine combination of recent iterates that minimises the residual."""

    def __init__(self, dimension: int) -> None:
        self._mapped_points = np.zeros((_HISTORY_SIZE, dimension))
        self._residuals = np.zeros((_HISTORY_SIZE, dimension))
        self._gram = np.zeros((_HISTORY_SIZE, _HISTORY_SIZE))
        self._step_count = 0
        self._fallback_point = np.zeros(dimension)
        self._min_residual_norm = np.inf

    def propose_iterate(self, point: Matrix, residual: Matrix) -> Matrix:
        """Return the next iterate, where the fixed-point map takes `point` to `point + residual`.

        If the residual norm exceeds twice its minimum, restart from the last unaccelerated point.
        """
        residual_norm = compute_norm(residual)
        if self._step_count > 1 and residual_norm > 2 * self._min_residual_norm:
            self._step_count = 0
            self._min_residual_norm = np.inf
            return self._fallback_point
        slot = self._step_count % _HISTORY_SIZE
        self._step_count += 1
        self._fallback_point = point + residual
        self._min_residual_norm = min(self._min_residual_norm, residual_norm)
        self._mapped_points[slot] = self._fallback_point
        self._residuals[slot] = residual
        history_length = min(self._step_count, _HISTORY_SIZE)
        gram = self._gram[:history_length, :history_length]
        inner_products = self._residuals[:history_length] @ residual
        gram[slot, :] = inner_products
        gram[:, slot] = inner_products
        ridge = 1e-8 * gram.trace() or 1
        weights = np.linalg.solve(gram + ridge * np.eye(history_length), np.ones(history_length))
        return np.asarray(weights / weights.sum() @ self._mapped_points[:history_length])
