"""The graphical model selection task."""

import math
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from mfbench.algorithms._shared.graphical_model import GraphicalModel
from mfbench.data.ratings import Mask
from mfbench.data.splits import Splitter
from mfbench.kernels.low_rank import Matrix
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.base import Metrics, Task, compute_f1_score
from mfbench.tasks.evaluation import ProblemSizes
from mfbench.tasks.graph.samples import GraphProvider
from mfbench.tasks.provider import ProblemProvider
from mfbench.utils.errors import DivergenceError


@dataclass(eq=False)
class GraphTask(Task):
    """Estimation of a precision matrix from the correlation matrix of the rows of `samples`."""

    objective = "log_likelihood"
    greater_is_better = True
    providers: ClassVar[dict[str, type[ProblemProvider]]] = {"graph": GraphProvider}

    samples: Matrix
    test: Matrix
    edges: Mask | None = None
    """The true adjacency matrix of a planted problem."""
    train: Matrix = field(init=False)

    def __post_init__(self) -> None:
        self.train = self._compute_covariance(self.samples)

    def get_sizes(self) -> ProblemSizes:
        return ProblemSizes(len(self.samples), len(self.test))

    def create_validation_problem(self, splitter: Splitter, rng: np.random.Generator) -> Self:
        samples = rng.permutation(self.samples)
        validation_count = min(math.ceil(splitter.validation * len(samples)), len(samples) - 2)
        return type(self)(samples[validation_count:], samples[:validation_count])

    def compute_metrics(self, model: GraphicalModel, thread_pool: ThreadPool) -> Metrics:
        """Compute the mean log-likelihood of the test samples, and the structure metrics."""
        deviance = model.compute_deviance(self._compute_covariance(self.test))
        if not math.isfinite(deviance):
            raise DivergenceError("its precision matrix is not positive definite")
        predicted_edges = np.triu(model.sparse, 1) != 0
        metrics = {
            "log_likelihood": -(deviance + len(predicted_edges) * math.log(2 * math.pi)) / 2,
            "edges": predicted_edges.sum(),
            "hidden_variables": (np.linalg.eigvalsh(model.low_rank) > 1e-8).sum(),
        }
        if self.edges is not None:
            metrics["edge_f1"] = compute_f1_score(predicted_edges, np.triu(self.edges, 1))
        return metrics

    def _compute_covariance(self, samples: Matrix) -> Matrix:
        """Compute the covariance of `samples` after standardizing by the training statistics."""
        stds = np.where(np.ptp(self.samples, 0), self.samples.std(axis=0), 1)
        z_scores = (samples - self.samples.mean(axis=0)) / stds
        return np.asarray(z_scores.T @ z_scores / len(z_scores))
