"""The top-N ranking task."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mfbench.algorithms._shared.holdout import make_holdout_split
from mfbench.algorithms._shared.popularity_fallback import PopularityFallback
from mfbench.algorithms._shared.rankers import as_ranker, compute_top_k_lists
from mfbench.algorithms.base import Algorithm, Skipped
from mfbench.algorithms.capabilities import FoldInUnsupportedError, fold_in_history
from mfbench.algorithms.task_traits import TaskTraits
from mfbench.data.events import EventLog
from mfbench.data.ratings import (
    UNSEEN_INDEX,
    Dataset,
    Pairs,
    Ratings,
    aggregate_events,
    build_index_map,
    split_ratings,
)
from mfbench.data.scored_pairs import ScoredPairs, compute_pair_keys
from mfbench.data.splits import PerUserSplitter, Split, Splitter
from mfbench.datasets.source import RatingsSource
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.sparse import CSRMatrix, make_csr
from mfbench.kernels.threads import ThreadPool
from mfbench.kernels.top_k import NO_ITEM
from mfbench.tasks.base import (
    Candidate,
    Metrics,
    ScoringOptions,
    Task,
    restrict_training_data,
)
from mfbench.tasks.evaluation import Evaluation, ProblemSizes
from mfbench.tasks.ranking.external_lists import (
    build_lists,
    select_supported_cutoffs,
    validate_lists,
)
from mfbench.tasks.ranking.metrics import parse_cutoff
from mfbench.tasks.ranking.scoring import RankedLists, RankingTestSet
from mfbench.tasks.rating.task import RatingTask
from mfbench.tasks.unseen_entities import UnseenEntities
from mfbench.utils.errors import InputError

_MAX_VALIDATION_USERS = 10_000  # each user requires a score for every item
_EASE_DIMENSION_LIMITS = (5_000, 16_000)  # at 16,000, it takes a minute and a gigabyte


class HeldOutHistory(NamedTuple):
    """The interactions from which held-out users are folded in."""

    ratings: Ratings
    """Indexed by the held-out users and by the training items."""
    users: IndexArray
    """The dataset's index of each held-out user."""


