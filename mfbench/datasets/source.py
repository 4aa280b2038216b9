"""A config's dataset entry: a catalogue name, user-supplied data, or a synthetic generator."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from mfbench.data.entity_table import EntityTable
from mfbench.data.filters import DatasetFilter
from mfbench.data.ratings import HISTORY_SUBSET, VALIDATION_SUBSET, Dataset
from mfbench.datasets.cache import count_file_bytes, get_file_fingerprint, load_or_build_dataset
from mfbench.datasets.catalogue import CATALOGUE, identify_edition
from mfbench.datasets.download import download, get_archive_path, read_catalogue_dataset
from mfbench.datasets.synthetic import SYNTHETIC_PRESETS, SyntheticRatingsConfig
from mfbench.io.tables.options import ReadOptions
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError, format_suggestion
from mfbench.utils.hashing import compute_source_digest

DATASET_NAMES = (*CATALOGUE, *SYNTHETIC_PRESETS)


class RatingsSource(ReadOptions):
    """The location of a rating dataset, with its read options, filters and features."""

    name: str = Field(min_length=1)
    """The name of a catalogue dataset or, for other data, its label in reports."""
    path: Annotated[Path, Field(strict=False)] | None = None
    """A rating file, a directory or an archive."""
    test: Any = None
    """A file of test ratings, or a Netflix probe file. `path` is then the training set."""
    validation: Any = None
    """With `test`: a file of further training ratings, which are the validation set."""
    history: Any = None
    """With `test`, for ranking: the items of held-out test users, folded in after the fit."""
    data: Any = Field(None, exclude=True, repr=False)
    """A DataFrame or a sparse matrix to use instead of `path`. Python only."""
    synthetic: SyntheticRatingsConfig | None = None
    """Settings of the synthetic rating generator, to use instead of `path`."""
    threshold: float | None = None
    """For ranking, the minimum rating or count to keep. The default keeps the values above 0."""
    core: int | None = Field(None, ge=1)
    """K-core filter: keep the users and items with at least this many of the retained rows."""
    user_core: int | None = Field(None, ge=1)
    """Replaces `core` for the users."""
    item_core: int | None = Field(None, ge=1)
    """Replaces `core` for the items."""
    user_fraction: float = Field(1.0, gt=0, le=1)
    """Keep this fraction of the users, with all their rows, before the other filters. A smaller
    fraction is a subset of every larger one."""
    user_seed: int = Field(0, ge=0)
    """Random seed of `user_fraction`."""
    user_features: Any = None
    """A table with a header and one row per user: the id, followed by numeric, categorical or
    multi-valued (`a|b`) columns."""
    item_features: Any = None
    """Like `user_features`, for items. A `title` column is kept for `recommend --titles`."""
    features: bool = False
    """Use the features in the archive of a MovieLens catalogue dataset."""

    @field_validator("test", "validation", "history", "user_features", "item_features")
    @classmethod
    def _validate_table_source(cls, source: Any) -> Any:
        if not isinstance(source, str | Path | None) and not hasattr(source, "columns"):
            raise ValueError(
                f"expected a file path or, in Python, a DataFrame; got {type(source).__name__}"
            )
        return Path(source).expanduser() if isinstance(source, str) else source

    @model_validator(mode="after")
    def _validate_single_origin(self) -> Self:
        source_keys = [
            key for key in ("path", "synthetic", "data") if getattr(self, key) is not None
        ]
        if len(source_keys) > 1:
            raise ValueError(f"specify `{source_keys[0]}` or `{source_keys[1]}`, not both")
        for key in "validation", "history":
            if getattr(self, key) is not None and self.test is None:
                raise ValueError(f"a `{key}` file needs a `test` file")
        if not self.path and self.data is None:
            file_only_keys = self.model_fields_set & {"test", *ReadOptions.model_fields}
            if file_only_keys:
                raise ValueError(f"`{min(file_only_keys)}` is for a dataset with a `path`")
            if not source_keys and self.name not in DATASET_NAMES:
                suggestion = format_suggestion(self.name, DATASET_NAMES)
                raise ValueError(
                    f"unknown dataset '{self.name}'. {suggestion} For a file, write {{path: FILE}}"
                )
        if self.features and (source_keys or not self.name.startswith("movielens")):
            raise ValueError(
                "`features` is available only for the catalogue's MovieLens datasets. "
                "Specify `user_features` or `item_features`"
            )
        return self

    def to_config_entry(self) -> dict[str, Any]:
        """Return the explicitly set fields, as an entry of a config's `datasets`."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def apply_filters(self, dataset: Dataset, drop_nonpositive: bool = False) -> Dataset:
        """Filter the `dataset` that `read` returned, and attach the features.

        `drop_nonpositive` drops values of zero or less, unless `threshold` is set.
        """
        dataset_filter = DatasetFilter(
            self.threshold,
            self.user_core or self.core,
            self.item_core or self.core,
            self.user_fraction,
            self.user_seed,
        )
        try:
            return self._attach_features(dataset_filter.apply(dataset, drop_nonpositive))
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None

    def read(self, threads: int | None = None) -> Dataset:
        """Return the unfiltered dataset, downloading, generating or parsing it as needed."""
        if isinstance(self.data, Dataset):
            read_options = self.model_fields_set & {"test", *ReadOptions.model_fields} - {"scale"}
            if read_options:
                raise InputError(
                    f"`{min(read_options)}` cannot apply to a loaded Dataset. Pass it to `load`."
                )
            return self.data
        if self.data is not None:
            return self._read_user_data(self.data, threads)
        path = self.path
        if path:
            sources = path, self.test, self.validation, self.history
            files = [source for source in sources if source is not None]
            if not all(isinstance(file, Path) for file in files):
                return self._read_user_data(path, threads)
            return self._load_cached(files, lambda: self._read_user_data(path, threads))
        generator = self.synthetic or SYNTHETIC_PRESETS.get(self.name)
        if generator:
            return load_or_build_dataset(generator, _compute_parser_digest(), generator.generate)
        archive_path = get_archive_path(self.name)
        if not archive_path.exists():
            download(self.name)
        return self._load_cached(
            [archive_path], lambda: self._read_catalogue_archive(archive_path, threads)
        )

    def log_summary(self, dataset: Dataset) -> None:
        """Log the size and format of user-supplied data, and the notes of any dataset."""
        if self.path or self.data is not None:
            ratings = dataset.ratings
            min_value, max_value = ratings.range
            value_description = f"ratings from {min_value:g} to {max_value:g}"
            if dataset.is_implicit:
                value_description = "interactions"
            if dataset.value_kind == "count":
                value_description += f" with counts from {min_value:g} to {max_value:g}"
            log_info(
                f"{self.name}: {len(ratings):,} {value_description}, by {ratings.n_users:,} users "
                f"of {ratings.n_items:,} items, read as {dataset.format_description}"
            )
        for note in dataset.notes:
            log_info(f"{self.name}: {note}")

    def _attach_features(self, dataset: Dataset) -> Dataset:
        if not self.features and self.user_features is None and self.item_features is None:
            return dataset
        from mfbench.io.tables.features import load_entity_features
        from mfbench.io.tables.movielens_features import read_movielens_features

        bundled_tables: tuple[EntityTable | None, EntityTable | None] = (None, None)
        if self.features:
            bundled_tables = read_movielens_features(get_archive_path(self.name))
            if bundled_tables == (None, None):
                raise InputError("its archive contains no features. Download the official archive.")
        user_table, user_notes = load_entity_features(
            self.user_features, bundled_tables[0], dataset.user_ids, "user"
        )
        item_table, item_notes = load_entity_features(
            self.item_features, bundled_tables[1], dataset.item_ids, "item"
        )
        notes = [*dataset.notes, *user_notes, *item_notes]
        dataset = replace(dataset, features=(user_table, item_table), notes=notes)
        return dataset.attach_entity_tables()

    def _load_cached(self, files: list[Path], parse_files: Callable[[], Dataset]) -> Dataset:
        """Return the cached result of `parse_files`, keyed by `files` and the read options."""
        for file in files:
            if not file.exists():
                raise InputError(f"{file} does not exist. Check the path.")
        read_options = [getattr(self, option) for option in ReadOptions.model_fields]
        file_roles = self.path is None, self.validation is None
        cache_key = [file.resolve() for file in files], read_options, file_roles
        version = [get_file_fingerprint(file) for file in files], _compute_parser_digest()
        user_file_bytes = sum(map(count_file_bytes, files)) if self.path else None
        return load_or_build_dataset(cache_key, version, parse_files, user_file_bytes)

    def _read_user_data(self, source: Any, threads: int | None) -> Dataset:
        from mfbench.io.tables.reader import read_dataset  # lazy: a cache hit does not need Arrow

        tables = {VALIDATION_SUBSET: self.validation, HISTORY_SUBSET: self.history}
        subsets = {code: table for code, table in tables.items() if table is not None}
        return identify_edition(read_dataset(source, self, self.test, threads, subsets))

    def _read_catalogue_archive(self, archive_path: Path, threads: int | None) -> Dataset:
        try:
            return read_catalogue_dataset(self.name, archive_path, str(archive_path), threads)
        except InputError as error:
            raise InputError(
                f"{archive_path} is corrupt, or is not {self.name}. "
                f"Run `mfbench download {self.name}` to replace it."
            ) from error


def get_dataset_descriptions() -> dict[str, str]:
    """Return a one-line description of each catalogue dataset and synthetic preset, by name."""
    descriptions = {}
    for name, info in CATALOGUE.items():
        descriptions[name] = f"{info.n_ratings:,} ratings."
        if get_archive_path(name).exists():
            descriptions[name] += " It is downloaded."
    for name, preset in SYNTHETIC_PRESETS.items():
        descriptions[name] = f"{preset.ratings:,} generated ratings."
    return descriptions


def _compute_parser_digest() -> list[str]:
    """Return digests of the code that builds a dataset, so that a change invalidates the cache."""
    return [compute_source_digest(f"mfbench.{name}") for name in ("datasets", "io", "data")]
