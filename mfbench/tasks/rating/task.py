"""The rating prediction task and its metrics."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mfbench.algorithms._shared.factor_model import FactorModel
from mfbench.algorithms._shared.holdout import make_holdout_split
from mfbench.algorithms.base import Algorithm
from mfbench.algorithms.capabilities import Model, adapt_model
from mfbench.algorithms.task_traits import TaskTraits
from mfbench.data.ratings import Mask, Pairs, Ratings, aggregate_events, split_ratings
from mfbench.data.scored_pairs import ScoredPairs, compute_pair_keys
from mfbench.data.splits import Split, Splitter
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.low_rank import compute_rms
from mfbench.kernels.threads import ThreadPool
from mfbench.result_types import GroupedErrors, IntervalCoverage
from mfbench.tasks.base import (
    COUNT_BIN_EDGES,
    USER_GROUP_COUNT,
    Candidate,
    Metrics,
    Task,
    iter_cold_start_masks,
    restrict_training_data,
)
from mfbench.tasks.evaluation import Columns, Evaluation, ProblemSizes
from mfbench.tasks.rating.prediction import clip_predictions, fit_fallback, predict_with_fallback
from mfbench.tasks.unseen_entities import UnseenEntities
from mfbench.utils.errors import InputError

_MIN_GROUP_COUNT = 16  # non-empty user groups that a confidence interval requires
_T_CRITICAL_VALUE = 2.13  # 97.5% quantile of Student's t for _MIN_GROUP_COUNT groups
_COVERAGE_LEVELS = [0.5, 0.8, 0.9, 0.95]
# The training error is estimated on an evenly spaced sample of at most this many ratings.
_MAX_TRAIN_SAMPLE_SIZE = 2_000_000
_MAX_EPOCH_SAMPLE_SIZE = 20_000


@dataclass(frozen=True, eq=False)
class RatingPredictions:
    """The test ratings and their predictions. `pairs` has the dataset's indices."""

    pairs: Pairs
    ratings: FloatArray
    predictions: FloatArray

    def build_tables(self) -> dict[str, Columns]:
        columns: Columns = {
            "user": self.pairs.users,
            "item": self.pairs.items,
            "rating": self.ratings,
            "prediction": self.predictions,
        }
        return {"predictions": columns}

    def get_metric_arguments(self) -> dict[str, Any]:
        return {
            "ratings": self.ratings,
            "predictions": self.predictions,
            "users": self.pairs.users,
            "items": self.pairs.items,
        }


