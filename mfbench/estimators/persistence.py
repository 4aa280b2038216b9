"""Save and load model files."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mfbench import __version__
from mfbench.algorithms.registry import find_algorithm, find_class_by_tag
from mfbench.estimators.saved_model import Interactions, SavedModel, TaskModel
from mfbench.serialization.archive import (
    CorruptFileError,
    SerializationError,
    open_archive,
    save_archive,
)
from mfbench.serialization.migrations import MODEL_FORMAT, migrate_model_content
from mfbench.utils.errors import InputError
from mfbench.utils.files import check_replaceable, check_writable


def write_saved_model(path: Path, saved_model: SavedModel) -> None:
    """Write a model file in the current format."""
    algorithm_name = saved_model.prediction_model.algorithm
    header = {"model_format": MODEL_FORMAT, "mfbench": __version__, "algorithm": algorithm_name}
    if saved_model.recommendation_model:
        header["recommendation_algorithm"] = saved_model.recommendation_model.algorithm
    try:
        save_archive(path, header, saved_model)
    except SerializationError as error:
        raise make_unsaveable_error(algorithm_name, f"it holds a {error}") from None


def make_unsaveable_error(algorithm_name: str, reason: str) -> InputError:
    return InputError(
        f"`{algorithm_name}` cannot be saved: {reason}. A model must be a dataclass of arrays, "
        "sparse matrices, numbers, strings, lists and dicts."
    )


def read_saved_model(path: Path) -> SavedModel:
    """Read a model file of any released format, and check that its arrays are consistent."""
    try:
        with open_archive(path) as archive:
            model_format = archive.header["model_format"]
            if model_format > MODEL_FORMAT:
                raise InputError("it was written by a newer mfbench. Upgrade to read it.")
            content = migrate_model_content(archive.encoded_value, model_format)
            migrated_archive = replace(archive, encoded_value=content)
            if "recommendation_algorithm" in archive.header:
                find_algorithm(archive.header["recommendation_algorithm"])  # registers its tags
            find_class = partial(find_class_by_tag, algorithm=archive.header.get("algorithm", ""))
            value = migrated_archive.load_value(find_class)
            saved_model: SavedModel = value if model_format >= 3 else _convert_legacy_fields(value)
            SavedModel.validate_shapes(saved_model)
            return saved_model
    except CorruptFileError:
        raise InputError(f"{path} is damaged, or is not a model. Fit it again.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _convert_legacy_fields(fields: dict[str, Any]) -> SavedModel:
    """Convert the top-level fields of formats 1 and 2, which did not state their task."""
    threshold = fields.get("threshold")
    is_ranking = fields["fallback"] is None or threshold is not None
    task_model = TaskModel(
        task="ranking" if is_ranking else "rating",
        algorithm=fields["algorithm"],
        params=fields["params"],
        model=fields["model"],
        fallback=fields["fallback"],
        scale=fields["scale"],
        default_timestamp=fields["now"],
        threshold=threshold,
        item_ids=fields["item_ids"],
        train=Interactions(
            fields["user_ids"],
            fields["rated_starts"],
            fields["rated_items"],
            fields.get("rated_values"),
            fields.get("rated_times"),
        ),
    )
    return SavedModel(task_model, features=fields.get("features", (None, None)))


def check_model_path(path: Path, force: bool) -> None:
    """Check that a model can be written to `path`. Without `force`, only a model is overwritten."""

    def is_model_file() -> bool:
        with suppress(CorruptFileError), open_archive(path) as archive:
            return "model_format" in archive.header
        return False

    if path.is_dir():
        raise InputError(f"{path} is a directory. Specify a file path for the model.")
    if not force:
        check_replaceable(path, "a model", is_model_file)
    check_writable(path.parent, "Choose another output directory.")
