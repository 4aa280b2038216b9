"""Registration of the plugins that one call receives: files, algorithm classes and metrics."""

import inspect
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from mfbench.algorithms.base import Algorithm
from mfbench.algorithms.plugins import (
    Plugin,
    PluginFile,
    install_plugin_object,
    load_plugin_file,
    metric,
)
from mfbench.algorithms.registry import is_builtin
from mfbench.utils.code_digest import compute_code_digest
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError

PluginSource = str | Path | type[Algorithm] | Callable[..., float]
PluginSources = PluginSource | Iterable[PluginSource]


class PluginLoader:
    """Registers `sources`, and any algorithm class that the call's other arguments contain."""

    def __init__(self, sources: PluginSources = ()) -> None:
        self.plugins: list[Plugin] = []
        self._names_by_object: dict[object, str] = {}
        source_list: Any = (
            [sources] if isinstance(sources, str | Path) or callable(sources) else sources
        )
        for source in source_list:
            if isinstance(source, str | Path):
                self._load_file(Path(source))
            else:
                self._load_object(source)

    def replace_classes(self, value: Any) -> Any:
        """Return config content with each algorithm class in it replaced by its registered name.

        An instance is replaced by a mapping with `name` and `params`.
        """
        if isinstance(value, Algorithm):
            params = value.model_dump(exclude_unset=True)
            return {"name": self._load_object(type(value)), "params": params}
        if _is_algorithm_class(value):
            return self._load_object(value)
        if isinstance(value, list):
            return list(map(self.replace_classes, value))
        if isinstance(value, Mapping):
            return {
                key: element if key == "datasets" else self.replace_classes(element)
                for key, element in value.items()
            }
        return value

    def parse_algorithm(
        self, algorithm: Any, params: Mapping[str, Any]
    ) -> tuple[str | None, dict[str, Any]]:
        """Return the name and parameters of `algorithm`: a name, a class, an instance or None."""
        entry = self.replace_classes(algorithm)
        if not isinstance(algorithm, Algorithm):
            entry = {"name": entry, "params": {}}
        if not isinstance(entry["name"], str | None):
            raise InputError(
                f"`algorithm` must be a name or a subclass of mfbench.Algorithm; got {algorithm!r}."
            )
        return entry["name"], entry["params"] | self.replace_classes(params)

    def _load_file(self, path: Path) -> None:
        self._check_name(PluginFile(path, b"").name, str(path), "file")
        self.plugins.append(load_plugin_file(path))

    def _load_object(self, target: Any) -> str:
        """Register an algorithm class or a metric function, and return its name."""
        is_algorithm = _is_algorithm_class(target)
        if not is_algorithm and not inspect.isfunction(target):
            raise InputError(
                "a plugin must be a file path, a subclass of mfbench.Algorithm or a metric "
                f"function; got {target!r}."
            )
        if is_algorithm and target.__module__.startswith("mfbench."):
            return str(target.get_name())
        if target in self._names_by_object:
            return self._names_by_object[target]
        if is_algorithm:
            name = _format_algorithm_name(target.__name__)
            self._check_name(name, target.__name__, "class")
        else:
            name = metric(target).__name__
            self._check_name(name, name, "function")
        digest = compute_code_digest(target)
        if digest is None:
            log_info(
                f"{target.__name__} refers to a value that cannot be serialized, so changes to it "
                "cannot be detected and its runs are never reused."
            )
        self.plugins.append(install_plugin_object(target, name, digest or secrets.token_hex(8)))
        self._names_by_object[target] = name
        return name

    def _check_name(self, name: str, location: str, source_type: str) -> None:
        if not name or is_builtin(name) or any(plugin.name == name for plugin in self.plugins):
            raise InputError(
                f"{location}: the name '{name}' is already in use. Rename the {source_type}."
            )


def _is_algorithm_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Algorithm)


def _format_algorithm_name(class_name: str) -> str:
    """Convert a class name such as `ItemKNNMean` to `item-knn-mean`."""
    separated_name = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", class_name)
    return re.sub(r"[\W_]+", "-", separated_name.lower()).strip("-")
