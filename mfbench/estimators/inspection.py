"""What a fitted model has learned: similar items, contributions to a score, and latent factors."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mfbench.algorithms.capabilities import Embeddings, Ranker, adapt_model
from mfbench.data.ratings import UNSEEN_INDEX, Ratings, compute_row_sums
from mfbench.estimators.fold_in import build_fold_in_ratings
from mfbench.estimators.indexed_model import IndexedModel
from mfbench.estimators.recommendations import ListOptions, Recommendations
from mfbench.estimators.serving import ModelServer
from mfbench.kernels.factors import Factors, FloatArray, IndexArray
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError


class ScoredItems(NamedTuple):
    """Item indices in descending order of their values."""

    items: IndexArray
    values: FloatArray


_NO_ITEMS = ScoredItems(np.empty(0, np.int32), np.empty(0, np.float32))


def find_item(model: IndexedModel, item_id: str) -> int:
    """Return the index of `item_id`, or raise InputError if the model does not have it."""
    (item,) = model.item_index.get_validated_indices([item_id], "the query").tolist()
    if item == UNSEEN_INDEX:
        raise InputError(
            f"The model has no item {item_id!r}. Ids are compared as text, and look like "
            f"{model.item_index.ids[0]!r}."
        )
    return int(item)


def find_similar_items(model: IndexedModel, item_id: str, options: ListOptions) -> ScoredItems:
    """Return the items that are most similar to `item_id`, without those of similarity 0."""
    item = find_item(model, item_id)
    similarities = _compute_similarities(model, item)
    similarities[item] = 0
    items = np.flatnonzero((similarities != 0) & ~options.excluded_mask[: len(similarities)])
    is_rare = options.get_rare_item_mask(model)
    order = np.lexsort((-model.rating_counts[items], -similarities[items], is_rare[items]))
    items = items[order[: options.count]]
    return ScoredItems(items.astype(np.int32), similarities[items])


def _compute_similarities(model: IndexedModel, item: int) -> FloatArray:
    """Return the similarity to `item` of every trained item, or of every item if `item` is new."""
    if item >= model.trained_item_count:
        assert model.item_features is not None
        return _compute_cosines(model.item_features, item)
    fitted_model = adapt_model(model.task_model.model)
    embeddings = fitted_model.get_embeddings()
    if embeddings and (vectors := _drop_constant_columns(embeddings.items.vectors)).size:
        return _compute_cosines(vectors, item)
    if isinstance(fitted_model, Ranker):
        n_items = model.trained_item_count
        users = np.zeros(1, np.int32)
        history = Ratings(users, users + item, None, np.ones(1, np.float32), 1, n_items)
        weights = fitted_model.compute_contributions(history, np.arange(n_items, dtype=np.int32))
        if weights is not None:
            return np.array(weights[0])
    return _compute_co_occurrence_cosines(model, item)


def _drop_constant_columns(vectors: FloatArray) -> FloatArray:
    return vectors[:, np.ptp(vectors, axis=0) > 0]


def _compute_cosines(vectors: FloatArray, row: int) -> FloatArray:
    norms = np.linalg.norm(vectors, axis=1).clip(1e-30)
    return np.asarray(vectors @ vectors[row] / norms / norms[row])


def _compute_co_occurrence_cosines(model: IndexedModel, item: int) -> FloatArray:
    indptr, columns, _, n_items = model.train_positives
    has_item = np.zeros(len(indptr) - 1, np.bool_)
    has_item[indptr.searchsorted(np.flatnonzero(columns == item), "right") - 1] = True
    overlaps = compute_row_sums(columns[has_item.repeat(np.diff(indptr))], None, n_items)
    counts = model.popularity.item_counts.clip(1)
    return np.asarray(overlaps / np.sqrt(counts * counts[item]))


def explain_scores(server: ModelServer, user_id: str, items: IndexArray) -> list[ScoredItems]:
    """Return, for each of `items`, the user's history items with their parts of its score.

    The result is empty for a new item, and for a user without a history.
    """
    model = server.model
    model.user_index.get_validated_indices([user_id], "the query")
    fitted_model = adapt_model(server.task_model.model)
    history = build_fold_in_ratings(model, server.get_user_rows(user_id))
    is_trained = items < model.trained_item_count
    explanations = [_NO_ITEMS] * len(items)
    contributions = None
    if isinstance(fitted_model, Ranker):
        if not len(history):
            return explanations
        contributions = fitted_model.compute_contributions(history, items[is_trained])
    if contributions is None:
        raise InputError(
            f"The scores of `{server.task_model.algorithm}` are not linear in a user's history, so "
            "they cannot be explained. Fit `ease`, `item-knn`, `graph-filter` or `ials`."
        )
    for position, column in zip(np.flatnonzero(is_trained), contributions.T, strict=True):
        order = np.argsort(-column, kind="stable")
        explanations[position] = ScoredItems(history.items[order], column[order])
    return explanations


def explain_recommendations(server: ModelServer, batch: Recommendations) -> Iterator[ScoredItems]:
    """Yield the explanation of each row of `batch`. It is empty in the rows of a fallback."""
    for start, stop in pairwise(np.flatnonzero(np.diff(batch.users, prepend=-1, append=-1))):
        user_id = batch.user_ids[batch.users[start]]
        for explanation in explain_scores(server, user_id, batch.items[start:stop]):
            yield _NO_ITEMS if batch.is_fallback[start] else explanation


class FactorTable(NamedTuple):
    """The ids of the users or of the items, with their biases and latent factors."""

    ids: list[str]
    factors: Factors


def collect_factors(servers: list[ModelServer]) -> tuple[FactorTable, FactorTable]:
    """Return the user and item tables of the first of the models that has latent factors."""
    for server in servers:
        embeddings = adapt_model(server.task_model.model).get_embeddings()
        if embeddings:
            log_info(f"These are the factors of {server.task_model.algorithm}.")
            return _build_factor_tables(server, embeddings)
    raise InputError(
        f"`{servers[0].task_model.algorithm}` has no latent factors to export. Fit a factor model, "
        "such as `ials` for recommendations or `biased-mf` for ratings."
    )


def _build_factor_tables(
    server: ModelServer, embeddings: Embeddings
) -> tuple[FactorTable, FactorTable]:
    """Return the tables without padding columns. A history's users have their folded-in factors."""
    model = server.model
    trained_ids = model.user_index.ids[: model.trained_user_count]
    users = np.flatnonzero(server.history.user_index.get_indices(trained_ids) == UNSEEN_INDEX)
    user_ids = [trained_ids[user] for user in users.tolist()]
    user_blocks = [(embeddings.users, users)]
    history_ids = server.history.rows.user_ids
    for group, positions, group_users in server.group_history_users(np.arange(len(history_ids))):
        group_embeddings = adapt_model(group.model).get_embeddings()
        assert group_embeddings
        user_ids += [history_ids[position] for position in positions.tolist()]
        user_blocks.append((group_embeddings.users, group_users.astype(np.intp)))
    is_used = embeddings.items.vectors.any(axis=0)
    user_factors = Factors(
        np.vstack([factors.vectors[rows][:, is_used] for factors, rows in user_blocks]),
        np.concatenate([factors.biases[rows] for factors, rows in user_blocks]),
    )
    item_factors = Factors(embeddings.items.vectors[:, is_used], embeddings.items.biases)
    item_ids = model.item_index.ids[: model.trained_item_count]
    return FactorTable(user_ids, user_factors), FactorTable(item_ids, item_factors)