@dataclass(frozen=True, eq=False)
class RatingTask(Task):
    """Prediction of held-out ratings.

    Only training users and items have indices, so the indexing leaks nothing about the test set.
    """

    objective = "rmse"
    revision = 2
    report_layout = "errors"
    comparison_config = "compare"
    prediction_tables = ("predictions",)
    metric_arguments = ("ratings", "predictions", "users", "items")

    train: Ratings
    test: Ratings
    scale: tuple[float, float]
    dataset_pairs: Pairs
    """The test pairs with the dataset's user and item indices."""
    unseen: UnseenEntities | None = None
    cold_start_groups: NDArray[np.int8] | None = None
    _fallback_cache: list[FactorModel] = field(default_factory=list, init=False)

    @classmethod
    def get_traits(cls) -> TaskTraits:
        return TaskTraits(cls.get_name(), predicts_ratings=True)

    @classmethod
    def from_split(
        cls, ratings: Ratings, split: Split, scale: tuple[float, float] | None = None
    ) -> Self:
        """Create a problem that clips predictions to `scale`, by default the training range."""
        ratings = aggregate_events(ratings, split.events)
        train, test = split_ratings(ratings, split.train, split.test)
        return cls(
            train,
            test,
            scale or train.range,
            Pairs(ratings.users[split.test], ratings.items[split.test], None),
            UnseenEntities.from_split(ratings, split, test),
            split.get_test_groups(),
        )

    def list_candidates(self) -> list[Candidate]:
        # Time effects are disabled, because a random validation set overestimates their benefit.
        return [("bias", {}), ("biased-mf", {}), ("bayes-mf", {"epochs": 100, "time": False})]

    def create_validation_problem(self, splitter: Splitter, rng: np.random.Generator) -> Self:
        split = make_holdout_split(splitter.make_validation_mask(self.train, rng))
        return self.from_split(self.train, split, self.scale)

    def get_sizes(self) -> ProblemSizes:
        unseen_count = int((~self.seen_mask).sum())
        return ProblemSizes(len(self.train), len(self.test), unseen_count)

    def get_training_data(self, algorithm: Algorithm) -> Ratings:
        return restrict_training_data(self.train, algorithm)

    def get_query_pairs(self) -> Pairs:
        return self.test.select_pairs(self.seen_mask)

    @cached_property
    def seen_mask(self) -> Mask:
        """True for each test pair whose user and item both occur in the training set."""
        return self.test.get_seen_mask()

    @property
    def user_groups(self) -> NDArray[np.int32]:
        """The user group of each test rating. A user has the same group in every split."""
        return self.dataset_pairs.users % USER_GROUP_COUNT

    def get_fallback_model(self, thread_pool: ThreadPool) -> FactorModel:
        if not self._fallback_cache:
            self._fallback_cache.append(fit_fallback(self.train, thread_pool))
        return self._fallback_cache[0]

    def compute_errors(
        self, model: Model, thread_pool: ThreadPool, max_train_sample_size: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return prediction minus rating for a training sample, and for every test rating."""
        sample_slice = slice(None, None, math.ceil(len(self.train) / max_train_sample_size))
        # Predict both sets in one call, because some models have a large fixed cost per call.
        pairs = self.train.select_pairs(sample_slice).concatenate(self.test)
        train_values = self.train.values[sample_slice]
        sample_size = len(train_values)
        get_fallback = partial(self.get_fallback_model, thread_pool)
        predictions = predict_with_fallback(model, get_fallback, pairs, thread_pool)
        if self.unseen and (extended_model := self.unseen.extend_model(model)):
            unseen_pairs = self.unseen.pairs.select_pairs(~self.seen_mask)
            predictions[sample_size:][~self.seen_mask] = predict_with_fallback(
                extended_model, get_fallback, unseen_pairs, thread_pool
            )
        predictions = clip_predictions(predictions, self.scale)
        train_errors = predictions[:sample_size] - train_values
        test_errors = predictions[sample_size:] - self.test.values
        return train_errors, test_errors

    def compute_epoch_metrics(self, model: Model, thread_pool: ThreadPool) -> Metrics:
        train_errors, test_errors = self.compute_errors(model, thread_pool, _MAX_EPOCH_SAMPLE_SIZE)
        metrics = {"train_rmse": compute_rms(train_errors)}
        if len(test_errors):
            metrics["rmse"] = compute_rms(test_errors)
        return metrics

    def compute_metrics(self, model: Model, thread_pool: ThreadPool) -> Metrics:
        train_errors, test_errors = self.compute_errors(model, thread_pool, _MAX_TRAIN_SAMPLE_SIZE)
        return self._summarize_errors(train_errors, test_errors)

    def evaluate_model(self, model: Model, thread_pool: ThreadPool) -> Evaluation:
        train_errors, test_errors = self.compute_errors(model, thread_pool, _MAX_TRAIN_SAMPLE_SIZE)
        metrics = self._summarize_errors(train_errors, test_errors)
        evaluation = self._build_evaluation(metrics, test_errors)
        return replace(evaluation, coverage=self._compute_coverage(model, thread_pool))

    def evaluate_output(self, output: ScoredPairs) -> Evaluation:
        if not output.has_scores:
            raise InputError(
                f"{output.source_name} has no column of predictions. For lists, use --task ranking."
            )
        test_keys = compute_pair_keys(self.dataset_pairs)
        hint = "Predict exactly the pairs of the test file. For lists, use --task ranking."
        is_extra = ~np.isin(output.keys, test_keys)
        output.reject_pairs(output.keys, is_extra, "has {count} pairs that are not tested", hint)
        is_missing = ~np.isin(test_keys, output.keys)
        output.reject_pairs(test_keys, is_missing, "lacks {count} test pairs", hint)
        predictions = output.scores[output.keys.argsort()].astype(np.float64)
        test_errors = predictions.clip(*self.scale) - self.test.values
        return self._build_evaluation(self._summarize_test_errors(test_errors), test_errors)

    def _build_evaluation(self, metrics: Metrics, test_errors: FloatArray) -> Evaluation:
        predictions = test_errors + self.test.values
        return Evaluation(
            metrics=metrics,
            by_activity=self._group_errors_by_count(
                test_errors, np.append(self.train.user_counts, 0)[self.test.users]
            ),
            by_popularity=self._group_errors_by_count(
                test_errors, np.append(self.train.item_counts, 0)[self.test.items]
            ),
            by_user_group=_aggregate_errors(test_errors, self.user_groups, USER_GROUP_COUNT),
            predictions=RatingPredictions(self.dataset_pairs, self.test.values, predictions),
        )

    def _group_errors_by_count(
        self, errors: FloatArray, train_counts: NDArray[np.int64]
    ) -> GroupedErrors:
        """Aggregate `errors` in bins of `train_counts`, with a 95% margin for each bin's RMSE."""
        bin_indices = np.searchsorted(COUNT_BIN_EDGES, train_counts, side="right") - 1
        bin_count = len(COUNT_BIN_EDGES)
        group_totals = _aggregate_errors(
            errors, bin_indices * USER_GROUP_COUNT + self.user_groups, bin_count * USER_GROUP_COUNT
        )
        counts_by_bin = np.reshape(group_totals.counts, (bin_count, -1))
        squared_errors_by_bin = np.reshape(group_totals.squares, (bin_count, -1))
        margins = list(map(_compute_rmse_margin, counts_by_bin, squared_errors_by_bin))
        bin_totals = _aggregate_errors(errors, bin_indices, bin_count)
        return bin_totals.model_copy(update={"floors": COUNT_BIN_EDGES, "margins": margins})

    def _summarize_errors(self, train_errors: FloatArray, test_errors: FloatArray) -> Metrics:
        return self._summarize_test_errors(test_errors) | {"train_rmse": compute_rms(train_errors)}

    def _summarize_test_errors(self, test_errors: FloatArray) -> Metrics:
        metrics = {"rmse": compute_rms(test_errors), "mae": float(np.abs(test_errors).mean())}
        if self.seen_mask.any():
            metrics["rmse_seen"] = compute_rms(test_errors[self.seen_mask])
        for group_name, mask in iter_cold_start_masks(self.cold_start_groups):
            metrics[f"{group_name}_rmse"] = compute_rms(test_errors[mask])
        return metrics

    def _compute_coverage(self, model: Model, thread_pool: ThreadPool) -> list[IntervalCoverage]:
        """Compute the width and empirical coverage of the prediction intervals at each level."""
        if not self.seen_mask.any():
            return []
        test_values = self.test.values[self.seen_mask]
        query_pairs = self.get_query_pairs()
        intervals = adapt_model(model).predict_intervals(query_pairs, thread_pool, _COVERAGE_LEVELS)
        if intervals is None:
            return []
        coverage = []
        for level, (low, high, probability) in zip(_COVERAGE_LEVELS, intervals, strict=True):
            low = low.clip(*self.scale)
            high = high.clip(*self.scale)
            is_covered = (low <= test_values) & (test_values <= high)
            coverage.append(
                IntervalCoverage(
                    level=level,
                    width=float((high - low).mean()),
                    stated=float(probability.mean(dtype=np.float64)),
                    covered=float(is_covered.mean(dtype=np.float64)),
                )
            )
        return coverage


def _compute_rmse_margin(counts: NDArray[np.int64], squared_errors: FloatArray) -> float | None:
    """Return the half-width of the RMSE's 95% confidence interval, or None with too little data.

    Both arguments hold one total per user group, and the groups are treated as independent.
    """
    group_count = np.count_nonzero(counts)
    mse = squared_errors.sum() / max(counts.sum(), 1)
    if group_count < _MIN_GROUP_COUNT or not mse:
        return None
    variance = np.square(squared_errors - mse * counts).sum() * group_count / (group_count - 1)
    margin = _T_CRITICAL_VALUE * math.sqrt(variance) / counts.sum() / (2 * mse**0.5)
    return float(f"{margin:.3g}")


def _aggregate_errors(
    errors: FloatArray, group_indices: NDArray[np.integer[Any]], group_count: int
) -> GroupedErrors:
    """Return the number of errors and the sum of their squares in each group."""
    squared_sums = np.bincount(group_indices, np.square(errors), group_count)
    return GroupedErrors(
        counts=np.bincount(group_indices, minlength=group_count).tolist(),
        squares=[float(f"{total:.9g}") for total in squared_sums],
    )
