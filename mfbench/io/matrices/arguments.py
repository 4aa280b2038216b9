"""The arguments of the Python calls that take a matrix."""

from pathlib import Path
from typing import Any

from mfbench.io.matrices.options import MatrixOptions
from mfbench.utils.config_document import parse_settings


def normalize_source(source: Any) -> Any:
    """Return a path as an expanded `Path`, and any other `source` unchanged."""
    return Path(source).expanduser() if isinstance(source, str | Path) else source


def pop_matrix_options(params: dict[str, Any], function_name: str) -> MatrixOptions:
    """Remove the read options from `params` and validate them. Errors name `function_name`."""
    read_options = {name: params.pop(name) for name in MatrixOptions.model_fields if name in params}
    return parse_settings(MatrixOptions, read_options, function_name)
