"""Compiled kernels are reused across processes, and invalidated when inlined code changes."""

import ast
import os
import shutil
import subprocess
import sys

import pytest
from conftest import REPOSITORY_ROOT

CLIENT_SCRIPT = """
import numpy as np
from mfbench.algorithms.baselines.probe import scale_value
print(scale_value(np.ones(1)), sum(scale_value.dispatcher.stats.cache_hits.values()))
"""
KERNEL_SOURCE = """
from mfbench.kernels import probe
from mfbench.kernels.jit import kernel
from . import _probe

@kernel
def scale_value(values):
    return values[0] * probe.get_scale() * _probe.get_scale()
"""
INLINE_KERNEL_TEMPLATE = """
from mfbench.kernels.jit import inline_kernel

@inline_kernel
def get_scale():
    return {}
"""


def run_client():
    """Return the kernel's result and its number of cache hits in a new process."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    environment.pop("NUMBA_CACHE_LOCATOR_CLASSES", None)
    environment["NUMBA_CACHE_DIR"] = "numba-cache"
    output = subprocess.check_output([sys.executable, "-c", CLIENT_SCRIPT], env=environment)
    result, hit_count = output.split()
    return float(result), int(hit_count)


@pytest.mark.slow
def test_kernel_cache_hits_unless_an_inline_kernel_changed(write_file):
    shutil.copytree(
        REPOSITORY_ROOT / "mfbench", "mfbench", ignore=shutil.ignore_patterns("__pycache__")
    )
    write_file(KERNEL_SOURCE, "mfbench/algorithms/baselines/probe.py")
    inline_paths = ("mfbench/kernels/probe.py", "mfbench/algorithms/baselines/_probe.py")
    for path in inline_paths:
        write_file(INLINE_KERNEL_TEMPLATE.format(2), path)
    assert run_client() == (4, 0)
    assert run_client() == (4, 1)
    for path, expected_result in zip(inline_paths, (6, 9), strict=True):
        write_file(INLINE_KERNEL_TEMPLATE.format(3), path)
        assert run_client() == (expected_result, 0)


def iter_imported_modules(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_kernel_modules_import_only_packages_in_their_cache_key():
    """The cache key covers `mfbench.kernels` and the package of the kernel's module."""
    sources = {path: path.read_text("utf-8") for path in REPOSITORY_ROOT.glob("mfbench/**/*.py")}
    kernel_paths = [
        path
        for path, source in sources.items()
        if "@kernel" in source or "@inline_kernel" in source
    ]
    assert len(kernel_paths) > 10
    for path in kernel_paths:
        package = ".".join(path.parent.relative_to(REPOSITORY_ROOT).parts)
        for module in iter_imported_modules(sources[path]):
            if module.startswith("mfbench") and module != "mfbench.serialization.tags":
                assert module.startswith(("mfbench.kernels", package)), path
