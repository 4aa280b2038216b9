"""Loading of third-party algorithms and metrics from files, objects and entry points."""

import hashlib
import inspect
import linecache
import math
import re
import sys
import traceback
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from mfbench.algorithms.base import Algorithm, PluginOrigin
from mfbench.utils.errors import InputError

ENTRY_POINT_GROUP = "mfbench.algorithms"

_BUILTIN_METRICS = ("rmse", "mae", "rmse_seen", "train_rmse", "relative_error")


@dataclass(frozen=True)
class PluginFile:
    """A plugin's path and source code.

    Unpickling executes `source`, so every worker runs the code whose digest keys the records.
    """

    path: Path
    source: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _install_plugin, (self.path, self.source)

    @property
    def name(self) -> str:
        return re.sub(r"[\W_]+", "-", self.path.stem.lower()).strip("-")

    @property
    def module_name(self) -> str:
        return f"mfbench_plugin_{self.name.replace('-', '_')}"

    @property
    def digest(self) -> str:
        return _compute_source_digest(self.source)

    @property
    def defines_algorithm(self) -> bool:
        return self.name in loaded_algorithms

    def get_namespace(self) -> dict[str, Any]:
        return vars(sys.modules[self.module_name])

    def list_metrics(self) -> list["PluginMetric"]:
        """Return the plugin's functions that are decorated with `metric`."""
        return [
            PluginMetric(self, name)
            for name, attribute in self.get_namespace().items()
            if inspect.isfunction(attribute) and hasattr(attribute, "is_metric")
        ]


@dataclass(frozen=True)
class PluginObject:
    """An algorithm class or a metric function that a Python call received directly.

    Unpickling registers it, so that a worker knows it by the same name.
    """

    target: Any
    name: str
    digest: str

    def __reduce__(self) -> tuple[Any, ...]:
        return install_plugin_object, (self.target, self.name, self.digest)

    @property
    def defines_algorithm(self) -> bool:
        return isinstance(self.target, type)

    def get_namespace(self) -> dict[str, Any]:
        return {self.name: self.target}

    def list_metrics(self) -> list["PluginMetric"]:
        return [] if self.defines_algorithm else [PluginMetric(self, self.name)]


Plugin = PluginFile | PluginObject


@dataclass(frozen=True)
class PluginMetric:
    """A metric function, which is looked up in its plugin so that workers can unpickle it."""

    plugin: Plugin
    attribute_name: str

    @property
    def function(self) -> Any:
        return self.plugin.get_namespace()[self.attribute_name]

    @property
    def name(self) -> str:
        return str(self.function.__name__)

    @property
    def digest(self) -> str:
        return self.plugin.digest

    @property
    def parameter_names(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)

    def accepts_arguments(self, argument_names: Collection[str]) -> bool:
        """Return whether a task that provides `argument_names` can compute this metric."""
        return bool(argument_names) and set(self.parameter_names) <= set(argument_names)

    def compute_value(self, arguments: Mapping[str, Any]) -> float:
        """Call the function with copies of the `arguments` that its signature names."""
        copies = {name: deepcopy(arguments[name]) for name in self.parameter_names}
        value = float(self.function(**copies))
        if not math.isfinite(value):
            raise ValueError(f"the metric `{self.name}` is {value}")
        return value


loaded_algorithms: dict[str, type[Algorithm]] = {}
plugin_files: dict[str, PluginFile] = {}


def metric(function: Callable[..., float]) -> Callable[..., float]:
    """Mark a function as a custom metric.

    Parameters
    ----------
    function : callable
        Its name becomes the metric's name, and it returns a number. Its parameter names select its
        arguments, and thereby its task: `ratings` and `predictions` for the rating task, or `lists`
        and `hits` for ranking. The manual's page on plugins lists them all.

    Returns
    -------
    callable
        The same function.
    """
    if function.__name__ in _BUILTIN_METRICS:
        raise ValueError(f"'{function.__name__}' is a built-in metric. Rename the function")
    vars(function)["is_metric"] = True
    return function


