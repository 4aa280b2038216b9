"""Benchmarks for matrix factorization and completion."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mfbench.algorithms.base import Algorithm, Progress, Skipped
    from mfbench.algorithms.plugins import metric
    from mfbench.algorithms.search import Around
    from mfbench.api import (
        complete,
        decompose,
        describe,
        evaluate,
        fit,
        load,
        load_model,
        names,
        prune,
        run,
        split,
    )
    from mfbench.data.ratings import Dataset
    from mfbench.datasets.download import download
    from mfbench.estimators.completion.result import Completed
    from mfbench.estimators.connectivity import MatrixWarning
    from mfbench.estimators.predictor import Predictor
    from mfbench.estimators.structure import graphical_model, represent
    from mfbench.estimators.transformers import MatrixCompleter as MatrixCompleter
    from mfbench.estimators.transformers import RobustPCA as RobustPCA
    from mfbench.experiment.record_frame import to_dataframe
    from mfbench.experiment.records import Record
    from mfbench.experiment.store import read_records
    from mfbench.kernels.diagnostics import incoherence, rip_lower_bound, subspace_distance
    from mfbench.reporting.formats import render, save_plots
    from mfbench.utils.errors import InputError

__version__ = "0.4.0"
__all__ = [
    "Algorithm",
    "Around",
    "Completed",
    "Dataset",
    "InputError",
    "MatrixWarning",
    "Predictor",
    "Progress",
    "Record",
    "Skipped",
    "complete",
    "decompose",
    "describe",
    "download",
    "evaluate",
    "fit",
    "graphical_model",
    "incoherence",
    "load",
    "load_model",
    "metric",
    "names",
    "prune",
    "read_records",
    "render",
    "represent",
    "rip_lower_bound",
    "run",
    "save_plots",
    "split",
    "subspace_distance",
    "to_dataframe",
]

# The module that defines each public name. Names that are not listed are in `api`.
_MODULES_BY_NAME = {
    "Algorithm": "algorithms.base",
    "Around": "algorithms.search",
    "Completed": "estimators.completion.result",
    "Dataset": "data.ratings",
    "InputError": "utils.errors",
    "MatrixCompleter": "estimators.transformers",
    "MatrixWarning": "estimators.connectivity",
    "Predictor": "estimators.predictor",
    "Progress": "algorithms.base",
    "Record": "experiment.records",
    "RobustPCA": "estimators.transformers",
    "Skipped": "algorithms.base",
    "download": "datasets.download",
    "graphical_model": "estimators.structure",
    "incoherence": "kernels.diagnostics",
    "metric": "algorithms.plugins",
    "read_records": "experiment.store",
    "render": "reporting.formats",
    "represent": "estimators.structure",
    "rip_lower_bound": "kernels.diagnostics",
    "save_plots": "reporting.formats",
    "subspace_distance": "kernels.diagnostics",
    "to_dataframe": "experiment.record_frame",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first access, so that `mfbench --help` starts quickly."""
    # `__all__` omits the names that require an optional dependency, so that `import *` works.
    if name not in __all__ and name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'mfbench' has no attribute '{name}'")
    module_name = _MODULES_BY_NAME.get(name, "api")
    return getattr(import_module(f"mfbench.{module_name}"), name)


def __dir__() -> list[str]:
    """List the public names, which are not attributes until they are accessed."""
    from importlib.util import find_spec

    # `inspect.getmembers` accesses every listed name, so each must be importable.
    optional_names = _MODULES_BY_NAME.keys() - __all__ if find_spec("sklearn") else ()
    return [*__all__, *optional_names, *(name for name in globals() if name.startswith("__"))]
