"""The subspace clustering task."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from mfbench.data.ratings import Mask
from mfbench.kernels.low_rank import Matrix
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.base import Metrics, Task
from mfbench.tasks.clustering.subspaces import SubspacesProvider
from mfbench.tasks.evaluation import ProblemSizes
from mfbench.tasks.provider import ProblemProvider


@dataclass(frozen=True, eq=False)
class ClusteringTask(Task):
    """An algorithm receives the points as rows, and returns their pairwise affinity matrix."""

    objective = "clustering_accuracy"
    greater_is_better = True
    providers: ClassVar[dict[str, type[ProblemProvider]]] = {"subspaces": SubspacesProvider}

    train: Matrix
    classes: NDArray[np.int64]
    """The class index of each point. An outlier has -1: it is in the graph but is not scored."""
    labeled_mask: Mask
    """The points whose labels are the input of label propagation."""

    def get_sizes(self) -> ProblemSizes:
        return ProblemSizes(len(self.train), int((self.classes >= 0).sum()))

    def compute_metrics(self, affinity: Matrix, thread_pool: ThreadPool) -> Metrics:
        # Both modules are slow to import.
        from scipy.optimize import linear_sum_assignment

        from mfbench.tasks.clustering.affinity import compute_spectral_clusters, propagate_labels

        class_count = int(self.classes.max()) + 1
        is_inlier = self.classes >= 0
        clusters = compute_spectral_clusters(affinity, class_count, np.random.default_rng(0))
        contingency = np.zeros((class_count, class_count))
        np.add.at(contingency, (clusters[is_inlier], self.classes[is_inlier]), 1)
        matched_count = contingency[linear_sum_assignment(contingency, maximize=True)].sum()
        predicted_classes = propagate_labels(
            affinity, np.where(self.labeled_mask, self.classes, -1)
        )
        is_correct = predicted_classes == self.classes
        return {
            "clustering_accuracy": matched_count / is_inlier.sum(),
            "majority_accuracy": contingency.max(axis=1).sum() / is_inlier.sum(),
            "propagation_accuracy": is_correct[is_inlier & ~self.labeled_mask].mean(),
        }
