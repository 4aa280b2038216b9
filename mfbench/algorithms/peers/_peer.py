"""The base class of the adapters for third-party libraries."""

import io
import warnings
from contextlib import redirect_stdout
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from types import ModuleType
from typing import ClassVar

from mfbench.algorithms.base import Algorithm, FitContext, Skipped
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.utils.errors import format_install_hint


class Peer(Algorithm):
    """An adapter whose fit time excludes importing the library and converting the data."""

    search: ClassVar[SearchSpace] = {"reg": Around(3)}
    # SciPy's BLAS must be loaded before threadpoolctl limits the thread count.
    deferred_imports = ("scipy.linalg", "scipy.sparse")
    package_name: ClassVar[str]
    module_name: ClassVar[str]

    def get_implementation_id(self) -> str:
        try:
            package_version = version(self.package_name)
        except PackageNotFoundError:
            raise Skipped(
                f"{self.package_name} is not installed. {format_install_hint('peers')}"
            ) from None
        return f"{self.package_name} {package_version}, adapter {super().get_implementation_id()}"

    def supports_early_stopping(self) -> bool:
        return False

    def _import_library(self, context: FitContext) -> ModuleType:
        """Import `module_name` with the timer paused, suppressing its output and warnings."""
        with (
            context.pause_timer(),
            redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            return import_module(self.module_name)
