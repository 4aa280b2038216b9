"""Evaluation against a ground truth, shared by the low-rank recovery tasks."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mfbench.algorithms._shared.completion import LowRankModel
from mfbench.algorithms.capabilities import Model, get_model_factors
from mfbench.data.ratings import Pairs
from mfbench.datasets.planted import PlantedMatrix
from mfbench.kernels.diagnostics import incoherence, subspace_distance
from mfbench.kernels.low_rank import LowRank, Matrix, compute_norm, compute_rms
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.base import Metrics, Task
from mfbench.tasks.evaluation import Evaluation, ProblemSizes
from mfbench.utils.errors import DivergenceError

_SAMPLED_ENTRY_COUNT = 200_000  # entries on which a model without factors is scored


@dataclass(frozen=True, eq=False)
class RecoveryTask(Task):
    """Recovery of a low-rank matrix `truth` from the observations in `train`."""

    may_have_ground_truth = True

    train: Any
    truth: LowRank | None = None

    @classmethod
    def from_planted(cls, planted: PlantedMatrix) -> Self:
        return cls(planted.observed, LowRank(planted.left, planted.right))

    @property
    def has_ground_truth(self) -> bool:
        return self.truth is not None

    def get_sizes(self) -> ProblemSizes:
        return ProblemSizes(len(self.train.values), math.prod(self.train.shape))

    @abstractmethod
    def predict_observations(self, model: Model, thread_pool: ThreadPool) -> Matrix:
        """Return the model's prediction for each training observation."""

    def compute_residuals(self, model: Model, thread_pool: ThreadPool) -> Matrix:
        """Return observed minus predicted values. Raise DivergenceError if any is not finite."""
        residuals = self.train.values - self.predict_observations(model, thread_pool)
        return np.asarray(require_finite(residuals))

    def compute_metrics(self, model: Model, thread_pool: ThreadPool) -> Metrics:
        metrics = {"train_rmse": compute_rms(self.compute_residuals(model, thread_pool))}
        if not self.truth:
            return metrics
        if factors := get_model_factors(model):
            left_basis = factors.svd().truncate(self.truth.rank).left
            metrics["subspace_distance"] = subspace_distance(left_basis, self.truth.left)
        return metrics | compute_recovery_errors(self.truth, model, thread_pool)

    def evaluate_model(self, model: Model, thread_pool: ThreadPool) -> Evaluation:
        diagnostics = self.compute_diagnostics(self.truth) if self.truth else {}
        return Evaluation(self.compute_metrics(model, thread_pool), diagnostics)

    def compute_diagnostics(self, truth: LowRank) -> Metrics:
        """Compute the measures of problem difficulty that the recovery theorems use."""
        degrees_of_freedom = truth.rank * (sum(self.train.shape) - truth.rank)
        oversampling = len(self.train.values) / degrees_of_freedom
        return {"incoherence": max(map(incoherence, truth)), "oversampling": oversampling}


def compute_recovery_errors(truth: LowRank, model: Model, thread_pool: ThreadPool) -> Metrics:
    """Compute the relative Frobenius error and the RMSE of `model` against `truth`.

    Both are exact for a model with factors, and otherwise estimated on a fixed sample of entries.
    """
    if factors := get_model_factors(model):
        relative_error = factors.add_scaled(-1, truth).norm() / (truth.norm() or 1)
    else:
        rng = np.random.default_rng(0)
        row_indices = rng.integers(len(truth.left), size=_SAMPLED_ENTRY_COUNT, dtype=np.int32)
        column_indices = rng.integers(len(truth.right), size=_SAMPLED_ENTRY_COUNT, dtype=np.int32)
        pairs = Pairs(row_indices, column_indices, None)
        true_values = LowRankModel(truth).predict(pairs, thread_pool)
        error_norm = compute_norm(model.predict(pairs, thread_pool) - true_values)
        relative_error = error_norm / (compute_norm(true_values) or 1)
    truth_rms = truth.norm() / math.sqrt(len(truth.left) * len(truth.right))
    return {"relative_error": require_finite(relative_error), "rmse": relative_error * truth_rms}


def require_finite(errors: Any) -> Any:
    """Return `errors`, or raise DivergenceError if it contains NaN or infinity."""
    if not np.isfinite(errors).all():
        raise DivergenceError("its predictions are not finite")
    return errors
