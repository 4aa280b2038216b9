"""Top-N metrics. The manual's page on ranking has the definitions."""

import math
import re
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator

from mfbench.data.ratings import Mask
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.top_k import NO_ITEM
from mfbench.utils.errors import format_suggestion

PER_USER_METRICS = ("ndcg", "recall", "capped_recall", "precision", "hit_rate", "mrr", "map")
SAMPLED_METRICS = ("sampled_hit_rate", "sampled_ndcg")
MAX_CUTOFF = 1000
_HEAD_FRACTION = 0.2  # of the training items


def _validate_metric_name(metric: str) -> str:
    """Return `metric` in lower case, or raise ValueError unless it has the form `name@cutoff`."""
    metric = metric.lower()
    name, _, cutoff = metric.partition("@")
    valid_names = PER_USER_METRICS + SAMPLED_METRICS
    if name not in valid_names:
        raise ValueError(f"unknown metric '{name}'. {format_suggestion(name, valid_names)}")
    if not (re.fullmatch(r"[1-9]\d{0,3}", cutoff) and int(cutoff) <= MAX_CUTOFF):
        raise ValueError(f"'{metric}' needs a cutoff from 1 to {MAX_CUTOFF}, as in {name}@10")
    return metric


MetricName = Annotated[str, AfterValidator(_validate_metric_name)]


def parse_cutoff(metric: str) -> int:
    return int(metric.partition("@")[2])


def compute_ranking_metrics(
    hits: Mask, relevant_counts: NDArray[np.int64], cutoff: int
) -> dict[str, FloatArray]:
    """Compute each of `PER_USER_METRICS` at `cutoff`, for every user.

    `hits` has shape (users, list length) and marks the recommended items that are test items.
    `relevant_counts` holds each user's number of test items.
    """
    hits = hits[:, :cutoff]
    ranks = np.arange(1, hits.shape[1] + 1)
    hit_counts = hits.sum(1)
    max_hit_counts = relevant_counts.clip(max=cutoff)
    ideal_dcg = np.cumsum(1 / np.log2(np.arange(cutoff) + 2))[max_hit_counts - 1]
    metrics = {
        "ndcg": hits @ (1 / np.log2(ranks + 1)) / ideal_dcg,
        "recall": hit_counts / relevant_counts,
        "capped_recall": hit_counts / max_hit_counts,
        "precision": hit_counts / cutoff,
        "hit_rate": (hit_counts > 0).astype(np.float64),
        "mrr": (hits / ranks).max(axis=1),
        "map": (hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / relevant_counts,
    }
    return {f"{name}@{cutoff}": metrics[name] for name in PER_USER_METRICS}


def compute_sampled_metrics(scores: FloatArray, cutoff: int) -> dict[str, FloatArray]:
    """Compute each of `SAMPLED_METRICS` at `cutoff`, for every user.

    Column 0 of `scores` is the test item, and the other columns are its sampled negatives. Ties
    are resolved against the test item, and a negative with a score of NaN is ignored.
    """
    ranks = 1 + (scores[:, 1:] >= scores[:, :1]).sum(axis=1)
    is_hit = ranks <= cutoff
    return {
        f"sampled_hit_rate@{cutoff}": is_hit.astype(np.float64),
        f"sampled_ndcg@{cutoff}": is_hit / np.log2(ranks + 1),
    }


def find_tail_items(item_counts: NDArray[np.int64]) -> Mask:
    """Mark the items with fewer users than any of the most popular fifth of the training items."""
    head_size = math.ceil(_HEAD_FRACTION * np.count_nonzero(item_counts))
    return np.asarray(item_counts < np.sort(item_counts)[-head_size])


def compute_exposure_metrics(
    listed_items: IndexArray, item_counts: NDArray[np.int64], user_count: int, candidate_count: int
) -> dict[str, float]:
    """Measure how the lists in the rows of `listed_items` spread over `candidate_count` items.

    `item_counts` has each item's number of users, out of `user_count` training users.
    """
    is_listed = listed_items != NO_ITEM
    exposures = np.sort(np.bincount(listed_items[is_listed]))
    exposures = exposures[exposures > 0]
    metrics = {"coverage": len(exposures) / candidate_count}
    if not len(exposures):
        return metrics
    list_lengths = is_listed.sum(axis=1)
    has_items = list_lengths > 0

    def average_over_lists(item_values: NDArray[Any]) -> float:
        list_sums = (item_values[listed_items] * is_listed).sum(axis=1)
        return float(np.mean(list_sums[has_items] / list_lengths[has_items]))

    # The candidates that no list holds take the lowest ranks.
    ranks = np.arange(candidate_count - len(exposures), candidate_count) + 1
    rank_weights = (2 * ranks - candidate_count - 1) / candidate_count
    return metrics | {
        "novelty": average_over_lists(-np.log2(item_counts.clip(1) / user_count)),
        "gini": float(rank_weights @ exposures / exposures.sum()),
        "average_popularity": average_over_lists(item_counts),
    }
