"""Digests of settings and of source code, for use as cache keys."""

import hashlib
import json
from functools import cache
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def compute_digest(*values: object) -> str:
    """Return a 16-digit hexadecimal digest of the JSON-serializable `values`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


@cache
def compute_source_digest(package: str = "mfbench") -> str:
    """Return a digest of all Python files in `package`, an mfbench package, and its subpackages."""
    paths = sorted(_PACKAGE_DIRECTORY.joinpath(*package.split(".")[1:]).rglob("*.py"))
    source = "".join(path.read_text("utf-8") for path in paths)
    return hashlib.sha256(source.encode()).hexdigest()[:16]
