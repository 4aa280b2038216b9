"""Conversion of the arguments of `mfbench.run` to a validated config."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mfbench.algorithms.plugin_loader import PluginLoader, PluginSources
from mfbench.algorithms.plugins import Plugin
from mfbench.datasets.arguments import parse_source
from mfbench.datasets.source import RatingsSource
from mfbench.experiment.command import format_command
from mfbench.experiment.config.bundled import list_bundled_configs
from mfbench.experiment.config.loader import Config, is_config, load_config
from mfbench.tasks.registry import DEFAULT_TASK_NAME, find_ratings_task, find_task, infer_task
from mfbench.utils.config_document import ConfigDocument
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError


def build_config(
    config_or_data: Any,
    task_name: str | None,
    settings: Mapping[str, Any],
    plugin_sources: PluginSources,
    read_options: Mapping[str, Any],
    threads: int | None,
) -> Config:
    """Return the config to run. For a dataset, it compares the task's default algorithms."""
    plugin_loader = PluginLoader(plugin_sources)
    plugin_names = [plugin.name for plugin in plugin_loader.plugins if plugin.defines_algorithm]
    settings = plugin_loader.replace_classes(dict(settings))
    if task_name:
        if settings.get("task", task_name) != task_name:
            raise InputError(
                f"--task {task_name} contradicts --set task={settings['task']}. Remove one of them."
            )
        settings = {"task": task_name, **settings}
    if not is_config(config_or_data):
        source = parse_source(config_or_data, read_options)
        read_options = {name: getattr(source, name) for name in read_options}
        config = _build_comparison_config(source, plugin_names, settings, threads)
    elif read_options:
        raise InputError(
            f"`{min(read_options)}` applies only to a rating file. "
            "Set it in the config's `datasets`."
        )
    else:
        config = load_config(plugin_loader.replace_classes(config_or_data), settings)
    if task_name and all(dataset.task.get_name() != task_name for dataset in config.datasets):
        raise InputError(
            f"--task {task_name} has no effect, because each dataset of the config determines its "
            "own task. Remove it."
        )
    plugins = plugin_loader.plugins
    _validate_plugin_metrics(plugins, config)
    command = format_command(config_or_data, settings, plugins, read_options)
    return replace(config, command=command, plugins=plugins)


def _build_comparison_config(
    source: RatingsSource, plugin_names: list[str], settings: Mapping[str, Any], threads: int | None
) -> Config:
    """Return the task's bundled comparison on `source`, plus the methods `plugin_names`."""
    explicit_task = find_ratings_task(settings["task"]) if "task" in settings else None
    dataset = source.read(threads)
    task = explicit_task or infer_task(
        source, dataset, _get_algorithm_names(settings) or plugin_names
    )
    config_name = task.comparison_config or find_task(DEFAULT_TASK_NAME).comparison_config
    path = list_bundled_configs()[config_name]
    default_settings: dict[str, Any] = {
        "datasets": [source.to_config_entry()],
        "algorithms": ConfigDocument.from_file(path).data["algorithms"] + plugin_names,
    }
    if any(key.startswith("algorithms") for key in settings):
        default_settings["baseline"] = None
    default_split = task.get_default_split(dataset)
    if default_split and settings.get("split.method") in (None, default_split["method"]):
        default_settings["split"] = default_split
    config = load_config(path, default_settings | dict(settings))
    return replace(config, name=source.name.strip(".") or "ratings")


def _get_algorithm_names(settings: Mapping[str, Any]) -> list[str]:
    """Return the names in the unvalidated setting `algorithms`."""
    entries = settings.get("algorithms")
    names = (
        entry.get("name") if isinstance(entry, dict) else entry
        for entry in (entries if isinstance(entries, list) else [entries])
    )
    return [name for name in names if isinstance(name, str)]


def _validate_plugin_metrics(plugins: Sequence[Plugin], config: Config) -> None:
    """Raise InputError for a plugin with metrics of which no task in `config` can compute any."""
    tasks = list(dict.fromkeys(dataset.task for dataset in config.datasets))
    for plugin in plugins:
        messages = []
        for metric in plugin.list_metrics():
            if any(metric.accepts_arguments(task.metric_arguments) for task in tasks):
                continue
            task = max(tasks, key=lambda task: bool(task.metric_arguments))
            reason = "supports no plugin metrics"
            if task.metric_arguments:
                unknown_name = min(set(metric.parameter_names) - set(task.metric_arguments))
                reason = f"provides {', '.join(task.metric_arguments)}, but not `{unknown_name}`"
            messages.append(
                f"The metric `{metric.name}` cannot be computed: "
                f"the {task.get_name()} task {reason}."
            )
        if messages and len(messages) == len(plugin.list_metrics()):
            raise InputError(f"{messages[0]} Change the metric or the task, or remove the metric.")
        for message in messages:
            log_info(message)
