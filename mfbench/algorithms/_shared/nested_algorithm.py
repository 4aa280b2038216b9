"""The specification of an algorithm that is a parameter of another algorithm."""

from functools import cached_property
from typing import Any

from pydantic import Field, ValidationInfo, field_validator, model_validator

from mfbench.algorithms.base import Algorithm
from mfbench.algorithms.registry import find_algorithm
from mfbench.utils.errors import format_suggestion
from mfbench.utils.settings import Settings


class NestedAlgorithmSpec(Settings):
    """An algorithm's name and parameters. A string is shorthand for the name with defaults."""

    name: str
    params: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, entry: object) -> object:
        return {"name": entry} if isinstance(entry, str) else entry

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str) -> str:
        return find_algorithm(name).get_name()

    @field_validator("params")
    @classmethod
    def _validate_params(cls, params: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if "name" not in info.data:  # The name failed validation, which is reported separately.
            return params
        algorithm_class = find_algorithm(info.data["name"])
        unknown_keys = params.keys() - algorithm_class.model_fields.keys()
        if unknown_keys:
            key = min(unknown_keys)
            suggestion = format_suggestion(key, algorithm_class.model_fields)
            raise ValueError(f"unknown key '{key}'. {suggestion}")
        algorithm_class.model_validate(params)
        return params

    @cached_property
    def algorithm(self) -> Algorithm:
        return find_algorithm(self.name).model_validate(self.params)
