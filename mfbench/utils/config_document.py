"""Parsed YAML with the line number of every key, so that errors can cite their location."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np
import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from mfbench.utils.errors import InputError, format_suggestion

KeyPath = tuple[str | int, ...]
ModelT = TypeVar("ModelT", bound=BaseModel)

MAX_FILE_BYTES = 1 << 20
MAX_VALUE_COUNT = 100_000
MAX_DEPTH = 20


class _ConfigLoader(yaml.SafeLoader):
    """A safe loader that parses 1e-3 as a float, as YAML 1.2 does."""


_ConfigLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


@dataclass
class ConfigDocument:
    """The `data` of a config. `name` identifies its source in error messages."""

    name: str
    data: Any
    line_numbers: dict[KeyPath, int] = field(default_factory=dict)
    overridden_keys: list[KeyPath] = field(default_factory=list)

    @staticmethod
    def from_file(path: Path) -> "ConfigDocument":
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes. Is it a YAML config?")
        return ConfigDocument.from_text(str(path), path.read_bytes())

    @staticmethod
    def from_text(name: str, text: bytes | str) -> "ConfigDocument":
        document = ConfigDocument(name, None)
        try:
            loader = _ConfigLoader(text)
            root_node = loader.get_single_node()
            if root_node:
                document._record_line_numbers(root_node, ())
                document.data = loader.construct_document(root_node)
        except yaml.MarkedYAMLError as error:
            line_number = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(
                f"{name}, line {line_number}: not valid YAML: {error.problem}."
            ) from None
        except InputError:
            raise
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            raise InputError(f"{name} is not valid YAML: {str(error).splitlines()[0]}.") from None
        return document

    def _record_line_numbers(self, node: yaml.Node, key_path: KeyPath) -> None:
        """Record the line of each key below `node`, and reject duplicate keys.

        The depth and size limits reject recursive or exponential aliases before they are expanded.
        """
        if len(key_path) > MAX_DEPTH or len(self.line_numbers) > MAX_VALUE_COUNT:
            raise InputError(
                f"{self.name} exceeds the limits of {MAX_DEPTH} nesting levels and "
                f"{MAX_VALUE_COUNT:,} values. Simplify it."
            )
        for key, key_node, value_node in _iter_children(node):
            child_path = (*key_path, key)
            is_duplicate = child_path in self.line_numbers
            self.line_numbers[child_path] = key_node.start_mark.line + 1
            if is_duplicate:
                raise self.make_error(child_path, "given twice. Keep one.")
            self._record_line_numbers(value_node, child_path)

    def apply_overrides(self, overrides: Mapping[str, Any]) -> None:
        """Set values by dotted path, such as `split.repeats` or `algorithms.0.params.rank`."""
        for dotted_path, value in overrides.items():
            key_path = tuple(int(key) if key.isdecimal() else key for key in dotted_path.split("."))
            self.overridden_keys.append(key_path)
            self.data = self._replace_value(self.data, key_path, 0, value)

    def _replace_value(self, data: Any, key_path: KeyPath, depth: int, value: Any) -> Any:
        """Return a copy of `data` that has `value` at `key_path[depth:]`."""
        if depth == len(key_path):
            return value
        key = key_path[depth]
        if isinstance(data, list):
            if not isinstance(key, int) or key >= len(data):
                message = f"the list index must be from 0 to {len(data) - 1}, not '{key}'."
                raise self.make_error(key_path, message)
            new_element = self._replace_value(data[key], key_path, depth + 1, value)
            return [*data[:key], new_element, *data[key + 1 :]]
        shorthand_key = "method" if key_path[:depth] == ("split",) else "name"
        data = expand_shorthand(data, shorthand_key) or {}
        if not isinstance(data, dict):
            raise self.make_error(key_path, f"{data!r} has no key '{key}'.")
        return {**data, key: self._replace_value(data.get(key), key_path, depth + 1, value)}

    def is_overridden(self, key_path: KeyPath) -> bool:
        """Return whether an override has set `key_path` or one of its ancestors."""
        return any(key_path[: len(prefix)] == prefix for prefix in self.overridden_keys)

    def make_error(self, key_path: KeyPath, message: str) -> InputError:
        """Return an error whose `message` is prefixed with the location and the dotted path."""
        components = [self._format_location(key_path), ".".join(map(str, key_path)), message]
        return InputError(": ".join(filter(None, components)))

    def _format_location(self, key_path: KeyPath) -> str:
        has_overridden_descendant = any(
            overridden_path[: len(key_path)] == key_path for overridden_path in self.overridden_keys
        )
        if has_overridden_descendant or self.is_overridden(key_path):
            return f"{self.name} with --set"
        for length in range(len(key_path), 0, -1):
            if key_path[:length] in self.line_numbers:
                return f"{self.name}, line {self.line_numbers[key_path[:length]]}"
        return self.name

    def validate_section(
        self,
        model_class: type[ModelT],
        data: Any,
        key_path: KeyPath,
        field_paths: Mapping[str, KeyPath] = {},
    ) -> ModelT:
        """Validate `data`, located at `key_path`, as `model_class`.

        `field_paths` gives the location of the fields that come from elsewhere in the document.
        """
        try:
            return model_class.model_validate(convert_numpy_values(data))
        except ValidationError as error:
            # A misspelled key causes an unknown-key and a missing-key error. Report the former.
            details = min(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
            relative_path = details["loc"]
            error_path = (*key_path, *relative_path)
            if relative_path and relative_path[0] in field_paths:
                error_path = field_paths[str(relative_path[0])]
            message = _format_validation_error(model_class, details)
            raise self.make_error(error_path, message) from None


def parse_settings(model_class: type[ModelT], data: Mapping[str, Any], name: str) -> ModelT:
    """Validate settings that were passed to a function. Error messages start with `name`."""
    return ConfigDocument(name, data).validate_section(model_class, dict(data), ())


def convert_numpy_values(value: Any) -> Any:
    """Return settings with NumPy scalars as Python numbers, and NumPy vectors as lists.

    The key `data` holds a dataset and not a setting, so its value is unchanged.
    """
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim <= 1):
        return value.tolist()
    if type(value) in (list, tuple):
        return type(value)(map(convert_numpy_values, value))
    if isinstance(value, dict):
        return {
            key: element if key == "data" else convert_numpy_values(element)
            for key, element in value.items()
        }
    return value


def expand_shorthand(entry: Any, key: str) -> Any:
    """Expand a string `entry` to `{key: entry}`. Return any other value unchanged."""
    return {key: entry} if isinstance(entry, str) else entry


def _iter_children(node: yaml.Node) -> Iterator[tuple[str | int, yaml.Node, yaml.Node]]:
    """Yield each child's key or index, the node at which it starts, and its value node."""
    if isinstance(node, yaml.MappingNode):
        for key_node, value_node in node.value:
            key = key_node.value if isinstance(key_node, yaml.ScalarNode) else "?"
            yield key, key_node, value_node
    elif isinstance(node, yaml.SequenceNode):
        for index, value_node in enumerate(node.value):
            yield index, value_node, value_node


