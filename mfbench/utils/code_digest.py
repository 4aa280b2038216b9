"""A digest of a class or function that has no source file, such as one defined in a notebook."""

import dis
import hashlib
import inspect
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

# Class attributes that record registration, and do not affect behaviour.
_IGNORED_ATTRIBUTES = ("_abc_impl", "plugin_origin")


def compute_code_digest(target: Any) -> str | None:
    """Return a digest of `target` and of all user code and values that it refers to.

    Installed libraries are identified by name only. File names and line numbers are excluded.
    Return None if a value that `target` refers to cannot be serialized.
    """
    hasher = hashlib.sha256()
    user_package = target.__module__.partition(".")[0]
    try:
        _CodePickler(SimpleNamespace(write=hasher.update), user_package).dump(target)
    except Exception:  # an object's `__reduce__` may raise anything
        return None
    return hasher.hexdigest()[:16]


class _CodePickler(pickle.Pickler):
    """Serializes code by its content. The output is only hashed, and cannot be unpickled."""

    def __init__(self, file: Any, user_package: str) -> None:
        super().__init__(file, protocol=5)
        self.fast = True  # memoization would make the output depend on object identities
        self._user_package = user_package
        self._index_by_visited: dict[object, int] = {}

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType | ModuleType):
            if value in self._index_by_visited:
                return self._index_by_visited[value]
            self._index_by_visited[value] = len(self._index_by_visited)
            return self._describe_definition(value)
        if isinstance(value, CodeType):
            instructions = value.co_code, value.co_exceptiontable, value.co_consts, value.co_names
            return instructions, value.co_varnames, value.co_freevars, value.co_argcount
        if isinstance(value, set | frozenset):
            return "set", sorted(value, key=repr)  # the order of strings differs between processes
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, cached_property):
            return [value.func]
        # This covers classmethod, staticmethod, functools.cache and numba's dispatchers.
        wrapped_function = getattr(value, "__wrapped__", None)
        if isinstance(wrapped_function, FunctionType):
            return type(value).__name__, wrapped_function
        return None

    def _describe_definition(self, value: type | FunctionType | ModuleType) -> tuple[Any, ...]:
        if isinstance(value, ModuleType):
            if self._is_library(value.__name__):
                return (value.__name__,)
            return (_get_attributes(value),)
        if isinstance(value, type):
            if self._is_library(value.__module__):
                return value.__module__, value.__qualname__
            private_defaults = {
                name: (attribute.default, attribute.default_factory)
                for name, attribute in getattr(value, "__private_attributes__", {}).items()
            }  # pydantic moves them out of the class namespace
            return value.__name__, value.__bases__, _get_attributes(value), private_defaults
        # A library's decorator may hold user code in its closure.
        if self._is_library(value.__globals__.get("__name__", "")) and not value.__closure__:
            return value.__module__, value.__qualname__
        global_values = {
            name: value.__globals__.get(name) for name in _iter_global_names(value.__code__)
        }
        closure_values = [cell.cell_contents for cell in value.__closure__ or ()]
        defaults = value.__defaults__, value.__kwdefaults__
        return value.__code__, defaults, closure_values, global_values

    def _is_library(self, module_name: str) -> bool:
        package = module_name.partition(".")[0]
        if package in (self._user_package, "__main__"):
            return False
        if package == "mfbench" or package in sys.stdlib_module_names:
            return True
        path = Path(getattr(sys.modules.get(module_name), "__file__", None) or "")
        return "site-packages" in path.parts or path.is_relative_to(sysconfig.get_path("purelib"))


def _get_attributes(namespace: object) -> dict[str, Any]:
    """Return the attributes of a class or module, except the metadata with dunder names."""
    return {
        name: attribute
        for name, attribute in vars(namespace).items()
        if name not in _IGNORED_ATTRIBUTES
        and (not name.startswith("__") or inspect.isfunction(attribute))
    }


def _iter_global_names(code: CodeType) -> Iterator[str]:
    """Yield the global variables that `code` and the functions nested in it read."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_global_names(constant)