@dataclass(frozen=True, eq=False)
class RankingTask(Task):
    """Ranking of all training items, except the user's own, for each user with a test item.

    A held-out user is folded in from their history. A user with neither training data nor a history
    receives the most popular items, and is reported apart. An unseen test item is never recommended
    and counts as a miss. A model that supports cold-start prediction ranks for and among those too.
    """

    revision = 2
    greater_is_better = True
    report_layout = "lists"
    comparison_config = "compare-ranking"
    uses_scoring_options = True
    prediction_tables = ("predictions", "user-metrics")
    metric_arguments = ("lists", "hits", "relevant", "users", "item_counts")

    train: Ratings
    test: Ratings
    test_set: RankingTestSet
    history: HeldOutHistory | None = None
    train_events: EventLog | None = None
    negatives: IndexArray | None = None
    """For each training user, the dataset's sampled negatives for their single test item."""
    unseen: UnseenEntities | None = None
    objective: str = "ndcg@10"
    cutoffs: tuple[int, ...] = (10, 20)

    @classmethod
    def get_traits(cls) -> TaskTraits:
        return TaskTraits(cls.get_name(), ranks_items=True, substitute=RatingTask.get_traits())

    @classmethod
    def prepare_dataset(cls, source: RatingsSource, dataset: Dataset) -> Dataset:
        return source.apply_filters(dataset.use_first_rating_times(), drop_nonpositive=True)

    @classmethod
    def get_default_split(cls, dataset: Dataset) -> dict[str, Any] | None:
        """Hold out each user's latest item if the timestamps order the items, as `fit` does."""
        times = dataset.ratings.times
        if times is None or times.min() == times.max():
            return None
        # The repeats break ties and seed the fits differently, which significance tests need.
        return {"method": "per-user", "test": 1, "pick": "latest", "repeats": 3}

    @classmethod
    def validate_split(cls, split: Split, options: ScoringOptions) -> None:
        if options.metric.startswith("sampled") and split.negatives is None:
            raise InputError(
                f"`{options.metric}` needs the official split of a dataset with its own "
                "negatives. Choose another `metric`."
            )

    @classmethod
    def from_split(
        cls, ratings: Ratings, split: Split, scale: tuple[float, float] | None = None
    ) -> Self:
        ratings = aggregate_events(ratings, split.events)
        train, test = split_ratings(ratings, split.train, split.test)
        train_subset = ratings.select(split.train) if len(train) < len(ratings) else ratings
        user_counts = train_subset.user_counts
        item_counts = train_subset.item_counts
        del train_subset
        item_index_map = build_index_map(item_counts > 0)
        negatives = split.negatives
        if negatives is not None:
            negatives = item_index_map[negatives[user_counts > 0]]
        history = None
        if split.history is not None:
            history = _index_history(ratings.select(split.history), item_index_map, train)
            user_counts = user_counts.copy()
            user_counts[history.users] = history.ratings.user_counts
        test_set = RankingTestSet(
            ratings.users[split.test],
            ratings.items[split.test],
            user_counts,
            item_counts,
            train.n_users,
            split.get_test_groups(),
        )
        return cls(
            train,
            test,
            test_set,
            history,
            split.events and split.events.select_pairs(split.train),
            negatives,
            UnseenEntities.from_split(ratings, split, test),
        )

    def with_scoring_options(self, options: ScoringOptions) -> Self:
        all_cutoffs = sorted({parse_cutoff(options.metric), *options.cutoffs})
        return replace(self, objective=options.metric, cutoffs=tuple(all_cutoffs))

    def list_candidates(self) -> list[Candidate]:
        train = self.train
        # EASE is cubic in its dimension, which only a dataset of millions of pairs repays.
        max_ease_dimension = np.clip(10 * math.sqrt(len(train)), *_EASE_DIMENSION_LIMITS)
        names = ["popularity", "item-knn", "graph-filter", "ials"]
        if min(train.n_users, train.n_items) <= max_ease_dimension:
            names.append("ease")
        candidates: list[Candidate] = [(name, {}) for name in names]
        if train.times is not None:
            name = "ease" if train.n_items <= max_ease_dimension else "item-knn"
            # A lower `lasting` predicts the very next item better, and the user's others worse.
            candidates.append((name, {"half_life": 4.0, "lasting": 0.1}))
        if train.range[0] < train.range[1] or len(train.type_names) > 1:
            candidates += [(name, {"confidence": 2.0}) for name in ("graph-filter", "ials")]
        return candidates

    def make_validation_splitter(self) -> Splitter:
        """Hold out each user's latest item if possible, because lists predict the next one."""
        if self.train.times is None:
            return super().make_validation_splitter()
        return PerUserSplitter(test=1, pick="latest")

    def create_validation_problem(self, splitter: Splitter, rng: np.random.Generator) -> Self:
        validation_mask = splitter.make_validation_mask(self.train, rng)
        validation_users = np.unique(self.train.users[validation_mask])
        if len(validation_users) > _MAX_VALIDATION_USERS:
            sampled_users = rng.choice(validation_users, _MAX_VALIDATION_USERS, replace=False)
            validation_mask &= np.isin(self.train.users, sampled_users)
        split = make_holdout_split(validation_mask, "interactions")
        split = replace(split, negatives=self.negatives, events=self.train_events)
        split = splitter.isolate_test_set(self.train, split)
        return self.from_split(self.train, split).with_scoring_options(
            ScoringOptions(self.objective, [])
        )

    def get_sizes(self) -> ProblemSizes:
        test_set = self.test_set
        is_unseen = test_set.user_counts[test_set.pair_users] == 0
        unseen_count = int((is_unseen | (self.test.items == UNSEEN_INDEX)).sum())
        return ProblemSizes(len(self.train), len(self.test), unseen_count)

    def get_training_data(self, algorithm: Algorithm) -> Ratings:
        if "ranking" not in algorithm.tasks and len(self.train.unique_values) == 1:
            raise Skipped("it predicts ratings, and these are all the same. Use a ranking model.")
        return restrict_training_data(self.train, algorithm)

    def compute_metrics(self, model: Any, thread_pool: ThreadPool) -> Metrics:
        return self.evaluate_model(model, thread_pool).metrics

    def evaluate_model(self, model: Any, thread_pool: ThreadPool) -> Evaluation:
        lists = self._recommend_items(model, thread_pool)
        if self.objective.startswith("sampled") and lists.sampled_scores is None:
            raise Skipped(f"`{self.objective}` needs a dataset with its own sampled negatives.")
        return self.test_set.score_lists(lists, self.objective, self.cutoffs)

    def evaluate_output(self, output: ScoredPairs) -> Evaluation:
        test_set = self.test_set
        validate_lists(output, test_set, self._compute_known_keys())
        cutoffs, max_length = select_supported_cutoffs(output, test_set, self.cutoffs)
        if parse_cutoff(self.objective) not in cutoffs:
            raise InputError(
                f"{output.source_name} has at most {max_length} items for a user, too few for "
                f"{self.objective}. Write longer lists, or use --metric ndcg@{max_length}."
            )
        lists = build_lists(output, test_set, max(cutoffs))
        return test_set.score_lists(lists, self.objective, cutoffs)

    def _compute_known_keys(self) -> NDArray[np.int64]:
        """Return the keys of the training and history pairs, by the dataset's indices."""
        test_set = self.test_set
        item_indices = np.flatnonzero(test_set.item_counts).astype(np.int32)
        is_train_user = test_set.user_counts > 0
        parts = []
        if self.history:
            is_train_user[self.history.users] = False
            parts.append((self.history.ratings, self.history.users))
        parts.append((self.train, np.flatnonzero(is_train_user).astype(np.int32)))
        return np.concatenate(
            [
                compute_pair_keys(Pairs(users[ratings.users], item_indices[ratings.items], None))
                for ratings, users in parts
            ]
        )

    def _recommend_items(self, model: Any, thread_pool: ThreadPool) -> RankedLists:
        """Return the list of every test user."""
        test_set = self.test_set
        train = self.train
        test_pairs: Pairs = self.test
        item_indices = np.flatnonzero(test_set.item_counts)
        user_count = train.n_users
        if self.history:
            model = _fold_in_users(model, self.history.ratings, thread_pool)
        elif self.unseen and (extended_model := self.unseen.extend_model(model)):
            model = extended_model
            test_pairs = self.unseen.pairs
            user_count += len(self.unseen.users.ids)
            unseen_items = np.unique(test_set.pair_items[self.test.items == UNSEEN_INDEX])
            item_indices = np.append(item_indices, unseen_items)
        item_count = len(item_indices)
        ranker = as_ranker(model, item_count)
        interactions = _make_interactions(train, user_count, item_count)
        fallback = PopularityFallback.from_interactions(interactions)
        users = test_pairs.users[test_set.user_offsets]
        if self.history:
            history = self.history
            interactions = _make_interactions(history.ratings, len(history.users), item_count)
            has_history = np.isin(np.arange(len(test_set.user_counts)), history.users)
            users = build_index_map(has_history)[test_set.users]
        has_model = users != UNSEEN_INDEX
        sampled_items = self._get_sampled_items(test_pairs)
        top_k, sampled_scores = compute_top_k_lists(
            ranker,
            users[has_model],
            interactions,
            max(self.cutoffs),
            thread_pool,
            tracked_items=sampled_items,
            fallback=fallback.for_users(ranker, interactions, is_trained=self.history is None),
        )
        lists = test_set.make_popular_lists(top_k.items.shape[1], item_count)
        # NO_ITEM is -1, which selects the appended element.
        lists.items[has_model] = np.append(item_indices, NO_ITEM)[top_k.items]
        lists.scores[has_model] = top_k.scores
        if sampled_items is None:
            return lists
        return lists._replace(sampled_scores=_mask_sampled_scores(sampled_scores, sampled_items))

    def _get_sampled_items(self, test_pairs: Pairs) -> IndexArray | None:
        """Return each user's single test item followed by its negatives, if the data has them."""
        if (
            self.negatives is None
            or (self.test.users == UNSEEN_INDEX).any()
            or len(self.test_set.users) < len(test_pairs)
        ):
            return None
        return np.column_stack([test_pairs.items, self.negatives[test_pairs.users]])


