"""The export of the splits that a run uses, as files for other tools."""

from collections.abc import Iterator
from pathlib import Path

from mfbench.data.filters import has_mixed_signs
from mfbench.data.ratings import Dataset
from mfbench.data.splits import HeldOutUsersSplitter, Splitter
from mfbench.datasets.source import RatingsSource
from mfbench.io.writers import RatingsFile, write_rating_files
from mfbench.tasks.base import ScoringOptions
from mfbench.tasks.registry import DEFAULT_TASK_NAME, find_ratings_task, infer_task
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError
from mfbench.utils.files import check_empty_directory


def export_splits(
    source: RatingsSource,
    task_name: str | None,
    splitter: Splitter,
    seed: int,
    output_directory: Path,
    with_validation: bool,
) -> list[Path]:
    """Write the splits that a config with this task, `splitter` and `seed` uses."""
    if with_validation and splitter.score_on == "validation":
        raise InputError(
            "`score_on: validation` writes the validation set as the test file. "
            "Remove it, or omit --validation."
        )
    check_empty_directory(output_directory)
    if not task_name and isinstance(splitter, HeldOutUsersSplitter):
        task_name = "ranking"
    task = find_ratings_task(task_name) if task_name else None
    unfiltered = source.read()
    task = task or infer_task(source, unfiltered)
    dataset = task.prepare_dataset(source, unfiltered)
    source.log_summary(dataset)
    if not task_name and task is find_ratings_task(DEFAULT_TASK_NAME):
        _log_ranking_differences(source.name, unfiltered)
    if with_validation or splitter.score_on == "validation":
        notice = splitter.get_validation_notice(splitter.get_validation_splitter(dataset))
        if notice:
            log_info(f"{source.name}: {notice}")
    task.validate_split(splitter.split(dataset, seed, 0), ScoringOptions(task.objective, []))
    files = _iter_files(dataset, splitter, seed, with_validation)
    return write_rating_files(dataset, files, output_directory)


def _log_ranking_differences(name: str, dataset: Dataset) -> None:
    differences = []
    if has_mixed_signs(dataset.ratings):
        differences.append("drops the values of zero or less")
    if dataset.rating_events:
        differences.append("dates a repeated pair by its first rating")
    if differences:
        log_info(
            f"{name}: These files are for the rating task. A ranking run "
            f"{' and '.join(differences)}, so add --task ranking to write its split."
        )


def _iter_files(
    dataset: Dataset, splitter: Splitter, seed: int, with_validation: bool
) -> Iterator[RatingsFile]:
    has_many_splits = splitter.get_n_splits(dataset) > 1
    validation_splitter = splitter.model_copy(update={"score_on": "validation"})
    for index, split in enumerate(splitter.iter_splits(dataset, seed)):
        suffix = f"-{index + 1}.csv" if has_many_splits else ".csv"
        if with_validation:
            inner_split = validation_splitter.split(dataset, seed, index)
            train_mask = split.train & ~inner_split.test
            yield RatingsFile(f"train{suffix}", train_mask, inner_split.events)
            yield RatingsFile(f"validation{suffix}", inner_split.test, split.events)
        else:
            yield RatingsFile(f"train{suffix}", split.train, split.events)
        if split.history is not None:
            yield RatingsFile(f"history{suffix}", split.history, split.events)
        yield RatingsFile(f"test{suffix}", split.test, split.events)
