"""MovieLens-like synthetic ratings: skewed counts, biases, latent factors and timestamps."""

from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from mfbench.data.ratings import SECONDS_PER_DAY, Dataset, Ratings, deduplicate_sorted
from mfbench.utils.console import make_progress_bar
from mfbench.utils.sampling import sample_multinomial
from mfbench.utils.settings import Settings, derive_rng


class _SkewParameters(NamedTuple):
    """Parameters of the log-normal distributions of user activity and item popularity."""

    log_activity_std: float
    log_popularity_std: float
    min_popularity: float
    max_popularity: float


_RATINGS_PER_BATCH = 1 << 20
_SKEW_PARAMETERS = {
    "movielens": _SkewParameters(1.1, 1.5, 0, np.inf),
    "netflix": _SkewParameters(1.25, 2.8, 0.05, 2000),
}
_FIRST_SIGNUP_DAY = 10_957  # 2000-01-01, in days since the Unix epoch
_SIGNUP_PERIOD_DAYS = 1500


class SyntheticRatingsConfig(Settings):
    """Settings of the synthetic rating generator."""

    users: int = Field(ge=1, le=10**7)
    """Number of users."""
    items: int = Field(ge=2, le=10**7)
    """Number of items."""
    ratings: int = Field(ge=1, le=2 * 10**8)
    """Number of ratings."""
    rank: int = Field(8, ge=1, le=100)
    """Number of latent factors that generate the ratings."""
    noise: float = Field(0.75, ge=0)
    """Standard deviation of the Gaussian noise that is added before rounding."""
    half_stars: bool = False
    """Round ratings to multiples of 0.5 instead of integers."""
    skew: Literal["movielens", "netflix"] = "movielens"
    """The dataset whose distributions of ratings per user and per item are imitated."""
    seed: int = Field(0, ge=0)
    """Random seed of the generator."""

    @model_validator(mode="after")
    def _validate_rating_count(self) -> Self:
        max_ratings = self.users * (self.items // 2)
        if not self.users <= self.ratings <= max_ratings:
            raise ValueError(
                f"`ratings` must be in [{self.users:,}, {max_ratings:,}], so that each user rates "
                f"from one item to half of the items; got {self.ratings:,}"
            )
        return self

    def generate(self) -> Dataset:
        """Generate the dataset. Items that receive no rating are dropped."""
        rng = derive_rng(self.seed, "synthetic")
        skew = _SKEW_PARAMETERS[self.skew]
        user_counts = self._sample_user_counts(rng)
        indptr = np.concatenate(([0], np.cumsum(user_counts)))
        popularity = rng.lognormal(0, skew.log_popularity_std, self.items)
        popularity = popularity.clip(skew.min_popularity, skew.max_popularity)
        user_biases = rng.normal(0, 0.4, self.users)
        item_biases = rng.normal(0, 0.4, self.items) + 0.12 * (np.log(popularity) - 2)
        factor_scales = (np.arange(self.rank) + 1.0) ** -0.5
        factor_scales *= 0.55 / np.sqrt(np.square(factor_scales).sum())
        user_factors = (rng.normal(size=(self.users, self.rank)) * factor_scales).astype(np.float32)
        item_factors = rng.standard_normal((self.items, self.rank), np.float32)
        signup_times = _FIRST_SIGNUP_DAY + rng.uniform(0, _SIGNUP_PERIOD_DAYS, self.users)
        signup_times *= SECONDS_PER_DAY

        users = np.repeat(np.arange(self.users, dtype=np.int32), user_counts)
        items = np.empty_like(users)
        values = np.empty(self.ratings, np.float32)
        times = np.empty(self.ratings, np.int64)
        rating_step = 0.5 if self.half_stars else 1
        users_per_batch = _RATINGS_PER_BATCH * self.users // self.ratings + 1
        progress_bar = make_progress_bar("generating", total=self.ratings, unit_scale=True, delay=1)
        with progress_bar:
            for start in range(0, self.users, users_per_batch):
                stop = min(start + users_per_batch, self.users)
                batch = slice(indptr[start], indptr[stop])
                batch_users = users[batch]
                batch_items = _sample_items(user_counts[start:stop], popularity, rng)
                batch_size = len(batch_users)
                scores = (
                    np.einsum("nk,nk->n", user_factors[batch_users], item_factors[batch_items])
                    + user_biases[batch_users]
                )
                scores += item_biases[batch_items] + rng.normal(3.65, self.noise, batch_size)
                items[batch] = batch_items
                values[batch] = np.clip(
                    np.round(scores / rating_step) * rating_step, rating_step, 5
                )
                # Most ratings come soon after the user's signup, and a few come months later.
                delays = rng.random(batch_size) ** 8 * 365 * SECONDS_PER_DAY
                times[batch] = signup_times[batch_users] + delays
                progress_bar.update(batch_size)

        is_rated = np.bincount(items, minlength=self.items) > 0
        items = (np.cumsum(is_rated, dtype=np.int32) - 1)[items]
        ratings = Ratings(users, items, times, values, self.users, int(is_rated.sum()))
        user_ids = [str(user + 1) for user in range(self.users)]
        item_ids = [str(item + 1) for item in np.flatnonzero(is_rated)]
        return Dataset(
            ratings, user_ids, item_ids, format_description="generated", flag="synthetic"
        )

    def _sample_user_counts(self, rng: np.random.Generator) -> NDArray[np.int64]:
        """Sample per-user rating counts in [1, items // 2] that sum to `ratings`."""
        activity = rng.lognormal(0, _SKEW_PARAMETERS[self.skew].log_activity_std, self.users)
        counts = np.ones(self.users, np.int64)
        max_count = self.items // 2
        while remaining_count := self.ratings - counts.sum():
            weights = activity * (counts < max_count)
            increments = sample_multinomial(rng, remaining_count, weights / weights.sum())
            counts = np.minimum(counts + increments, max_count)
        return counts


def _sample_items(
    user_counts: NDArray[np.int64], popularity: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.int64]:
    """Sample `user_counts[u]` distinct items for each user u, sorted by user and then by item."""
    keys = np.empty(0, np.int64)  # user << 32 | item
    remaining_counts = user_counts
    weights = popularity
    while remaining_counts.any():
        item_counts = sample_multinomial(rng, remaining_counts.sum(), weights / weights.sum())
        sampled_items = rng.permutation(np.repeat(np.arange(len(weights)), item_counts))
        user_keys = np.arange(len(user_counts) + 1) << 32
        new_keys = np.sort(np.repeat(user_keys[:-1], remaining_counts) | sampled_items)
        keys = deduplicate_sorted(np.sort(np.concatenate((keys, new_keys)), kind="stable"))
        remaining_counts = user_counts - np.diff(np.searchsorted(keys, user_keys))
        weights = weights**0.8  # flatten, because very active users exhaust the popular items
    return keys & 0xFFFFFFFF


SYNTHETIC_PRESETS = {
    "synthetic-100k": SyntheticRatingsConfig(users=943, items=1682, ratings=100_000),
    "synthetic-1m": SyntheticRatingsConfig(users=6040, items=3706, ratings=1_000_209),
    "synthetic-10m": SyntheticRatingsConfig(
        users=69_878, items=10_677, ratings=10_000_054, half_stars=True
    ),
    "synthetic-netflix": SyntheticRatingsConfig(
        users=480_189, items=17_770, ratings=100_480_507, skew="netflix"
    ),
}
