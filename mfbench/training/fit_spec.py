"""The specification of a fit: an algorithm, with its tuning and early-stopping options."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from mfbench.algorithms.base import Algorithm, Skipped
from mfbench.tasks.base import Task
from mfbench.utils.config_document import ConfigDocument, KeyPath
from mfbench.utils.errors import describe_missing_extra
from mfbench.utils.settings import Settings


class SearchRange(Settings):
    """The search interval of one hyperparameter."""

    low: int | float
    """Lower bound, inclusive."""
    high: int | float
    """Upper bound, inclusive. Integers are sampled if the parameter is an integer."""
    log: bool = False
    """Sample on a logarithmic scale."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"`low` must be below `high`; got {self.low} and {self.high}")
        if self.log and self.low <= 0:
            raise ValueError(f"`low` must be positive with `log: true`; got {self.low}")
        return self


class TuningOptions(Settings):
    """The budget and search space of a hyperparameter search."""

    trials: int = Field(20, ge=1, le=10_000)
    """Number of hyperparameter settings to evaluate."""
    ranges: dict[str, SearchRange] = Field(default_factory=dict)
    """Search interval per parameter: `low`, `high`, and `log: true` for a logarithmic scale."""
    choices: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """Candidate values per parameter. `choices` and `ranges` replace the default search space."""


class EarlyStopping(Settings):
    """Options for selecting the number of epochs on a validation set."""

    patience: int = Field(20, ge=1)
    """Number of epochs without improvement of the validation metric before training stops."""


@dataclass(frozen=True)
class FitSpec:
    """An algorithm and the model selection that precedes its final fit."""

    algorithm: Algorithm
    tune: TuningOptions | None = None
    early_stopping: EarlyStopping | None = None
    stop_after: int | None = None

    @property
    def needs_validation(self) -> bool:
        return bool(self.tune or self.early_stopping)

    def find_incompatibility(self, task: type[Task]) -> tuple[str, str] | None:
        """Return the config key that `task` cannot support and an error message, or None."""
        algorithm_name = self.algorithm.get_name()
        task_name = task.get_name()
        stopping_key = "stop_after" if self.stop_after else "early_stopping"
        if not self.algorithm.supports_task(task.get_traits()):
            return "name", f"`{algorithm_name}` does not support the {task_name} task"
        stops_early = self.stop_after or self.early_stopping
        if stops_early and not self.algorithm.supports_early_stopping():
            message = f"`{algorithm_name}` has no intermediate model, so it cannot stop early"
            return stopping_key, message
        if self.needs_validation and not task.supports_validation():
            key = "tune" if self.tune else stopping_key
            return key, f"the {task_name} task has no validation set"
        return None

    def supports_curve(self, task: type[Task]) -> bool:
        """Return whether a fit for `task` can record a learning curve."""
        return task.may_have_ground_truth or (
            task.supports_validation() and self.algorithm.supports_early_stopping()
        )

    def get_revisions(self) -> dict[str, str]:
        """Return the revision of each algorithm used, or `missing` for an uninstalled peer."""
        try:
            return self.algorithm.get_revisions()
        except Skipped:
            return {self.algorithm.get_name(): "missing"}

    def get_cache_key(self, *excluded_params: str) -> list[Any]:
        """Return everything that determines the fitted model, except `excluded_params`."""
        # Explicitly set parameters are not tuned, so their names affect the result of a search.
        fixed_param_names = sorted(self.algorithm.model_fields_set) if self.tune else []
        return [
            self.algorithm.get_name(),
            self.get_revisions(),
            self.algorithm.model_dump(exclude=set(excluded_params)),
            self.tune.model_dump() if self.tune else None,
            self.early_stopping.model_dump() if self.early_stopping else None,
            self.stop_after,
            fixed_param_names,
        ]


def validate_tuning(
    document: ConfigDocument, algorithm: Algorithm, tune: TuningOptions, key: KeyPath
) -> None:
    """Raise InputError, located at `key`, unless `tune` is a valid search for `algorithm`."""
    bounds = {name: [interval.low, interval.high] for name, interval in tune.ranges.items()}
    fixed_params = algorithm.model_dump(exclude_unset=True)
    for section, search_space in ("ranges", bounds), ("choices", tune.choices):
        for name, values in search_space.items():
            param_key = (*key, section, name)
            if name in fixed_params:
                message = "also fixed by `params` or `grid`. Remove one of them."
                raise document.make_error(param_key, message)
            for value in values:
                params = fixed_params | {name: value}
                document.validate_section(type(algorithm), params, param_key, {name: param_key})
    if not (bounds or tune.choices or algorithm.get_search_space()):
        raise document.make_error(key, "no parameter is left to tune. Set `ranges` or `choices`.")
    if message := describe_missing_extra("optuna", "tune"):
        raise document.make_error(key, message)
