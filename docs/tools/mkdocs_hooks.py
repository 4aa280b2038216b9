"""MkDocs hooks that publish the repository files to which the manual links.

Links in `docs/` are relative to the repository, so that they also work in a code browser. The site
has no directory above `docs/`, so those files are published under `repository/`.
"""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files, InclusionLevel

_REPOSITORY_ROOT = Path(__file__).parents[2]
_PREFIX = "repository/"
_PUBLISHED_PATTERNS = (
    "README.md",
    "CHANGELOG.md",
    "datasets/README.md",
    "configs/**/*.yaml",
    "results/**/*.md",
    "results/**/*.png",
)


def on_files(files: Files, config: Any) -> Files:
    for pattern in _PUBLISHED_PATTERNS:
        for path in sorted(_REPOSITORY_ROOT.glob(pattern)):
            uri = _PREFIX + path.relative_to(_REPOSITORY_ROOT).as_posix()
            inclusion = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, uri, abs_src_path=str(path), inclusion=inclusion))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    uri = page.file.src_uri
    if uri.startswith(_PREFIX):
        return re.sub(r"\]\(((?:\.\./)*)docs/", r"](../\1", markdown)
    site_root = "../" * uri.count("/")
    return markdown.replace(f"]({site_root}../", f"]({site_root}{_PREFIX}")
