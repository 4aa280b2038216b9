"""Checks of whether a decomposition has separated the outliers from the low-rank component."""

import numpy as np

from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.estimators.connectivity import format_indices
from mfbench.estimators.decomposition.solver import FactoredDecomposition
from mfbench.kernels.low_rank import LowRank, Matrix

_MIN_TESTED_ENTRIES = 100
_MIN_AXIS_ENTRIES = 8  # a majority of fewer entries can deviate by chance
_MAX_PARAMETER_RATIO = 0.9  # parameters of the two components for each observed entry
_DEVIATING_Z_SCORE = 4.0
_MAX_ROW_DISTANCE = 15.0  # in robust standard deviations for each component
_MAX_CONFINED_FRACTION = 0.15  # a component of more rows is a cluster
_MIN_STATIC_FRACTION = 0.85  # of the variance of a video's background


def format_matrix_warnings(decomposition: FactoredDecomposition) -> list[str]:
    """Return warnings if the noise was fitted, or if whole rows or columns are corrupted."""
    observed = decomposition.observed
    if len(observed) < _MIN_TESTED_ENTRIES:
        return []
    rank = decomposition.factors.rank
    is_outlier = decomposition.outliers != 0
    parameter_count = rank * (sum(observed.shape) - rank) + np.count_nonzero(is_outlier)
    if parameter_count > _MAX_PARAMETER_RATIO * len(observed):
        return [
            f"With rank={rank} and {is_outlier.mean():.0%} of the entries as outliers, the "
            "components have about as many parameters as there are entries, so they fit the "
            "noise and the rank is not meaningful. Use the default algorithm, or set `noise`."
        ]
    scorer = decomposition.row_scorer
    z_scores = scorer.standardise_residuals(observed, decomposition.residuals)
    is_corrupted_row = _find_majorities(observed, 0, np.abs(z_scores) > _DEVIATING_Z_SCORE)
    messages = []
    for axis_name, mask in (
        ("row", is_corrupted_row),
        ("column", _find_majorities(observed, 1, is_outlier)),
    ):
        if mask.any():
            messages.append(
                f"Most entries deviate from the low-rank component in "
                f"{format_indices(axis_name, mask)}. Outliers are identifiable only as a minority "
                f"of a {axis_name}, so the components are unreliable there, and the noise may be "
                f"overestimated. Remove these {axis_name}s if they are corrupted."
            )
    distances = scorer.compute_squared_distances(decomposition.coordinates)
    is_distant = distances > _MAX_ROW_DISTANCE**2 * max(rank, 1)
    is_distant &= decomposition.components.nonempty_masks[0] & ~is_corrupted_row
    if 0 < is_distant.mean() <= _MAX_CONFINED_FRACTION:
        messages.append(
            f"Part of the low-rank component is confined to {format_indices('row', is_distant)}. "
            "If these rows are corrupted, their errors are not in the sparse component."
        )
    return messages


def _find_majorities(observed: ObservedMatrix, axis: int, is_flagged: Matrix) -> Matrix:
    """Return a mask of the rows (`axis=0`) or columns in which most entries are flagged."""
    indices = observed.pairs.items if axis else observed.pairs.users
    entry_counts = np.bincount(indices, minlength=observed.shape[axis])
    flagged_counts = np.bincount(indices, is_flagged, observed.shape[axis])
    return np.asarray((2 * flagged_counts > entry_counts) & (entry_counts >= _MIN_AXIS_ENTRIES))


def format_video_warnings(background: LowRank) -> list[str]:
    """Return a warning unless the frames of `background` are one image up to its lighting."""
    if background.rank < 2:
        return []
    contrasts = LowRank(background.left - background.left.mean(axis=0), background.right)
    variances = np.square(contrasts.svd().values)
    if variances[:1].sum() >= _MIN_STATIC_FRACTION * variances.sum():
        return []
    return [
        f"The background is not static: it has rank {background.rank}, and one image explains only "
        f"{variances[0] / variances.sum():.0%} of it. If the camera moves or the scene changes, "
        "the foreground is unreliable. Stabilise the video, or decompose each shot separately."
    ]
