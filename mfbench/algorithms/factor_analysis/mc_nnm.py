"""Matrix completion for panels, with row and column effects (`mc-nnm`)."""

from mfbench.algorithms._shared.sparse_conversion import observed_to_csr
from mfbench.algorithms.base import Algorithm, FitContext, Skipped
from mfbench.algorithms.factor_analysis._cross_validation import EntryCrossValidator
from mfbench.algorithms.factor_analysis._dense_model import DenseModel, require_dense_size
from mfbench.algorithms.factor_analysis._scaling import estimate_column_scaling
from mfbench.algorithms.factor_analysis._two_way_effects import fit_two_way_effects
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.kernels.measurement import SparseMeasurements


class MCNNM(Algorithm):
    """Row and column effects, plus a matrix with a nuclear-norm penalty (Athey et al. 2021).

    The penalty is selected on validation masks that imitate the missing entries.
    """

    tasks = ("completion",)
    takes_matrix = True

    standardise: bool = False
    """Divide each column by its standard deviation. Columns with different units need this."""

    def supports_early_stopping(self) -> bool:
        return False

    def fit(self, train: ObservedMatrix, context: FitContext) -> DenseModel:
        require_dense_size(train)
        entries = SparseMeasurements(
            context.thread_pool, observed_to_csr(train, train.values.astype(float))
        )
        scaling = estimate_column_scaling(entries)
        validator = EntryCrossValidator.from_entries(entries, scaling, [], context.rng)
        if not validator.folds:
            raise Skipped(
                f"none of the {len(train):,} entries can be held out to select a penalty."
            )
        _, refit = fit_two_way_effects(validator, scaling.scales if self.standardise else 1.0)
        return DenseModel(refit())
