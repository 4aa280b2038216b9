"""Lookup of the configs that ship with mfbench."""

from pathlib import Path

from mfbench.utils.errors import InputError, format_suggestion

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[2]
_WHEEL_CONFIG_DIRECTORY = _PACKAGE_DIRECTORY / "configs"
_CONFIG_DIRECTORY = (
    _WHEEL_CONFIG_DIRECTORY
    if _WHEEL_CONFIG_DIRECTORY.is_dir()
    else _PACKAGE_DIRECTORY.parent / "configs"
)


def list_bundled_configs() -> dict[str, Path]:
    """Return the path of each bundled config, by name."""
    paths = sorted(_CONFIG_DIRECTORY.rglob("*.yaml"))
    return {path.relative_to(_CONFIG_DIRECTORY).with_suffix("").as_posix(): path for path in paths}


def is_bundled(path: Path) -> bool:
    return path.resolve().is_relative_to(_CONFIG_DIRECTORY)


def find_config(name: str | Path) -> Path:
    """Return the path of the file `name`, or else of the bundled config with that name."""
    path = Path(name)
    if path.is_file():
        return path
    bundled_paths = list_bundled_configs()
    if str(name) not in bundled_paths:
        hint = format_suggestion(str(name), bundled_paths)
        raise InputError(f"{name} is neither a file nor a bundled config. {hint}")
    return bundled_paths[str(name)]
