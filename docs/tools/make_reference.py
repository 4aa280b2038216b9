"""Prints docs/reference.md from the code: python docs/make_reference.py > docs/reference.md"""

import inspect
import json
import re
from collections.abc import Iterator
from typing import Any

import click
from pydantic import BaseModel

import mfbench
from mfbench.cli import main
from mfbench.data.splits import SPLITTERS, Splitter
from mfbench.datasets.planted import PlantedConfig
from mfbench.datasets.source import RatingsSource
from mfbench.datasets.synthetic import SyntheticRatingsConfig
from mfbench.experiment.config.loader import ConfigSchema, TimingOptions
from mfbench.experiment.config.methods import AlgorithmEntry
from mfbench.experiment.records import Record, RunMetadata
from mfbench.tasks.completion.matrix import MatrixProvider
from mfbench.training.fit_spec import EarlyStopping, TuningOptions
from mfbench.utils.settings import get_help_texts

INTRODUCTION = """# Reference

This page lists the [commands](#commands), the [keys of a config](#config-keys), the
[Python calls](#python-calls) and the [fields of a record](#record-fields). `mfbench describe NAME`
lists an algorithm's parameters. `docs/make_reference.py` writes this page from the code."""
SECTIONS: dict[str, type[BaseModel]] = {
    "At the top": ConfigSchema,
    "An entry of `algorithms`": AlgorithmEntry,
    "Its `tune`": TuningOptions,
    "Its `early_stopping`": EarlyStopping,
    "An entry of `datasets`, which may also have its own `split` and `task`": RatingsSource,
    "Its `synthetic`": SyntheticRatingsConfig,
    "Its `planted`": PlantedConfig,
    "Its `matrix`": MatrixProvider,
    "`timing`": TimingOptions,
    "Any `split`": Splitter,
} | {f"A `split` with `method: {name}`": kind for name, kind in SPLITTERS.items()}


def commands() -> Iterator[str]:
    for name, command in sorted(main.commands.items()):
        context = click.Context(command, info_name=f"mfbench {name}", terminal_width=96)
        yield f"### {name}\n\n```text\n{command.get_help(context)}\n```"


def keys(kind: type[BaseModel]) -> str:
    texts = get_help_texts(kind)
    inherited = Splitter.model_fields if kind in SPLITTERS.values() else {}
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for name, field in kind.model_fields.items():
        is_plain = not field.is_required() and not field.default_factory
        default = f"`{json.dumps(field.default)}`" if is_plain and field.default is not None else ""
        if name not in inherited:
            lines.append(f"| `{name}` | {default} | {_meaning(texts[name])} |")
    return "\n".join(lines)


def calls() -> Iterator[str]:
    named = {
        name: getattr(mfbench, name) for name in [*mfbench.__all__, "MatrixCompleter", "RobustPCA"]
    }
    named |= {f"Completed.{name}": getattr(mfbench.Completed, name) for name in ("at", "toarray")}
    for name in "predict", "stream", "recommend", "recommend_all", "with_history", "save":
        named[f"Predictor.{name}"] = getattr(mfbench.Predictor, name)
    for name, thing in sorted(named.items(), key=lambda each: each[0].lower()):
        signature = "" if inspect.isclass(thing) else f"{name}{_signature(thing)}\n\n"
        yield f"### {name}\n\n```text\n{signature}{inspect.getdoc(thing)}\n```"


def record_fields() -> str:
    source = inspect.getsource(RunMetadata) + inspect.getsource(Record)
    meanings = dict(re.findall(r'(?m)^    (\w+): .*\n    """(.*)"""', source))
    lines = (f"| `{name}` | {meanings[name]} |" for name in Record.model_fields)
    return "\n".join(["| Field | Meaning |", "|---|---|", *lines])


def _signature(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def _meaning(text: str) -> str:
    return re.sub(r"\s+", " ", text).replace("|", r"\|")


def page() -> str:
    blocks = [INTRODUCTION, "## Commands", *commands(), "## Config keys"]
    blocks += [f"### {title}\n\n{keys(kind)}" for title, kind in SECTIONS.items()]
    blocks += ["## Python calls", *calls(), "## Record fields", record_fields()]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    print(page(), end="")
