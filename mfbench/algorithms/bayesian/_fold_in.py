"""Fold-in: the posterior of a new user, given the item factors and the learned user prior.

For ordinal ratings, expectation propagation (EP) approximates the likelihood of each rating by a
Gaussian site on its score. The user's cutpoints and noise variance are a likelihood-weighted mean
of those of a reference sample of training users.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy  # loads `scipy.special` lazily
from numpy.typing import NDArray

from mfbench.algorithms._shared.shape_validation import require_consistent, validate_array
from mfbench.kernels.factors import Factors, FloatArray, IndexArray
from mfbench.serialization.tags import serializable

_EP_ITERATIONS = 3
_MAX_REFERENCE_USERS = 128
_MAX_LIKELIHOOD_RATINGS = 96
_EPSILON = 1e-7


@serializable("UserPrior")
class UserPrior(NamedTuple):
    """The prior on a user's factors followed by the bias, averaged over one window of sweeps."""

    global_mean: FloatArray
    covariance: FloatArray
    implicit_factors: FloatArray
    """One row for each item. Empty if `implicit` is false."""
    feature_coefficients: FloatArray
    """One row for each user feature."""

    def validate_shapes(self, n_items: int, padded_rank: int) -> None:
        dimension = len(self.global_mean)
        validate_array(self.global_mean, dimension)
        validate_array(self.covariance, dimension, dimension)
        implicit_count = n_items if len(self.implicit_factors) else 0
        validate_array(self.implicit_factors, implicit_count, dimension)
        validate_array(self.feature_coefficients, len(self.feature_coefficients), dimension)
        require_consistent(dimension <= padded_rank + 1)

    def compute_mean(self, items: IndexArray, features: FloatArray | None) -> FloatArray:
        """Return the prior mean of a user who has `features` and has rated `items`."""
        mean = self.global_mean
        if features is not None and len(self.feature_coefficients):
            mean = mean + features @ self.feature_coefficients
        if len(self.implicit_factors):
            mean = mean + self.implicit_factors[items].sum(axis=0) / len(items) ** 0.5
        return mean


class UserNoiseModel(NamedTuple):
    """The noise variance and cutpoints of one user, or of several along the first axis."""

    noise_variance: FloatArray
    cutpoints: FloatArray | None

    def subsample_users(self) -> "UserNoiseModel":
        """Return at most `_MAX_REFERENCE_USERS` evenly spaced users."""
        stride = len(self.noise_variance) // _MAX_REFERENCE_USERS + 1
        cutpoints = None if self.cutpoints is None else self.cutpoints[::stride]
        return UserNoiseModel(self.noise_variance[::stride], cutpoints)

    def average_users(self, weights: FloatArray) -> "UserNoiseModel":
        """Return the weighted mean over users, for `weights` that sum to 1."""
        cutpoints = None
        if self.cutpoints is not None:
            cutpoints = np.r_[-np.inf, weights @ self.cutpoints[:, 1:-1], np.inf]
        return UserNoiseModel(weights @ self.noise_variance, cutpoints)


class GaussianSites(NamedTuple):
    """The Gaussian approximation of each rating's likelihood, in natural parameters."""

    precisions: FloatArray
    weighted_means: FloatArray
    """The precision times the mean of each site."""
    noise_model: UserNoiseModel
    score_variance: float
    """The mean cavity variance, which estimates the variance of a similar unrated item's score."""


def compute_posterior_means(
    priors: list[UserPrior],
    item_windows: list[Factors],
    items: IndexArray,
    features: FloatArray | None,
    noise_scales: FloatArray,
    targets: NDArray[Any],
    reference_users: UserNoiseModel,
) -> tuple[FloatArray, GaussianSites]:
    """Return one user's posterior means, of shape (windows, rank + 1), and the Gaussian sites.

    The sites are fitted in the last window and reused for the others. See `_fit_gaussian_sites`
    for `noise_scales` and `targets`.
    """
    prior_means = np.array([prior.compute_mean(items, features) for prior in priors])
    dimension = prior_means.shape[1]
    designs = np.ones((len(item_windows), len(items), dimension), np.float32)
    for design, window in zip(designs, item_windows, strict=True):
        design[:, :-1] = window.vectors[items, : dimension - 1]
    item_biases = np.array([window.biases[items] for window in item_windows])
    prior_scores = (designs @ prior_means[..., None])[..., 0] + item_biases
    covariances = np.array([prior.covariance for prior in priors])
    sites = _fit_gaussian_sites(
        designs[-1], prior_scores[-1], covariances[-1], noise_scales, targets, reference_users
    )
    grams = (designs.mT * sites.precisions.astype(np.float32)) @ designs
    weighted_residuals = (sites.weighted_means - sites.precisions * prior_scores).astype(np.float32)
    right_hand_sides = covariances @ (designs.mT @ weighted_residuals[..., None])
    system_matrices = covariances @ grams + np.eye(dimension, dtype=np.float32)
    deviations = np.linalg.solve(system_matrices, right_hand_sides)
    return prior_means + deviations[..., 0], sites


