"""The matrix sensing task."""

from mfbench.algorithms.capabilities import Model, get_model_factors
from mfbench.datasets.planted import SensingObservations
from mfbench.kernels.diagnostics import rip_lower_bound
from mfbench.kernels.low_rank import LowRank, Matrix
from mfbench.kernels.measurement import LinearMeasurements
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.base import Metrics
from mfbench.tasks.recovery import RecoveryTask


class SensingTask(RecoveryTask):
    """Recovery of a planted low-rank matrix from dense linear measurements."""

    train: SensingObservations

    def predict_observations(self, model: Model, thread_pool: ThreadPool) -> Matrix:
        factors = get_model_factors(model)
        assert factors
        return LinearMeasurements(thread_pool, *self.train).measure(factors)

    def compute_diagnostics(self, truth: LowRank) -> Metrics:
        rip_bound = rip_lower_bound(self.train.sensing_matrices, 2 * truth.rank)
        return super().compute_diagnostics(truth) | {"rip_lower_bound": rip_bound}
