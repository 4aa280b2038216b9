"""The names that a config accepts, with one-sentence descriptions. Imports are lazy for speed."""

import re

from mfbench.experiment.config.bundled import list_bundled_configs
from mfbench.utils.errors import InputError, format_suggestion


def list_descriptions(kind: str) -> dict[str, str]:
    """Return the description of each algorithm, dataset or bundled config, by name."""
    if kind not in _DESCRIBERS_BY_KIND:
        hint = format_suggestion(str(kind), _DESCRIBERS_BY_KIND)
        raise InputError(f"unknown kind '{kind}'. {hint}")
    return _DESCRIBERS_BY_KIND[kind]()


def _describe_algorithms() -> dict[str, str]:
    from mfbench.algorithms.registry import find_algorithm, list_algorithm_names

    return {
        name: _get_first_sentence(find_algorithm(name).__doc__) for name in list_algorithm_names()
    }


def _describe_datasets() -> dict[str, str]:
    from mfbench.datasets.source import get_dataset_descriptions

    return get_dataset_descriptions()


def _describe_configs() -> dict[str, str]:
    descriptions = {}
    for name, path in list_bundled_configs().items():
        comment_lines = re.findall("(?m)^# (.*)", path.read_text("utf-8"))
        descriptions[name] = _get_first_sentence(" ".join(comment_lines))
    return descriptions


def _get_first_sentence(text: str | None) -> str:
    paragraph = " ".join((text or "").partition("\n\n")[0].split())
    return re.split(r"(?<=[.?])(?<!et al\.) (?=[A-Z])", paragraph)[0]


_DESCRIBERS_BY_KIND = {
    "algorithms": _describe_algorithms,
    "datasets": _describe_datasets,
    "configs": _describe_configs,
}