def _fit_gaussian_sites(
    design: FloatArray,
    prior_scores: FloatArray,
    covariance: FloatArray,
    noise_scales: FloatArray,
    targets: NDArray[Any],
    reference_users: UserNoiseModel,
) -> GaussianSites:
    """Run EP for the scores `prior_scores + design @ deviation`, with a prior N(0, covariance).

    `noise_scales` multiply the user's noise variance, one for each rated item. `targets` are level
    indices for an ordinal model, and standardized ratings otherwise.
    """
    whitened_design = design @ np.linalg.cholesky(covariance)
    subsample = slice(None, None, len(noise_scales) // _MAX_LIKELIHOOD_RATINGS + 1)
    reference_count = len(reference_users.noise_variance)
    noise_model = reference_users.average_users(np.full(reference_count, 1 / reference_count))
    cavity_means = prior_scores
    cavity_variances = np.einsum("nk,nk->n", whitened_design, whitened_design)
    for iteration in range(_EP_ITERATIONS):
        if iteration > 0:
            reference_weights = _compute_likelihood_weights(
                reference_users,
                cavity_means[subsample],
                cavity_variances[subsample],
                noise_scales[subsample],
                targets[subsample],
            )
            noise_model = reference_users.average_users(reference_weights)
        precisions, weighted_means = _match_moments(
            noise_model, cavity_means, cavity_variances, noise_scales, targets
        )
        gram = whitened_design.T * precisions.astype(np.float32) @ whitened_design
        posterior_covariance = np.linalg.inv(gram + np.eye(len(gram), dtype=np.float32))
        cross_covariance = whitened_design @ posterior_covariance
        gradient = whitened_design.T @ (weighted_means - precisions * prior_scores)
        marginal_means = prior_scores + cross_covariance @ gradient
        marginal_variances = np.einsum("nk,nk->n", cross_covariance, whitened_design)
        # The cavity distribution of a score is its posterior given all the other ratings.
        cavity_variances = marginal_variances / (1 - marginal_variances * precisions).clip(1e-3)
        cavity_shifts = cavity_variances * (precisions * marginal_means - weighted_means)
        cavity_means = marginal_means + cavity_shifts
    precisions, weighted_means = _match_moments(
        noise_model, cavity_means, cavity_variances, noise_scales, targets
    )
    return GaussianSites(precisions, weighted_means, noise_model, float(cavity_variances.mean()))


def _match_moments(
    noise_model: UserNoiseModel,
    cavity_means: FloatArray,
    cavity_variances: FloatArray,
    noise_scales: FloatArray,
    targets: NDArray[Any],
) -> tuple[FloatArray, FloatArray]:
    """Return the precision and the precision-weighted mean of each moment-matched site."""
    noise_variances = noise_model.noise_variance * noise_scales
    if noise_model.cutpoints is None:
        return 1 / noise_variances, targets / noise_variances
    stds = np.sqrt(cavity_variances + noise_variances)
    lower_z = ((noise_model.cutpoints[targets] - cavity_means) / stds).clip(-8, 5)
    upper_z = ((noise_model.cutpoints[targets + 1] - cavity_means) / stds).clip(-5, 8)
    lower_density, upper_density = (
        np.exp(-np.square(z_scores) / 2) / np.sqrt(2 * np.pi) for z_scores in (lower_z, upper_z)
    )
    probabilities = (scipy.special.ndtr(upper_z) - scipy.special.ndtr(lower_z)).clip(_EPSILON)
    # The first and the negated second derivative of the log likelihood, in standard units.
    gradients = (lower_density - upper_density) / probabilities
    boundary_terms = (upper_z * upper_density - lower_z * lower_density) / probabilities
    curvatures = (np.square(gradients) + boundary_terms).clip(_EPSILON, 1)
    curvatures /= np.square(stds)
    precisions = curvatures / (1 - curvatures * cavity_variances)
    return precisions, precisions * (cavity_means + gradients / stds / curvatures)


def _compute_likelihood_weights(
    reference_users: UserNoiseModel,
    cavity_means: FloatArray,
    cavity_variances: FloatArray,
    noise_scales: FloatArray,
    targets: NDArray[Any],
) -> FloatArray:
    """Return the likelihood of `targets` under each reference user, normalized to sum to 1."""
    noise_variances = reference_users.noise_variance[:, None] * noise_scales
    stds = np.sqrt(cavity_variances + noise_variances).astype(np.float32)
    if reference_users.cutpoints is None:
        log_likelihoods = -np.square((targets - cavity_means) / stds) / 2 - np.log(stds)
    else:
        lower_cdf, upper_cdf = (
            scipy.special.ndtr((reference_users.cutpoints[:, indices] - cavity_means) / stds)
            for indices in (targets, targets + 1)
        )
        log_likelihoods = np.log((upper_cdf - lower_cdf).clip(_EPSILON))
    user_log_likelihoods = log_likelihoods.sum(axis=1)
    weights = np.exp(user_log_likelihoods - user_log_likelihoods.max())
    return np.asarray(weights / weights.sum())
