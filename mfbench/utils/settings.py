"""The base class of all config sections, and named random streams."""

import ast
import inspect
import sys
import zlib
from itertools import pairwise

import numpy as np
from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """A strictly validated, immutable pydantic model. A field's docstring is its help text."""

    model_config = ConfigDict(
        allow_inf_nan=False,
        defer_build=True,
        extra="forbid",
        frozen=True,
        strict=True,
    )


def get_help_texts(model_class: type[BaseModel]) -> dict[str, str]:
    """Return the description or docstring of each field of `model_class`.

    pydantic's `use_attribute_docstrings` would parse the source at import, which slows startup.
    """
    docstrings: dict[str, str] = {}
    for base_class in reversed(model_class.__mro__):
        if issubclass(base_class, BaseModel) and base_class is not BaseModel:
            docstrings.update(_parse_field_docstrings(base_class))
    return {
        name: field.description or docstrings.get(name, "")
        for name, field in model_class.model_fields.items()
    }


def _parse_field_docstrings(cls: type) -> dict[str, str]:
    """Return the docstrings of the fields that the body of `cls` declares."""
    try:
        syntax_tree = ast.parse(inspect.getsource(sys.modules[cls.__module__]))
    except (KeyError, OSError, TypeError):  # a class that was defined interactively has no source
        return {}
    docstrings = {}
    for node in ast.walk(syntax_tree):
        if isinstance(node, ast.ClassDef) and node.name == cls.__name__:
            for statement_pair in pairwise(node.body):
                match statement_pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(docstring))):
                        docstrings[name] = inspect.cleandoc(docstring)
    return docstrings


def derive_rng(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Return an independent generator per `purpose` and `index`, so that runs do not interact."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), index])
