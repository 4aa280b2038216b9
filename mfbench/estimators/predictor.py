"""`Predictor`: the public calls of a fitted model, by the original user and item ids."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from mfbench.data.ratings import Mask, make_chunk_slices
from mfbench.estimators import inspection
from mfbench.estimators.factor_export import get_factor_columns, write_factor_tables
from mfbench.estimators.frames import FrameBuilder
from mfbench.estimators.history import add_history, read_history
from mfbench.estimators.indexed_model import IndexedModel
from mfbench.estimators.item_filters import ItemSource, build_excluded_mask
from mfbench.estimators.pair_orientation import check_pair_orientation
from mfbench.estimators.persistence import check_model_path, write_saved_model
from mfbench.estimators.recommendations import (
    ListOptions,
    RecommendationList,
    Recommendations,
    recommend_items,
)
from mfbench.estimators.saved_model import SavedModel
from mfbench.estimators.serving import ModelServer
from mfbench.io.tables.options import ReadOptions
from mfbench.io.tables.reader import read_pairs
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.threads import ThreadPool, open_thread_pool
from mfbench.utils.config_document import parse_settings
from mfbench.utils.errors import InputError, check_positive_counts

if TYPE_CHECKING:
    from pandas import DataFrame

_RECOMMENDATIONS_PER_BATCH = 1 << 20
_MAX_SERIAL_USERS = 32  # up to here, one user at a time is faster than loading the batch kernel


class PredictionBatch(NamedTuple):
    """The ids and predictions of one batch of query pairs."""

    users: pa.Array
    items: pa.Array
    values: FloatArray
    seen: Mask
    """False where the user or the item is unknown, so that the value is a fallback prediction."""
    format_description: str


class Predictor:
    """A fitted model that accepts and returns the user and item ids of its training data.

    After a `fit` of ratings that names no algorithm, it holds a rating model for `predict` and a
    ranking model for `recommend`.

    Attributes
    ----------
    algorithm, params
        The name and the parameters of the algorithm behind `predict`.
    recommendation_algorithm : str
        The name of the algorithm behind `recommend`.
    user_ids, item_ids : list of str
        The training users, and the items that can be recommended.
    """

    def __init__(self, saved_model: SavedModel, servers: list[ModelServer] | None = None) -> None:
        """`servers` has one server per task model, and replaces the histories of `saved_model`."""
        self._saved_model = saved_model
        self._servers = servers or [
            ModelServer(IndexedModel(task_model, saved_model.features), task_model.history)
            for task_model in saved_model.task_models
        ]
        self._recommender = self._servers[-1]
        self.algorithm = saved_model.prediction_model.algorithm
        self.params = saved_model.prediction_model.params
        self.model = saved_model.prediction_model.model
        self.recommendation_algorithm = self._recommender.task_model.algorithm
        self.recommends_by_rating = self._recommender.task_model.predicts_ratings
        self.user_ids = self._recommender.task_model.train.user_ids
        self.item_ids = self._recommender.task_model.item_ids

    def __repr__(self) -> str:
        names = " and ".join(server.task_model.algorithm for server in self._servers)
        return f"<{names} of {len(self.user_ids):,} users and {len(self.item_ids):,} items>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self._build_saved_model(),)

    @cached_property
    def titles(self) -> dict[str, str]:
        """The title of each item id, from the `title` column of the item features."""
        item_table = self._recommender.model.item_table
        return dict(zip(item_table.ids, item_table.titles, strict=False))

    @cached_property
    def _frame_builder(self) -> FrameBuilder:
        return FrameBuilder(self._saved_model)

    def save(self, path: str | Path, *, force: bool = False) -> None:
        """Write the model, with any history, to a file.

        Parameters
        ----------
        path : str or Path
        force : bool
            Overwrite any existing file. By default, only another model file is overwritten.
        """
        check_model_path(Path(path), force)
        write_saved_model(Path(path), self._build_saved_model())

    def _build_saved_model(self) -> SavedModel:
        prediction_model, *other_models = (
            replace(server.task_model, history=server.history.rows)
            if server.history.rows.user_ids
            else server.task_model
            for server in self._servers
        )
        return replace(
            self._saved_model,
            prediction_model=prediction_model,
            recommendation_model=other_models[0] if other_models else None,
        )

    def with_history(self, history: Any, **options: Any) -> "Predictor":
        """Fold in the ratings or interactions of new users, or new ones of training users.

        The item parameters stay fixed, so this takes milliseconds per user. Histories accumulate:
        counts are summed, and the latest rating of a pair is kept.

        Parameters
        ----------
        history : str, Path, DataFrame or list
            Rows of user, item and, for a rating model, rating. A timestamp column may follow. A
            file may also have the columns of the training file.
        **options
            Read options for a file, as for `load`.

        Returns
        -------
        Predictor
            A copy that uses the history for its users, and is unchanged for all other users.
        """
        saved_model = self._saved_model
        dataset = read_history(history, options, saved_model.schema)
        location = str(history) if isinstance(history, str | Path) else "the history"
        servers = add_history(self._servers, dataset, saved_model.value_kind, location)
        return Predictor(saved_model, servers)

    def predict(
        self, pairs: Any, *, history: Any = None, scores: bool = False, **options: Any
    ) -> FloatArray:
        """Predict ratings or, with a ranking model, score the given candidates.

        Parameters
        ----------
        pairs : str, Path, DataFrame or list
            Rows of user and item, and optionally timestamp.
        history : optional
            As for `with_history`.
        scores : bool
            Return the values by which `recommend` ranks, if a separate model predicts ratings.
        **options
            Read options for a file: `columns`, `time_format`, `header` and `sheet`.

        Returns
        -------
        ndarray
            One prediction per row, in the same order.
        """
        predictor = self if history is None else self.with_history(history)
        batches = predictor.stream(pairs, scores=scores, **options)
        return np.concatenate([np.empty(0), *(batch.values for batch in batches)])

    def stream(
        self, pairs: Any, *, scores: bool = False, **options: Any
    ) -> Iterator[PredictionBatch]:
        """Predict one batch at a time.

        Parameters
        ----------
        pairs, scores, **options
            As for `predict`.

        Yields
        ------
        PredictionBatch
            The ids `users` and `items`, the predicted `values`, and a mask `seen` that is False for
            fallback predictions.
        """
        server = self._recommender if scores else self._servers[0]
        source = Path(pairs) if isinstance(pairs, str) else pairs
        location = str(source) if isinstance(source, Path) else "the data"
        read_options = parse_settings(ReadOptions, options, "pairs")
        batches = read_pairs(
            source,
            read_options.apply_schema(self._saved_model.schema),
            server.task_model.default_timestamp is not None,
        )
        with open_thread_pool(None) as thread_pool:
            for batch_index, batch in enumerate(batches):
                users = batch.users
                items = batch.items
                if batch.is_text_file:
                    users = server.model.user_index.unescape_ids(users)
                    items = server.model.item_index.unescape_ids(items)
                if batch_index == 0 and not (batch.has_header or read_options.columns):
                    check_pair_orientation(server, batch, location)
                values, is_known = server.predict_pairs(
                    users, items, batch.times, location, thread_pool
                )
                yield PredictionBatch(users, items, values, is_known, batch.format_description)

    def recommend(
        self,
        user: Any,
        count: int = 10,
        rated: bool = False,
        min_ratings: int | None = None,
        *,
        history: Any = None,
        include_items: ItemSource = None,
        exclude_items: ItemSource = None,
    ) -> RecommendationList:
        """Return a user's top-ranked items.

        Parameters
        ----------
        user : str or int
            A user's id. An unknown user, or one without evidence, gets the most popular items.
        count : int
            Maximum number of items.
        rated : bool
            Include the items that the user has already rated.
        min_ratings : int, optional
            Items with fewer training ratings are ranked after all others. By default, a rating
            model ranks those with 1 to 5 ratings last, because their predictions are unreliable.
        history : optional
            As for `with_history`.
        include_items, exclude_items : str, Path or iterable, optional
            The only items to recommend, and items never to recommend: their ids, or a file with one
            id on each line.

        Returns
        -------
        list of (str, float)
            Each item with its predicted rating, or a ranking model's score, best first. The list's
            attribute `is_fallback` is true if it holds the most popular items.
        """
        server = (self if history is None else self.with_history(history))._recommender
        options = self._make_list_options(count, rated, min_ratings, include_items, exclude_items)
        batch = recommend_items(server, [_format_id(user)], options, ThreadPool())
        item_ids = self._get_item_ids(batch.items)
        recommendations = RecommendationList(zip(item_ids, batch.values.tolist(), strict=True))
        recommendations.is_fallback = bool(batch.is_fallback.any())
        return recommendations

    def recommend_all(
        self,
        count: int = 10,
        rated: bool = False,
        min_ratings: int | None = None,
        *,
        users: Iterable[Any] | None = None,
        include_items: ItemSource = None,
        exclude_items: ItemSource = None,
        threads: int | None = None,
    ) -> Iterator[Recommendations]:
        """Yield the recommendations for many users, one batch of users at a time.

        Parameters
        ----------
        count, rated, min_ratings, include_items, exclude_items
            As for `recommend`.
        users : iterable, optional
            The users' ids. The default is all users of the training data and of the history.
        threads : int, optional
            Number of threads.

        Yields
        ------
        Recommendations
            Parallel arrays: `users`, which index the batch's `user_ids`; `items`, which index the
            model's `item_ids`; `values`; and `is_fallback`. Each user's items are contiguous, best
            first.
        """
        server = self._recommender
        options = self._make_list_options(count, rated, min_ratings, include_items, exclude_items)
        if isinstance(users, str) or not isinstance(users, Iterable | None):
            raise InputError(f"`users` must be a sequence of ids; got {users!r}. Pass a list.")
        user_ids = server.list_user_ids() if users is None else list(map(_format_id, users))
        if users is not None and len(user_ids) <= _MAX_SERIAL_USERS:
            yield from [
                recommend_items(server, [user_id], options, ThreadPool()) for user_id in user_ids
            ]
            return
        with open_thread_pool(threads) as thread_pool:
            for batch in make_chunk_slices(len(user_ids), _RECOMMENDATIONS_PER_BATCH // count + 1):
                yield recommend_items(server, user_ids[batch], options, thread_pool)

    def recommend_frame(
        self, users: Iterable[Any] | None = None, count: int = 10, **options: Any
    ) -> "DataFrame":
        """Return the recommendations for many users as one table.

        Parameters
        ----------
        users, count, **options
            As for `recommend_all`.

        Returns
        -------
        DataFrame
            The columns `user`, `item`, `score` and `fallback`. Each user's items are contiguous,
            best first. A rating model's score is its predicted rating.
        """
        user_ids = []
        item_ids = []
        values: list[FloatArray] = [np.empty(0)]
        flags = [np.empty(0, np.bool_)]
        for batch in self.recommend_all(count, users=users, **options):
            user_ids += [batch.user_ids[user] for user in batch.users.tolist()]
            item_ids += self._get_item_ids(batch.items)
            values.append(batch.values)
            flags.append(batch.is_fallback)
        return self._frame_builder.build_frame(
            {"user": ("user", user_ids), "item": ("item", item_ids)},
            score=np.concatenate(values),
            fallback=np.concatenate(flags),
        )

    def similar(
        self,
        item: Any,
        count: int = 10,
        *,
        include_items: ItemSource = None,
        exclude_items: ItemSource = None,
    ) -> "DataFrame":
        """Return the items that are most similar to one item.

        Parameters
        ----------
        item : str or int
            The id of an item of the training data or of the item features.
        count, include_items, exclude_items
            As for `recommend`.

        Returns
        -------
        DataFrame
            The columns `item`, `similar_item` and `score`, best first. The score is the cosine of
            the latent factors, a linear model's item-item weight, or else the cosine of the two
            items' sets of users.
        """
        item_id = _format_id(item)
        options = self._make_list_options(count, False, None, include_items, exclude_items)
        items, values = inspection.find_similar_items(self._recommender.model, item_id, options)
        return self._frame_builder.build_frame(
            {
                "item": ("item", [item_id] * len(items)),
                "similar_item": ("item", self._get_item_ids(items)),
            },
            score=values,
        )

    def explain(
        self, user: Any, item: Any, count: int | None = 5, *, history: Any = None
    ) -> "DataFrame":
        """Return the items of a user's history that contribute most to an item's score.

        It requires a model that is linear in the history: `ease`, `item-knn`, `graph-filter` or
        `ials`.

        Parameters
        ----------
        user, item : str or int
            The ids of the user and of the recommended item.
        count : int or None
            Maximum number of history items. With None, the contributions sum to the score.
        history : optional
            As for `with_history`.

        Returns
        -------
        DataFrame
            The columns `user`, `item`, `history_item` and `contribution`, largest first.
        """
        check_positive_counts(count=count)
        server = (self if history is None else self.with_history(history))._recommender
        user_id = _format_id(user)
        item_id = _format_id(item)
        items = np.array([inspection.find_item(server.model, item_id)], np.int32)
        ((history_items, contributions),) = inspection.explain_scores(server, user_id, items)
        history_ids = self._get_item_ids(history_items[:count])
        return self._frame_builder.build_frame(
            {
                "user": ("user", [user_id] * len(history_ids)),
                "item": ("item", [item_id] * len(history_ids)),
                "history_item": ("item", history_ids),
            },
            contribution=contributions[:count],
        )

    def explain_batch(self, batch: Recommendations, count: int = 3) -> list[list[str]]:
        """Return the history items that contribute most to each row of a batch of lists.

        Parameters
        ----------
        batch : Recommendations
            A batch from `recommend_all`.
        count : int
            Maximum number of history items for a row.

        Returns
        -------
        list of list of str
            For each row, the ids of the items with the largest positive contributions.
        """
        explanations = inspection.explain_recommendations(self._recommender, batch)
        return [self._get_item_ids(items[values > 0][:count]) for items, values in explanations]

    def export(self, output: str | Path | None = None) -> "tuple[DataFrame, DataFrame]":
        """Return the latent factors with their ids.

        A pair's score is the sum of the two biases and the dot product of the factors.

        Parameters
        ----------
        output : str or Path, optional
            A new or empty directory, in which to write the tables as users.csv and items.csv.

        Returns
        -------
        users, items : DataFrame
            The columns `user` or `item`, `bias`, `factor_1`, `factor_2` and so on.
        """
        users, items = inspection.collect_factors(self._servers[::-1])
        if output:
            write_factor_tables(Path(output), users, items)
        build_frame = self._frame_builder.build_frame
        return (
            build_frame({"user": ("user", users.ids)}, **get_factor_columns(users)),
            build_frame({"item": ("item", items.ids)}, **get_factor_columns(items)),
        )

    def _make_list_options(
        self,
        count: int,
        include_rated: bool,
        min_ratings: int | None,
        include_items: ItemSource,
        exclude_items: ItemSource,
    ) -> ListOptions:
        check_positive_counts(count=count)
        item_index = self._recommender.model.item_index
        excluded_mask = build_excluded_mask(item_index, include_items, exclude_items)
        return ListOptions(count, excluded_mask, include_rated, min_ratings)

    def _get_item_ids(self, items: Any) -> list[str]:
        return [self.item_ids[item] for item in items.tolist()]


def _format_id(entity_id: Any) -> str:
    return str(entity_id).strip()
