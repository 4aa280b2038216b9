"""The low-rank plus sparse decomposition task."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from mfbench.algorithms._shared.nested_fit import fit_nested, make_progress_callback
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.registry import find_algorithm
from mfbench.data.ratings import Mask
from mfbench.datasets.planted import PlantedMatrix
from mfbench.kernels.low_rank import LowRank
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.base import Metrics, compute_f1_score
from mfbench.tasks.completion.task import CompletionTask
from mfbench.tasks.decomposition.documents import DocumentsProvider
from mfbench.tasks.decomposition.video import VideoProvider
from mfbench.tasks.provider import ProblemProvider
from mfbench.tasks.recovery import compute_recovery_errors


@dataclass(frozen=True, eq=False)
class DecompositionTask(CompletionTask):
    """The model predicts the low-rank component, and large residuals are its detected outliers."""

    revision = 2
    providers: ClassVar[dict[str, type[ProblemProvider]]] = {
        "video": VideoProvider,
        "documents": DocumentsProvider,
    }

    outliers: Mask | None = None
    """Ground truth: the entries with an outlier of magnitude above `threshold`."""
    threshold: float = 0.0
    keyword_count: int = 0
    """The number of outliers in every column, or 0 if it varies."""
    needs_reference: bool = False
    """Use the solution of `rpca` as the ground truth, which real data lacks."""
    _reference_cache: list[LowRank] = field(default_factory=list)

    @classmethod
    def from_planted(cls, planted: PlantedMatrix) -> Self:
        left, right, observed, outliers, threshold = planted
        assert not isinstance(observed, tuple)
        return cls(observed, LowRank(left, right), outliers=outliers, threshold=threshold)

    @property
    def has_ground_truth(self) -> bool:
        return self.needs_reference or super().has_ground_truth

    def compute_epoch_metrics(self, model: Model, thread_pool: ThreadPool) -> Metrics:
        metrics = super().compute_metrics(model, thread_pool)
        if not self.needs_reference:
            return metrics
        if not self._reference_cache:
            report = make_progress_callback("reference solution")
            rng = np.random.default_rng(0)
            context = FitContext(rng, thread_pool, report, task=self.get_traits())
            reference_model = fit_nested(find_algorithm("rpca")(), self.train, context)
            self._reference_cache.append(reference_model.matrix)
        return metrics | compute_recovery_errors(self._reference_cache[0], model, thread_pool)

    def compute_metrics(self, model: Model, thread_pool: ThreadPool) -> Metrics:
        metrics = self.compute_epoch_metrics(model, thread_pool)
        if self.outliers is None:
            return metrics
        residuals = self.compute_residuals(model, thread_pool)
        if self.keyword_count:
            shape = self.train.shape
            top_row_indices = np.argsort(-residuals.reshape(shape), axis=0)[: self.keyword_count]
            hits = np.take_along_axis(self.outliers.reshape(shape), top_row_indices, axis=0)
            return metrics | {"keywords_found": hits.mean()}
        predicted_outliers = np.abs(residuals) > self.threshold
        return metrics | {
            "support_f1": compute_f1_score(predicted_outliers, self.outliers),
            "support_errors": (predicted_outliers != self.outliers).sum(),
        }
