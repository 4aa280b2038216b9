"""Running means of the samples of a Gibbs chain, which form the fitted model."""

import numpy as np

from mfbench.algorithms.base import FitContext
from mfbench.algorithms.bayesian._chain import AxisState, GibbsChain
from mfbench.algorithms.bayesian._fold_in import UserPrior
from mfbench.algorithms.bayesian._posterior import AxisSummary, Posterior
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import FloatArray, make_zero_factors

_PROBES_PER_ROW = 12
_PROBE_INTERVAL = 5  # in samples
_ELEMENTS_PER_TASK = 1 << 17


class PosteriorAccumulator:
    """Accumulates the samples of `chain` in place into the `Posterior` in `model`."""

    state_fields = ("model", "_probe_moments")

    def __init__(self, chain: GibbsChain, train: Ratings, context: FitContext) -> None:
        self._chain = chain
        self._thread_pool = context.thread_pool
        self._item_counts = train.item_counts
        self._probe_pairs = _sample_probe_pairs(train, context.rng)
        self._probe_moments = np.zeros((2, len(self._probe_pairs)), np.float32)
        cutpoints = None
        if chain.cutpoint_sampler:
            cutpoints = chain.cutpoint_sampler.cutpoints.copy()
        self.model = Posterior(
            users=_create_empty_summary(chain.users),
            items=_create_empty_summary(chain.items),
            window_sizes=[],
            offset=chain.offset,
            scale=chain.scale,
            time_index=None,
            cutpoints=cutpoints,
            levels=chain.levels,
            axis_features=chain.axis_features,
        )

    def add_sample(self, sample_count: int, window_index: int) -> None:
        """Add the chain's current state as sample number `sample_count`, counted from 1.

        A `sample_count` of 1 resets the running means. `window_index` is that of the last window
        or of the next one.
        """
        chain = self._chain
        model = self.model
        if window_index == len(model.window_sizes):
            model.window_sizes.append(0)
        if sample_count > 1:
            model.window_sizes[-1] += 1
        else:
            model.window_sizes[-1] = 1
        self._update_axis(model.users, chain.users, 1 / chain.noise_precision, sample_count)
        self._update_axis(model.items, chain.items, 1.0, sample_count)
        self._update_user_prior(chain.users.factor_sampler.get_user_prior())
        if chain.cutpoint_sampler and model.cutpoints is not None:
            self._update_running_mean(
                model.cutpoints[:, 1:-1], chain.cutpoint_sampler.cutpoints[:, 1:-1], sample_count
            )
        if sample_count % _PROBE_INTERVAL == 1:
            self._update_score_variances(sample_count // _PROBE_INTERVAL + 1)

    def _update_user_prior(self, sampled_prior: UserPrior) -> None:
        priors = self.model.user_priors
        window_sizes = self.model.window_sizes
        if len(priors) < len(window_sizes):
            priors.append(UserPrior(*map(np.zeros_like, sampled_prior)))
        for mean, sample in zip(priors[-1], sampled_prior, strict=True):
            mean += (sample - mean) / window_sizes[-1]

    def _update_score_variances(self, sample_count: int) -> None:
        """Update the posterior variance of each row's scores, estimated at the probe pairs.

        Random pairs have the variance of test pairs. Training pairs would underestimate it.
        """
        scores = self._chain.compute_scores(self._probe_pairs)
        means, mean_squares = self._probe_moments
        self._update_running_mean(means, scores, sample_count)
        self._update_running_mean(mean_squares, np.square(scores), sample_count)
        probe_variances = np.maximum(mean_squares - means**2, 1e-9)
        row_variances = probe_variances.reshape(-1, _PROBES_PER_ROW).mean(axis=1)
        user_count = len(self.model.users.score_variances)
        user_variances, item_variances = np.split(row_variances, [user_count])
        degrees_of_freedom = max(sample_count - 1, 1)
        self.model.users.score_variances[:] = user_variances * sample_count / degrees_of_freedom
        mean_item_variance = np.average(item_variances, weights=self._item_counts)
        self.model.items.score_variances[:] = item_variances / mean_item_variance

    def _update_axis(
        self, summary: AxisSummary, axis: AxisState, noise_variance: float, sample_count: int
    ) -> None:
        sample = axis.factor_sampler.values
        window_sizes = self.model.window_sizes
        rank = sample.shape[1] - 1
        if len(summary.window_means) < len(window_sizes):
            summary.window_means.append(make_zero_factors(len(sample), rank))
        window_mean = summary.window_means[-1]
        self._update_running_mean(window_mean.vectors[:, :rank], sample[:, :rank], window_sizes[-1])
        self._update_running_mean(window_mean.biases, sample[:, rank], window_sizes[-1])
        self._update_running_mean(
            summary.noise_variances, noise_variance / np.square(axis.sqrt_precisions), sample_count
        )

    def _update_running_mean(self, mean: FloatArray, sample: FloatArray, sample_count: int) -> None:
        def update_rows(rows: slice) -> None:
            increment = sample[rows] - mean[rows]
            increment *= 1 / sample_count
            mean[rows] += increment

        rows_per_task = _ELEMENTS_PER_TASK * len(mean) // mean.size + 1
        self._thread_pool.parallel_for(len(mean), rows_per_task, update_rows)


def _sample_probe_pairs(train: Ratings, rng: np.random.Generator) -> Pairs:
    """Return `_PROBES_PER_ROW` pairs for each user, followed by as many for each item.

    The other index of each pair is taken from a random training rating.
    """
    users = np.arange(train.n_users, dtype=np.int32).repeat(_PROBES_PER_ROW)
    items = np.arange(train.n_items, dtype=np.int32).repeat(_PROBES_PER_ROW)
    random_users = train.users[rng.integers(len(train), size=len(items))]
    random_items = train.items[rng.integers(len(train), size=len(users))]
    return Pairs(np.append(users, random_users), np.append(random_items, items), None)


def _create_empty_summary(axis: AxisState) -> AxisSummary:
    return AxisSummary(np.zeros_like(axis.sqrt_precisions), np.zeros_like(axis.sqrt_precisions), [])
