"""The `source` argument of the Python calls that take ratings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mfbench.datasets.source import DATASET_NAMES, RatingsSource
from mfbench.utils.config_document import parse_settings
from mfbench.utils.errors import InputError


def parse_source(source: Any, read_options: Mapping[str, Any]) -> RatingsSource:
    """Validate a path, a dataset name or in-memory data together with its `read_options`."""
    if not isinstance(source, str | Path):
        return parse_settings(
            RatingsSource, {"name": "data", "data": source, **read_options}, "the data"
        )
    dataset_config: dict[str, Any] = {"name": Path(source).name or "ratings"}
    is_dataset_name = source in DATASET_NAMES and not Path(source).is_file()
    if not is_dataset_name:
        path = Path(source).expanduser()
        if not path.exists():
            raise InputError(f"{source} does not exist. Check the path.")
        dataset_config["path"] = path
    return parse_settings(RatingsSource, dataset_config | dict(read_options), str(source))