def load_plugin_file(path: Path) -> PluginFile:
    """Execute the plugin file at `path` and register its algorithm and metrics."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Pass the path of the plugin's Python file.")
    return _install_plugin(path, path.read_bytes())


def install_plugin_object(target: Any, name: str, digest: str) -> PluginObject:
    """Return the plugin for a class or function, after registering a class under `name`."""
    plugin = PluginObject(target, name, digest)
    if plugin.defines_algorithm:
        plugin_files.pop(name, None)  # a file of this name must be executed again if it is used
        _register_algorithm(name, target, digest)
    return plugin


def format_plugin_location(error: Exception) -> str:
    """Return " (file, line n)" for the innermost plugin frame of `error`, or "" without one."""
    paths = {str(plugin.path) for plugin in plugin_files.values()}
    frame = _find_last_frame(error, paths)
    return f" ({Path(frame.filename).name}, line {frame.lineno})" if frame else ""


def _find_last_frame(error: Exception, paths: set[str]) -> traceback.FrameSummary | None:
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return next((frame for frame in frames if frame.filename in paths), None)


@cache
def get_entry_points() -> dict[str, Any]:
    """Return the installed entry points of `ENTRY_POINT_GROUP` by name, without loading them."""
    from importlib import metadata

    entry_points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    return {entry_point.name: entry_point for entry_point in entry_points}


def load_entry_point(name: str) -> None:
    """Import and register the entry point `name`, which refers to a class or to its module."""
    entry_point = get_entry_points()[name]
    target = _run_plugin_code(entry_point.value, entry_point.load)
    if isinstance(target, type):
        algorithm_class = target
    else:
        algorithm_class = get_algorithm_class(target, entry_point.value)
    if not issubclass(algorithm_class, Algorithm):
        raise InputError(
            f"{entry_point.value} is not a subclass of mfbench.Algorithm. Add that base class."
        )
    source = Path(sys.modules[algorithm_class.__module__].__file__ or "").read_bytes()
    digest = _compute_source_digest(source + entry_point.dist.version.encode())
    _register_algorithm(name, algorithm_class, digest)


def _list_algorithm_classes(module: ModuleType) -> list[type[Algorithm]]:
    classes = {value for value in vars(module).values() if isinstance(value, type)}
    return [
        cls for cls in classes if issubclass(cls, Algorithm) and cls.__module__ == module.__name__
    ]


def get_algorithm_class(module: ModuleType, location: object) -> type[Algorithm]:
    """Return the only algorithm class that `module` defines. `location` names it in errors."""
    classes = _list_algorithm_classes(module)
    if len(classes) != 1:
        raise InputError(
            f"{location} has {len(classes)} subclasses of mfbench.Algorithm. Define exactly one."
        )
    return classes[0]


def _install_plugin(path: Path, source: bytes) -> PluginFile:
    """Execute and register a plugin, unless the same source is already loaded."""
    plugin = PluginFile(path, source)
    if plugin.name in plugin_files and plugin_files[plugin.name].source == source:
        return plugin
    # `import` is avoided because its bytecode cache can miss an edit made within one second.
    module = ModuleType(plugin.module_name)
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    lines = source.decode(errors="replace").splitlines(keepends=True)
    linecache.cache[str(path)] = (len(source), None, lines, str(path))
    _run_plugin_code(path, lambda: exec(compile(source, path, "exec"), vars(module)))
    loaded_algorithms.pop(plugin.name, None)
    if _list_algorithm_classes(module) or not plugin.list_metrics():
        algorithm_class = get_algorithm_class(module, path)
        _run_plugin_code(
            path, partial(_register_algorithm, plugin.name, algorithm_class, plugin.digest)
        )
    plugin_files[plugin.name] = plugin
    return plugin


def _compute_source_digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:16]


def _register_algorithm(name: str, algorithm_class: type[Algorithm], digest: str) -> None:
    algorithm_class.model_rebuild()
    algorithm_class.plugin_origin = PluginOrigin(name, f"plugin {digest}")
    loaded_algorithms[name] = algorithm_class


def _run_plugin_code(location: object, function: Callable[[], Any]) -> Any:
    """Call `function`, converting any exception to an InputError with the plugin's line number."""
    try:
        return function()
    except Exception as error:
        line_number = getattr(_find_last_frame(error, {str(location)}) or error, "lineno", None)
        reason = f"{type(error).__name__}: {getattr(error, 'msg', error)}".partition("\n")[0]
        prefix = f"{location}, line {line_number}" if line_number else location
        raise InputError(f"{prefix}: {reason.rstrip('.')}. Correct the plugin.") from error
