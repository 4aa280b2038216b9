"""Convert the content of model files in earlier formats to the current format."""

from typing import Any

MODEL_FORMAT = 3

# By type tag: the field names of formats 1 and 2, and their names from format 3 on.
_FORMAT_2_FIELD_NAMES = {
    "AttentionModel": {"biases": "bias_model", "unit": "residual_scale"},
    "AutoRecModel": {
        "cases": "hidden_activations",
        "units": "output_layer",
        "based": "sample_axis",
        "stars": "rating_scaler",
    },
    "BackoffModel": {
        "biases": "bias_model",
        "user_shares": "user_weights",
        "item_shares": "item_weights",
    },
    "BlockModel": {"lefts": "left_factors", "right": "right_factor", "block_of": "block_indices"},
    "CFNADEModel": {"context": "train_levels", "based": "sample_axis"},
    "Calendar": {"user_days": "user_day_keys"},
    "Comparison": {"measure": "metric"},
    "Component": {"vectors": "factors"},
    "Corrected": {"evidence": "residual_features"},
    "CorrectionWeights": {
        "values": "coefficients",
        "lows": "lower_bounds",
        "highs": "upper_bounds",
    },
    "Dataset": {
        "read_as": "format_description",
        "known_digest": "cached_digest",
    },
    "DenseNetwork": {"shared": "share_weights"},
    "Described": {
        "counts": "rating_counts",
        "ridges": "ridge_penalties",
        "partners": "interaction_means",
    },
    "DotRanker": {"users": "user_factors", "items": "item_factors"},
    "Evidence": {
        "of_users": "user_statistics",
        "of_items": "item_statistics",
        "timeline": "temporal_features",
        "sequence": "use_sequence",
    },
    "FactorModel": {"span": "rating_range", "training": "training_metadata"},
    "Fading": {"lasting": "min_weight"},
    "GraphRanker": {
        "fading": "recency_decay",
        "before": "input_scales",
        "after": "output_scales",
        "inward": "input_factors",
        "outward": "output_factors",
    },
    "Head": {"based": "sample_axis", "vectors": "embeddings"},
    "ItemWeights": {"fading": "recency_decay"},
    "LeastSquaresRanker": {
        "users": "user_factors",
        "items": "item_factors",
        "unobserved": "unobserved_weight",
        "power": "reg_exponent",
    },
    "LowRankModel": {"biases": "bias_model"},
    "MixtureModel": {"stars": "scaler", "default": "fallback_factors"},
    "NeighbourModel": {
        "centre": "baseline",
        "by_users": "is_user_based",
        "comparison": "similarity",
        "table": "similarity_table",
        "neighbours": "n_neighbors",
    },
    "NeighbourRanker": {"fading": "recency_decay"},
    "Neighbours": {
        "places": "item_to_index",
        "nearest": "neighbour_indices",
        "usual": "median_weight_sums",
    },
    "Network": {"shared": "share_weights"},
    "PairRanker": {"now": "default_timestamp"},
    "PairwiseRanker": {"users": "user_factors", "items": "item_factors"},
    "PopularityRanker": {"counts": "item_counts"},
    "Posterior": {
        "unit": "scale",
        "histories": "time_index",
        "cuts": "cutpoints",
        "priors": "user_priors",
        "sides": "axis_features",
    },
    "Ratings": {"sides": "entity_tables"},
    "RidgeModel": {"slopes": "coefficients"},
    "SVDppModel": {
        "unit": "scale",
        "rated": "implicit_feedback",
        "implicit": "implicit_factors",
        "time": "time_model",
    },
    "Side": {"names": "feature_names"},
    "SideSummary": {
        "noise": "noise_variances",
        "variances": "score_variances",
        "effects": "time_effects",
        "windows": "window_means",
    },
    "SlopeOneModel": {"comparison": "deviations", "table": "deviation_table"},
    "Solved": {
        "users": "user_mask",
        "items": "item_mask",
        "entries": "entry_count",
        "seconds": "fit_seconds",
    },
    "SparseRows": {"starts": "indptr"},
    "Stars": {"unit": "scale"},
    "TimeTerms": {"days": "day_factors", "periods": "period_biases"},
    "Timeline": {
        "times": "timestamps",
        "lasts": "last_timestamps",
        "bounds": "period_ends",
        "trends": "item_trends",
    },
    "Training": {"prior": "user_prior", "power": "penalty_exponent", "sides": "axis_metadata"},
    "UserPrior": {
        "centre": "global_mean",
        "implicit": "implicit_factors",
        "slopes": "feature_coefficients",
    },
    "UserWeights": {"inverse": "gram_inverse", "newcomers": "fold_in_weights"},
}


def migrate_model_content(content: Any, model_format: int) -> Any:
    """Convert the tags and field names of the encoded `content` from `model_format`."""
    if model_format == MODEL_FORMAT:
        return content
    match content:
        case {"object": [str(tag), dict(fields)]}:
            if model_format == 1 and tag.startswith("mfbench."):
                tag, fields = _convert_format_1_object(tag, fields)
            new_names = _FORMAT_2_FIELD_NAMES.get(tag, {})
            fields = {new_names.get(name, name): value for name, value in fields.items()}
            return {"object": [tag, migrate_model_content(fields, model_format)]}
        case {"texts": _}:
            return content
        case dict():
            return {
                key: migrate_model_content(value, model_format) for key, value in content.items()
            }
        case list():
            return [migrate_model_content(value, model_format) for value in content]
    return content


def _convert_format_1_object(class_path: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the tag and fields of a format 1 object, whose type is `module:Class`."""
    tag = class_path.partition(":")[2]
    if tag == "SideSummary":
        fields = {
            "variances" if name == "doubts" else name: value for name, value in fields.items()
        }
    return tag, fields