def _index_history(history: Ratings, item_index_map: IndexArray, train: Ratings) -> HeldOutHistory:
    """Reindex `history` to its own users and to the items of `train`, dropping all other items."""
    history = history.select(item_index_map[history.items] != UNSEEN_INDEX)
    has_history = history.user_counts > 0
    users = np.flatnonzero(has_history).astype(np.int32)
    entity_tables = None
    if history.entity_tables and train.entity_tables:
        entity_tables = history.entity_tables[0].select_rows(users), train.entity_tables[1]
    history = replace(
        history,
        users=build_index_map(has_history)[history.users],
        items=item_index_map[history.items],
        n_users=len(users),
        n_items=train.n_items,
        entity_tables=entity_tables,
    )
    return HeldOutHistory(history, users)


def _fold_in_users(model: Any, history: Ratings, thread_pool: ThreadPool) -> Any:
    if not len(history):
        raise Skipped("no held-out user has a training item in their history.")
    try:
        # A plugin that mutates its input must not affect the other methods.
        return fold_in_history(model, deepcopy(history), thread_pool)
    except FoldInUnsupportedError:
        raise Skipped("it cannot fold in held-out users. Use another split `method`.") from None


def _make_interactions(ratings: Ratings, user_count: int, item_count: int) -> CSRMatrix:
    """Return `ratings` as a matrix that is padded with empty rows and columns to the given size."""
    row_lengths = np.pad(ratings.user_counts, (0, user_count - ratings.n_users))
    return make_csr(row_lengths, ratings.items, ratings.values, item_count)


def _mask_sampled_scores(scores: FloatArray, items: IndexArray) -> FloatArray:
    """Return `scores` with -inf for unseen items, and NaN where a negative is the test item."""
    scores = np.where(items == UNSEEN_INDEX, -np.inf, scores)
    is_test_item = (items == items[:, :1]) & (items != UNSEEN_INDEX)
    is_test_item[:, 0] = False
    return np.where(is_test_item, np.nan, scores)