def _collect_nested_fields(annotation: Any) -> dict[str, FieldInfo]:
    """Return the fields of all pydantic models that occur in the type `annotation`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation.model_fields
    fields: dict[str, FieldInfo] = {}
    for type_argument in get_args(annotation):
        fields.update(_collect_nested_fields(type_argument))
    return fields


def _format_validation_error(model_class: type[BaseModel], details: ErrorDetails) -> str:
    input_repr = repr(details["input"])[:60]
    match details["type"]:
        case "extra_forbidden":
            fields = model_class.model_fields
            for key in details["loc"][:-1]:
                if key in fields:  # other keys are list indices or mapping keys
                    fields = _collect_nested_fields(fields[str(key)].annotation)
            return f"unknown key. {format_suggestion(str(details['loc'][-1]), fields)}"
        case "missing":
            return "missing. Add it."
        case "literal_error":
            valid_values = re.findall("'(.*?)'", details["ctx"]["expected"])
            suggestion = format_suggestion(str(details["input"]), valid_values)
            return f"unknown value {input_repr}. {suggestion}"
        case "value_error":
            message = str(details["ctx"]["error"])
            return message if message.endswith((".", "?")) else f"{message}."
        case "model_type" | "dict_type":
            return f"should be a mapping of keys to values, not {input_repr}."
        case "string_type":
            return f"should be a string, not {input_repr}. Put it in quotes."
    return f"{details['msg'].removeprefix('Input ')}, not {input_repr}."
