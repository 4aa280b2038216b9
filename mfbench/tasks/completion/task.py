"""The matrix completion task."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from mfbench.algorithms._shared.holdout import make_holdout_split
from mfbench.algorithms.capabilities import Model, adapt_model, get_model_factors
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.data.ratings import Dataset, Mask, Ratings
from mfbench.data.splits import Split, Splitter
from mfbench.datasets.source import RatingsSource
from mfbench.kernels.low_rank import Matrix, compute_rms
from mfbench.kernels.products import dense_matmul
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.base import Metrics
from mfbench.tasks.completion.matrix import MatrixProvider
from mfbench.tasks.evaluation import ProblemSizes
from mfbench.tasks.provider import ProblemProvider
from mfbench.tasks.recovery import RecoveryTask, require_finite
from mfbench.utils.errors import InputError

_Z_SCORE_90 = 1.6449  # half-width of a 90% normal interval, in standard deviations


@dataclass(frozen=True, eq=False)
class CompletionTask(RecoveryTask):
    """Completion scored against a planted truth or on held-out entries, without clipping."""

    objective = "rmse"
    providers: ClassVar[dict[str, type[ProblemProvider]]] = {"matrix": MatrixProvider}

    train: ObservedMatrix
    held_out: ObservedMatrix | None = None
    column_stds: Matrix | None = None
    """For each held-out entry of a table, the standard deviation of its column."""

    @classmethod
    def prepare_dataset(cls, source: RatingsSource, dataset: Dataset) -> Dataset:
        if source.validation is not None:
            raise InputError(
                f"{source.name}: the {cls.get_name()} task samples its own validation set. "
                "Remove the `validation` file, or change the task."
            )
        return super().prepare_dataset(source, dataset)

    @classmethod
    def from_split(cls, ratings: Ratings, split: Split, scale: object = None) -> Self:
        return cls._from_masks(ObservedMatrix.from_ratings(ratings), split.train, split.test)

    @classmethod
    def _from_masks(cls, matrix: ObservedMatrix, train_mask: Mask, test_mask: Mask) -> Self:
        train, test = matrix.split(train_mask, test_mask)
        return cls(train, held_out=test)

    def create_validation_problem(self, splitter: Splitter, rng: np.random.Generator) -> Self:
        split = make_holdout_split(splitter.sample_validation_mask(len(self.train), rng), "entries")
        return self._from_masks(self.train, split.train, split.test)

    def get_sizes(self) -> ProblemSizes:
        if self.held_out is None:
            return super().get_sizes()
        unseen_count = int((~self.held_out.pairs.get_seen_mask()).sum())
        return ProblemSizes(len(self.train), len(self.held_out), unseen_count)

    def predict_observations(self, model: Model, thread_pool: ThreadPool) -> Matrix:
        if self.train.is_full and (factors := get_model_factors(model)):
            return dense_matmul(thread_pool, factors.left, factors.right.T).ravel()
        return model.predict(self.train.pairs, thread_pool)

    def compute_metrics(self, model: Model, thread_pool: ThreadPool) -> Metrics:
        """Compute the metrics. Entries in an unseen row or column get the training mean."""
        metrics = super().compute_metrics(model, thread_pool)
        if self.held_out is None:
            return metrics
        seen_mask = self.held_out.pairs.get_seen_mask()
        seen_pairs = self.held_out.pairs.select_pairs(seen_mask)
        predictions = np.full(len(seen_mask), self.train.values.mean(dtype=np.float64))
        predictions[seen_mask] = model.predict(seen_pairs, thread_pool)
        errors = require_finite(predictions - self.held_out.values)
        metrics["rmse"] = compute_rms(errors)
        if self.column_stds is not None:
            metrics["scaled_rmse"] = compute_rms(errors / self.column_stds)
        standard_errors = adapt_model(model).predict_standard_errors(seen_pairs, thread_pool)
        if standard_errors is not None:
            margins = _Z_SCORE_90 * standard_errors
            is_outside_interval = np.abs(errors)[seen_mask] > margins
            metrics["covered_by_90"] = 1 - float(is_outside_interval.mean())
        return metrics
