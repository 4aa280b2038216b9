"""Type tags: the stable names that identify classes in files, independent of module paths."""

from collections.abc import Callable
from typing import TypeVar

ClassT = TypeVar("ClassT", bound=type)

CLASS_BY_TAG: dict[str, type] = {}
_TAG_BY_CLASS: dict[type, str] = {}


def serializable(tag: str) -> Callable[[ClassT], ClassT]:
    """Register a dataclass or a named tuple under `tag`. A released tag must never change."""

    def register_class(cls: ClassT) -> ClassT:
        registered_class = CLASS_BY_TAG.setdefault(tag, cls)
        if registered_class is not cls:
            raise ValueError(f"tag '{tag}' is already registered for {registered_class.__name__}")
        _TAG_BY_CLASS[cls] = tag
        return cls

    return register_class


def get_tag(cls: type) -> str | None:
    """Return the tag of a built-in class, or None if it has none. A plugin's is `module:Name`."""
    if cls.__module__.startswith("mfbench."):
        return _TAG_BY_CLASS.get(cls)
    return f"{cls.__module__}:{cls.__qualname__}"
